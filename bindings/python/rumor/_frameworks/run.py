"""One peer's view of the run, for a framework that owns the training loop."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .. import _core
from .._group.machine import check_is_group
from .._options import Options, native_options
from .framework_gossip import FrameworkGossip

# The version of the run's place in a framework's checkpoint.
PLACE_FORMAT = 1


def check_place_format(saved: Mapping[str, Any]) -> None:
    if saved["format"] != PLACE_FORMAT:
        raise _core.InvalidArgument(
            f"the checkpoint is of format {saved['format']}, of a later Rumor."
        )


class GroupOptions(Options, total=False):
    group: torch.distributed.ProcessGroup | None
    """The result of `rumor.torch.machine_group()`. It makes this machine's ranks one peer."""


@dataclass(frozen=True)
class Span:
    """How far the run has moved during one step of this peer."""

    before: float
    after: float

    def crosses(self, period: float) -> bool:
        """Whether it has reached or passed a multiple. A slow peer may skip the multiple itself."""
        return period > 0 and self.last_multiple(period) > self.before + 1e-9

    def last_multiple(self, period: float) -> float:
        return math.floor(self.after / period + 1e-9) * period


def split_group(options: GroupOptions) -> tuple[Options, torch.distributed.ProcessGroup | None]:
    rest = options.copy()
    group = rest.pop("group", None)
    return rest, group


class Run:
    """It knows the peer's place from the beginning, and joins the others only in `start`."""

    def __init__(
        self, options: Options, group: torch.distributed.ProcessGroup | None = None
    ) -> None:
        check_is_group(group)
        self._options, self.group = options, group
        self.rank_in_group, self.group_size = (group.rank(), group.size()) if group else (0, 1)
        native, binding = native_options(options), _core.BindingState()
        binding.ranks_per_peer = self.group_size
        native.use_binding_state(binding)
        self.rank, self.size = _core.find_place(native)
        self.gossip: FrameworkGossip | None = None
        self.has_finished = False
        self._last_step = self._adoptions = 0
        self._is_writer = self.rank == 0

    @property
    def started(self) -> FrameworkGossip:
        if self.gossip is None:
            raise _core.InvalidArgument(
                "the training data is shared out only once training starts."
            )
        return self.gossip

    @property
    def step(self) -> int:
        return self.started.progress

    @property
    def is_writer(self) -> bool:
        """The first member writes the files, so a run that has lost a peer still saves them."""
        if self.gossip is not None and not self.has_finished:
            self._is_writer = self.gossip.members[0] == self.gossip.name
        return self._is_writer

    def start(
        self,
        model: torch.nn.Module,
        optimizers: Sequence[torch.optim.Optimizer],
        step: int,
        notes: Mapping[str, Any],
    ) -> FrameworkGossip:
        """`step` is that of the checkpoint, if any. `notes["epochs"]` is its place in the data."""
        if self.gossip is not None:
            self.gossip.close()
        self.gossip = FrameworkGossip(model, optimizers, self._options, self.group, step, notes)
        self.has_finished, self._adoptions = False, 0
        self.gossip.answer_waiting_peers()
        self._last_step = self.step
        return self.gossip

    def advance(self) -> Span:
        """Call it after each step. What fell due while this peer was away does not count."""
        stats = self.started.stats()
        before = self._last_step
        if stats["adoptions"] != self._adoptions:
            self._adoptions = stats["adoptions"]
            self.started.answer_waiting_peers()
            before = stats["progress"] - 1
        self._last_step = stats["progress"]
        return Span(before, self._last_step)

    def step_of_data(self, epochs: float, steps_per_epoch: float, step: int) -> int:
        """The step for the learning rate of a run that ends after some epochs.

        With peers that are lost or slow, an epoch takes more steps than planned, and with newcomers
        fewer. The learning rate then follows the data, so that both end together.
        """
        planned = math.ceil(epochs * steps_per_epoch - 1e-9)
        return planned if len(self.started.members) > self.size else min(step, planned)

    def finish(self) -> int:
        """Gives all peers one model, once. Returns the run's last step."""
        if not self.has_finished:
            self._last_step = self.started.settle()
            self._is_writer, self.has_finished = self.is_writer, True
        return self._last_step
