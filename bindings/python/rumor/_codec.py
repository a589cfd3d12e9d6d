import math
import operator
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _core
from ._custom import makers


def _aligned(shape: tuple[int, ...]) -> NDArray[np.float32]:
    """An array that starts on a cache line, so that the kernels can write whole ones."""
    count = math.prod(shape)
    room = np.empty(count + 15, np.float32)
    start = -room.ctypes.data % 64 // 4
    return room[start : start + count].reshape(shape)


class Codec:
    """A codec by itself, such as `Codec("minmax8")` or `Codec("topk:ratio=0.01")`.

    Each `encode` is a round: it draws new random numbers from `seed`, and `powersgd` starts from
    its last factor. There is no error memory or momentum; those belong to the algorithms. With
    `choco`, an unbiased codec is shrunk as that algorithm needs it.
    """

    def __init__(self, spec: str, seed: int = 0, *, choco: bool = False) -> None:
        self._seed = operator.index(seed)
        self._native = _core.Codec(spec, self._seed % 2**64, choco, makers)

    def __repr__(self) -> str:
        return f"Codec({self._native.spec!r}, seed={self._seed})"

    def encode(self, array: ArrayLike) -> bytes:
        """A 4-byte checksum, then the bytes that these values take. They are read as float32."""
        values = np.asarray(array).astype(np.float32, casting="same_kind", copy=False)
        rows = values.shape[0] if values.ndim > 1 else 1
        return self._native.encode(np.require(values.ravel(), requirements=["C", "A"]), rows)

    def decode(self, payload: bytes, shape: int | Sequence[int]) -> NDArray[np.float32]:
        """Takes a size or a shape. Raises InvalidArgument if the payload is damaged or misfits."""
        values = _aligned(np.broadcast_shapes(shape))
        whole = payload if isinstance(payload, bytes) else bytes(memoryview(payload))
        self._native.decode(whole, values.reshape(-1))
        return values
