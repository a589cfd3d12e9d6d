import itertools
from collections.abc import Mapping, Sequence
from typing import Any, Generic, Unpack, cast, overload

from . import _core
from ._arrays import ArrayDict, ArrayList, Arrays, Copies, entries_of, gradients_for, unpack
from ._options import Options, Stats, native_options, stats_of
from ._stream import follow_torch


class Simulation(Generic[Copies]):
    """All peers of a run in this process, with the same bits as a real one.

    `peers` holds a list or dict of arrays for each peer, as `Peer` takes them. They are updated in
    place. All start from the first peer's values unless `init="keep"`.
    """

    @overload
    def __init__(
        self: "Simulation[ArrayDict]",
        peers: Sequence[Mapping[str, Any]],
        **options: Unpack[Options],
    ) -> None: ...
    @overload
    def __init__(
        self: "Simulation[ArrayList]", peers: Sequence[Sequence[Any]], **options: Unpack[Options]
    ) -> None: ...
    def __init__(self, peers: Sequence[Arrays], **options: Unpack[Options]) -> None:
        entries, native = list(map(entries_of, peers)), native_options(options)
        self._stream = follow_torch(itertools.chain(*entries), native)
        self._native = _core.Simulation(entries, native)
        self._as_dict = isinstance(peers[0], Mapping)
        self._names = [name for name, _, _ in entries_of(peers[0])]

    @property
    def size(self) -> int:
        """The number of peers."""
        return self._native.size

    def step(self) -> None:
        """Runs one round on every peer."""
        self._on_stream().step()

    def reduce_gradients(self, gradients: Sequence[Arrays]) -> None:
        """Takes each peer's gradients, and does as `Peer.reduce_gradients`."""
        self._on_stream().reduce_gradients([gradients_for(self._names, own) for own in gradients])

    def average(self) -> None:
        """Gives every peer the same mean."""
        self._on_stream().average()

    def resync(self) -> None:
        """Call it after writing new weights. The next round publishes them exactly."""
        self._on_stream().resync()

    def neighbours(self, rank: int) -> list[int]:
        """The ranks of a peer's neighbours. On a ring: left, then right."""
        return self._native.neighbours(rank)

    def replica(self, rank: int, neighbour: int) -> Copies:
        """A peer's replica of a neighbour's weights, as read-only float32 copies."""
        copies = self._on_stream().replica(rank, neighbour)
        return cast(Copies, unpack(copies, as_dict=self._as_dict, writable=False))

    def stats(self, rank: int = 0) -> Stats:
        """A peer's totals so far. The byte counts cover only payloads."""
        return stats_of(self._native.stats(rank))

    def _on_stream(self) -> _core.Simulation:
        self._native.use_stream(self._stream())
        return self._native
