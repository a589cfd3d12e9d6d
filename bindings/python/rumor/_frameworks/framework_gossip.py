"""The Gossip of a training framework."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from .. import _core
from .._options import Options
from .._torch.tensors import as_real, is_dense, local
from ..torch import Gossip

# A checkpoint may be this many steps ahead of the run, since peers save at different moments.
_FEW_STEPS = 100


class FrameworkGossip(Gossip):
    """Starts where the first peer's checkpoint ends, and lends the model the peers' average.

    The framework must have loaded its checkpoint before. If the run is under way, this peer takes
    the run's weights and step instead.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        optimizers: Sequence[torch.optim.Optimizer],
        options: Options,
        group: torch.distributed.ProcessGroup | None,
        first_step: int,
        notes: Mapping[str, Any],
    ) -> None:
        # Each tensor that holds the average for now, with its own values and those of the average.
        self._lent: list[tuple[torch.Tensor, torch.Tensor, torch.Tensor]] = []
        self._steps_at_average = 0
        self.has_met = False
        self.notes = self._start(model, optimizers, options, group, first_step, notes)
        self.has_joined = self._from_engine(lambda: self._binding.has_joined)
        if first_step > (reached := self.stats()["progress"]) + _FEW_STEPS:
            self.close()
            raise _core.InvalidArgument(
                f"this peer's checkpoint is of step {first_step}, but the run is only at step "
                f"{reached}. To go on from that checkpoint, stop the run, and give it to the first "
                "peer. To give it up, remove it."
            )

    @property
    def progress(self) -> int:
        return self._native.stats().progress

    def answer_waiting_peers(self) -> None:
        """Call it after joining or adopting: the others may be waiting to evaluate together."""
        if self._from_engine(lambda: self._binding.is_awaited):
            self._binding.is_awaited = False
            self.lend_average()
            self.take_back()

    def lend_average(self) -> int:
        """Puts the peers' average into the model, until `take_back` or the next call.

        Every peer must call it. It returns the step of the peer that is furthest on.
        """
        step, are_equal = self._meet()
        if are_equal:
            return step
        average = self.averaged_state_dict()
        tensors = {
            id(it): (name, it) for name, it in self._module.state_dict(keep_vars=True).items()
        }
        with self._model.copies.following():
            for name, whole in tensors.values():
                if not torch.is_tensor(whole) or not is_dense(whole):
                    continue
                own, mean = local(whole), local(average[name])
                if mean.shape == own.shape and mean.data_ptr() != own.data_ptr():
                    self._lent.append((own, own.detach().clone(), mean))
                    own.data.copy_(mean)
        self._model.mark_written()
        return step

    def take_back(self) -> None:
        """Gives the model this peer's own values again."""
        if not self._lent:
            return
        self._model.reshard()
        with self._model.copies.following():
            while self._lent:
                tensor, own, mean = self._lent.pop()
                # A schedule-free optimizer may have switched the weights to another of its copies.
                is_shifted = self._model.copies and tensor.requires_grad
                tensor.data.copy_(own + (tensor.data - mean) if is_shifted else own)
        self._model.mark_written()

    def settle(self) -> int:
        """Like `average`, but sends nothing if the models are equal. Returns as `lend_average`."""
        step, are_equal = self._meet()
        if not are_equal:
            self.average()
        self._steps_at_average = self.stats()["steps"]
        return step

    def figures(self) -> dict[str, float]:
        """What the framework's loggers show of Rumor."""
        stats = self.stats()
        return {
            "rumor/peers": len(self.members),
            "rumor/disagreement": stats["disagreement"],
            "rumor/interval": stats["interval"],
            "rumor/megabytes_sent": stats["bytes_sent"] / 1e6,
            "rumor/seconds_waiting": stats["seconds_waiting"],
            "rumor/rollbacks": stats["rollbacks"],
        }

    def _meet(self) -> tuple[int, bool]:
        """Returns the furthest step, and whether all members are here with equal models."""
        self.take_back()
        self.has_met = True
        tensors = self._model.by_role[_core.Role.WEIGHT] + self._model.by_role[_core.Role.BUFFER]
        total = sum(as_real(local(it).detach()).sum(dtype=torch.float64).item() for it in tensors)
        stats = self.stats()
        own = [stats["progress"], total, stats["steps"] > self._steps_at_average]
        rows = [it for it in self.gather(own).values() if len(it) == len(own)]
        # In a group, the rows have the first rank's total. So all ranks compare only the rows.
        are_equal = len(rows) == len(self.members) and all(it[1:] == [rows[0][1], 0] for it in rows)
        return int(max(it[0] for it in rows)), are_equal

    def _before_update(self, loss_scale: torch.Tensor | None) -> None:
        self.take_back()
        super()._before_update(loss_scale)

    @contextlib.contextmanager
    def _following(self, *, publishes: bool = True) -> Iterator[None]:
        self.take_back()
        with super()._following(publishes=publishes):
            yield
