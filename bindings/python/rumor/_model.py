"""Keeps track of a PyTorch model's tensors while training changes them."""

import contextlib
import functools
import logging
from collections.abc import Iterator
from itertools import chain
from operator import attrgetter, itemgetter, methodcaller
from typing import Any

from torch.utils.hooks import RemovableHandle

import torch

from . import _core
from ._arrays import Entry
from ._gradients import Gradients

_Role = _core.Role


def memory_of(name: str, tensor: torch.Tensor) -> tuple[object, ...]:
    """Equal for tensors that are the same values in the same memory."""
    if torch.nn.parameter.is_lazy(tensor):
        raise _core.InvalidArgument(f'tensor "{name}" is lazy. Run a forward pass before Gossip.')
    if not (tensor.is_cpu or tensor.is_cuda) or tensor.layout != torch.strided:
        raise _core.InvalidArgument(
            f'tensor "{name}" is a {tensor.layout} tensor on {tensor.device}. '
            "Rumor takes dense CPU and CUDA tensors."
        )
    return (tensor.data_ptr() or id(tensor), tensor.shape, tensor.stride(), tensor.dtype)


def _describe(name: str, tensor: torch.Tensor, role: _core.Role) -> _core.TrackedTensor:
    return _core.TrackedTensor(name, id(tensor), str(memory_of(name, tensor)), role)


class _LoadWatcher:
    """A load_state_dict hook that notes that it ran."""

    def __init__(self) -> None:
        self.fired = False

    def __call__(self, module: torch.nn.Module, incompatible_keys: object) -> None:
        self.fired = True

    def __reduce__(self) -> tuple[Any, ...]:
        # A copied or saved model takes its hooks along. There this hook must do nothing, and it
        # must load where Rumor is not installed. So it becomes a log call below every level.
        return functools.partial, (logging.getLogger("rumor").log, logging.NOTSET)


class _QuickCheck:
    """Tells that nothing in a module has changed, with no Python code run for each tensor."""

    def __init__(self, module: torch.nn.Module, tensors: list[torch.Tensor]) -> None:
        self._modules = list(module.modules())
        self._tensors = tensors
        self._seen = self._look()

    def is_same(self) -> bool:
        return self._look() == self._seen

    def _look(self) -> list[list[object]]:
        tables = map(attrgetter("_parameters", "_buffers", "_modules"), self._modules)
        items = map(methodcaller("items"), chain.from_iterable(tables))
        return [
            list(map(id, map(itemgetter(1), chain.from_iterable(items)))),
            list(map(attrgetter("requires_grad", "shape", "dtype"), self._tensors)),
            list(map(torch.Tensor.data_ptr, self._tensors)),
            list(map(torch.Tensor.stride, self._tensors)),
        ]


