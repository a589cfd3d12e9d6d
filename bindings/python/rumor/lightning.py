"""Gossip inside PyTorch Lightning.

trainer = lightning.Trainer(strategy=rumor.lightning.RumorStrategy(preset="wan"))
"""

import contextlib
import fcntl
import os
import tempfile
from collections.abc import Mapping
from typing import Any, Unpack

import lightning.pytorch as pl
from lightning.pytorch.strategies import SingleDeviceStrategy
from lightning.pytorch.utilities import rank_zero_only
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch.utils.data import DataLoader

import torch

from ._frameworks.devices import local_rank
from ._frameworks.lightning_flow import RunFlow
from ._frameworks.run import Run
from ._options import Options
from .torch import Gossip

__all__ = ["RumorStrategy"]


class RumorStrategy(SingleDeviceStrategy):
    """Makes each process a peer with one device. The keywords are Rumor's options.

    It starts no processes: use `rumor launch`, torchrun or a topology file.
    """

    strategy_name = "rumor"

    def __init__(self, **options: Unpack[Options]) -> None:
        super().__init__()
        self._run = Run(options)
        self._flow = RunFlow(self._run)
        self._preparing = contextlib.ExitStack()
        # The Trainer sets this to the devices that it was given.
        self.parallel_devices: list[torch.device] = []
        self.global_rank = rank_zero_only.rank = self._run.rank
        self.world_size = self._run.size

    @property
    def gossip(self) -> Gossip | None:
        """This peer. It is None until `fit()` has joined the others."""
        return self._run.gossip

    @property
    def root_device(self) -> torch.device:
        devices = self.parallel_devices or [torch.device("cpu")]
        return devices[(local_rank() or 0) % len(devices)]

    @property
    def is_global_zero(self) -> bool:
        return self._run.is_writer

    def setup_environment(self) -> None:
        """Each peer calls `prepare_data` next. Those on one machine must take turns."""
        super().setup_environment()
        module = self.lightning_module
        owners = [module, module.trainer.datamodule]
        if any(it is not None and is_overridden("prepare_data", it) for it in owners):
            lock = os.open(tempfile.gettempdir(), os.O_RDONLY)
            self._preparing.callback(os.close, lock)
            fcntl.flock(lock, fcntl.LOCK_EX)

    def barrier(self, *args: Any, **kwargs: Any) -> None:
        """No peer waits here. The first barrier follows `prepare_data`."""
        self._preparing.close()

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
