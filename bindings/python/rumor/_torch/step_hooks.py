"""Runs a round after each step of an optimizer, and under "allreduce" a reduction before it."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar, cast

import torch

from .optimizers import inner_optimizers, unwrap

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def never_compiled(function: _Function) -> _Function:
    return cast(_Function, torch.compiler.disable(function))


class Stepper(Protocol):
    """What the hooks call."""

    def mean(self, value: float) -> float: ...
    def _before_update(self, loss_scale: torch.Tensor | None) -> None: ...
    def _after_update(self) -> None: ...
    def _forget_reduction(self) -> None: ...


class StepHooks:
    def __init__(
        self, optimizer: torch.optim.Optimizer, stepper: Stepper, *, reduces: bool
    ) -> None:
        self._stepper = stepper
        self._reduces = reduces
        # An optimizer that calls its base class's step() fires both hooks twice, nested. A depth
        # counter would stay wrong after an exception, and gossip would stop silently. So this is a
        # flag.
        self._step_is_due = False
        self._handles = [
            optimizer.register_step_pre_hook(self._before_step),
            optimizer.register_step_post_hook(self._after_step),
        ]
        if len(inner := inner_optimizers(optimizer)) == 1:
            self._handles.append(unwrap(inner[0]).register_step_post_hook(self._after_inner_step))

    def remove(self) -> None:
        for handle in self._handles:
            handle.remove()

    @never_compiled
    def _before_step(
        self, optimizer: torch.optim.Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> _Arguments:
        # A GradScaler calls a fused optimizer even for a step that must be skipped.
        self._step_is_due = not (self._reduces and getattr(optimizer, "found_inf", False))
        if not self._step_is_due:
            return args, kwargs
        loss_scale = getattr(optimizer, "grad_scale", None)
        closure = args[1] if len(args) > 1 else kwargs.get("closure")
        if not callable(closure):
            self._stepper._before_update(loss_scale)
            return args, kwargs

        def reducing_closure() -> object:
            self._stepper._forget_reduction()
            loss = closure()
            self._stepper._before_update(loss_scale)
            # The line search of LBFGS depends on the loss, and must go the same way on all peers.
            if self._reduces and isinstance(optimizer, torch.optim.LBFGS):
                mean = self._stepper.mean(torch.as_tensor(loss).item())
                return torch.tensor(mean, dtype=torch.float64)
            return loss

        if len(args) > 1:
            return (args[0], reducing_closure, *args[2:]), kwargs
        return args, {**kwargs, "closure": reducing_closure}

    @never_compiled
    def _after_step(self, *_: object) -> None:
        if self._step_is_due:
            self._step_is_due = False
            self._stepper._after_update()

    @never_compiled
    def _after_inner_step(self, *_: object) -> None:
        """SAM steps the optimizer that it wraps from a method other than step()."""
        if not self._step_is_due:
            self._stepper._after_update()
