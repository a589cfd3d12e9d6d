"""Trains the small GPT on many peers in one process."""

import functools
from dataclasses import dataclass, field

import torch
from gpt import Corpus, Gpt, Recipe
from methods import METHODS


@dataclass(frozen=True)
class Run:
    method: str
    options: dict[str, object] = field(default_factory=dict)
    peers: int = 8
    seed: int = 0
    recipe: Recipe = field(default_factory=Recipe)


@functools.cache
def corpus() -> Corpus:
    return Corpus()


class Peers:
    """One model that works on the weights of each peer in turn."""

    def __init__(self, run: Run) -> None:
        self.model = Gpt(run.recipe, run.seed)
        self.parameters = list(self.model.parameters())
        self.sizes = [it.numel() for it in self.parameters]
        start = torch.nn.utils.parameters_to_vector(self.parameters).detach()
        self.weights = start.repeat(run.peers, 1)
        self.gradients = self.weights.grad = torch.zeros_like(self.weights)

    def loss(self, weights: torch.Tensor, windows: torch.Tensor) -> torch.Tensor:
        torch.nn.utils.vector_to_parameters(weights, self.parameters)
        return self.model.forward(windows)

    def find_gradients(self, batches: list[torch.Tensor]) -> None:
        for weights, row, batch in zip(self.weights, self.gradients, batches, strict=True):
            parts = torch.autograd.grad(self.loss(weights, batch), self.parameters)
            torch.cat([it.flatten() for it in parts], out=row)


def train(run: Run) -> tuple[float, float]:
    """Returns the held-out loss of the peers' mean, and a peer's bits per parameter and step."""
    torch.set_num_threads(1)
    peers = Peers(run)
    optimizer = run.recipe.optimizer([peers.weights])
    method = METHODS[run.method](peers.weights, peers.sizes, **run.options)
    for step in range(run.recipe.steps):
        peers.find_gradients([corpus().batch(run.seed, rank, step) for rank in range(run.peers)])
        method.on_gradients(peers.gradients)
        peers.gradients.renorm_(2, 0, 1)
        optimizer.param_groups[0]["lr"] = run.recipe.rate_at(step)
        optimizer.step()
        method.on_step(step + 1)
    with torch.no_grad():
        mean = peers.weights.mean(0)
        sums = [len(it) * peers.loss(mean, it).item() for it in corpus().held_out.split(256)]
    return sum(sums) / len(corpus().held_out), method.bits_sent / run.recipe.steps
