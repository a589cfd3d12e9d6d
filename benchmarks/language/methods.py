"""The ways in which simulated peers communicate. `weights` has one row per peer."""

from typing import Any

import rumor
import torch


class Method:
    def __init__(self, weights: torch.Tensor, sizes: list[int]) -> None:
        self.weights = weights
        self.bits_sent = 0.0  # By one peer, per parameter.

    def on_step(self, steps: int) -> None:
        """Runs after the optimizer's step."""


class Diloco(Method):
    """DiLoCo (Douillard et al., 2023), with every advantage that 4-bit codes allow.

    It keeps what the codes lose, pays nothing for their scales, does not round the sum again, and
    applies the result without delay. With `ramp`, its momentum rises over that many steps, as
    Rumor's does.
    """

    BITS = 4
    BLOCK = 256

    def __init__(
        self,
        weights: torch.Tensor,
        sizes: list[int],
        every: int,
        rate: float,
        momentum: float,
        ramp: int = 0,
    ) -> None:
        super().__init__(weights, sizes)
        self.every, self.rate, self.momentum, self.ramp = every, rate, momentum, ramp
        self.unsent = torch.zeros_like(weights)
        self.shared = weights[0].clone()
        self.velocity = torch.zeros_like(self.shared)

    def on_step(self, steps: int) -> None:
        if steps % self.every != 0:
            return
        blocks = self.unsent.add_(self.shared - self.weights).view(-1, self.BLOCK)
        least, most = blocks.aminmax(dim=1, keepdim=True)
        gap = (most - least).clamp(min=1e-12) / (2**self.BITS - 1)
        rounded = ((blocks / gap).round() * gap).view_as(self.weights)
        self.unsent -= rounded
        momentum = self.momentum * min(1, steps / max(self.ramp, 1))
        rate = self.rate * (1 + self.momentum) / (1 + momentum)
        gradient = rounded.mean(0)
        self.velocity.mul_(momentum).add_(gradient)
        self.shared -= rate * (gradient + momentum * self.velocity)
        self.weights.copy_(self.shared.expand_as(self.weights))
        # A ring all-reduce makes each peer upload nearly twice its payload.
        self.bits_sent += self.BITS * (2 - 2 / len(self.weights))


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


METHODS: dict[str, type[Method]] = {"diloco": Diloco, "rumor": Rumor}
