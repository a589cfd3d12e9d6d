"""Moves a learning-rate scheduler to any step."""

import copy
import math
import warnings

from torch.optim.lr_scheduler import LRScheduler


def counts_steps(scheduler: object) -> bool:
    """Whether its rate depends only on how often it has stepped, and not on a metric."""
    return isinstance(scheduler, LRScheduler) and not hasattr(scheduler, "patience")


class _Snapshot:
    def __init__(self, scheduler: LRScheduler) -> None:
        self.step = scheduler.last_epoch
        self._state = copy.deepcopy(scheduler.state_dict())
        self._rates = [copy.deepcopy(group["lr"]) for group in scheduler.optimizer.param_groups]

    def restore(self, scheduler: LRScheduler) -> None:
        scheduler.load_state_dict(copy.deepcopy(self._state))
        for group, rate in zip(scheduler.optimizer.param_groups, self._rates, strict=False):
            group["lr"] = copy.deepcopy(rate)


class SchedulerFollower:
    """Many schedulers compute each rate from the last. So going back replays them from a copy."""

    def __init__(self, scheduler: LRScheduler) -> None:
        self._scheduler = scheduler
        self._first = self._recent = _Snapshot(scheduler)
        self._has_warned = False

    def go_to(self, step: int) -> None:
        # The run may pass a scheduler's end while this peer is in its last step.
        goal = int(min(step, getattr(self._scheduler, "total_steps", math.inf)))
        if self._first.step <= goal < self._scheduler.last_epoch:
            (self._recent if self._recent.step <= goal else self._first).restore(self._scheduler)
            self._advance(goal)
            # A framework may step the scheduler past the run again and again.
            self._recent = _Snapshot(self._scheduler)
        if goal < self._scheduler.last_epoch and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"the scheduler is at step {self._scheduler.last_epoch}, and the run only at "
                f"{goal}. The learning rate stays as it is until the run gets there.",
                stacklevel=3,
            )
        self._advance(goal)

    def _advance(self, goal: int) -> None:
        for _ in range(self._scheduler.last_epoch, goal):
            self._scheduler.step()
