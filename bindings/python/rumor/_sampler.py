import operator
from collections.abc import Callable, Iterator, Mapping, Sized
from typing import Protocol

from . import _core


class NativeSampler(Protocol):
    """The engine's sampler, or what stands in for it on the ranks of a group."""

    def next(self, count: int) -> list[int]: ...
    def epoch(self) -> int: ...
    def share(self) -> int: ...
    def position(self) -> int: ...
    def seek(self, position: int) -> None: ...


def next_position(native: NativeSampler) -> int:
    """Draws a sample of this peer's own share, and returns the position after it."""
    if hasattr(native, "next_position"):
        return int(native.next_position())
    before = native.position()
    # The position stands still while this peer makes up for the turns of a lost one.
    while native.position() == before:
        native.next(1)
    return native.position()


class Sampler:
    """One peer's share of a data set. `Peer.sampler` and `Gossip.sampler` make one.

    Each pass over it gives the indices of one epoch, in a new order. A pass that is broken off goes
    on where it stopped. The peers' shares are disjoint, and together cover the epoch. They follow
    the members, and with `pace="own"` also their speeds.
    """

    def __init__(
        self, open_native: Callable[[int, int], NativeSampler], dataset: Sized | int, seed: int
    ) -> None:
        if not isinstance(dataset, Sized) and not hasattr(dataset, "__index__"):
            kind = type(dataset).__name__
            raise TypeError(f"a sampler needs a data set with a length, or a number, not {kind}.")
        self._size = len(dataset) if isinstance(dataset, Sized) else operator.index(dataset)
        for name, value in (("the length", self._size), ("seed", operator.index(seed))):
            if not 0 <= value < 2**64:
                raise _core.InvalidArgument(f"{name} is {value}, but must be from 0 to 2**64 - 1.")
        self._native = open_native(self._size, seed)

    @property
    def epoch(self) -> int:
        """The epoch of the next sample, from 0. A peer that joins begins in the run's epoch."""
        return self._native.epoch()

    def __iter__(self) -> Iterator[int]:
        epoch = self.epoch
        while self.epoch == epoch:
            yield from self._native.next(1)

    def __len__(self) -> int:
        """How many samples of the whole epoch are this peer's, as the shares stand now."""
        return self._native.share()

    def set_epoch(self, epoch: int) -> None:
        """Skips ahead to that epoch. It never goes back, so a loop may call it in every epoch."""
        if epoch > self.epoch:
            self._native.seek(epoch * self._size)

    def state_dict(self) -> dict[str, int]:
        """The position. The peer's own `state_dict()` holds it too."""
        return {"size": self._size, "position": self._native.position()}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Goes on from that position. A peer that has just joined a run goes by the run's."""
        position = state.get("position") if isinstance(state, Mapping) else None
        if not isinstance(position, int) or position < 0:
            raise _core.InvalidArgument("this is not the state of a rumor.Sampler.")
        if state.get("size") != self._size:
            raise _core.InvalidArgument(
                f"the state is for {state.get('size')} samples, but this data set has {self._size}."
            )
        self._native.seek(position)

    def _positions(self) -> Iterator[int]:
        """Like a pass, but it gives each sample's place in an order of the caller's own."""
        epoch = self.epoch
        while self.epoch == epoch:
            yield (next_position(self._native) - 1) % self._size
