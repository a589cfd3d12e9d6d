"""One of three peers that train a small transformer. The last one sleeps for a third of the run.

The others write their held-out loss after each step to FOLDER/RANK.json.
"""

import json
import math
import os
import signal
import sys
from pathlib import Path
from pydoc_data.topics import topics

import rumor.torch
import torch
from torch import nn

STEPS = 900
CONTEXT = 32
WIDTH = 64


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens = nn.Embedding(256, WIDTH)
        self.positions = nn.Parameter(torch.zeros(CONTEXT, WIDTH))
        layer = nn.TransformerEncoderLayer(
            WIDTH, 4, 4 * WIDTH, 0, batch_first=True, norm_first=True
        )
        self.layers = nn.TransformerEncoder(layer, 2, nn.LayerNorm(WIDTH), False)
        self.head = nn.Linear(WIDTH, 256)

    def forward(self, windows):
        mask = nn.Transformer.generate_square_subsequent_mask(CONTEXT)
        hidden = self.layers(self.tokens(windows[:, :-1]) + self.positions, mask, is_causal=True)
        return nn.functional.cross_entropy(self.head(hidden).transpose(1, 2), windows[:, 1:])


def main(folder, algorithm):
    # The text is the help that comes with Python.
    text = torch.tensor(list("".join(topics.values()).encode()))
    windows = text[: len(text) // (CONTEXT + 1) * (CONTEXT + 1)].view(-1, CONTEXT + 1)
    torch.manual_seed(0)
    held_out, training = windows[torch.randperm(len(windows))].tensor_split([256])
    model = Transformer()
    optimizer = torch.optim.AdamW(model.parameters())
    history = []
    with rumor.torch.Gossip(model, optimizer, algorithm=algorithm, failure_timeout=2) as gossip:
        torch.manual_seed(gossip.rank)
        while (step := gossip.stats()["progress"]) < STEPS:
            if gossip.rank == 2 and step == STEPS // 3:
                os.kill(os.getpid(), signal.SIGSTOP)
            if gossip.rank == 0 and step == 2 * STEPS // 3:
                Path(folder, "wake").touch()
            # At a constant rate, the loss wanders by 0.02 even without a fault.
            optimizer.param_groups[0]["lr"] = 2e-3 * math.cos(math.pi / 2 * step / STEPS) ** 2
            optimizer.zero_grad()
            model(training[torch.randint(len(training), (32,))]).backward()
            optimizer.step()
            if gossip.rank < 2 and step >= 2 * STEPS // 3 - 10 and len(history) < 100:
                with torch.no_grad():
                    history.append((model(held_out).item(), len(gossip.members)))
        gossip.average()
    Path(folder, f"{gossip.rank}.json").write_text(json.dumps(history))


if __name__ == "__main__":
    main(*sys.argv[1:])
