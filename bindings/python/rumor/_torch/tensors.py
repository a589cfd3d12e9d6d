"""Lists a module's tensors in a form that the engine can take."""

from collections.abc import Iterator
from typing import Any

import torch

from .. import _core

_Role = _core.Role


def walk(module: torch.nn.Module) -> Iterator[tuple[str, torch.Tensor, _core.Role]]:
    """The parameters and buffers. A quantized one gives the plain tensors that it consists of."""
    for name, parameter in module.named_parameters():
        yield from _flatten(
            name, parameter, _Role.WEIGHT if parameter.requires_grad else _Role.FROZEN
        )
    for name, buffer in module.named_buffers():
        yield from _flatten(name, buffer, _Role.BUFFER)


def _flatten(
    name: str, tensor: torch.Tensor, role: _core.Role
) -> Iterator[tuple[str, torch.Tensor, _core.Role]]:
    flatten = getattr(tensor, "__tensor_flatten__", None)
    if flatten is None or (is_sharded(tensor) and is_dense(tensor)):
        yield name, tensor, role
        return
    if role == _Role.WEIGHT or is_sharded(tensor):
        raise _core.InvalidArgument(
            f'tensor "{name}" is a {type(tensor).__name__}. Rumor takes a tensor subclass only if '
            "it is frozen and not sharded, or a DTensor of plain values."
        )
    for part in flatten()[0]:
        yield from _flatten(f"{name}.{part}", getattr(tensor, part), _Role.FROZEN)


def is_sharded(tensor: torch.Tensor) -> bool:
    """Whether it is a DTensor. Importing that class would take a second."""
    return hasattr(tensor, "device_mesh")


def local(tensor: torch.Tensor) -> torch.Tensor:
    """This rank's shard of a DTensor, or any other tensor as it is."""
    return getattr(tensor, "_local_tensor", tensor)


def like(own: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """The opposite of `local`: these values, sharded as `own` is."""
    if not is_sharded(own):
        return values
    sharded: Any = own
    whole: torch.Tensor = type(sharded).from_local(
        values, sharded.device_mesh, sharded.placements, shape=own.shape, stride=own.stride()
    )
    return whole


def memory_of(name: str, tensor: torch.Tensor) -> tuple[object, ...]:
    """Equal for tensors that are the same values in the same memory."""
    if torch.nn.parameter.is_lazy(tensor):
        raise _core.InvalidArgument(f'tensor "{name}" is lazy. Run a forward pass before Gossip.')
    tensor = local(tensor)
    if not (tensor.is_cpu or tensor.is_cuda):
        raise _unusable(name, tensor)
    if not is_dense(tensor):
        return (id(tensor),)
    return (tensor.data_ptr() or id(tensor), tensor.shape, tensor.stride(), tensor.dtype)


def is_dense(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not hasattr(local(tensor), "__tensor_flatten__")


def describe(name: str, tensor: torch.Tensor, role: _core.Role) -> _core.TrackedTensor:
    memory = str(memory_of(name, tensor))
    if role != _Role.BUFFER and not is_dense(tensor):
        raise _unusable(name, tensor)
    form = f"{tensor.dtype} {tensor.shape}" if is_dense(tensor) else ""
    return _core.TrackedTensor(name, id(tensor), memory, role, form)


def as_real(tensor: torch.Tensor) -> torch.Tensor:
    """A view of a complex tensor as pairs of real numbers, or any other tensor as it is."""
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def for_engine(tensor: torch.Tensor, role: _core.Role) -> torch.Tensor:
    """A DTensor stays whole, because its group must know how it is sharded."""
    if is_sharded(tensor):
        return tensor
    if role == _Role.WEIGHT:
        return as_real(tensor.detach())
    is_float8 = tensor.is_floating_point() and tensor.element_size() == 1
    return tensor.detach().view(torch.uint8) if is_float8 else tensor.detach()


def _unusable(name: str, tensor: torch.Tensor) -> Exception:
    return _core.InvalidArgument(
        f'tensor "{name}" is a {tensor.layout} tensor on {tensor.device}. '
        "Rumor takes CPU and CUDA tensors, and only buffers may be sparse."
    )
