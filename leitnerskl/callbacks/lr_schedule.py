"""A learning rate that follows progress, so that it decays fully however the epochs vary."""

import math
from collections.abc import Callable
from typing import Any

from skorch import NeuralNet
from skorch.callbacks import Callback

from leitnerskl._checks import check_number
from leitnerskl.sampling.sampler import ScheduledBatchSampler
from leitnerskl.schedules.clock import Clock

type LRFunction = Callable[[float], float]

# In a few shrinking epochs, progress by epochs would leave most samples at a high learning rate.
BY_SAMPLES = "linear_by_rows"
LR_SCHEDULES: dict[str, LRFunction] = {
    "trapezoid": lambda progress: min(1, 2 * (1 - progress)),
    "linear": lambda progress: 1 - progress,
    "cosine": lambda progress: (1 + math.cos(math.pi * progress)) / 2,
    BY_SAMPLES: lambda progress: 1 - progress,
}


class LRSchedule(Callback):
    """Scales each parameter group's learning rate by `lr_schedule` at every step."""

    def __init__(self, lr_schedule: str | LRFunction, warmup_fraction: float) -> None:
        self.lr_schedule = lr_schedule
        self.warmup_fraction = warmup_fraction

    def on_train_begin(self, net: NeuralNet, **kwargs: Any) -> None:
        self.peak_lrs_ = [group["lr"] for group in net.optimizer_.param_groups]

    def on_epoch_begin(self, net: NeuralNet, **kwargs: Any) -> None:
        if self.lr_schedule == BY_SAMPLES:
            sampler: ScheduledBatchSampler = net.training_state_
            records = list(net.history)[-1 - sampler.clock.epochs_done : -1]
            sizes = [*(record["n_rows"] for record in records), sampler.epoch.plan.n_samples]
            self.progress_range_ = forecast_progress(sizes, sampler.clock)

    def on_batch_begin(self, net: NeuralNet, training: bool = False, **kwargs: Any) -> None:
        if not training:
            return
        # Read in the middle of the step, so that no step has a learning rate of zero.
        sampler: ScheduledBatchSampler = net.training_state_
        if self.lr_schedule == BY_SAMPLES:
            (start, end), epoch_size = self.progress_range_, sampler.epoch.plan.n_samples
            progress = start + (end - start) * sampler.epoch.count_samples(0.5) / epoch_size
        else:
            progress = sampler.compute_progress(0.5)
        if callable(self.lr_schedule):
            factor = self.lr_schedule(progress)
            check_number(factor, "The result of lr_schedule", 0)
        else:
            factor = min(LR_SCHEDULES[self.lr_schedule](progress), progress / self.warmup_fraction)
        for group, peak_lr in zip(net.optimizer_.param_groups, self.peak_lrs_, strict=True):
            group["lr"] = peak_lr * float(factor)


def forecast_progress(epoch_sizes: list[int], clock: Clock) -> tuple[float, float]:
    """Return the progress before and after the current epoch, the last of `epoch_sizes`.

    Each epoch takes its fraction of the remaining progress, assuming that the next epoch shrinks
    by the same ratio as this one, and that later ones keep that size.
    """
    start = end = 0.0
    budget, previous_size = clock.rows_left + sum(epoch_sizes[:-1]), 0
    for epoch, size in enumerate(epoch_sizes, start=1):
        next_size = size * size / max(size, previous_size)
        remaining = min(budget, size + next_size * ((clock.max_epochs or math.inf) - epoch))
        start, end = end, end + (1 - end) * size / remaining
        budget, previous_size = budget - size, size
    return start, end
