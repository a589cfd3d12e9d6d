"""Finds what an optimizer wraps, and which of its tensors are copies of the weights."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence

import torch

from .. import _core
from .tensors import local

Optimizer = torch.optim.Optimizer
# A weight, and the optimizer's copy of it.
_Pair = tuple[torch.Tensor, torch.Tensor]
# An optimizer makes its state at a parameter's first step, which may come late.
_FIRST_STEPS = 4


def inner_optimizers(optimizer: Optimizer) -> list[Optimizer]:
    return [it for it in vars(optimizer).values() if isinstance(it, Optimizer)]


def unwrap(optimizer: Optimizer) -> Optimizer:
    """The optimizer that takes hooks. Those of Accelerate and Opacus only pass calls on."""
    while "_optimizer_step_pre_hooks" not in vars(optimizer):
        inner = inner_optimizers(optimizer)
        if len(inner) != 1:
            raise _core.InvalidArgument(
                f"the optimizer {type(optimizer).__name__} takes no hooks, and does not wrap "
                "exactly one that does. Pass none, and call gossip.step() after each of its steps."
            )
        optimizer = inner[0]
    return optimizer


def parameters_of(optimizer: Optimizer) -> list[torch.Tensor]:
    return [it for group in optimizer.param_groups for it in group["params"]]


class WeightCopies:
    """An optimizer's own copies of the weights, such as master weights or schedule-free's z.

    The optimizer would write them back over each round's result. So they move with the weights.
    """

    def __init__(self, optimizers: Sequence[Optimizer]) -> None:
        # PyTorch's own optimizers write no copies back.
        self._optimizers = [
            it for it in optimizers if not type(it).__module__.startswith("torch.optim.")
        ]
        self._places: set[tuple[int, str]] = set()
        self._state_sizes: list[int] = []
        self._steps = 0
        self.look()

    def __bool__(self) -> bool:
        return bool(self._places)

    def on_step(self) -> None:
        self._steps += 1
        if self._steps <= _FIRST_STEPS or self._state_sizes != self._count_states():
            self.look()

    @torch.no_grad()
    def look(self) -> None:
        """Finds the kinds of tensor that are nearer to the weights than half of their size."""
        self._state_sizes = self._count_states()
        for place, pairs in self._candidates().items():
            distance = sum(
                float((copy.float() - weight.to(copy.device)).norm()) ** 2 for weight, copy in pairs
            )
            if distance < sum(float(weight.float().norm()) ** 2 for weight, _ in pairs) / 4:
                self._places.add(place)

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        """Adds to each copy what happens to its weight inside this block."""
        pairs = self._pairs()
        before = {weight: weight.detach().clone() for weight, _ in pairs}
        try:
            yield
        finally:
            with torch.no_grad():
                for weight, copy in pairs:
                    copy.add_(weight.to(copy) - before[weight].to(copy))

    @torch.no_grad()
    def reset(self) -> None:
        for weight, copy in self._pairs():
            copy.copy_(weight)

    def _count_states(self) -> list[int]:
        return [len(it.state) for it in self._optimizers]

    def _pairs(self) -> list[_Pair]:
        found = self._candidates() if self._places else {}
        unique = {id(it[1]): it for place in self._places for it in found.get(place, [])}
        return list(unique.values())

    def _candidates(self) -> dict[tuple[int, str], list[_Pair]]:
        found = defaultdict(list)
        for number, optimizer in enumerate(self._optimizers):
            for key, parameter, kept in _kept_per_parameter(optimizer):
                weight = local(parameter)
                value = local(kept) if isinstance(kept, torch.Tensor) else kept
                if (
                    type(value) in (torch.Tensor, torch.nn.Parameter)
                    and isinstance(value, torch.Tensor)
                    and value.is_floating_point()
                    and not value.is_sparse
                    and value.shape == weight.shape
                    and value.data_ptr() != weight.data_ptr()
                    and not any(word in key for word in ("momentum", "exp_avg", "grad"))
                ):
                    found[number, key].append((weight, value))
        return found


def _kept_per_parameter(optimizer: Optimizer) -> Iterator[tuple[str, torch.Tensor, object]]:
    """All that the optimizer keeps for a parameter, in its state or in a list or dict."""
    holders = [(it, it["params"]) for it in optimizer.param_groups]
    for holder, weights in [*holders, (vars(optimizer), parameters_of(optimizer))]:
        for key, values in holder.items():
            if isinstance(values, dict):
                values = [values.get(it) for it in weights]
            if not isinstance(values, list | tuple) or len(values) != len(weights):
                continue
            for weight, value in zip(weights, values, strict=True):
                parts = value if isinstance(value, dict) else {"": value}
                yield from ((f"{key}/{part}", weight, it) for part, it in parts.items())


def clear_poisoned_state(optimizer: Optimizer, *, jumped: bool) -> None:
    """Zeroes what the optimizer keeps for a parameter, after a jump or if any is NaN or Inf."""
    for state in optimizer.state.values():
        values = state.values() if isinstance(state, dict) else []
        moments = [
            local(it) for it in values if torch.is_tensor(it) and it is not state.get("step")
        ]
        if jumped or not all(it.isfinite().all() for it in moments if not it.is_sparse):
            for moment in moments:
                moment.zero_()
