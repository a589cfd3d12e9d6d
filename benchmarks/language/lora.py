"""Fine-tunes distilgpt2 with LoRA on 4 simulated peers, with and without outer momentum.

The text is the reference manual that Python carries for help(). To be quick on a CPU, only the last
two blocks get adapters, and the output layer keeps only the tokens that the text has.
"""

import copy
import math
import sys
from pydoc_data.topics import topics

import torch.nn.functional as F
from transformers import AutoModelForCausalLM, AutoTokenizer

import rumor.torch
import torch
from torch import nn

MODEL = "distilbert/distilgpt2"
PEERS, STEPS, LENGTH, RANK, LR = 4, 750, 64, 8, 1e-3
ADAPTED_BLOCKS, HELD_OUT = 2, 100


class Adapter(nn.Module):
    """LoRA (Hu et al., 2021) with alpha at twice the rank."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer
        inputs, outputs = layer.get_parameter("weight").shape
        self.down = nn.Linear(inputs, RANK, bias=False)
        self.up = nn.Parameter(torch.zeros(RANK, outputs))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        result: torch.Tensor = self.layer(x) + 2 * self.down(x) @ self.up
        return result


class Top(nn.Module):
    """The adapted blocks and what follows them."""

    def __init__(self, blocks: nn.ModuleList, norm: nn.Module, head: torch.Tensor) -> None:
        super().__init__()
        self.blocks, self.norm, self.head = copy.deepcopy(blocks), norm, head
        for block in self.blocks:
            for name in ["attn.c_attn", "attn.c_proj", "mlp.c_fc", "mlp.c_proj"]:
                block.set_submodule(name, Adapter(block.get_submodule(name)))

    def forward(self, hidden: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        for block in self.blocks:
            hidden = block(hidden)
        logits = self.norm(hidden[:, :-1]) @ self.head.T
        return F.cross_entropy(logits.flatten(0, 1), targets[:, 1:].flatten())


class Task:
    def __init__(self) -> None:
        # The manual repeats itself, and held-out text must not be trained on.
        text = "\n\n".join(dict.fromkeys("\n".join(topics.values()).split("\n\n")))
        encoded = AutoTokenizer.from_pretrained(MODEL)(text, verbose=False)["input_ids"]
        tokens = torch.tensor(encoded[: len(encoded) // LENGTH * LENGTH]).view(-1, LENGTH)
        tokens = tokens[torch.randperm(len(tokens), generator=torch.Generator().manual_seed(0))]
        vocabulary, self.targets = tokens.unique(return_inverse=True)

        model = AutoModelForCausalLM.from_pretrained(MODEL).requires_grad_(False).eval()
        body = model.transformer
        self.parts = body.h[-ADAPTED_BLOCKS:], body.ln_f, model.lm_head.weight[vocabulary]
        body.h, body.ln_f = body.h[:-ADAPTED_BLOCKS], nn.Identity()
        self.hidden = torch.cat([body(it, use_cache=False)[0] for it in tokens.split(16)])

    def fine_tune(self, seed: int, momentum: float | None) -> float:
        """Returns the held-out loss of the peers' mean."""
        torch.manual_seed(seed)
        models = [Top(*self.parts) for _ in range(PEERS)]
        trained = [[it for it in model.parameters() if it.requires_grad] for model in models]
        optimizers = [torch.optim.AdamW(it, LR, fused=True) for it in trained]
        simulation = rumor.torch.Simulation(
            models,
            optimizers,
            algorithm="pairwise",
            codec="minmax4",
            interval=16,
            outer_momentum=momentum,
        )
        for step in range(STEPS):
            for model, optimizer in zip(models, optimizers, strict=True):
                optimizer.param_groups[0]["lr"] = LR * math.cos(math.pi / 2 * step / STEPS) ** 2
                row = torch.randint(HELD_OUT, len(self.hidden), (1,))
                model(self.hidden[row], self.targets[row]).backward()
            simulation.step()
        simulation.average()
        with torch.no_grad():
            return float(models[0](self.hidden[:HELD_OUT], self.targets[:HELD_OUT]))


def main(seeds: list[int]) -> None:
    task = Task()
    print("| Seed | With outer momentum | Without |\n|---|---|---|")
    for seed in seeds:
        print(
            f"| {seed} | {task.fine_tune(seed, None):.3f} | {task.fine_tune(seed, 0):.3f} |",
            flush=True,
        )


if __name__ == "__main__":
    main([int(it) for it in sys.argv[1:]] or [0, 1, 2])
