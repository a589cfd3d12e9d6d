"""Gossip for PyTorch training loops."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar, Unpack, cast

import torch

from . import _core
from ._member import Member, part_of
from ._model import Model, memory_of
from ._options import Options, native_options
from ._scheduler import SchedulerFollower
from ._torch_simulation import Simulation, dirichlet_split

__all__ = ["Gossip", "Simulation", "dirichlet_split"]

_Method = TypeVar("_Method", bound=Callable[..., Any])


def _never_compiled(method: _Method) -> _Method:
    return cast(_Method, torch.compiler.disable(method))


class Gossip(Member):
    """Makes a PyTorch training loop gossip.

        gossip = rumor.torch.Gossip(model, optimizer)
        ...  # Train on DataLoader(dataset, 8, sampler=gossip.sampler(dataset)).
        gossip.average()

    The constructor waits for the neighbours, and takes the first peer's parameters and buffers.
    A round then runs after each `optimizer.step()`. With several optimizers, pass none and call
    `step()` yourself. Under "allreduce", the gradients are averaged before each optimizer step.

    Parameters that require a gradient at the start are gossiped. Buffers are never quantized;
    `average()` takes the mean of float ones, and the first peer's values of the others.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        optimizer: torch.optim.Optimizer | None = None,
        **options: Unpack[Options],
    ) -> None:
        if not isinstance(model, torch.nn.Module):
            raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}.")
        if optimizer is not None and not isinstance(optimizer, torch.optim.Optimizer):
            raise TypeError(
                f"optimizer must be one torch.optim.Optimizer, not {type(optimizer).__name__}. "
                "With several, pass none and call gossip.step() after them."
            )
        self._module = model
        self._optimizer = optimizer
        self._model = Model(model, optimizer)
        entries = self._model.read()
        with self._model.on_device():
            super().__init__(entries, {**options, "stream": self._model.stream()})
        self._model.accept()
        self._model.after_call(self._native.stats())
        self._model.mark_written(*_core.Role)
        self._reduces = native_options(options).reduces_gradients
        self._reduced = False
        self._reduction_deferred = False
        self._step_is_due = False
        self._followers: dict[object, SchedulerFollower] = {}
        self._hooks = []
        if optimizer is not None:
            self._hooks = [
                optimizer.register_step_pre_hook(self._before_optimizer_step),
                optimizer.register_step_post_hook(self._after_optimizer_step),
            ]

    @_never_compiled
    def step(self) -> None:
        """Runs one round. Needed only if the constructor got no optimizer."""
        self._reduced = False
        with self._following():
            super().step()

    def step_scheduler(self, scheduler: torch.optim.lr_scheduler.LRScheduler) -> None:
        """Moves a learning-rate scheduler to the run's step. It replaces `scheduler.step()`.

        A peer that is slow, late or was away then has the same learning rate as the others.
        """
        if scheduler not in self._followers:
            self._followers[scheduler] = SchedulerFollower(scheduler)
        self._followers[scheduler].go_to(self.stats()["progress"])

    @_never_compiled
    def reduce_gradients(self) -> None:
        """Under "allreduce", replaces the gradients by their mean. Otherwise it does nothing.

        The optimizer's step does so by itself, unless you have. Call it before you clip the
        gradients, and after a GradScaler's `unscale_`; or if the constructor got no optimizer.
        """
        self._reduce(None, early=self._optimizer is not None)

    @_never_compiled
    def average(self) -> list[str]:
        """Gives all members the same mean of the parameters and float buffers.

        Every peer must call it, each after any number of steps. It returns the names of the peers
        that it leaves out, because they have left or are cut off. Those end with another model.
        """
        with self._following():
            left_out = super().average()
            self._model.mark_written(_core.Role.WEIGHT, _core.Role.BUFFER)
        return left_out

    @_never_compiled
    def averaged_state_dict(self) -> dict[str, Any]:
        """The state dict that `average()` would give, while this peer keeps its own weights.

        Every peer must call it. Load the result into a copy of the model to evaluate it.
        """
        with self._following():
            copies = self._native.averaged()
        means = {}
        for name, _, shape, raw in copies:
            own = self._model.tensors[name]
            mean = torch.from_numpy(raw).view(own.dtype) if raw.size else own.detach().clone()
            means[memory_of(name, own)] = mean.reshape(shape).to(own.device)
        state = self._module.state_dict(keep_vars=True)
        for name, value in state.items():
            if isinstance(value, torch.Tensor):
                state[name] = means.get(memory_of(name, value), value.detach())
        return state

    def state_dict(self) -> dict[str, Any]:
        """For `torch.save`: the trainable parameters, buffers, optimizer, codec state and round.

        It also works once the peer has ended, as after `Stopped` or `PeerFailure`.
        """
        self._rebind()
        peer = torch.frombuffer(self._native.state_dict(), dtype=torch.uint8)
        return {"peer": peer, "optimizer": self._optimizer and self._optimizer.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restores the model and the optimizer, and goes on bit for bit if all peers do.

        A peer that does so alone, in a run that is under way, ends up with the run's parameters.
        """
        peer, optimizer = part_of(state, "peer"), part_of(state, "optimizer")
        if not isinstance(peer, torch.Tensor) or peer.dtype != torch.uint8 or peer.dim() != 1:
            raise _core.InvalidArgument("this is not the state of a rumor.torch.Gossip.")
        if isinstance(optimizer, dict) != (self._optimizer is not None):
            raise _core.InvalidArgument("only one of the checkpoint and Gossip has an optimizer.")
        self._rebind()
        with contextlib.ExitStack() as undo:
            if self._optimizer and isinstance(optimizer, dict):
                undo.callback(self._optimizer.load_state_dict, self._optimizer.state_dict())
                try:
                    self._optimizer.load_state_dict(optimizer)
                except (ValueError, KeyError) as error:
                    message = f"the checkpoint's optimizer does not fit this one: {error}"
                    raise _core.InvalidArgument(message) from error
            self._native.load_state_dict(peer.cpu().numpy())
            undo.pop_all()
        self._model.take_loaded()
        self._model.after_call(self._native.stats())
        self._model.mark_written(_core.Role.WEIGHT, _core.Role.BUFFER)

    @_never_compiled
    def _mean(self, values: list[float]) -> list[float]:
        with self._following():
            return super()._mean(values)

    def _reduce(self, loss_scale: torch.Tensor | None, *, early: bool = False) -> None:
        if not self._reduces:
            return
        with self._following(), self._model.on_device(), torch.no_grad():
            gradients = self._model.gradients()
            # If the gradients are not finite, a GradScaler will skip this step. The other peers
            # must then not take it with us, so the reduction is deferred.
            self._reduction_deferred = early and not gradients.are_finite()
            if self._reduction_deferred:
                self._reduced = False
                return
            # The peers' loss scales may differ.
            if loss_scale is not None:
                gradients.scale(loss_scale.reciprocal())
            held = self._native.reduce_gradients(gradients.entries())
            if loss_scale is not None:
                gradients.scale(loss_scale)
            gradients.hand_back(held)
        self._reduced = True

    @contextlib.contextmanager
    def _following(self) -> Iterator[None]:
        """Brings the engine up to date with the model before a call, and PyTorch after it."""
        self._rebind()
        if self._model.take_loaded():
            self._native.resync()
        try:
            yield
        finally:
            self._model.after_call(self._native.stats())

    def _rebind(self) -> None:
        self._native.use_stream(self._model.stream())
        if self._finalizer.alive and self._model.has_changed():
            entries = self._model.read()
            with self._model.on_device():
                self._native.rebind(entries)
            self._model.accept()

    # An optimizer that calls its base class's step() fires both hooks twice, nested. A depth
    # counter would stay wrong after an exception, and gossip would stop silently. So this uses a
    # flag.
    @_never_compiled
    def _before_optimizer_step(
        self, optimizer: torch.optim.Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        # A GradScaler calls a fused optimizer even for a step that must be skipped.
        self._step_is_due = not (self._reduces and getattr(optimizer, "found_inf", False))
        if not self._reduces or not self._step_is_due:
            return args, kwargs
        loss_scale = getattr(optimizer, "grad_scale", None)
        closure = args[1] if len(args) > 1 else kwargs.get("closure")
        if not callable(closure):
            # After a reduction that was deferred, the others may have clipped the mean, which this
            # peer can no longer do. So its weights will differ, and need a resync.
            differs = self._reduction_deferred
            if not self._reduced:
                self._reduce(loss_scale)
            if differs:
                self._model.mark_loaded()
            return args, kwargs

        def reducing_closure() -> object:
            self._reduced = False
            loss = closure()
            if not self._reduced:
                self._reduce(loss_scale)
            # The line search of LBFGS depends on the loss, and must go the same way on all peers.
            if isinstance(optimizer, torch.optim.LBFGS):
                return torch.tensor(self.mean(torch.as_tensor(loss).item()), dtype=torch.float64)
            return loss

        if len(args) > 1:
            return (args[0], reducing_closure, *args[2:]), kwargs
        return args, {**kwargs, "closure": reducing_closure}

    @_never_compiled
    def _after_optimizer_step(self, *_: object) -> None:
        if self._step_is_due:
            self._step_is_due = False
            self.step()

    def _release(self) -> None:
        super()._release()
        self._model.unwatch()
        for hook in self._hooks:
            hook.remove()
