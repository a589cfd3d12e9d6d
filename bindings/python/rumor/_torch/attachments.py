"""Packs the buffers that the engine does not have, so that it can carry them as bytes."""

import io
import zlib
from collections.abc import Mapping
from typing import Any

import torch

from .. import _core

# No buffer can have this name, because a name never ends with a dot.
NOTES = "notes."
# What torch.save adds to the values, at most.
_BYTES_PER_BUFFER = 1024


def pack(buffers: Mapping[str, torch.Tensor], notes: Mapping[str, object] | None = None) -> bytes:
    if not buffers and not notes:
        return b""
    content: dict[str, object] = {name: it.detach().cpu().clone() for name, it in buffers.items()}
    if notes:
        content[NOTES] = dict(notes)
    torch.save(content, file := io.BytesIO())
    if file.tell() > _core.MAX_ATTACHMENT_BYTES:
        raise _core.InvalidArgument(
            f'the buffers that are sparse or have changed their shape, such as "{min(buffers)}", '
            f"take {file.tell()} bytes; the limit is {_core.MAX_ATTACHMENT_BYTES}. Register them "
            "with persistent=False."
        )
    return file.getvalue()


def unpack(attachment: bytes) -> dict[str, Any]:
    return torch.load(io.BytesIO(attachment), weights_only=True) if attachment else {}


def split_by_room(buffers: Mapping[str, torch.Tensor]) -> tuple[dict[str, torch.Tensor], str]:
    """The smallest dense buffers that fit into half an attachment, and a checksum of the others."""
    room, fitting, checksum, left_out = _core.MAX_ATTACHMENT_BYTES // 2, {}, 0, []
    for name, buffer in sorted(buffers.items(), key=lambda it: it[1].nbytes):
        room -= buffer.nbytes + _BYTES_PER_BUFFER
        if room >= 0:
            fitting[name] = buffer
        else:
            left_out.append(name)
            values = buffer.detach().cpu().flatten().contiguous().view(torch.uint8)
            checksum = zlib.crc32(values.numpy().data, checksum)
    return fitting, f"{left_out[0]} and larger ones with checksum {checksum:x}" if left_out else ""


@torch.no_grad()
def write_buffer(module: torch.nn.Module, name: str, values: torch.Tensor) -> None:
    """Gives a buffer these values, in place if it can hold them."""
    path, _, own_name = name.rpartition(".")
    owner = module.get_submodule(path)
    buffer = getattr(owner, own_name)
    is_dense = buffer.layout == values.layout == torch.strided
    if is_dense and has_same_form(buffer, values) and 0 not in buffer.stride():
        buffer.copy_(values)
    else:
        setattr(owner, own_name, values.to(buffer.device, copy=True))


def has_same_form(one: torch.Tensor, other: torch.Tensor) -> bool:
    return (one.shape, one.dtype) == (other.shape, other.dtype)
