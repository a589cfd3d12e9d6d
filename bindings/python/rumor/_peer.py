from collections.abc import Mapping, Sequence
from typing import Any, Generic, Unpack, cast, overload

import numpy as np

from . import _core
from ._arrays import ArrayDict, ArrayList, Arrays, Copies, entries_of, gradients_for, unpack
from ._member import Member, part_of
from ._options import Options, native_options
from ._stream import follow_torch


class Peer(Member, Generic[Copies]):
    """Keeps arrays close to those of its neighbours.

    `arrays` is a list or dict of NumPy or DLPack arrays of 16-, 32- or 64-bit floats. They are
    updated in place, and only inside this peer's calls. The constructor waits for the neighbours,
    and takes the first peer's values unless `init="keep"`.
    """

    _native: _core.Peer

    @overload
    def __init__(
        self: "Peer[ArrayDict]", arrays: Mapping[str, Any], **options: Unpack[Options]
    ) -> None: ...
    @overload
    def __init__(
        self: "Peer[ArrayList]", arrays: Sequence[Any], **options: Unpack[Options]
    ) -> None: ...
    def __init__(self, arrays: Arrays, **options: Unpack[Options]) -> None:
        self._as_dict = isinstance(arrays, Mapping)
        entries = entries_of(arrays)
        self._names = [name for name, _, _ in entries]
        native = native_options(options)
        self._stream = follow_torch(entries, native)
        super().__init__(_core.Peer(entries, native))

    def reduce_gradients(self, gradients: Arrays) -> None:
        """Under "allreduce", makes each gradient its mean over the peers, in place.

        Give one for each array, then update the arrays and call `step()`. A step without this call
        averages how the arrays have changed instead. Under the other algorithms it does nothing.
        """
        self._on_stream().reduce_gradients(gradients_for(self._names, gradients))

    def averaged(self) -> Copies:
        """Returns the mean of all peers as NumPy arrays, and does not write it to this peer's.

        Every peer must call it. bfloat16 comes as float32.
        """
        return cast(
            Copies, unpack(self._on_stream().averaged(), as_dict=self._as_dict, writable=True)
        )

    def state_dict(self) -> dict[str, bytes]:
        """The arrays, the codec's state and the round. It also works once the peer has ended."""
        return {"peer": bytes(self._on_stream().state_dict())}

    def load_state_dict(self, state: Mapping[str, bytes]) -> None:
        """Restores a checkpoint. If all peers do so, the run continues bit for bit.

        A peer that does so alone, in a run that is under way, ends up with the run's values.
        """
        saved = part_of(state, "peer")
        if not isinstance(saved, bytes):
            raise _core.InvalidArgument("this is not the state of a rumor.Peer.")
        self._on_stream().load_state_dict(np.frombuffer(saved, np.uint8))

    def replica(self, name: str) -> Copies:
        """The weights that a neighbour published in this peer's last round.

        They are read-only float32 copies. The call waits until they have arrived.
        """
        return cast(
            Copies, unpack(self._on_stream().replica(name), as_dict=self._as_dict, writable=False)
        )

    def _on_stream(self) -> _core.Peer:
        self._native.use_stream(self._stream())
        return self._native
