"""Codecs that are written in Python."""

import functools
import operator
import re
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _core


class CustomCodec(Protocol):
    """The interface of a codec for `register_codec`."""

    def encode(
        self, values: NDArray[np.float32], random: np.random.Generator, /
    ) -> bytes | NDArray[Any]:
        """Returns bytes, or an array whose bytes they are, for a block that is not all zero.

        `random` is seeded by the run's seed, the peer, the round and the block.
        """

    def decode(self, payload: bytes, count: int, /) -> ArrayLike:
        """Returns `count` finite values, which must have the same bits on every peer."""


class Adapter:
    """One codec with its options, on the engine's raw bytes."""

    def __init__(
        self,
        make: Callable[..., CustomCodec],
        options: list[tuple[str, str]],
        *,
        gamma: float,
        fine: bool,
        residual: bool,
        block: int,
    ) -> None:
        self._codec = make(**{key: _value_of(text) for key, text in options})
        self.gamma, self.fine, self.residual, self.block = gamma, fine, residual, block

    def encode(self, values: bytearray, key: int, limit: int) -> bytes:
        encoded = self._codec.encode(np.frombuffer(values, np.float32), np.random.default_rng(key))
        payload = (
            encoded.tobytes() if isinstance(encoded, np.ndarray) else bytes(memoryview(encoded))
        )
        if len(payload) > limit:
            raise ValueError(
                f"encode() gave {len(payload)} bytes for {len(values) // 4} values; "
                f"the limit is {limit}."
            )
        return payload

    def decode(self, payload: bytes, count: int) -> bytes:
        values = np.asarray(self._codec.decode(payload, count), np.float32)
        if values.size != count:
            raise ValueError(f"decode() gave {values.size} values, and not {count}.")
        if not np.isfinite(values).all():
            raise ValueError("decode() gave NaN or Inf.")
        return values.tobytes()


def _value_of(text: str) -> object:
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return {"true": True, "false": False}.get(text.lower(), text)


makers: dict[str, Callable[[list[tuple[str, str]]], Adapter]] = {}


def register_codec(
    name: str,
    make: Callable[..., CustomCodec],
    *,
    gamma: float | None = None,
    fine: bool = False,
    residual: bool = True,
    block: int = 0,
) -> None:
    """Adds a codec to this process, for `Gossip`, `Peer`, `Simulation` and `Codec`.

    `make` is a class, or any callable, that takes the codec string's options as keywords:
    "mine:bits=3" calls `make(bits=3)`. Every peer must register the same codec. A name that is
    registered again is replaced.

    Any codec works under `allreduce`, with an error memory if `residual`. A default `gamma` allows
    `choco`, and says that the codec's error is smaller than its input. At 1 it also allows
    `pairwise`. `fine` allows `low_precision`, which needs that error to be tiny. `block` is the
    most values in a call; 0 means a tensor.
    """
    if not isinstance(name, str) or not re.fullmatch(r"[a-z][a-z0-9_]{0,63}", name):
        raise _core.InvalidArgument(
            f"{name!r} cannot name a codec. Use up to 64 of a-z, 0-9 and _, starting with a letter."
        )
    if name in _core.codec_names():
        raise _core.InvalidArgument(f'"{name}" is a built-in codec. Choose another name.')
    if not callable(make):
        raise TypeError(f"make must be a class or a function, not {type(make).__name__}.")
    if gamma is not None and not 0 < gamma <= 1:
        raise _core.InvalidArgument(f"gamma is {gamma}, but must be above 0 and at most 1.")
    if not 0 <= operator.index(block) <= 1 << 30:
        raise _core.InvalidArgument(f"block is {block}, but must be from 0 to {1 << 30}.")
    makers[name] = functools.partial(
        Adapter,
        make,
        gamma=float(gamma or fine),
        fine=bool(fine),
        residual=bool(residual),
        block=operator.index(block),
    )