class Model:
    """The parameters and persistent buffers of a module, each once."""

    def __init__(self, module: torch.nn.Module, optimizer: torch.optim.Optimizer | None) -> None:
        # Names must not depend on whether a peer has compiled its model.
        self._module: torch.nn.Module = getattr(module, "_orig_mod", module)
        self._optimizer = optimizer
        self._tracker = _core.ModelTracker()
        self._watcher = _LoadWatcher()
        self._watches: list[RemovableHandle] = []
        self._fingerprint: list[object] = []
        self.tensors: dict[str, torch.Tensor] = {}
        self.roles: dict[str, _core.Role] = {}
        self._gpu: torch.device | None = None

    def read(self) -> list[Entry]:
        """Lists the tensors as they are now. Call `accept` once the engine has taken them."""
        persistent = self._module.state_dict(keep_vars=True).keys()
        found = [it for it in self._walk() if it[2] != _Role.BUFFER or it[0] in persistent]
        trained = [it for it in self._optimized() if it.requires_grad]
        chosen = self._tracker.read(
            [_describe(*it) for it in found],
            [_describe(str(list(it.shape)), it, _Role.WEIGHT) for it in trained],
        )
        tensors = {found[index][0]: found[index][1] for index, _ in chosen}
        roles = {found[index][0]: role for index, role in chosen}
        self._read = tensors, roles
        self._gpu = next((tensor.device for tensor in tensors.values() if tensor.is_cuda), None)
        return [(name, tensor.detach(), roles[name]) for name, tensor in tensors.items()]

    def gradients(self) -> Gradients:
        tables = (torch.nn.Embedding, torch.nn.EmbeddingBag)
        return Gradients(
            {name: it for name, it in self.tensors.items() if self.roles[name] == _Role.WEIGHT},
            {
                id(it.weight)
                for it in self._module.modules()
                if isinstance(it, tables) and it.sparse
            },
        )

    def on_device(self) -> contextlib.AbstractContextManager[object]:
        """PyTorch hands over a CUDA tensor only while its device is the current one."""
        return torch.cuda.device(self._gpu) if self._gpu else contextlib.nullcontext()

    def stream(self) -> int:
        return torch.cuda.current_stream(self._gpu).cuda_stream if self._gpu else 0

    def accept(self) -> None:
        tensors, self.roles = self._read
        self._watcher.fired |= self._tracker.accept()
        self.tensors = tensors
        self._fingerprint = self._take_fingerprint()
        self._optimized_ids = list(map(id, self._optimized()))
        self._quick_check = self._take_quick_check()
        self._by_role = {
            role: [it for name, it in tensors.items() if self.roles[name] == role] for role in _Role
        }
        self.unwatch()
        for module in self._module.modules():
            # This adds the hook directly, because ScriptModule refuses to register one.
            hooks = module._load_state_dict_post_hooks
            self._watches.append(RemovableHandle(hooks))
            hooks[self._watches[-1].id] = self._watcher

    def has_changed(self) -> bool:
        """Whether a tensor has been replaced, moved, frozen or unfrozen since `accept`."""
        if list(map(id, self._optimized())) != self._optimized_ids:
            return True
        if self._quick_check.is_same():
            return False
        if self._take_fingerprint() != self._fingerprint:
            return True
        self._quick_check = self._take_quick_check()
        return False

    def mark_loaded(self) -> None:
        self._watcher.fired = True

    def take_loaded(self) -> bool:
        """Whether new weights have been loaded since the last call."""
        fired, self._watcher.fired = self._watcher.fired, False
        return fired

    def mark_written(self, *roles: _core.Role) -> None:
        """Makes autograd refuse graphs built on the old values, and autocast forget its casts."""
        for role in roles:
            torch.autograd.graph.increment_version(self._by_role[role])
        torch.clear_autocast_cache()

    def after_call(self, stats: _core.Stats) -> None:
        """Tells PyTorch what the engine has done since the last call."""
        effects = self._tracker.effects_since_last_call(stats)
        if effects.rolled_back:
            self._clear_poisoned_state(effects.jumped)
        if effects.wrote_weights:
            self.mark_written(_Role.WEIGHT, *[_Role.BUFFER] * effects.wrote_buffers)

    def _clear_poisoned_state(self, jumped: bool) -> None:
        """Zeroes what the optimizer keeps for a parameter, after a jump or if any is NaN or Inf."""
        for state in self._optimizer.state.values() if self._optimizer else []:
            values = state.values() if isinstance(state, dict) else []
            moments = [it for it in values if torch.is_tensor(it) and it is not state.get("step")]
            if jumped or not all(it.isfinite().all() for it in moments if not it.is_sparse):
                for moment in moments:
                    moment.zero_()

    def unwatch(self) -> None:
        while self._watches:
            self._watches.pop().remove()

    def _walk(self) -> Iterator[tuple[str, torch.Tensor, _core.Role]]:
        for name, parameter in self._module.named_parameters():
            yield name, parameter, _Role.WEIGHT if parameter.requires_grad else _Role.FROZEN
        for name, buffer in self._module.named_buffers():
            yield name, buffer, _Role.BUFFER

    def _optimized(self) -> list[torch.Tensor]:
        groups = self._optimizer.param_groups if self._optimizer else []
        return list(chain.from_iterable(group["params"] for group in groups))

    def _is_known(self, name: str, role: _core.Role) -> bool:
        return role != _Role.BUFFER or name in self.tensors

    def _take_fingerprint(self) -> list[object]:
        return [
            (name, role, self._is_known(name, role) and (id(tensor), memory_of(name, tensor)))
            for name, tensor, role in self._walk()
        ]

    def _take_quick_check(self) -> _QuickCheck:
        known = [tensor for name, tensor, role in self._walk() if self._is_known(name, role)]
        return _QuickCheck(self._module, known)
