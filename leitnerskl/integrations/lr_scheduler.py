"""Stepping skorch's LRScheduler by the fit's progress, as its epochs vary in size."""

import math
from functools import wraps
from typing import Any

import torch
from skorch.callbacks import LRScheduler

from leitnerskl._types import State
from leitnerskl.sampling.lr_scheduler import ProgressLRScheduler

# The key in the first parameter group under which each scheduler's step count is saved, so that
# it continues exactly when the optimizer does: in partial_fit, and after LoadInitState.
STEP_COUNTS = "lr_scheduler_steps"


class CallbackScheduler(ProgressLRScheduler):
    """Builds the scheduler of `callback`, and steps it as often as without a data schedule."""

    def __init__(
        self, name: str, callback: LRScheduler, optimizer: torch.optim.Optimizer, kwargs: State
    ) -> None:
        self.name = name
        self.steps_per_batch = callback.step_every == "batch"
        group = optimizer.param_groups[0]
        if "last_epoch" not in callback.kwargs:
            # skorch passes the number of epochs, which is not the number of steps here.
            default = kwargs["last_epoch"] + 1 if "initial_lr" in group else 0
            kwargs["last_epoch"] = group.get(STEP_COUNTS, {}).get(name, default) - 1
        self.first_step = kwargs["last_epoch"] + 1
        self.has_group_lrs = any(
            "lr" in key and isinstance(value, list | tuple) for key, value in kwargs.items()
        )
        self.net: Any = None
        super().__init__(callback.policy_(optimizer, **kwargs), self._compute_position)
        self._apply_lr_multipliers()

    def step(self, epoch: int | None = None) -> None:
        super().step()
        self._apply_lr_multipliers()

    def record_step_count(self) -> None:
        group = self.optimizer.param_groups[0]
        count = self.first_step + self.count_due_steps()
        group[STEP_COUNTS] = group.get(STEP_COUNTS, {}) | {self.name: count}

    def _compute_position(self) -> float:
        sampler = self.net.training_state_
        clock = sampler.clock
        n_steps = min(clock.max_epochs or math.inf, clock.max_passes or math.inf)
        if self.steps_per_batch:
            n_steps *= math.ceil(clock.n_rows / sampler.data.batch_size)
            if not getattr(self.net, "is_partial_fit", False):  # OneCycleLR has its own length.
                n_steps = getattr(self.scheduler, "total_steps", n_steps)
        return sampler.progress * n_steps

    def _apply_lr_multipliers(self) -> None:
        """Restore the head's higher learning rate, which a scalar ``max_lr`` overwrites."""
        first, *others = self.optimizer.param_groups
        for group in others:
            if "lr_multiplier" in group and not self.has_group_lrs:
                group["lr"] = first["lr"] * group["lr_multiplier"]


def wrap_lr_scheduler(name: str, callback: LRScheduler) -> None:
    """Make `callback` build a `CallbackScheduler` when its training begins."""
    policy = getattr(callback.policy_, "__wrapped__", callback.policy_)  # After a failed start.

    @wraps(policy, updated=())
    def build_scheduler(optimizer: torch.optim.Optimizer, **kwargs: Any) -> CallbackScheduler:
        callback.policy_ = policy
        return CallbackScheduler(name, callback, optimizer, kwargs)

    callback.policy_ = build_scheduler
