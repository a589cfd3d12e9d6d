"""Divides a model among the ranks of a group, and keeps their copies of it equal."""

import itertools
import zlib
from collections.abc import Collection, Iterator, Sequence
from typing import cast

import numpy as np
import torch.distributed as dist

import torch

from .. import _core
from .._arrays import Entry, NativeCopy
from .._torch.cuda import gpu_of
from .._torch.tensors import for_engine, is_sharded, local
from .ranks import gather

_Role = _core.Role
_BUCKET_BYTES = 64 << 20
_LEAST_VALUES_PER_RANK = 4096


def _is_replicated(name: str, tensor: torch.Tensor, group: dist.ProcessGroup) -> bool:
    """Whether every rank has the whole tensor. The only alternative is that each has a shard."""
    if not is_sharded(tensor):
        return True
    mesh, placements = tensor.device_mesh, tensor.placements  # type: ignore[attr-defined]
    ranks, own = sorted(mesh.mesh.flatten().tolist()), dist.get_process_group_ranks(group)
    if ranks != sorted(own):
        raise _core.InvalidArgument(
            f'tensor "{name}" is sharded over the ranks {ranks}, but the group has the ranks {own}.'
        )
    kinds = {it.is_replicate() for axis, it in enumerate(placements) if mesh.size(axis) > 1}
    if len(kinds) > 1 or any(it.is_partial() for it in placements):
        raise _core.InvalidArgument(
            f'tensor "{name}" has the placements {placements}. Within a group, a tensor must be '
            "sharded over all ranks, or replicated on all."
        )
    return kinds != {False}


def _cut(name: str, weight: torch.Tensor, ranks: int) -> list[torch.Tensor]:
    """A replicated weight's rows for each rank. A small weight goes to one rank whole.

    The cuts depend on no other tensor, so they stay when a layer is added or unfrozen.
    """
    rows = torch.atleast_1d(weight)
    if rows.numel() >= _LEAST_VALUES_PER_RANK * ranks:
        return list(rows.tensor_split(ranks))
    owner = zlib.crc32(name.encode()) % ranks
    return [rows if rank == owner else rows[:0] for rank in range(ranks)]


def _buckets(tensors: Sequence[torch.Tensor]) -> Iterator[list[torch.Tensor]]:
    """Small tensors of one type travel together. A large one travels by itself."""
    for _, alike in itertools.groupby(tensors, lambda it: (it.dtype, it.device)):
        bucket: list[torch.Tensor] = []
        size = 0
        for tensor in alike:
            if bucket and size + tensor.nbytes > _BUCKET_BYTES:
                yield bucket
                bucket, size = [], 0
            bucket.append(tensor)
            size += tensor.nbytes
        yield bucket


def _without_repeats(tensor: torch.Tensor) -> torch.Tensor:
    """An expanded buffer can be written only through a view that has each of its values once."""
    return tensor[tuple(slice(1 if stride == 0 else None) for stride in tensor.stride())]


class Shares:
    """A rank's share is its shard of each sharded tensor, and its rows of each replicated weight.

    The replicated buffers and frozen tensors belong to the first rank, as they do under DDP.
    """

    def __init__(self, group: dist.ProcessGroup, entries: Sequence[Entry]) -> None:
        self._group = group
        tensors = {name: cast(torch.Tensor, it) for name, it, _ in entries}
        self._roles = {name: role for name, _, role in entries}
        self._forms = [
            f'{role.name.lower()} "{name}" {tensors[name].dtype} {list(tensors[name].shape)}'
            for name, role in self._roles.items()
        ]
        views = {name: for_engine(local(it), self._roles[name]) for name, it in tensors.items()}
        whole = [name for name, it in tensors.items() if _is_replicated(name, it, group)]
        weights = [name for name in whole if self._roles[name] == _Role.WEIGHT]
        # For each replicated tensor, the part of each rank that has one.
        self._parts = {name: [views[name]] for name in whole}
        self._parts |= {name: _cut(name, views[name], group.size()) for name in weights}
        self.is_replicated = len(whole) == len(tensors)
        self._gpu = gpu_of(views.values())
        self.entries: list[Entry] = []
        for name, view in views.items():
            own = self._parts[name][group.rank() :] if name in self._parts else [view]
            self.entries += [(name, it, self._roles[name]) for it in own[:1]]

    def check_alike(self) -> None:
        """All ranks must call it."""
        first, *others = gather(self._group, self._forms)
        for rank, forms in enumerate(others, 1):
            for ours, theirs in itertools.zip_longest(first, forms, fillvalue="no more tensors"):
                if ours != theirs:
                    raise _core.InvalidArgument(
                        f"the ranks of the group have different models: rank 0 has {ours} where "
                        f"rank {rank} has {theirs}."
                    )

    @torch.no_grad()
    def spread(self, roles: Collection[_core.Role]) -> None:
        """Copies each part of the replicated tensors from its owner to the other ranks."""
        for owner in range(self._group.size()):
            parts = [
                _without_repeats(parts[owner])
                for name, parts in self._parts.items()
                if self._roles[name] in roles and owner < len(parts) and parts[owner].numel()
            ]
            for bucket in _buckets(parts):
                self._broadcast(bucket, owner)

    def means_of_rank(self, copies: Sequence[NativeCopy], rank: int) -> list[NativeCopy]:
        """What `averaged` gives that rank, from the means of all shares."""
        by_name = {it[0]: it for it in copies}

        def find(name: str, owner: int) -> NativeCopy | None:
            return by_name.get(f"{name} (rank {owner})" if owner else name)

        means: list[NativeCopy] = []
        for name in self._roles:
            owners = range(len(self._parts[name])) if name in self._parts else [rank]
            if found := [it for owner in owners if (it := find(name, owner))]:
                means.append((name, found[0][1], [], np.concatenate([it[3] for it in found])))
        return means

    def _broadcast(self, bucket: Sequence[torch.Tensor], owner: int) -> None:
        first, is_owner = bucket[0], owner == self._group.rank()
        # NCCL carries only CUDA tensors, and not every type.
        device = self._gpu or first.device
        is_in_place = len(bucket) == 1 and first.is_contiguous() and first.device == device
        sizes = [it.numel() for it in bucket]
        if is_in_place:
            flat = first.view(-1)
        elif is_owner:
            flat = torch.cat([it.reshape(-1) for it in bucket]).to(device)
        else:
            flat = torch.empty(sum(sizes), dtype=first.dtype, device=device)
        source = dist.get_global_rank(self._group, owner)
        dist.broadcast(flat.view(torch.uint8), source, self._group)
        if not is_in_place and not is_owner:
            for part, values in zip(bucket, flat.split(sizes), strict=True):
                part.copy_(values.view(part.shape))
