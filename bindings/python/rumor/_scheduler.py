"""Moves a learning-rate scheduler to any step."""

import copy
import math
import warnings

from torch.optim.lr_scheduler import LRScheduler


class SchedulerFollower:
    """Many schedulers compute each rate from the last. So going back replays them from a copy."""

    def __init__(self, scheduler: LRScheduler) -> None:
        self._scheduler = scheduler
        self._first_step = scheduler.last_epoch
        self._state = copy.deepcopy(scheduler.state_dict())
        self._rates = [copy.deepcopy(group["lr"]) for group in scheduler.optimizer.param_groups]
        self._has_warned = False

    def go_to(self, step: int) -> None:
        # The run may pass a scheduler's end while this peer is in its last step.
        goal = int(min(step, getattr(self._scheduler, "total_steps", math.inf)))
        if self._first_step <= goal < self._scheduler.last_epoch:
            self._scheduler.load_state_dict(copy.deepcopy(self._state))
            for group, rate in zip(
                self._scheduler.optimizer.param_groups, self._rates, strict=False
            ):
                group["lr"] = copy.deepcopy(rate)
        if goal < self._scheduler.last_epoch and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"the scheduler is at step {self._scheduler.last_epoch}, and the run only at "
                f"{goal}. The learning rate stays as it is until the run gets there.",
                stacklevel=3,
            )
        for _ in range(self._scheduler.last_epoch, goal):
            self._scheduler.step()
