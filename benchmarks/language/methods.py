"""The ways in which simulated peers communicate. `weights` has one row per peer."""

from typing import Any

import torch

import rumor


class Method:
    """The peers do not communicate at all."""

    def __init__(self, weights: torch.Tensor, sizes: list[int]) -> None:
        self.weights = weights
        self.bits_sent = 0.0  # By one peer, per parameter.
        # A ring all-reduce makes each peer upload this many times its payload.
        self.uploads = 2 - 2 / len(weights)

    def on_gradients(self, gradients: torch.Tensor) -> None:
        """Runs before the gradients are clipped."""

    def on_step(self, steps: int) -> None:
        """Runs after the optimizer's step."""


class Ddp(Method):
    def on_gradients(self, gradients: torch.Tensor) -> None:
        gradients.copy_(gradients.mean(0).expand_as(gradients))
        self.bits_sent += 32 * self.uploads


class Diloco(Method):
    """DiLoCo (Douillard et al., 2023), with every advantage that 4-bit codes allow.

    It keeps what the codes lose, pays nothing for their scales, does not round the sum again, and
    applies the result without delay. With a rate of 1 and no momentum, it is local SGD.
    """

    BITS = 4
    BLOCK = 256

    def __init__(
        self, weights: torch.Tensor, sizes: list[int], every: int, rate: float, momentum: float
    ) -> None:
        super().__init__(weights, sizes)
        self.every = every
        self.unsent = torch.zeros_like(weights)
        self.shared = weights[0].clone()
        self.outer = torch.optim.SGD([self.shared], rate, momentum, nesterov=momentum > 0)

    def on_step(self, steps: int) -> None:
        if steps % self.every != 0:
            return
        blocks = self.unsent.add_(self.shared - self.weights).view(-1, self.BLOCK)
        least, most = blocks.aminmax(dim=1, keepdim=True)
        gap = (most - least).clamp(min=1e-12) / (2**self.BITS - 1)
        rounded = ((blocks / gap).round() * gap).view_as(self.weights)
        self.unsent -= rounded
        self.shared.grad = rounded.mean(0)
        self.outer.step()
        self.weights.copy_(self.shared.expand_as(self.weights))
        self.bits_sent += self.BITS * self.uploads


class Rumor(Method):
    def __init__(self, weights: torch.Tensor, sizes: list[int], **options: Any) -> None:  # noqa: ANN401
        super().__init__(weights, sizes)
        arrays = [[tensor.numpy() for tensor in row.split(sizes)] for row in weights]
        self.simulation = rumor.Simulation(arrays, threads=1, **options)
        self.at_start = self.bytes_sent()

    def bytes_sent(self) -> int:
        return sum(self.simulation.stats(rank)["bytes_sent"] for rank in range(len(self.weights)))

    def on_step(self, steps: int) -> None:
        self.simulation.step()
        self.bits_sent = 8 * (self.bytes_sent() - self.at_start) / self.weights.numel()


METHODS: dict[str, type[Method]] = {"alone": Method, "ddp": Ddp, "diloco": Diloco, "rumor": Rumor}
