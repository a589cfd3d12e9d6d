"""Between the user's lists or dicts of arrays and the engine's entries."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from . import _core

Arrays: TypeAlias = Sequence[Any] | Mapping[str, Any]
ArrayList: TypeAlias = list[NDArray[Any]]
ArrayDict: TypeAlias = dict[str, NDArray[Any]]
# Copies come back in the kind of container that the arrays came in.
Copies = TypeVar("Copies", ArrayList, ArrayDict)
Entry: TypeAlias = tuple[str, object, _core.Role]
NativeCopy: TypeAlias = tuple[str, str, list[int], NDArray[np.uint8]]


def entries_of(arrays: Arrays) -> list[Entry]:
    if isinstance(arrays, Mapping):
        return [(str(name), array, _core.Role.WEIGHT) for name, array in arrays.items()]
    if hasattr(arrays, "shape"):
        raise TypeError("expected a list or dict of arrays, but got one array. Write [array].")
    return [(str(index), array, _core.Role.WEIGHT) for index, array in enumerate(arrays)]


def gradients_for(names: list[str], gradients: Arrays) -> list[Entry]:
    """In the order of the weights with these names."""
    entries = {entry[0]: entry for entry in entries_of(gradients)}
    if not isinstance(gradients, Mapping):
        return list(entries.values())
    if odd := entries.keys() ^ set(names):
        raise _core.InvalidArgument(f'only the gradients or the weights have "{min(odd)}".')
    return [entries[name] for name in names]


def unpack(copies: Iterable[NativeCopy], *, as_dict: bool, writable: bool) -> ArrayList | ArrayDict:
    arrays = {}
    for name, dtype, shape, raw in copies:
        if dtype == "bfloat16":
            values = (raw.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
        else:
            values = raw.view(dtype)
        arrays[name] = values.reshape(shape)
        arrays[name].flags.writeable = writable
    return arrays if as_dict else list(arrays.values())
