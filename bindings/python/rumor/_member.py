"""What `Peer` and `Gossip` have in common."""

import contextlib
import sys
import threading
import traceback
import weakref
from collections.abc import Iterator, Mapping, Sequence, Sized
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, SupportsFloat, overload

from . import _core
from ._options import Stats, stats_of
from ._sampler import Sampler

if TYPE_CHECKING:
    from ._group.peer import GroupPeer


def _describe(error: BaseException) -> str:
    text = traceback.format_exception_only(error)[0].strip()
    return text.encode(errors="backslashreplace").decode()


def _is_exiting() -> bool:
    """Whether the main script has ended, so that only finalizers are on its stack."""
    files = {frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe())}
    is_main = threading.current_thread() is threading.main_thread()
    return is_main and files <= {__file__, weakref.finalize.__call__.__code__.co_filename}


def _end_unclosed(native: "_core.Peer | GroupPeer") -> None:
    # Python sets last_value when an exception ends a script, but also after any typo at a prompt.
    error = getattr(sys, "last_value", None)
    if hasattr(sys, "ps1"):
        native.close()
    elif error is not None:
        native.abort(_describe(error))
    elif _is_exiting():
        native.leave_at_exit()
    else:
        native.close()


def part_of(state: Mapping[str, Any], key: str) -> object:
    if not isinstance(state, Mapping) or key not in state:
        raise _core.InvalidArgument(f'the state has no "{key}". Give what state_dict() returned.')
    return state[key]


class Member:
    """One peer of a run. It closes itself when it is collected, or when Python exits."""

    def __init__(self, native: "_core.Peer | GroupPeer") -> None:
        self._native = native
        self._finalizer = weakref.finalize(self, _end_unclosed, self._native)

    @property
    def rank(self) -> int:
        """This peer's number, from 0."""
        return self._native.rank

    @property
    def size(self) -> int:
        """The number of peers at the start. On a newcomer, it includes the newcomers so far."""
        return self._native.size

    @property
    def name(self) -> str:
        """This peer's name in the topology."""
        return self._native.name

    @property
    def neighbours(self) -> list[str]:
        """The names of the peers that this one gossips with now. On a ring, left comes first."""
        return self._native.neighbours

    @property
    def members(self) -> list[str]:
        """The names of the peers that are in the run now, including this one."""
        return self._native.members

    def stats(self) -> Stats:
        """This peer's totals so far."""
        return stats_of(self._native.stats())

    def report_loss(self, loss: SupportsFloat) -> None:
        """Sets the loss that `rumor status` and the metrics show."""
        self._native.report_loss(float(loss.item() if hasattr(loss, "item") else loss))

    def sampler(self, dataset: Sized | int, seed: int = 0) -> Sampler:
        """This peer's share of a data set, or of that many samples. Give it to a DataLoader.

        Every peer must make one, with the same length and seed. A second call with them gives the
        same sampler, at the same position.
        """
        return Sampler(self._native.sampler, dataset, seed)

    def step(self) -> None:
        """Runs one round: mixes in the neighbours' last diffs, and sends this peer's."""
        self._on_stream().step()

    def average(self) -> list[str]:
        """Gives all members the same mean of the weights.

        Every peer must call it, each after any number of steps. It returns the names of the peers
        that it leaves out, because they have left or are cut off. Those end with another model.
        """
        return self._on_stream().average()

    @overload
    def mean(self, value: Sequence[float]) -> list[float]: ...
    @overload
    def mean(self, value: SupportsFloat) -> float: ...
    def mean(self, value: Sequence[float] | SupportsFloat) -> list[float] | float:
        """The mean of a number, or of each in a list, over the peers that call this.

        A peer publishes no weights while it waits for the others, but its own may move. The mean
        leaves out NaN and Inf, with a warning on the peer that gave them.
        """
        plain = value.tolist() if hasattr(value, "tolist") else value
        if isinstance(plain, Sequence):
            return self._mean([float(item) for item in plain])
        return self._mean([float(plain)])[0]

    def gather(self, values: Sequence[float]) -> dict[str, list[float]]:
        """Up to 14 numbers from each peer that calls this, by its name. It waits as `mean` does."""
        with self._following(publishes=False):
            return self._on_stream().gather([float(value) for value in values])

    def check(self) -> None:
        """Serves peers that join, and raises if this one has ended. Call it during long work."""
        with self._following(publishes=False):
            self._on_stream().check()

    def stop(self) -> None:
        """Asks the whole run to stop. Every peer raises `Stopped` after the same round."""
        self._native.stop()

    def resync(self) -> None:
        """Call it after writing new weights. The next round publishes them exactly."""
        with self._following():
            self._on_stream().resync()

    def close(self) -> None:
        """Delivers what is still to be sent, and leaves. The others may go on stepping."""
        self._release()
        self._native.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        """Closes. After an exception it leaves at once, and the other peers log why."""
        if error is None or (isinstance(error, SystemExit) and not error.code):
            self.close()
        else:
            self._release()
            self._native.abort(_describe(error))

    def _mean(self, values: list[float]) -> list[float]:
        with self._following(publishes=False):
            return self._on_stream().mean(values)

    @contextlib.contextmanager
    def _following(self, *, publishes: bool = True) -> Iterator[None]:
        """Wraps a call that may touch the tensors, and says whether it may send them to others."""
        yield

    def _on_stream(self) -> "_core.Peer | GroupPeer":
        """The engine's peer, once it knows the CUDA stream for the next call."""
        return self._native

    def _release(self) -> None:
        self._finalizer.detach()
