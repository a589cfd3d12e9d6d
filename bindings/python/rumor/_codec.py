import operator
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _core


class Codec:
    """A codec by itself, such as `Codec("minmax8")` or `Codec("minmax4:block=512")`.

    `seed` is for codecs that draw random numbers; minmax8, minmax4 and fp32 draw none.
    """

    def __init__(self, spec: str, seed: int = 0) -> None:
        self._native = _core.Codec(spec)
        self._seed = operator.index(seed)

    def __repr__(self) -> str:
        return f"Codec({self._native.spec!r}, seed={self._seed})"

    def encode(self, array: ArrayLike) -> bytes:
        """The bytes that a diff with these values would take. They are read as float32."""
        values = np.asarray(array).astype(np.float32, casting="same_kind", copy=False)
        return self._native.encode(np.require(values.ravel(), requirements=["C", "A"]))

    def decode(self, payload: bytes, shape: int | Sequence[int]) -> NDArray[np.float32]:
        """Takes a size or a shape. Raises InvalidArgument if the payload does not fit it."""
        values = np.empty(shape, np.float32)
        self._native.decode(bytes(memoryview(payload)), values.reshape(-1))
        return values
