"""Gossip inside an Accelerate script.

from rumor.accelerate import Accelerator

accelerator = Accelerator(gossip={"preset": "wan"})
"""

import contextlib
import functools
import itertools
import json
import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import accelerate
from accelerate.data_loader import prepare_data_loader
from accelerate.scheduler import AcceleratedScheduler
from torch.utils.data import DataLoader, IterableDataset, SequentialSampler

import torch

from . import _core
from ._frameworks.framework_gossip import FrameworkGossip
from ._frameworks.run import PLACE_FORMAT, Run, check_place_format
from ._frameworks.shared_loader import SharedLoader
from ._frameworks.single_process import choose_writer
from ._options import Options
from ._torch.scheduler import SchedulerFollower, counts_steps
from .torch import Gossip

__all__ = ["Accelerator"]

_STATE_FILE = "rumor.json"


class Accelerator(accelerate.Accelerator):
    """`accelerate.Accelerator`, whose processes gossip. It takes Rumor's options as `gossip`.

    The peers meet at the first batch, so call `load_state` before. `wait_for_everyone`,
    `save_model` and `end_training` give them all one model.
    """

    def __init__(self, *args: Any, gossip: Options | None = None, **kwargs: Any) -> None:
        self._run = Run(gossip or {})
        self._loaders: list[_Loader] = []
        self._resumed = {"step": 0, "epochs": 0.0}
        self._is_saving = False
        super().__init__(*args, **kwargs)
        if self.state.num_processes > 1:
            raise _core.InvalidArgument(
                "Accelerate has started DDP, which would average the gradients on top of the "
                "gossip. Import rumor.accelerate before you make any of Accelerate's objects."
            )
        if self.split_batches:
            raise _core.InvalidArgument(
                "split_batches needs peers that take every step together. Turn it off, and divide "
                "the batch size by the number of peers."
            )
        if self._run.rank != 0:
            self.log_with: list[object] = []
        self._choose_writer()

    @property
    def gossip(self) -> Gossip:
        """This peer. If it has not joined the others yet, it does so now."""
        return self._join()

    @property
    def num_processes(self) -> int:
        """The number of peers."""
        return self._run.size

    def prepare_data_loader(
        self,
        data_loader: Any,
        device_placement: bool | None = None,
        slice_fn_for_dispatch: Any = None,
    ) -> Any:
        on_device = self.device_placement if device_placement is None else device_placement
        prepare = functools.partial(
            prepare_data_loader,
            device=self.device,
            num_processes=1,
            process_index=0,
            put_on_device=on_device,
            dispatch_batches=False,
            non_blocking=self.non_blocking,
        )
        self._loaders.append(_Loader(self, data_loader, prepare))
        return self._loaders[-1]

    def prepare_optimizer(self, *args: Any, **kwargs: Any) -> Any:
        if self._run.gossip is not None:
            raise _core.InvalidArgument("prepare every optimizer before training begins.")
        return super().prepare_optimizer(*args, **kwargs)

    def prepare_scheduler(self, scheduler: Any) -> Any:
        prepared = super().prepare_scheduler(scheduler)
        if self.step_scheduler_with_optimizer and counts_steps(scheduler):
            prepared = self._schedulers[-1] = _Scheduler(self, prepared)
        return prepared

    def skip_first_batches(self, dataloader: Any, num_batches: int = 0) -> Any:
        """The training data goes on from the run's place by itself."""
        if isinstance(dataloader, _Loader) and dataloader.has_positions:
            return dataloader
        return itertools.islice(dataloader, num_batches, None)

    def backward(self, loss: torch.Tensor, **kwargs: Any) -> None:
        super().backward(loss, **kwargs)
        self._join().report_loss(loss.detach())

    def clip_grad_norm_(self, *args: Any, **kwargs: Any) -> Any:
        if self.sync_gradients and self.scaler is None:
            self._join().reduce_gradients()
        return super().clip_grad_norm_(*args, **kwargs)

    def log(self, values: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        figures = self._run.gossip.figures() if self._run.gossip else {}
        super().log({**values, **figures}, *args, **kwargs)

    def on_main_process(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def on_writer(*args: Any, **kwargs: Any) -> Any:
            return function(*args, **kwargs) if self.is_main_process else None

        return on_writer

    def wait_for_everyone(self) -> None:
        """Waits for the other peers, and gives all of them the mean of their models."""
        if self._run.gossip and not self._is_saving and not self._is_behind():
            self._run.gossip.settle()
            self._choose_writer()

    def save_model(self, *args: Any, **kwargs: Any) -> None:
        self.wait_for_everyone()
        super().save_model(*args, **kwargs)

    def end_training(self) -> None:
        if self._run.gossip:
            self._run.finish()
            self._choose_writer()
        super().end_training()

    def save_state(self, output_dir: str | None = None, *args: Any, **kwargs: Any) -> Any:
        """Only the main process writes. It saves its own model, and waits for nobody."""
        self._choose_writer()
        config = self.project_configuration
        if not (self.is_local_main_process if config.save_on_each_node else self.is_main_process):
            config.iteration += 1
            return output_dir
        self._is_saving = True
        try:
            folder = super().save_state(output_dir, *args, **kwargs)
        finally:
            self._is_saving = False
        place = self._resumed
        if self._run.gossip:
            epochs = loader.epochs if (loader := self._training_loader()) else 0.0
            place = {"step": self._run.step, "epochs": epochs}
        Path(folder, _STATE_FILE).write_text(json.dumps({"format": PLACE_FORMAT, **place}))
        return folder

    def load_state(self, *args: Any, **kwargs: Any) -> None:
        """If the run is under way, this peer then takes the run's weights, step and place."""
        with self.register_load_state_pre_hook(self._read_place):
            super().load_state(*args, **kwargs)

    def _read_place(self, models: object, folder: str | os.PathLike[str]) -> None:
        file = Path(folder, _STATE_FILE)
        try:
            saved = json.loads(file.read_text())
            check_place_format(saved)
            self._resumed = {"step": int(saved["step"]), "epochs": float(saved["epochs"])}
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise _core.InvalidArgument(
                f"cannot read {file}: {str(error).rstrip('.')}. The checkpoint is not whole, or "
                "was not saved by rumor.accelerate. To take only its weights, load them into the "
                "model yourself."
            ) from error

    def _join(self) -> FrameworkGossip:
        if self._run.gossip is None:
            if not self._models or not self._optimizers:
                raise _core.InvalidArgument("prepare the model and its optimizer before training.")
            models = self._models
            model = models[0] if len(models) == 1 else torch.nn.ModuleList(models)
            notes = {"epochs": self._resumed["epochs"]}
            self._run.start(model, self._optimizers, int(self._resumed["step"]), notes)
        return self._run.started

    def _choose_writer(self) -> None:
        choose_writer(self._run, saves_on_each_node=self.project_configuration.save_on_each_node)

    def _training_loader(self) -> "_Loader | None":
        """The first that shuffles, or else the first of all."""
        return max(self._loaders, key=lambda it: it.shuffles, default=None)

    def _is_behind(self) -> bool:
        loader = self._training_loader()
        return loader is not None and loader.is_behind


class _Loader:
    """A prepared DataLoader. For training it gives this peer's share of the data. For evaluation it
    gives all of it, and the model holds the peers' average meanwhile.
    """

    def __init__(
        self, accelerator: Accelerator, loader: DataLoader[Any], prepare: Callable[..., Any]
    ) -> None:
        self._accelerator = accelerator
        self._original, self._prepare = loader, prepare
        self._whole = prepare(loader)
        self._seed = (accelerator.dataloader_config.data_seed or 0) + len(accelerator._loaders)
        self._next_epoch: int | None = None
        # The script is between two epochs, but the run has left that point behind.
        self.is_behind = False
        self.has_positions = not isinstance(loader.dataset, IterableDataset)
        sampler = getattr(loader.batch_sampler, "sampler", loader.sampler)
        self.shuffles = self.has_positions and not isinstance(sampler, SequentialSampler)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._whole, name)

    def __len__(self) -> int:
        return len(self._share if self._is_for_training() else self._whole)

    def __iter__(self) -> Iterator[Any]:
        return self._train() if self._is_for_training() else self._evaluate()

    @property
    def epochs(self) -> float:
        return self._share.place.epochs

    def set_epoch(self, epoch: int) -> None:
        self._next_epoch = epoch

    @functools.cached_property
    def _share(self) -> SharedLoader:
        share = SharedLoader(self._original, self._accelerator._run, self._seed)
        share.loader = self._prepare(share.loader)
        return share

    def _is_for_training(self) -> bool:
        models = self._accelerator._models
        return self is self._accelerator._training_loader() or (
            self.shuffles and any(model.training for model in models)
        )

    def _train(self) -> Iterator[Any]:
        accelerator = self._accelerator
        accelerator._join()
        self._share.open()
        if self._next_epoch is None:
            self._next_epoch = math.floor(accelerator._resumed["epochs"])
        # A pass for an epoch that the run has finished is empty, so the script's count catches up.
        is_past = self.has_positions and self._next_epoch < math.floor(self.epochs)
        self.is_behind = False
        for batch in () if is_past else self._share:
            yield batch
            accelerator._run.advance()
            accelerator._choose_writer()
        self._next_epoch += 1
        self.is_behind = self.has_positions and self._next_epoch < self.epochs

    def _evaluate(self) -> Iterator[Any]:
        gossip = self._accelerator._run.gossip
        with contextlib.ExitStack() as stack:
            if (
                gossip
                and not self._accelerator._run.has_finished
                and not self._accelerator._is_behind()
            ):
                gossip.lend_average()
                stack.callback(gossip.take_back)
            yield from self._whole


class _Scheduler(AcceleratedScheduler):
    """As under DDP, it counts each peer's batch as a step. It takes their number from the run."""

    def __init__(self, accelerator: Accelerator, prepared: AcceleratedScheduler) -> None:
        super().__init__(prepared.scheduler, prepared.optimizers)
        self._accelerator = accelerator
        self._follower = SchedulerFollower(prepared.scheduler)
        self._own_steps = 0

    def step(self, *args: Any, **kwargs: Any) -> None:
        run, loader = self._accelerator._run, self._accelerator._training_loader()
        if not self.gradient_state.sync_gradients or any(
            it.step_was_skipped for it in self.optimizers
        ):
            return
        before, self._own_steps = self._own_steps, run.gossip.stats()["steps"] if run.gossip else 0
        # A script may step its scheduler less often than its optimizers, such as once per epoch.
        if not 0 < self._own_steps - before <= len(self._accelerator._optimizers):
            self._follower.go_to(self.scheduler.last_epoch + run.size)
            return
        step = run.step // len(self._accelerator._optimizers)
        if loader and loader.has_positions:
            per_epoch = math.ceil(len(loader) / self._accelerator.gradient_accumulation_steps)
            step = run.step_of_data(loader.epochs, per_epoch, step)
        self._follower.go_to(step * run.size)
