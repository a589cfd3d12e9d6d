"""Keeps track of a PyTorch model's tensors while training changes them."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from operator import attrgetter, itemgetter, methodcaller
from typing import Any

import torch

from .. import _core
from .._arrays import Entry, NativeCopy
from .attachments import has_same_form, write_buffer
from .cuda import CudaFollower, gpu_of, on_device
from .gradients import Gradients
from .load_watcher import LoadWatcher
from .optimizers import WeightCopies, clear_poisoned_state, parameters_of
from .tensors import describe, for_engine, is_dense, is_sharded, local, memory_of, walk

_Role = _core.Role


def _without_wrappers(module: torch.nn.Module) -> torch.nn.Module:
    """Names must not depend on whether a peer has compiled its model, or wrapped it in DDP."""
    if isinstance(module, torch.nn.parallel.DistributedDataParallel):
        return _without_wrappers(module.module)
    inner = getattr(module, "_orig_mod", module)
    return module if inner is module else _without_wrappers(inner)


def _is_fsdp2(module: torch.nn.Module) -> bool:
    return any(it.__name__ == "FSDPModule" for it in type(module).__mro__)


class _QuickCheck:
    """Tells that nothing in a module has changed, with no Python code run for each tensor."""

    def __init__(self, module: torch.nn.Module, tensors: list[torch.Tensor]) -> None:
        self._modules = list(module.modules())
        self._tensors = tensors
        self._has_shards = any(map(is_sharded, tensors))
        self._seen = self._look()

    def is_same(self) -> bool:
        return self._look() == self._seen

    def _look(self) -> list[list[object]]:
        tables = map(attrgetter("_parameters", "_buffers", "_modules"), self._modules)
        items = map(methodcaller("items"), chain.from_iterable(tables))
        own = list(map(local, self._tensors)) if self._has_shards else self._tensors
        return [
            list(map(id, map(itemgetter(1), chain.from_iterable(items)))),
            list(map(attrgetter("requires_grad", "shape", "dtype"), self._tensors)),
            list(map(torch.Tensor.data_ptr, own)),
            list(map(torch.Tensor.stride, own)),
        ]


@dataclass
class Reading:
    """A model's tensors, as `ModelTracker::Plan` divides them."""

    tensors: dict[str, torch.Tensor] = field(default_factory=dict)
    roles: dict[str, _core.Role] = field(default_factory=dict)
    # What the engine gets of each. These keep their shape when a buffer is resized.
    views: dict[str, torch.Tensor] = field(default_factory=dict)
    stand_ins: set[str] = field(default_factory=set)
    loose: set[str] = field(default_factory=set)
    non_persistent: set[str] = field(default_factory=set)
    reopens: bool = False

    def entries(self) -> list[Entry]:
        return [(name, view, self.roles[name]) for name, view in self.views.items()]


