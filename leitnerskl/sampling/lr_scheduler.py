"""Stepping a torch learning rate scheduler by the progress of training."""

import math
from collections.abc import Callable
from typing import Any

from torch.optim.lr_scheduler import LambdaLR, LRScheduler, OneCycleLR, ReduceLROnPlateau

from leitnerskl._types import State

# Their learning rate is a function of the step alone, so they can omit the steps in between.
STATELESS_SCHEDULERS = LambdaLR, OneCycleLR


class ProgressLRScheduler(LRScheduler):
    """Wraps `scheduler`, and advances it to the number of steps that `get_position` returns."""

    def __init__(self, scheduler: Any, get_position: Callable[[], float]) -> None:
        if isinstance(scheduler, ReduceLROnPlateau):
            raise TypeError("ReduceLROnPlateau follows a metric and needs no wrapping.")
        # The base class's constructor would take a step of its own.
        self.scheduler, self.optimizer = scheduler, scheduler.optimizer
        self.get_position, self.steps_done = get_position, 0

    def count_due_steps(self) -> int:
        return math.floor(self.get_position() + 1e-6)

    def step(self, epoch: int | None = None) -> None:
        if (n_steps := self.count_due_steps() - self.steps_done) <= 0:
            return
        self.steps_done += n_steps
        if type(self.scheduler) in STATELESS_SCHEDULERS:
            self.scheduler.last_epoch, n_steps = self.scheduler.last_epoch + n_steps - 1, 1
        for _ in range(n_steps):
            self.scheduler.step()

    def get_last_lr(self) -> list[Any]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def state_dict(self) -> State:
        return {"steps_done": self.steps_done, "scheduler": self.scheduler.state_dict()}

    def load_state_dict(self, state_dict: State) -> None:
        self.steps_done = state_dict["steps_done"]
        self.scheduler.load_state_dict(state_dict["scheduler"])
