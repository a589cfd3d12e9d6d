"""A CNN on Fashion-MNIST. The lines that mention gossip are all that Rumor adds.

rumor launch -n 4 -- python fashion_cnn.py --data data/fashion-mnist
torchrun --nproc-per-node 4 fashion_cnn.py --data data/fashion-mnist
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import rumor.torch
import torch
from torch import nn


def load(folder: Path, part: str) -> TensorDataset:
    def read(name: str, header: int) -> torch.Tensor:
        data = gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes())
        return torch.tensor(np.frombuffer(data, np.uint8, offset=header))

    return TensorDataset(read("images-idx3", 16).view(-1, 1, 28, 28), read("labels-idx1", 8).long())


def block(inputs: int, outputs: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2))


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--data", type=Path, default="data/fashion-mnist")
    parser.add_argument("--epochs", type=int, default=3)
    arguments = parser.parse_args()
    train, test = load(arguments.data, "train"), load(arguments.data, "t10k")

    torch.manual_seed(0)
    model = nn.Sequential(block(1, 16), block(16, 32), nn.Flatten(), nn.Linear(32 * 7 * 7, 10))
    optimizer = torch.optim.AdamW(model.parameters())
    gossip = rumor.torch.Gossip(model, optimizer)
    sampler = DistributedSampler[int](train, num_replicas=gossip.size, rank=gossip.rank)
    batches = DataLoader(train, batch_size=64, sampler=sampler)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, arguments.epochs * len(batches))

    for epoch in range(arguments.epochs):
        sampler.set_epoch(epoch)
        for images, labels in batches:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images / 255), labels).backward()
            optimizer.step()
            schedule.step()
    gossip.average()

    if gossip.rank == 0:
        model.eval()
        with torch.no_grad():
            right = sum(
                int((model(x / 255).argmax(1) == y).sum()) for x, y in DataLoader(test, 500)
            )
        print(f"test accuracy {100 * right / len(test):.2f}%")


if __name__ == "__main__":
    main()
