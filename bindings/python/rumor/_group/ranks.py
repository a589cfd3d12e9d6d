"""Connects the ranks of a group, and runs their calls on the first one."""

import contextlib
import hmac
import os
import secrets
import socket
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any, TypeVar

import torch.distributed as dist

from .. import _core

_Result = TypeVar("_Result")
_ERRORS = (_core.Stopped, _core.PeerFailure, _core.InvalidArgument)
_SECRET_BYTES = 32
# All connections are waiting before the first is accepted, so only a stranger's can take this long.
_SECONDS_FOR_SECRET = 1
_SECONDS_FOR_LAST_STEP = 10


def gather(group: dist.ProcessGroup, value: _Result) -> list[_Result]:
    """Each rank's value, by way of torch.distributed."""
    values: list[Any] = [None] * group.size()
    dist.all_gather_object(values, value, group)
    return values


def _accept(listener: socket.socket, expected: Sequence[bytes]) -> list[socket.socket]:
    """The connections that give these secrets, in their order."""
    found: dict[int, socket.socket] = {}
    while len(found) < len(expected):
        connection, _ = listener.accept()
        connection.settimeout(_SECONDS_FOR_SECRET)
        with contextlib.suppress(OSError), connection:
            given = connection.recv(_SECRET_BYTES)
            connection.settimeout(None)
            for place, secret in enumerate(expected):
                if hmac.compare_digest(given, secret):
                    found[place] = connection.dup()
    return [found[place] for place in range(len(expected))]


def _connect(address: str, secret: bytes) -> socket.socket:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        connection.sendall(secret)
        return connection.dup()


class Ranks:
    """Each rank has two Unix sockets to the first: one for its calls, and one for its share.

    Unlike a collective of torch.distributed, a call over these may last for hours, waits for no
    GPU, and fails at once when a rank dies.
    """

    def __init__(self, group: dist.ProcessGroup) -> None:
        self.rank, self.size = group.rank(), group.size()
        self._process = os.getpid()
        with socket.socket(socket.AF_UNIX) as listener:
            if self.rank == 0:
                listener.bind(f"\0rumor-{secrets.token_hex(16)}")
                listener.listen(2 * self.size)
            own_secrets = [secrets.token_bytes(_SECRET_BYTES) for _ in range(2)]
            offers = gather(group, (listener.getsockname(), own_secrets))
            own, error = [], None
            try:
                own = [_connect(offers[0][0], secret) for secret in own_secrets]
            except OSError as failure:
                error = str(failure)
            for rank, text in enumerate(gather(group, error)):
                if text is not None:
                    raise _core.InvalidArgument(
                        f"rank {rank} of the group cannot reach rank 0 through a local socket: "
                        f"{text}. The ranks of a group must be on one machine."
                    )
            accepted = []
            if self.rank == 0:
                accepted = _accept(listener, [it for _, pair in offers for it in pair])
        self.socket_of_share = own[1].detach()
        self.sockets_to_shares = [it.detach() for it in accepted[1::2]]
        # The first rank has one for each other rank, and each other rank has one for the first.
        self._sockets = accepted[2::2] if self.rank == 0 else own[:1]
        self._connections = [Connection(it.dup().detach()) for it in self._sockets]
        if self.rank == 0:
            own[0].close()
            accepted[0].close()

    def call(self, name: str, argument: object, work: Callable[[list[Any]], _Result]) -> _Result:
        """Every rank must make the same call. `work` runs on the first, with all their arguments.

        All ranks get its result, or its exception. They leave their tensors alone meanwhile.
        """
        if self.rank > 0:
            self._send(0, (name, argument))
            kind, result = self._receive(0)
            if kind is None:
                return result  # type: ignore[no-any-return]
            raise getattr(_core, kind)(result)
        try:
            own = work([argument, *(self._take_argument(name, it) for it in range(1, self.size))])
        except BaseException as error:
            kind = next((it.__name__ for it in _ERRORS if isinstance(error, it)), "Error")
            is_ours = isinstance(error, _core.Error)
            self._answer(kind, str(error) if is_ours else f"rank 0 raised {error!r}.")
            raise
        self._answer(None, own)
        return own

    def leave(self, reason: str, *, waits: bool) -> None:
        """The other ranks' next call fails with this reason.

        The first rank may still need the others' shares for the last step. With `waits`, they stay
        until it has left too, or for a few seconds.
        """
        if os.getpid() != self._process:
            return
        text = f"rank {self.rank} of this peer's group has left: {reason}"
        for connection, own in zip(self._connections, self._sockets, strict=True):
            with contextlib.suppress(OSError), connection, own:
                connection.send(("Error", text))
                if waits and self.rank > 0:
                    connection.poll(_SECONDS_FOR_LAST_STEP)
                # A forked process, such as a loader's worker, may hold the socket open too.
                own.shutdown(socket.SHUT_RDWR)

    def _take_argument(self, name: str, rank: int) -> object:
        called, argument = self._receive(rank)
        if called == "Error":
            raise RankLost(argument)
        if called != name:
            raise RankLost(
                f"rank {rank} of this peer's group has called {called}, but rank 0 has called "
                f"{name}. All ranks must make the same calls."
            )
        return argument

    def _answer(self, kind: str | None, result: object) -> None:
        for rank in range(1, self.size):
            self._send(rank, (kind, result))

    def _send(self, rank: int, message: tuple[str | None, object]) -> None:
        # If that rank has gone, the next receive says so, with the reason that it gave.
        with contextlib.suppress(OSError):
            self._connections[max(rank - 1, 0)].send(message)

    def _receive(self, rank: int) -> tuple[str | None, Any]:
        try:
            kind, content = self._connections[max(rank - 1, 0)].recv()
        except (EOFError, OSError):
            raise RankLost(f"rank {rank} of this peer's group has ended.") from None
        return kind, content


class RankLost(_core.Error):
    """A rank has ended, or is out of step with the others. The whole group must end."""
