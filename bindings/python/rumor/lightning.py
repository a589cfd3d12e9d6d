"""Gossip inside PyTorch Lightning.

trainer = lightning.Trainer(strategy=rumor.lightning.RumorStrategy(preset="wan"))
"""

import contextlib
import fcntl
import os
import tempfile
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Unpack

import lightning.pytorch as pl
from lightning.pytorch.plugins.environments import TorchElasticEnvironment
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy
from lightning.pytorch.utilities import rank_zero_only
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch.utils.data import DataLoader

import torch

from . import _core
from ._frameworks.devices import local_rank
from ._frameworks.lightning_flow import RunFlow
from ._frameworks.run import GroupOptions, Run, split_group
from .torch import Gossip

__all__ = ["RumorStrategy"]

if TYPE_CHECKING:
    from lightning.pytorch.strategies import Strategy as _Base
else:
    _Base = object


class _Gossiping(_Base):
    """What a strategy needs in order to follow a run."""

    strategy_name = "rumor"

    def _follow(self, run: Run) -> None:
        self._run = run
        self._flow = RunFlow(run)
        self._preparing = contextlib.ExitStack()
        self.set_world_ranks()

    def set_world_ranks(self) -> None:
        """Loggers write only on the first rank of the first peer."""
        rank_zero_only.rank = self._run.rank * self._run.group_size + self._run.rank_in_group

    @property
    def gossip(self) -> Gossip | None:
        """This peer. It is None until `fit()` has joined the others."""
        return self._run.gossip

    @property
    def is_global_zero(self) -> bool:
        return self._run.is_writer and self._run.rank_in_group == 0

    def setup_environment(self) -> None:
        """Each peer calls `prepare_data` next. Those on one machine must take turns."""
        super().setup_environment()
        module = self.lightning_module
        owners = [module, module.trainer.datamodule]
        prepares = any(it is not None and is_overridden("prepare_data", it) for it in owners)
        if prepares and self._run.rank_in_group == 0:
            lock = os.open(tempfile.gettempdir(), os.O_RDONLY)
            self._preparing.callback(os.close, lock)
            fcntl.flock(lock, fcntl.LOCK_EX)

    def barrier(self, *args: Any, **kwargs: Any) -> None:
        """No peer waits for another here. The first barrier follows `prepare_data`."""
        self._preparing.close()
        super().barrier(*args, **kwargs)

    def setup(self, trainer: pl.Trainer) -> None:
        if self._flow not in trainer.callbacks:
            trainer.callbacks.insert(0, self._flow)
        super().setup(trainer)

    def process_dataloader(self, dataloader: object) -> object:
        """Every peer evaluates on all the data, so only the training data is shared out."""
        trainer = self.lightning_module.trainer
        is_for_training = trainer.state.fn == "fit" and trainer.state.stage == "train"
        if is_for_training and isinstance(dataloader, DataLoader):
            return self._flow.share(dataloader)
        return dataloader

    def load_model_state_dict(self, checkpoint: Mapping[str, Any], strict: bool = True) -> None:
        super().load_model_state_dict(checkpoint, strict)
        if self.lightning_module.trainer.state.fn == "fit" and isinstance(checkpoint, dict):
            self._flow.resume(checkpoint)

    def on_train_end(self) -> None:
        """A callback may have changed the weights since the last average, or still be saving."""
        self._run.started.settle()

    def on_exception(self, exception: BaseException) -> None:
        self._preparing.close()
        if self._run.gossip is not None and not self._run.has_finished:
            self._run.gossip.__exit__(type(exception), exception, None)


class RumorStrategy(_Gossiping, SingleDeviceStrategy):
    """Makes each process a peer with one device. The keywords are Rumor's options.

    With `group=rumor.torch.machine_group()`, each machine is a peer, with DDP inside. It starts no
    processes: use `rumor launch`, torchrun or a topology file.
    """

    def __new__(cls, **options: Unpack[GroupOptions]) -> Any:
        run_options, group = split_group(options)
        return super().__new__(cls) if group is None else _GroupStrategy(Run(run_options, group))

    def __init__(self, **options: Unpack[GroupOptions]) -> None:
        super().__init__()
        self._follow(Run(*split_group(options)))
        # The Trainer sets this to the devices that it was given.
        self.parallel_devices: list[torch.device] = []
        self.global_rank, self.world_size = self._run.rank, self._run.size

    @property
    def root_device(self) -> torch.device:
        devices = self.parallel_devices or [torch.device("cpu")]
        return devices[(local_rank() or 0) % len(devices)]


class _Machine(TorchElasticEnvironment):
    """Shows Lightning only the ranks of this machine."""

    def world_size(self) -> int:
        return torch.distributed.get_world_size()

    def global_rank(self) -> int:
        return torch.distributed.get_rank()

    def node_rank(self) -> int:
        return 0


class _GroupStrategy(_Gossiping, DDPStrategy):
    def __init__(self, run: Run) -> None:
        if run.group is not torch.distributed.group.WORLD:
            raise _core.InvalidArgument(
                "Lightning runs DDP over all the ranks of torch.distributed, so the group must "
                "have them all. Use rumor.torch.machine_group()."
            )
        super().__init__(cluster_environment=_Machine())
        self._follow(run)
