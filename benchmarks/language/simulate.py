"""Trains the small GPT on many peers in one process."""

from dataclasses import dataclass, field

import torch
from language.gpt import Gpt, Recipe, corpus, held_out_loss
from language.methods import METHODS
from language.results import Result


@dataclass(frozen=True)
class Run:
    method: str
    options: dict[str, object] = field(default_factory=dict)
    peers: int = 8
    seed: int = 0
    recipe: Recipe = field(default_factory=Recipe)
    tests: int = 1  # How often the held-out loss is taken. The last time is at the end.


class Peers:
    """One model that works on the weights of each peer in turn."""

    def __init__(self, run: Run) -> None:
        self.model = Gpt(run.recipe, run.seed)
        self.model.compile_for_training()
        self.parameters = list(self.model.parameters())
        self.sizes = [it.numel() for it in self.parameters]
        start = torch.nn.utils.parameters_to_vector(self.parameters).detach()
        self.weights = start.repeat(run.peers, 1)
        self.gradients = self.weights.grad = torch.zeros_like(self.weights)

    def find_gradients(self, batches: list[torch.Tensor]) -> None:
        for rank, batch in enumerate(batches):
            self.find_gradient(rank, batch)

    def find_gradient(self, rank: int, batch: torch.Tensor) -> None:
        torch.nn.utils.vector_to_parameters(self.weights[rank], self.parameters)
        parts = torch.autograd.grad(self.model(batch), self.parameters)
        torch.cat([it.flatten() for it in parts], out=self.gradients[rank])


def train(run: Run) -> Result:
    torch.set_num_threads(1)
    peers = Peers(run)
    optimizer = run.recipe.optimizer([peers.weights])
    method = METHODS[run.method](peers.weights, peers.sizes, **run.options)
    losses = []
    for step in range(run.recipe.steps):
        peers.find_gradients([corpus().batch(run.seed, rank, step) for rank in range(run.peers)])
        peers.gradients.renorm_(2, 0, 1)
        optimizer.param_groups[0]["lr"] = run.recipe.rate_at(step)
        optimizer.step()
        method.on_step(step + 1)
        if (step + 1) % (run.recipe.steps // run.tests) == 0:
            losses.append(held_out_loss(run.recipe, peers.weights.mean(0)))
    return Result(losses, method.bits_sent / run.recipe.steps)
