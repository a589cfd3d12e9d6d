"""The callback that makes Lightning's loop follow the run."""

import math
import os
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import lightning.pytorch as pl
from torch.utils.data import DataLoader

from .._torch.scheduler import SchedulerFollower, counts_steps
from .run import PLACE_FORMAT, Run, Span, check_place_format
from .shared_loader import SharedLoader

_VERSION_FOLDER = re.compile(r"version_\d+")


class _Loader(SharedLoader):
    """If Lightning's epochs are not those of the data, one pass goes on into the next."""

    is_endless = False

    def __iter__(self) -> Iterator[Any]:
        yield from super().__iter__()
        while self.is_endless and self.indices is not None:
            yield from super().__iter__()


class RunFlow(pl.Callback):
    """Lightning counts batches to find the end of an epoch, and the time to validate. Peers take
    different numbers of batches, so this sets Lightning's counters from the run before each one.
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        self._loaders: list[_Loader] = []
        self._resumed = {"step": 0, "epochs": 0.0}
        self._has_used_loaders = False

    def share(self, loader: DataLoader[Any]) -> SharedLoader:
        """Lightning may reload its loaders, so each new one takes the place of its predecessor."""
        if self._has_used_loaders:
            self._loaders, self._has_used_loaders = [], False
        seed = int(os.environ.get("PL_GLOBAL_SEED", 0)) + len(self._loaders)
        self._loaders.append(_Loader(loader, self._run, seed))
        return self._loaders[-1]

    def resume(self, checkpoint: dict[str, Any]) -> None:
        # Lightning's own counters would be those of the peer that saved, and not the run's.
        checkpoint.pop("loops", None)
        epochs = checkpoint["epoch"] + 1
        saved = checkpoint.get("rumor", {"format": PLACE_FORMAT, "epochs": epochs})
        check_place_format(saved)
        self._resumed = {"step": checkpoint["global_step"], "epochs": saved["epochs"]}

    def on_save_checkpoint(
        self, trainer: pl.Trainer, module: pl.LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint["rumor"] = {"format": PLACE_FORMAT, "epochs": self._epochs_of_data()}

    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        if not self._has_used_loaders:
            self._batches = trainer.num_training_batches
        savers = [it for it in trainer.checkpoint_callbacks if hasattr(it, "dirpath")]
        version = _VERSION_FOLDER.search(str(savers[0].dirpath)) if savers else None
        notes = {"epochs": self._resumed["epochs"], "version": version and version[0]}
        gossip = self._run.start(module, trainer.optimizers, int(self._resumed["step"]), notes)
        # Each peer has picked the next free version of the logger's folder, at its own moment.
        for saver in savers if gossip.notes["version"] else []:
            saver.dirpath = _VERSION_FOLDER.sub(gossip.notes["version"], str(saver.dirpath))
        self._followers = [
            (it, SchedulerFollower(it.scheduler))
            for it in trainer.lr_scheduler_configs
            if module.automatic_optimization and counts_steps(it.scheduler)
        ]
        for loader in self._loaders:
            loader.open()
        self._set_step(trainer, self._run.step)
        self._set_epoch(trainer)

    def on_train_epoch_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        if not self._has_used_loaders:
            self._batches = trainer.num_training_batches
        self._has_used_loaders = True
        trainer.fit_loop.max_batches = self._batches
        for loader in self._loaders:
            loader.open()
            loader.is_endless = not self._follows_data(trainer)
        self._epochs_before = self._epochs(trainer)

    def on_train_batch_start(
        self, trainer: pl.Trainer, module: pl.LightningModule, batch: object, batch_index: int
    ) -> None:
        self._run.started.take_back()
        self._follow_schedules(trainer)
        if self._follows_data(trainer):
            self._set_last_batch(trainer, batch_index, self._loaders[0].place.ends_epoch)
        else:
            self._end_epoch_at(trainer, batch_index, self._run.step + 1)

    def on_before_optimizer_step(self, *_: object) -> None:
        """Lightning clips next, and under "allreduce" it must clip the mean."""
        self._run.started.reduce_gradients()

    def on_train_batch_end(
        self,
        trainer: pl.Trainer,
        module: pl.LightningModule,
        outputs: object,
        batch: object,
        batch_index: int,
    ) -> None:
        gossip = self._run.started
        if isinstance(outputs, Mapping) and "loss" in outputs:
            gossip.report_loss(outputs["loss"] * trainer.accumulate_grad_batches)
        span = self._run.advance()
        if not self._follows_data(trainer):
            # Faster peers may have taken the run to the end of the epoch during this step.
            self._end_epoch_at(trainer, batch_index, span.after)
        self._epochs_before = self._plan_validation(trainer, span)
        if span.crosses(trainer.log_every_n_steps):
            for logger in trainer.loggers:
                logger.log_metrics(gossip.figures(), step=int(span.after) - 1)
        self._set_step(trainer, self._step_to_show(trainer, span))
        ends_epoch = trainer.fit_loop.epoch_loop.batch_progress.is_last_batch
        if 0 <= trainer.max_steps <= span.after or (
            ends_epoch and 0 <= trainer.max_epochs <= trainer.current_epoch + 1
        ):
            self._set_step(trainer, self._run.finish())
        if not trainer.fit_loop.epoch_loop._should_accumulate():
            self._plan_logging(trainer, span)
        for saver in trainer.checkpoint_callbacks:
            # The writer's file would make the other peers think that its name is taken.
            if not self._run.is_writer:
                saver._enable_version_counter = False

    def on_validation_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        """The model keeps the average until the next batch, so that checkpoints have it too."""
        if trainer.state.fn == "fit" and not trainer.sanity_checking and not self._run.has_finished:
            self._set_step(trainer, self._run.started.lend_average())

    def on_train_epoch_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        self._set_epoch(trainer)

    def on_train_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        self._set_step(trainer, self._run.finish())
        self._resumed = {"step": trainer.global_step, "epochs": self._epochs_of_data()}

    def _follows_data(self, trainer: pl.Trainer) -> bool:
        """Whether an epoch is one pass over the data. Otherwise it is a fixed number of steps."""
        is_whole = (
            isinstance(trainer.limit_train_batches, float) and trainer.limit_train_batches == 1
        )
        return is_whole and len(self._loaders) == 1 and self._loaders[0].indices is not None

    def _counts_steps(self, trainer: pl.Trainer) -> bool:
        return bool(trainer.lightning_module.automatic_optimization and self._batches < math.inf)

    def _steps_per_epoch(self, trainer: pl.Trainer) -> int:
        return math.ceil(float(self._batches / trainer.accumulate_grad_batches))

    def _epochs_of_data(self) -> float:
        return self._loaders[0].place.epochs if self._loaders else 0.0

    def _epochs(self, trainer: pl.Trainer) -> float:
        if self._follows_data(trainer):
            return self._loaders[0].place.epochs
        if self._counts_steps(trainer):
            return self._run.step / self._steps_per_epoch(trainer)
        return float(trainer.current_epoch)

    def _follow_schedules(self, trainer: pl.Trainer) -> None:
        step = self._run.step
        if trainer.max_steps < 0 and self._follows_data(trainer):
            step = self._run.step_of_data(self._epochs_before, self._steps_per_epoch(trainer), step)
        for config, follower in self._followers:
            count = trainer.current_epoch if config.interval == "epoch" else step
            # Lightning steps the scheduler once more after this batch.
            last = getattr(config.scheduler, "total_steps", sys.maxsize) - 1
            follower.go_to(min(count // config.frequency, last))

    def _plan_validation(self, trainer: pl.Trainer, span: Span) -> float:
        """All peers must validate at the same points of the run. Returns the run's epochs."""
        interval, epochs = trainer.val_check_interval, self._epochs(trainer)
        if not self._follows_data(trainer) and not self._counts_steps(trainer):
            return epochs
        if isinstance(interval, int):
            is_due = span.crosses(interval / trainer.accumulate_grad_batches)
        elif isinstance(interval, float):
            is_due = Span(self._epochs_before, epochs).crosses(interval)
        else:
            return epochs
        is_overtaken = self._follows_data(trainer) and self._loaders[0].place.is_overtaken
        trainer.val_check_batch = 1 if is_due and not is_overtaken else sys.maxsize
        return epochs

    @staticmethod
    def _step_to_show(trainer: pl.Trainer, span: Span) -> int:
        """A checkpoint is due only at a multiple of its period, which a slow peer may skip."""
        periods = (getattr(it, "_every_n_train_steps", 0) for it in trainer.checkpoint_callbacks)
        return int(
            max((span.last_multiple(it) for it in periods if span.crosses(it)), default=span.after)
        )

    @staticmethod
    def _plan_logging(trainer: pl.Trainer, span: Span) -> None:
        """Lightning logs when this count is one short of a multiple, and then adds one."""
        period = trainer.log_every_n_steps
        step = span.last_multiple(period) if span.crosses(period) else span.after
        trainer.fit_loop.epoch_loop._batches_that_stepped = int(step) - 1

    def _end_epoch_at(self, trainer: pl.Trainer, batch_index: int, step: float) -> None:
        """Makes this batch the last one if it completes `step`, and that step ends the epoch."""
        if self._counts_steps(trainer):
            ends_step = (batch_index + 1) % trainer.accumulate_grad_batches == 0
            goal = (trainer.current_epoch + 1) * self._steps_per_epoch(trainer)
            self._set_last_batch(trainer, batch_index, ends_step and step >= goal)

    def _set_last_batch(self, trainer: pl.Trainer, batch_index: int, is_last: bool) -> None:
        loop = trainer.fit_loop
        batches = batch_index + 1 if is_last else max(self._batches, batch_index + 2)
        loop.max_batches = loop._data_fetcher.length = batches
        loop.epoch_loop.batch_progress.is_last_batch = loop._data_fetcher.done = is_last

    @staticmethod
    def _set_step(trainer: pl.Trainer, step: int) -> None:
        loop = trainer.fit_loop.epoch_loop
        progress = loop.manual_optimization.optim_step_progress
        if trainer.lightning_module.automatic_optimization:
            progress = loop.automatic_optimization.optim_progress.optimizer.step
        step = step if trainer.max_steps < 0 else min(step, trainer.max_steps)
        progress.total.ready = progress.total.completed = step

    def _set_epoch(self, trainer: pl.Trainer) -> None:
        """Skips the epochs that the run has finished without this peer."""
        progress = trainer.fit_loop.epoch_progress
        skipped = max(math.floor(self._epochs(trainer)) - progress.current.processed, 0)
        for counts in (progress.total, progress.current):
            for name in ("ready", "started", "processed", "completed"):
                setattr(counts, name, getattr(counts, name) + skipped)
