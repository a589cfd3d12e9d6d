"""Does skew_correction help 64 peers that each see few classes? Plots the answer."""

import gzip

import matplotlib.pyplot as plt
import numpy as np

import rumor.torch
import torch
from torch import nn

with gzip.open("data/fashion-mnist/train-images-idx3-ubyte.gz") as file:
    images = torch.tensor(np.frombuffer(file.read(), np.uint8, offset=16)).view(-1, 784) / 90 - 0.8
with gzip.open("data/fashion-mnist/train-labels-idx1-ubyte.gz") as file:
    labels = torch.tensor(np.frombuffer(file.read(), np.uint8, offset=8)).long()
shards = rumor.torch.dirichlet_split(labels[:-5000], peers=64, alpha=0.1)
for correct in (False, True):
    models = [nn.Sequential(nn.Linear(784, 32), nn.ReLU(), nn.Linear(32, 10)) for _ in shards]
    optimizers = [torch.optim.SGD(model.parameters(), 0.01, momentum=0.9) for model in models]
    simulation = rumor.torch.Simulation(models, optimizers, graph="torus", skew_correction=correct)
    curve = []
    for _ in range(100):
        for model, shard in zip(models, shards, strict=True):
            batch = shard[torch.randint(len(shard), [32])]
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
        simulation.step()
        curve.append(simulation.averaged_model()(images[-5000:]).argmax(1).eq(labels[-5000:]).sum())
    plt.plot(np.array(curve) / 50, label=f"skew_correction={correct}")
plt.gca().set(xlabel="Step", ylabel="Held-out accuracy of the mean model (%)")
plt.legend().figure.savefig("many_peers.png")  # type: ignore[union-attr]