class Model:
    """The parameters and persistent buffers of a module, each once."""

    def __init__(
        self,
        module: torch.nn.Module,
        optimizers: Sequence[torch.optim.Optimizer],
        *,
        is_in_group: bool = False,
    ) -> None:
        self._module = _without_wrappers(module)
        self._is_in_group = is_in_group
        self._sharded_modules = [it for it in module.modules() if _is_fsdp2(it)]
        self._optimizers = optimizers
        self._tracker = _core.ModelTracker()
        self.cuda = CudaFollower(None)
        self.loads = LoadWatcher()
        self.copies = WeightCopies(optimizers)
        self.accepted = Reading()

    def read(self) -> Reading:
        """Lists the tensors as they are now. Call `accept` once the engine has taken them."""
        self.reshard()
        persistent = self._module.state_dict(keep_vars=True).keys()
        listed = list(walk(self._module))
        self._refuse_shards(listed)
        unsaved = {
            name for name, _, role in listed if role == _Role.BUFFER and name not in persistent
        }
        found = [it for it in listed if it[0] not in unsaved]
        trained = [it for it in self._optimized() if it.requires_grad]
        plan = self._tracker.read(
            [describe(*it) for it in found],
            [describe(str(list(it.shape)), it, _Role.WEIGHT) for it in trained],
        )
        loose = {found[index][0] for index in plan.loose}
        reading = Reading(loose=loose, non_persistent=unsaved, reopens=plan.reopens)
        for slot in plan.slots:
            if slot.index is None:
                reading.stand_ins.add(slot.name)
            tensor = self._stand_in(slot.name) if slot.index is None else found[slot.index][1]
            reading.tensors[slot.name], reading.roles[slot.name] = tensor, slot.role
            reading.views[slot.name] = for_engine(tensor, slot.role)
        self.cuda.gpu = gpu_of(reading.tensors.values())
        return reading

    def accept(self, reading: Reading) -> None:
        self.accepted = reading
        self.loads.has_fired |= self._tracker.accept() and not reading.reopens
        self._fingerprint = self._take_fingerprint()
        self._optimized_ids = list(map(id, self._optimized()))
        self._quick_check = self._take_quick_check()
        self.by_role = {
            role: [it for name, it in reading.tensors.items() if reading.roles[name] == role]
            for role in _Role
        }
        self.loads.watch(self._module)

    def has_changed(self) -> bool:
        """Whether a tensor has been replaced, moved, frozen or unfrozen since `accept`."""
        self.reshard()
        if list(map(id, self._optimized())) != self._optimized_ids:
            return True
        if self._quick_check.is_same():
            return False
        if self._take_fingerprint() != self._fingerprint:
            return True
        self._quick_check = self._take_quick_check()
        return False

    def reshard(self) -> None:
        """After a forward pass, FSDP2 may still hold whole copies in place of the shards."""
        for module in self._sharded_modules:
            module.reshard()  # type: ignore[operator]

    def gradients(self) -> Gradients:
        tables = (torch.nn.Embedding, torch.nn.EmbeddingBag)
        tensors, roles = self.accepted.tensors, self.accepted.roles
        return Gradients(
            {name: it for name, it in tensors.items() if roles[name] == _Role.WEIGHT},
            {
                id(it.weight)
                for it in self._module.modules()
                if isinstance(it, tables) and it.sparse
            },
        )

    def buffers(self, names: set[str]) -> dict[str, torch.Tensor]:
        return {name: it for name, it in self._module.named_buffers() if name in names}

    def take_buffers(self, received: Mapping[str, Any]) -> None:
        """Writes an attachment into the model. A non-persistent buffer keeps its shape."""
        stand_ins = {name: self.accepted.tensors[name] for name in self.accepted.stand_ins}
        changes = {**stand_ins, **received}
        for name, own in self.buffers(set(changes)).items():
            if name not in self.accepted.non_persistent or has_same_form(own, changes[name]):
                write_buffer(self._module, name, changes[name])

    def means_by_memory(
        self, copies: Sequence[NativeCopy], received: Mapping[str, Any]
    ) -> dict[object, torch.Tensor]:
        """The result of `averaged` and its attachment, by the memory of the model's own tensors."""
        means: dict[object, torch.Tensor] = {}
        by_name = {}
        for name, _, _, raw in copies:
            own = local(self.accepted.tensors[name])
            mean = torch.from_numpy(raw).view(own.dtype) if raw.size else own.detach().clone()
            by_name[name] = means[memory_of(name, own)] = mean.reshape(own.shape).to(own.device)
        changes = {**{name: by_name[name] for name in self.accepted.stand_ins}, **received}
        for name, own in self.buffers(set(changes)).items():
            means[memory_of(name, own)] = changes[name].to(own.device)
        return means

    def on_device(self) -> contextlib.AbstractContextManager[object]:
        return on_device(self.cuda.gpu)

    def is_being_captured(self) -> bool:
        return self.cuda.gpu is not None and torch.cuda.is_current_stream_capturing()

    def take_loaded(self) -> bool:
        """Whether new weights have been loaded since the last call."""
        fired, self.loads.has_fired = self.loads.has_fired, False
        return fired

    def mark_written(self, *roles: _core.Role) -> None:
        """Makes autograd refuse graphs built on the old values, and autocast forget its casts."""
        for role in roles:
            torch.autograd.graph.increment_version(self.by_role[role])
        torch.clear_autocast_cache()

    def after_call(self, stats: _core.Stats) -> None:
        """Tells PyTorch what the engine has done since the last call."""
        effects = self._tracker.effects_since_last_call(stats)
        if effects.rolled_back:
            for optimizer in self._optimizers:
                clear_poisoned_state(optimizer, jumped=effects.jumped)
            self.copies.reset()
        if effects.wrote_weights:
            self.mark_written(_Role.WEIGHT, *[_Role.BUFFER] * effects.wrote_buffers)

    def _refuse_shards(self, listed: Sequence[tuple[str, torch.Tensor, _core.Role]]) -> None:
        sharded = next((name for name, it, _ in listed if is_sharded(it)), None)
        if sharded is not None and not self._is_in_group:
            raise _core.InvalidArgument(
                f'tensor "{sharded}" is a DTensor, as FSDP2 makes them, so this rank has only a '
                "shard of it. Give Gossip the ranks as group=, which makes them one peer."
            )

    def _stand_in(self, name: str) -> torch.Tensor:
        old = self.accepted.views[name]
        return old if name in self.accepted.stand_ins else old.clone()

    def _optimized(self) -> list[torch.Tensor]:
        return list(chain.from_iterable(map(parameters_of, self._optimizers)))

    def _is_watched(self, name: str, tensor: torch.Tensor) -> bool:
        return name not in self.accepted.non_persistent and is_dense(tensor)

    def _take_fingerprint(self) -> list[object]:
        return [
            (name, role, self._is_watched(name, tensor) and (id(tensor), memory_of(name, tensor)))
            for name, tensor, role in walk(self._module)
        ]

    def _take_quick_check(self) -> _QuickCheck:
        watched = [it for name, it, _ in walk(self._module) if self._is_watched(name, it)]
        return _QuickCheck(self._module, watched)
