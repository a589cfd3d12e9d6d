"""Deals a peer's share of a data set out to the ranks of its group."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from .. import _core
from .._sampler import next_position

# Runs a function on the group's first rank, and gives its result to all.
OnFirstRank = Callable[[str, Callable[[], Any]], Any]


class SamplerStatus(NamedTuple):
    epoch: int = 0
    share: int = 0
    position: int = 0


class GroupSampler:
    """Stands in for the engine's sampler. All ranks must draw from it alike.

    The ranks get equally many samples in each epoch, because DDP would hang otherwise. So the last
    draw of an epoch may give some ranks the same sample, as DistributedSampler does.
    """

    def __init__(
        self, native: _core.Sampler | None, rank: int, ranks: int, on_first_rank: OnFirstRank
    ) -> None:
        self._native, self._rank, self._ranks = native, rank, ranks
        self._on_first_rank = on_first_rank
        # Reading this is no call, so one rank may ask for the length or the epoch by itself.
        self.status = SamplerStatus()

    def epoch(self) -> int:
        return self.status.epoch

    def share(self) -> int:
        return math.ceil(self.status.share / self._ranks)

    def position(self) -> int:
        return self.status.position

    def next(self, count: int) -> list[int]:
        return [self._deal(lambda native: native.next(1)[0]) for _ in range(count)]

    def next_position(self) -> int:
        return self._deal(next_position)

    def seek(self, position: int) -> None:
        self._on_first_rank("sampler.seek", lambda: self._sampler().seek(position))

    def read_status(self) -> SamplerStatus:
        """Only the first rank may call it."""
        native = self._sampler()
        return SamplerStatus(native.epoch(), native.share(), native.position())

    def _sampler(self) -> _core.Sampler:
        assert self._native is not None
        return self._native

    def _deal(self, draw: Callable[[_core.Sampler], int]) -> int:
        def draw_for_all() -> list[int]:
            native = self._sampler()
            epoch = native.epoch()
            drawn = [draw(native)]
            while len(drawn) < self._ranks and native.epoch() == epoch:
                drawn.append(draw(native))
            return drawn

        drawn: list[int] = self._on_first_rank("sampler.next", draw_for_all)
        return drawn[self._rank % len(drawn)]
