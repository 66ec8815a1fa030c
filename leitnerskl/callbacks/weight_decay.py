"""Weight decay that rises with memorization."""

import math
from typing import Any

import numpy as np
from skorch import NeuralNet
from skorch.callbacks import Callback

from leitnerskl.diagnostics.memorization import Visits, estimate_memorization
from leitnerskl.sampling.sampler import ScheduledBatchSampler

# The weight decay grows in proportion to the memorization above this.
MEMORIZATION_THRESHOLD = 0.0035
EMA_DECAY = 0.7
MAX_TRACKED_SAMPLES = 100_000


class AdaptiveWeightDecay(Callback):
    """Raises the weight decay up to `max_weight_decay` while the model memorizes samples.

    It is constant for the first `constant_passes`, for which its initial value was chosen.
    """

    def __init__(self, max_weight_decay: float, constant_passes: float) -> None:
        self.max_weight_decay, self.constant_passes = max_weight_decay, constant_passes

    def on_train_begin(self, net: NeuralNet, **kwargs: Any) -> None:
        self.initial_values_ = [group["weight_decay"] for group in net.optimizer_.param_groups]
        self.memorization_ = 0.0
        self.previous_visits_: Visits | None = None

    def on_epoch_begin(self, net: NeuralNet, **kwargs: Any) -> None:
        groups, sampler = net.optimizer_.param_groups, net.training_state_
        for group, value in zip(groups, self.initial_values_, strict=True):
            if sampler.n_passes_ >= self.constant_passes:
                raised = value * self.memorization_ / MEMORIZATION_THRESHOLD
                value = compute_epoch_factor(sampler) * max(
                    value, min(self.max_weight_decay, raised)
                )
            group["weight_decay"] = min(value, 1 / net.lr)  # More would flip the weights' signs.
        net.history.record("weight_decay", groups[0]["weight_decay"])

    def on_epoch_end(self, net: NeuralNet, **kwargs: Any) -> None:
        sampler: ScheduledBatchSampler = net.training_state_
        if (sampler.clock.max_passes or math.inf) <= self.constant_passes:
            return
        indices, dynamics, data = sampler.epoch.plan.sample_indices, sampler.dynamics, sampler.data
        tracked = slice(None, None, math.ceil(data.n_rows / MAX_TRACKED_SAMPLES))
        positions = np.full(data.n_rows, np.nan, dtype=np.float32)
        positions[indices] = np.linspace(0, 1, len(indices), dtype=np.float32)
        visits = positions[tracked].copy(), dynamics.confidence[tracked].copy()
        previous, self.previous_visits_ = self.previous_visits_, visits
        if previous is None:
            return
        weight = 1.0 * (dynamics.n_visits[tracked] > 0)
        if data.weight is not None:
            weight *= data.weight[tracked]
        estimate = estimate_memorization(
            previous, visits, data.y[tracked] if data.has_classes else None, weight
        )
        if estimate is not None:
            estimate *= compute_epoch_factor(sampler)
            self.memorization_ = EMA_DECAY * self.memorization_ + (1 - EMA_DECAY) * estimate

    def on_train_end(self, net: NeuralNet, **kwargs: Any) -> None:
        self.previous_visits_ = None


def compute_epoch_factor(sampler: ScheduledBatchSampler) -> float:
    """Compensate for a short epoch, which has fewer steps to decay and to forget in."""
    return min(4, math.sqrt(sampler.clock.n_rows / sampler.epoch.plan.n_selected))
