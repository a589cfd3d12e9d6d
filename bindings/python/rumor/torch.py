"""Gossip for PyTorch training loops."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar, Unpack

import numpy as np

import torch

from . import _core
from ._group.machine import check_model_suits, machine_group, process_group_size
from ._group.peer import GroupPeer
from ._member import Member, part_of
from ._options import Options, native_options
from ._torch import attachments
from ._torch.loop_checks import MotionWatch, sum_gradients
from ._torch.model import Model
from ._torch.optimizers import unwrap
from ._torch.scheduler import SchedulerFollower
from ._torch.simulation import Simulation, dirichlet_split
from ._torch.step_hooks import StepHooks, never_compiled
from ._torch.tensors import is_dense, like, memory_of

__all__ = ["Gossip", "Simulation", "dirichlet_split", "machine_group"]

_Result = TypeVar("_Result")

# Gradients are compared with the neighbours' only in these steps, while the weights are alike.
_FIRST_STEPS = 4


class Gossip(Member):
    """Makes a PyTorch training loop gossip.

        gossip = rumor.torch.Gossip(model, optimizer)
        ...  # Train on DataLoader(dataset, 8, sampler=gossip.sampler(dataset)).
        gossip.average()

    The constructor waits for the neighbours, and takes the first peer's parameters and buffers.
    A round then runs after each `optimizer.step()`. With several optimizers, pass none and call
    `step()` yourself. Under "allreduce", the gradients are averaged before each optimizer step.

    Parameters that require a gradient are gossiped. A layer may be added or unfrozen later, if all
    peers do so. Buffers stay local until `average()`.

    With `group`, the ranks of one machine are a single peer, with DDP or FSDP2 inside. They must
    all make the same calls. `rank`, `size` and `stats()` are then those of the whole group.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        optimizer: torch.optim.Optimizer | None = None,
        *,
        group: "torch.distributed.ProcessGroup | None" = None,
        **options: Unpack[Options],
    ) -> None:
        if not isinstance(model, torch.nn.Module):
            raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}.")
        if optimizer is not None and not isinstance(optimizer, torch.optim.Optimizer):
            raise TypeError(
                f"optimizer must be one torch.optim.Optimizer, not {type(optimizer).__name__}. "
                "With several, pass none and call gossip.step() after them."
            )
        self._start(model, [] if optimizer is None else [optimizer], options, group)

    @never_compiled
    def step(self) -> None:
        """Runs one round. Needed only if the constructor got no optimizer."""
        self._reduced = False
        self._model.copies.on_step()
        with self._in_call(publishes=True):
            if not self._reduces:
                self._note_gradients()
            super().step()
        self._motion.on_step()

    def step_scheduler(self, scheduler: torch.optim.lr_scheduler.LRScheduler) -> None:
        """Moves a learning-rate scheduler to the run's step. It replaces `scheduler.step()`.

        A peer that is slow, late or was away then has the same learning rate as the others.
        """
        if scheduler not in self._followers:
            self._followers[scheduler] = SchedulerFollower(scheduler)
        self._followers[scheduler].go_to(self.stats()["progress"])

    @never_compiled
    def reduce_gradients(self) -> None:
        """Under "allreduce", replaces the gradients by their mean. Otherwise it does nothing.

        The optimizer's step does so by itself, unless you have. Call it before you clip the
        gradients, and after a GradScaler's `unscale_`; or if the constructor got no optimizer.
        """
        self._reduce(None, early=bool(self._hooks))

    @never_compiled
    def average(self) -> list[str]:
        """Gives all members the same state dict: the mean of the weights and of the statistics.

        Masks, counters, directions, and frozen tensors that the loop has changed, take the first
        peer's values. Every peer must call it, each after any number of steps. It returns the names
        of the peers that it leaves out, because they have left or are cut off.
        """
        self._warn_of_missed_updates()
        with self._following():
            self._attach_loose_buffers()
            left_out = super().average()
            self._take_loose_buffers()
            self._model.mark_written(*_core.Role)
        self._motion.reset()
        return left_out

    @never_compiled
    def averaged_state_dict(self) -> dict[str, Any]:
        """The state dict that `average()` would give, while this peer keeps its own weights.

        Every peer must call it. Load the result into a copy of the model to evaluate it.
        """
        self._warn_of_missed_updates()
        with self._following():
            self._attach_loose_buffers()
            copies = self._native.averaged()
        received = attachments.unpack(self._take_attachment() or b"")
        means = self._model.means_by_memory(copies, received)
        state = self._module.state_dict(keep_vars=True)
        for name, value in state.items():
            if isinstance(value, torch.Tensor):
                mean = means.get(memory_of(name, value))
                state[name] = value.detach() if mean is None else like(value, mean)
        return state

    def resync(self) -> None:
        """Call it after writing new weights. The next round publishes them exactly."""
        self._model.take_loaded()
        super().resync()
        self._motion.reset()

    def state_dict(self) -> dict[str, Any]:
        """For `torch.save`: the trainable parameters, buffers, optimizer, codec state and round.

        It also works once the peer has ended, as after `Stopped` or `PeerFailure`. In a group, the
        first rank's has the parameters of all, and each rank's has its own optimizer.
        """
        self._rebind(may_reopen=False)
        self._attach_loose_buffers()
        peer = torch.from_numpy(np.frombuffer(self._native.state_dict(), np.uint8))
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
        self._rebind(may_reopen=True)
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
        self._model.copies.look()
        # A peer that has joined a run keeps the run's weights, and not the checkpoint's.
        if not self._take_loose_buffers():
            self._model.copies.reset()
        self._model.take_loaded()
        self._model.after_call(self._native.stats())
        self._model.mark_written(_core.Role.WEIGHT, _core.Role.BUFFER)
        self._motion.reset()

    @never_compiled
    def _mean(self, values: list[float]) -> list[float]:
        return super()._mean(values)

    def _start(
        self,
        model: torch.nn.Module,
        optimizers: Sequence[torch.optim.Optimizer],
        options: Options,
        group: "torch.distributed.ProcessGroup | None",
        first_step: int = 0,
        notes: Mapping[str, Any] | None = None,
    ) -> Mapping[str, Any]:
        """Joins the run. It begins at the first peer's `first_step`, whose notes this returns."""
        check_model_suits(model, group)
        self._module = model
        self._optimizer = optimizers[0] if len(optimizers) == 1 else None
        optimizers = [unwrap(it) for it in optimizers]
        self._model = Model(model, optimizers, is_in_group=group is not None)
        reading = self._model.read()
        native = native_options(options)
        self._binding = _core.BindingState()
        self._binding.first_step = first_step
        self._model.cuda.configure(native, self._binding)
        constants = self._model.buffers(reading.non_persistent)
        small, large = attachments.split_by_room(
            {name: it for name, it in constants.items() if is_dense(it) and not it.is_meta}
        )
        if large:
            native.soft_terms = {**native.soft_terms, "large non-persistent buffers": large}
        self._binding.attach_to_start(
            attachments.pack({**small, **self._model.buffers(reading.loose)}, notes)
        )
        with self._model.on_device(), self._model.copies.following():
            super().__init__(
                _core.Peer(reading.entries(), native)
                if group is None
                else GroupPeer(group, reading.entries(), native, self._binding)
            )
        self._model.accept(reading)
        received = attachments.unpack(self._from_engine(self._binding.take_start_attachment) or b"")
        self._model.take_buffers(received)
        self._model.after_call(self._native.stats())
        self._model.mark_written(*_core.Role)
        self._motion = MotionWatch(self._model.by_role[_core.Role.WEIGHT])
        self._reduces = native.reduces_gradients
        self._reduced = self._reduction_deferred = False
        self._followers: dict[object, SchedulerFollower] = {}
        self._hooks = [StepHooks(it, self, reduces=self._reduces) for it in optimizers]
        self._check_process_group(has_topology="topology" in options)
        return dict(received.get(attachments.NOTES, notes or {}))

    def _check_process_group(self, *, has_topology: bool) -> None:
        if (
            self.size == 1
            and process_group_size() > self._binding.ranks_per_peer
            and not has_topology
        ):
            self.close()
            raise _core.InvalidArgument(
                f"this process is one of {process_group_size()} in a torch.distributed group, but "
                "Rumor found no other peer, and would train alone. Start the processes with "
                "`rumor launch` or torchrun, or set RANK, WORLD_SIZE and MASTER_ADDR in each."
            )

    def _from_engine(self, read: Callable[[], _Result]) -> _Result:
        """Reads the binding state. In a group, the engine has set only the first rank's."""
        if isinstance(self._native, GroupPeer):
            return self._native.on_first_rank("an internal read", read)
        return read()

    def _take_attachment(self) -> bytes | None:
        return self._from_engine(self._binding.take_attachment)

    def _warn(self, text: str) -> None:
        _core.warn(self.name, text)

    def _warn_of_missed_updates(self) -> None:
        # An optimizer with copies of the weights may switch between them, as for evaluation.
        is_explained = self._model.loads.has_fired or self._model.copies
        if self.size > 1 and not is_explained and self._motion.has_moved_far():
            self._warn(_core.MOVED_WITHOUT_ROUND)
            self._motion.reset()

    def _note_gradients(self) -> None:
        if self._binding.first_gradient is not None or self._native.stats().steps >= _FIRST_STEPS:
            return
        if sums := sum_gradients(self._model.by_role[_core.Role.WEIGHT]):
            self._binding.first_gradient = sums
            if isinstance(self._native, GroupPeer):
                self._native.report_first_gradient(sums)

    def _attach_loose_buffers(self) -> None:
        self._binding.attach(attachments.pack(self._model.buffers(self._model.accepted.loose)))

    def _take_loose_buffers(self) -> bool:
        attachment = self._take_attachment()
        if attachment is not None:
            self._model.take_buffers(attachments.unpack(attachment))
        return attachment is not None

    def _before_update(self, loss_scale: torch.Tensor | None) -> None:
        if self._model.is_being_captured():
            return
        if not self._reduces:
            self._note_gradients()
            return
        # After a reduction that was deferred, the others may have clipped the mean, which this
        # peer can no longer do. So its weights will differ, and need a resync.
        differs = self._reduction_deferred
        if not self._reduced:
            self._reduce(loss_scale)
        if differs:
            self._model.loads.has_fired = self._binding.resync_is_repair = True

    def _after_update(self) -> None:
        if not self._model.is_being_captured():
            self.step()
            return
        self._warn(
            "the optimizer's step is being captured in a CUDA graph, whose replays run no round. "
            "Call gossip.step() after each replay."
        )

    def _forget_reduction(self) -> None:
        self._reduced = self._reduction_deferred = False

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
            self._note_gradients()
            # The peers' loss scales may differ.
            if loss_scale is not None:
                gradients.scale(loss_scale.reciprocal())
            assert isinstance(self._native, _core.Peer)
            held = self._native.reduce_gradients(gradients.entries())
            if loss_scale is not None:
                gradients.scale(loss_scale)
            gradients.hand_back(held)
        self._reduced = True

    @contextlib.contextmanager
    def _following(self, *, publishes: bool = True) -> Iterator[None]:
        with self._in_call(publishes=publishes), self._motion.paused():
            yield

    @contextlib.contextmanager
    def _in_call(self, *, publishes: bool) -> Iterator[None]:
        """Brings the engine up to date with the model before a call, and PyTorch after it."""
        try:
            with self._model.copies.following():
                self._rebind(may_reopen=True)
                if publishes and self._model.take_loaded():
                    self._native.resync()
                    self._motion.reset()
                yield
        finally:
            self._model.after_call(self._native.stats())

    def _rebind(self, *, may_reopen: bool) -> None:
        self._native.use_stream(self._model.cuda.stream())
        if not self._finalizer.alive or not self._model.has_changed():
            return
        reading = self._model.read()
        reopens = reading.reopens and may_reopen
        with self._model.on_device():
            (self._native.reopen if reopens else self._native.rebind)(reading.entries())
        self._model.accept(reading)
        self._motion.watch(self._model.by_role[_core.Role.WEIGHT])
        if reopens:
            self._binding.take_attachment()
            self._model.mark_written(*_core.Role)
            self._motion.reset()

    def _release(self) -> None:
        super()._release()
        self._model.loads.unwatch()
        for hooks in self._hooks:
            hooks.remove()
