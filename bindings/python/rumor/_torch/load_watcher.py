"""Notices `load_state_dict` on a model or a part of it, and leaves no trace in a saved model."""

import functools
from collections import OrderedDict
from typing import Any

import torch

_KEY = "rumor"


def _reduce_without_hook(table: dict[Any, Any], protocol: int) -> tuple[Any, ...]:
    return OrderedDict, (), None, None, (it for it in table.items() if it[0] != _KEY)


class LoadWatcher:
    def __init__(self) -> None:
        self.has_fired = False
        self._tables: list[dict[Any, Any]] = []

    def watch(self, model: torch.nn.Module) -> None:
        """Watches this model's modules in place of the earlier ones."""
        self.unwatch()
        # This adds the hook directly, because ScriptModule refuses to register one.
        self._tables = [it._load_state_dict_post_hooks for it in model.modules()]
        for table in self._tables:
            table[_KEY] = self._fire
            # pickle and deepcopy ask the table itself how to copy it.
            vars(table)["__reduce_ex__"] = functools.partial(_reduce_without_hook, table)

    def unwatch(self) -> None:
        while self._tables:
            table = self._tables.pop()
            if table.get(_KEY) == self._fire:
                del table[_KEY], vars(table)["__reduce_ex__"]

    def _fire(self, module: torch.nn.Module, incompatible_keys: object) -> None:
        self.has_fired = True
