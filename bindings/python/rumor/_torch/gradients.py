"""Converts between a PyTorch model's gradients and the engine's entries."""

import torch

from .. import _core
from .._arrays import Entry
from .tensors import as_real


class Gradients:
    """Each weight's gradient as a dense tensor of the weight's type. Most are used in place."""

    def __init__(self, weights: dict[str, torch.Tensor], sparse: set[int]) -> None:
        """`sparse` holds the ids of weights whose gradients are sparse even if none is here yet."""
        self._weights = weights
        self._sparse = sparse
        self._dense = {name: _densely(weight) for name, weight in weights.items()}

    def entries(self) -> list[Entry]:
        return [
            (
                name,
                as_real(self._dense[name]),
                _core.Role.FROZEN if it.grad is None else _core.Role.WEIGHT,
            )
            for name, it in self._weights.items()
        ]

    def are_finite(self) -> bool:
        ends = (torch.stack(as_real(it).aminmax()) for it in self._dense.values() if it.numel())
        return all(bool(it.isfinite().all()) for it in ends)

    def scale(self, factor: torch.Tensor) -> None:
        for dense in self._dense.values():
            dense.mul_(factor.to(dense.device))

    def hand_back(self, held: list[bool]) -> None:
        for (name, weight), is_held in zip(self._weights.items(), held, strict=True):
            dense, own = self._dense[name], weight.grad
            if not is_held:
                weight.grad = None
            elif own is None:
                weight.grad = dense.to_sparse(1) if id(weight) in self._sparse else dense
            elif own.is_sparse:
                weight.grad = dense.to_sparse(own.sparse_dim())
            elif own.data_ptr() != dense.data_ptr():
                weight.grad = dense.to(own.dtype)


def _densely(weight: torch.Tensor) -> torch.Tensor:
    if weight.grad is None:
        return torch.zeros_like(weight)
    dense = weight.grad.detach().to_dense().resolve_conj().to(weight.dtype)
    return dense.contiguous() if 0 in dense.stride() else dense
