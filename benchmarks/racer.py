"""One peer of the race. It runs the heats that race.py gives it, and rank 0 prints each result."""

import copy
import gzip
import json
import math
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch.distributed as dist
from contenders import BATCH, CONTENDERS, load, mean_of

import torch
from torch import nn

DATA = Path(__file__).parent.parent / "data/fashion-mnist"
STEPS = 700
TEST_EVERY = 50


def read(part: str) -> tuple[torch.Tensor, torch.Tensor]:
    """This peer's share of the images, normalised, and of their labels."""

    def read_file(name: str, header: int) -> torch.Tensor:
        data = gzip.decompress((DATA / f"{part}-{name}-ubyte.gz").read_bytes())
        return torch.tensor(np.frombuffer(data, np.uint8, offset=header))

    share = slice(dist.get_rank(), None, dist.get_world_size())
    images = read_file("images-idx3", 16).view(-1, 784)[share]
    return (images / 255 - 0.2860) / 0.3530, read_file("labels-idx1", 8)[share].long()


def of_all(value: object) -> list[Any]:
    values: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def clocks() -> tuple[float, int]:
    """The time, and the bytes that have left this host, with all headers."""
    return time.perf_counter(), int(Path("/sys/class/net/eth0/statistics/tx_bytes").read_text())


class Racer:
    def __init__(self) -> None:
        self.images, self.labels = read("train")
        self.test_images, self.test_labels = read("t10k")

    def test(self, model: nn.Module) -> float:
        """The accuracy of the peers' mean model."""
        load(twin := copy.deepcopy(model), mean_of(model))
        with torch.no_grad():
            right = (twin(self.test_images).argmax(1) == self.test_labels).float().mean().item()
        return 100 * float(np.mean(of_all(right)))

    def run(self, name: str, untimed: int, timed: int, seed: int, tests: bool) -> dict[str, Any]:
        torch.manual_seed(seed)
        widths = [nn.Linear(784, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU()]
        model = nn.Sequential(*widths, nn.Linear(1024, 10))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
        torch.manual_seed(seed * 100 + dist.get_rank())
        order = torch.cat([torch.randperm(len(self.labels)) for _ in range(4)]).split(BATCH)
        curve = []
        with CONTENDERS[name](model, optimizer) as trainer:
            dist.barrier()
            for step in range(untimed + timed):
                if step == untimed:
                    start = clocks()
                optimizer.param_groups[0]["lr"] = 0.025 * (1 + math.cos(math.pi * step / STEPS))
                optimizer.zero_grad()
                logits = trainer.forward(self.images[order[step]])
                nn.functional.cross_entropy(logits, self.labels[order[step]]).backward()
                trainer.step()
                if tests and (step + 1) % TEST_EVERY == 0:
                    curve.append((step + 1, self.test(model)))
            seconds, sent = np.subtract(clocks(), start) / timed
            interval = trainer.interval()
        return {
            "name": name,
            "ms": 1000 * max(of_all(seconds)),
            "kB": float(np.mean(of_all(sent))) / 1000,
            "intervals": of_all(interval),
            "curve": curve,
        }


def main(heats: list[dict[str, Any]]) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    racer = Racer()
    for heat in heats:
        result = racer.run(**heat)
        if dist.get_rank() == 0:
            print(json.dumps(result), flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
