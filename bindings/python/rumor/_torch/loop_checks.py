"""Finds loops in which gossip would silently do nothing."""

import contextlib
import math
from collections.abc import Iterator, Sequence

import torch

from .. import _core
from .tensors import as_real, local


def sum_gradients(weights: Sequence[torch.Tensor]) -> list[float] | None:
    """For `BindingState.first_gradient`. None if the gradients are zero or not finite."""
    magnitudes = total = 0.0
    for weight in weights:
        if weight.grad is not None:
            values = as_real(local(weight.grad).detach().to_dense().resolve_conj())
            magnitudes += values.abs().sum(dtype=torch.float64).item()
            total += values.sum(dtype=torch.float64).item()
    return [magnitudes, total] if 0 < magnitudes < math.inf else None


class MotionWatch:
    """Notices weights that are trained while no round runs. It looks at a few of their values."""

    def __init__(self, weights: Sequence[torch.Tensor]) -> None:
        self._expected = self._last_step = torch.zeros(0)
        self.watch(weights)

    def watch(self, weights: Sequence[torch.Tensor]) -> None:
        """Follows the weights to new memory."""
        some = map(local, weights[:: 1 + len(weights) // 8])
        chosen = [as_real(it.detach())[None] for it in some if it.numel()]
        self._rows = [it[(0,) * (it.dim() - 1)][:64] for it in chosen] or [torch.zeros(0)]
        now = self._sample()
        if (now.shape, now.device) != (self._expected.shape, self._expected.device):
            self._expected, self._last_step = now, torch.zeros_like(now)

    def on_step(self) -> None:
        """A round has followed an update."""
        before, self._expected = self._expected, self._sample()
        self._last_step = self._expected - before

    def reset(self) -> None:
        """The weights as they are now are known to the engine."""
        self._expected = self._sample()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """What is written to the weights inside this block does not count."""
        before = self._sample()
        try:
            yield
        finally:
            self._expected = self._expected + (self._sample() - before)

    def has_moved_far(self) -> bool:
        moved = (self._sample() - self._expected).abs().sum()
        usual = self._last_step.abs().sum()
        return bool(moved > _core.FAR_IN_STEPS * usual + 1e-9 * self._expected.abs().sum())

    def _sample(self) -> torch.Tensor:
        return torch.cat(self._rows).double()
