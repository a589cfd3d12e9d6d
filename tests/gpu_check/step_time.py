"""Times a training step without Rumor and then with it. Run it under `rumor launch`.

On a GPU the model has the shape of GPT-2, with 124 million parameters. On the CPU it is tiny. The
peers share one GPU in both timings.
"""

import argparse
import os
import time

import numpy as np

import rumor
import rumor.torch
import torch
from torch import nn

WARMUP_STEPS = 5
TIMED_STEPS = 20
TOKENS = 256


class Transformer(nn.Module):
    def __init__(self, vocabulary: int = 50_257, width: int = 768, layers: int = 12) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, width)
        self.positions = nn.Embedding(1024, width)
        block = nn.TransformerEncoderLayer(width, 12, 4 * width, 0, "gelu", norm_first=True)
        self.blocks = nn.TransformerEncoder(
            block, layers, nn.LayerNorm(width), enable_nested_tensor=False
        )
        nn.init.normal_(self.tokens.weight, std=0.02)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        features = self.blocks(self.tokens(tokens) + self.positions.weight[: len(tokens)])
        return nn.functional.linear(features, self.tokens.weight)


def take_steps(model: Transformer, optimizer: torch.optim.Optimizer, count: int) -> float:
    """Returns the mean time of a step, in ms."""
    weight = model.tokens.weight.detach()
    weight[0, 0].item()  # Waits for the device.
    start = time.perf_counter()
    for _ in range(count):
        tokens = torch.randint(len(weight), (TOKENS + 1,), device=weight.device)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(tokens[:-1]), tokens[1:]).backward()
        optimizer.step()
    weight[0, 0].item()
    return 1000 * (time.perf_counter() - start) / count


def time_alone(model: Transformer, optimizer: torch.optim.Optimizer) -> float:
    take_steps(model, optimizer, WARMUP_STEPS)
    # The peers start together, so that they compete for the GPU as they will with gossip.
    with rumor.Peer([np.zeros(1, np.float32)]) as barrier:
        barrier.mean(0)
        milliseconds = take_steps(model, optimizer, TIMED_STEPS)
        return barrier.mean(milliseconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--preset")
    arguments = parser.parse_args()
    options: rumor.Options = {"preset": arguments.preset} if arguments.preset else {}

    torch.manual_seed(0)
    with arguments.device:
        model = Transformer() if arguments.device.type == "cuda" else Transformer(500, 48, 2)
    # The peers have the same weights, and now draw different tokens.
    torch.manual_seed(1 + int(os.environ["LOCAL_RANK"]))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    alone = time_alone(model, optimizer)

    with rumor.torch.Gossip(model, optimizer, **options) as gossip:
        take_steps(model, optimizer, WARMUP_STEPS)
        before = gossip.stats()
        own = take_steps(model, optimizer, TIMED_STEPS)
        after = gossip.stats()
        together = gossip.mean(own)
        if gossip.rank != 0:
            return
        computing = 1000 * (after["seconds_computing"] - before["seconds_computing"]) / TIMED_STEPS
        waiting = 1000 * (after["seconds_waiting"] - before["seconds_waiting"]) / TIMED_STEPS
        sent = (after["bytes_sent"] - before["bytes_sent"]) / 1e6 / TIMED_STEPS
        print(
            f"{after['parameters']:,} parameters, {gossip.size} peers on {after['kernel']}\n"
            f"step alone        {alone:8.1f} ms\n"
            f"step with gossip  {together:8.1f} ms\n"
            f"added             {together - alone:8.1f} ms\n"
            f"per step, the first peer computed for {computing:.1f} ms in Rumor, "
            f"waited {waiting:.1f} ms and sent {sent:.2f} MB\n"
            f"it had {after['rounds'] - before['rounds']} rounds in {TIMED_STEPS} steps, "
            f"and ended at interval {after['interval']}"
        )


if __name__ == "__main__":
    main()
