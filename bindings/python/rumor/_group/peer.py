"""The peer of a group, as each of its ranks sees it."""

import contextlib
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch.distributed as dist
from numpy.typing import NDArray

from .. import _core
from .._arrays import Entry, NativeCopy
from .._options import Stats, stats_of
from .ranks import RankLost, Ranks
from .sampler import GroupSampler, SamplerStatus
from .shares import Shares

_Result = TypeVar("_Result")
_ALL_ROLES = tuple(_core.Role)
_WEIGHTS = (_core.Role.WEIGHT,)


class _Status(NamedTuple):
    """What the first rank tells all ranks after each call."""

    rank: int
    size: int
    name: str
    neighbours: list[str]
    members: list[str]
    stats: Stats
    samplers: list[SamplerStatus]


class _Report(NamedTuple):
    """What each rank tells the first with its next call."""

    loss: float | None = None
    must_stop: bool = False
    gradient: list[float] | None = None


class GroupPeer:
    """Stands in for the engine's peer. Only the first rank has a real one.

    All ranks must make each call that may change the weights or the data. The properties and
    `stats()` show the end of the last such call, so they are the same on every rank.
    """

    def __init__(
        self,
        group: dist.ProcessGroup,
        entries: Sequence[Entry],
        options: _core.Options,
        binding: _core.BindingState,
    ) -> None:
        if options.reduces_gradients:
            raise _core.InvalidArgument(
                f'the algorithm "{options.algorithm}" takes no group. Use a gossip algorithm, or '
                "make each rank a peer."
            )
        binding.ranks_per_peer = group.size()
        options.terms = {**options.terms, "ranks in a group": str(group.size())}
        self._group = group
        self._shares = Shares(group, entries)
        self._shares.check_alike()
        self._ranks = Ranks(group)
        self._peer: _core.Peer | None = None
        self._samplers: dict[tuple[int, int], GroupSampler] = {}
        self._report = _Report()
        self._has_left = False
        self._last_state: bytearray | None = None
        self._server = _core.ShareServer(self._ranks.socket_of_share, self._shares.entries, options)

        def start() -> None:
            _core.lead_group(binding, self._ranks.sockets_to_shares)
            self._peer = _core.Peer([], options)

        self.on_first_rank("Gossip()", start)
        self._shares.spread(_ALL_ROLES)

    @property
    def rank(self) -> int:
        return self._status.rank

    @property
    def size(self) -> int:
        return self._status.size

    @property
    def name(self) -> str:
        return self._status.name

    @property
    def neighbours(self) -> list[str]:
        return list(self._status.neighbours)

    @property
    def members(self) -> list[str]:
        return list(self._status.members)

    def stats(self) -> _core.Stats:
        stats = _core.Stats()
        for key, value in self._status.stats.items():
            setattr(stats, key, value)
        return stats

    def report_loss(self, loss: float) -> None:
        """The next call reports the mean over the ranks."""
        self._report = self._report._replace(loss=loss)

    def report_first_gradient(self, sums: list[float]) -> None:
        """The next call warns if the ranks' copies of one model have different gradients."""
        if self._shares.is_replicated:
            self._report = self._report._replace(gradient=sums)

    def stop(self) -> None:
        """One rank is enough. Any but the first passes the request on with its next call."""
        if self._peer is None:
            self._report = self._report._replace(must_stop=True)
        else:
            self._peer.stop()

    def sampler(self, size: int, seed: int) -> GroupSampler:
        def add(native: _core.Sampler | None) -> None:
            sampler = GroupSampler(native, self._ranks.rank, self._ranks.size, self.on_first_rank)
            self._samplers[size, seed] = sampler

        if (size, seed) not in self._samplers:
            # The first rank adds its sampler before it reports on all of them.
            if self._ranks.rank > 0:
                add(None)
            try:
                self.on_first_rank("sampler()", lambda: add(self._engine().sampler(size, seed)))
            except _core.Error:
                self._samplers.pop((size, seed), None)
                raise
        return self._samplers[size, seed]

    def step(self) -> None:
        with self._spreading(_WEIGHTS):
            self.on_first_rank("step()", lambda: self._engine().step())

    def check(self) -> None:
        with self._spreading():
            self.on_first_rank("check()", lambda: self._engine().check())

    def resync(self) -> None:
        with self._spreading(_WEIGHTS):
            self.on_first_rank("resync(), or loaded weights", lambda: self._engine().resync())

    def average(self) -> list[str]:
        with self._spreading(_ALL_ROLES):
            return self.on_first_rank("average()", lambda: self._engine().average())

    def averaged(self) -> list[NativeCopy]:
        with self._spreading():
            means = self.on_first_rank("averaged_state_dict()", lambda: self._engine().averaged())
        return self._shares.means_of_rank(means, self._ranks.rank)

    def mean(self, values: list[float]) -> list[float]:
        def mean_of_ranks(rows: list[list[float]]) -> list[float]:
            if len(set(map(len, rows))) > 1:
                raise _core.InvalidArgument("the ranks gave mean() different numbers of values.")
            return self._engine().mean([sum(it) / len(it) for it in zip(*rows, strict=True)])

        with self._spreading():
            return self._call("mean()", values, mean_of_ranks)

    def gather(self, values: list[float]) -> dict[str, list[float]]:
        with self._spreading():
            return self.on_first_rank("gather()", lambda: self._engine().gather(values))

    def state_dict(self) -> bytearray:
        """The first rank's has the state of all shares. It may call this by itself.

        No other rank can change its weights meanwhile, because its next optimizer step needs the
        first rank's gradients.
        """
        if self._ranks.rank > 0:
            return bytearray()
        return self._last_state or self._engine().state_dict()

    def load_state_dict(self, state: NDArray[np.uint8]) -> None:
        def load() -> None:
            if not state.size:
                raise _core.InvalidArgument("rank 0 must load the state that a rank 0 has saved.")
            self._engine().load_state_dict(state)

        with self._spreading(_ALL_ROLES):
            self.on_first_rank("load_state_dict()", load)

    def use_stream(self, address: int) -> None:
        self._server.use_stream(address)

    def rebind(self, entries: Sequence[Entry]) -> None:
        shares = Shares(self._group, entries)
        self._server.rebind(shares.entries)
        self._shares = shares

    def reopen(self, entries: Sequence[Entry]) -> None:
        shares = Shares(self._group, entries)
        # If only some ranks have changed the model, this says so, and the next line would hang.
        self.on_first_rank("step() with a changed model", lambda: None)
        shares.check_alike()
        self._server.prepare_reopen(shares.entries)
        with self._spreading(_ALL_ROLES):
            self.on_first_rank("step() with a changed model", lambda: self._engine().reopen([]))
            self.rebind(entries)

    def close(self) -> None:
        self._leave("it has closed its Gossip.")
        if self._peer is not None:
            self._peer.close()

    def abort(self, reason: str) -> None:
        self._leave(reason, waits=False)
        if self._peer is not None:
            self._peer.abort(reason)

    def leave_at_exit(self) -> None:
        self._leave("its program has ended.")
        if self._peer is not None:
            self._peer.leave_at_exit()

    def on_first_rank(self, name: str, work: Callable[[], _Result]) -> _Result:
        """All ranks must call it, and they all get the result of `work` on the first rank."""
        return self._call(name, None, lambda _: work())

    def _engine(self) -> _core.Peer:
        assert self._peer is not None
        return self._peer

    def _leave(self, reason: str, *, waits: bool = True) -> None:
        if self._has_left:
            return
        self._has_left = True
        if waits and self._peer is not None:
            # Any call waits for the last step, and this one does nothing else in a group.
            with contextlib.suppress(_core.InvalidArgument):
                self._peer.use_stream(0)
        self._ranks.leave(reason, waits=waits)

    def _call(self, name: str, argument: object, work: Callable[[list[Any]], _Result]) -> _Result:
        def run(rows: list[tuple[object, _Report]]) -> tuple[_Result, _Status]:
            arguments, reports = zip(*rows, strict=True)
            self._take_reports(reports)
            try:
                return work(list(arguments)), self._read_status()
            except (_core.Stopped, _core.PeerFailure):
                # The other ranks may exit before this one has saved its checkpoint.
                if self._peer is not None and self._last_state is None:
                    self._last_state = self._peer.state_dict()
                raise

        if self._has_left:
            raise _core.InvalidArgument("this peer is closed.")
        own, self._report = (argument, self._report), _Report()
        try:
            result, status = self._ranks.call(name, own, run)
        except (RankLost, KeyboardInterrupt) as error:
            self.abort(str(error) or "it was interrupted.")
            raise
        self._take_status(status)
        return result

    def _take_reports(self, reports: Sequence[_Report]) -> None:
        if losses := [it.loss for it in reports if it.loss is not None]:
            self._engine().report_loss(sum(losses) / len(losses))
        if any(it.must_stop for it in reports):
            self._engine().stop()
        sizes = [it.gradient[0] for it in reports if it.gradient is not None]
        if sizes and not math.isclose(min(sizes), max(sizes), rel_tol=1e-6):
            _core.warn(
                self.name,
                "the ranks of this group have different gradients, so each weight learns from only "
                "one rank's samples. Wrap the whole model in DistributedDataParallel.",
            )

    def _read_status(self) -> _Status:
        it = self._engine()
        samplers = [sampler.read_status() for sampler in self._samplers.values()]
        return _Status(
            it.rank, it.size, it.name, it.neighbours, it.members, stats_of(it.stats()), samplers
        )

    def _take_status(self, status: _Status) -> None:
        self._status = status
        for sampler, own in zip(self._samplers.values(), status.samplers, strict=True):
            sampler.status = own

    @contextlib.contextmanager
    def _spreading(self, roles: Collection[_core.Role] = ()) -> Iterator[None]:
        """Makes the ranks' copies equal after a call, which writes at least these roles."""
        before = self._status.stats
        try:
            yield
        except (_core.Stopped, _core.PeerFailure):
            self._take_status(
                self._ranks.call("the last status", None, lambda _: self._read_status())
            )
            self._shares.spread(_ALL_ROLES)
            raise
        after = self._status.stats
        # Until its first step, a peer that has joined a run undoes all changes to its weights.
        may_have_moved = (
            not after["steps"]
            or before["rounds"] != after["rounds"]
            or before["rollbacks"] != after["rollbacks"]
        )
        if before["adoptions"] != after["adoptions"]:
            roles = _ALL_ROLES
        self._shares.spread(roles or (_WEIGHTS if may_have_moved else ()))
