"""The callback that makes the Hugging Face Trainer follow the run."""

from typing import Any

import transformers
from transformers import TrainerControl, TrainerState, TrainingArguments

import torch

from .._torch.scheduler import SchedulerFollower, counts_steps
from .run import Run
from .shared_loader import SharedLoader


class RunFlow(transformers.DefaultFlowCallback):
    """Makes the Trainer's step, epoch and learning rate the run's, and decides what is due."""

    loader: SharedLoader

    def __init__(self, run: Run) -> None:
        self._run = run
        self._follower: SchedulerFollower | None = None
        self.own_steps = self._logged_steps = 0
        self.loss: torch.Tensor | float = 0.0

    def plan(self, epochs: int, steps_per_epoch: int, max_steps: int) -> None:
        self._epochs, self._steps_per_epoch, self._max_steps = epochs, steps_per_epoch, max_steps

    def is_complete(self, args: TrainingArguments) -> bool:
        if args.max_steps > 0:
            return bool(self._run.step >= args.max_steps)
        return bool(self.loader.place.epochs >= args.num_train_epochs)

    def take_unlogged_steps(self) -> int:
        before, self._logged_steps = self._logged_steps, self.own_steps
        return self.own_steps - before

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        notes = {"epochs": state.epoch or 0.0}
        self._run.start(kwargs["model"], [kwargs["optimizer"]], state.global_step, notes)
        self.loader.open()
        self.own_steps = self._logged_steps = 0
        scheduler = kwargs["lr_scheduler"]
        self._follower = SchedulerFollower(scheduler) if counts_steps(scheduler) else None
        state.num_train_epochs = self._epochs
        self._follow_run(args, state)

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self.own_steps += 1
        self._run.started.report_loss(self.loss)
        self.loss = 0.0
        span = self._run.advance()
        self._follow_run(args, state)
        is_last = control.should_training_stop = self.is_complete(args)
        control.should_epoch_stop = self.loader.place.ends_epoch
        control.should_log = (args.logging_first_step and self.own_steps == 1) or (
            args.logging_strategy == "steps" and span.crosses(state.logging_steps)
        )
        if args.eval_strategy == "steps" and args.eval_delay <= state.global_step:
            control.should_evaluate = is_last or span.crosses(state.eval_steps)
        if args.save_strategy == "steps":
            control.should_save = is_last or span.crosses(state.save_steps)

    def on_epoch_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if self.loader.indices is not None:
            state.epoch = self.loader.place.epochs
        super().on_epoch_end(args, state, control, **kwargs)
        if self.is_complete(args):
            control.should_training_stop = True
        elif self.loader.place.is_overtaken:
            control.should_evaluate = False

    def _follow_run(self, args: TrainingArguments, state: TrainerState) -> None:
        step = state.global_step = self._run.step
        if self.loader.indices is not None:
            state.epoch = self.loader.place.epochs
        if args.max_steps > 0:
            state.global_step = min(step, args.max_steps)
        else:
            state.max_steps = step if self.is_complete(args) else max(self._max_steps, step + 1)
            step = self._run.step_of_data(self.loader.place.epochs, self._steps_per_epoch, step)
        if self._follower:
            self._follower.go_to(min(step, self._max_steps - (not self.is_complete(args))))
