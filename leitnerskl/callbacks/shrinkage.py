"""Feature selection by a group lasso on the MLP's first layer."""

import math
from typing import Any

import torch
from skorch import NeuralNet
from skorch.callbacks import Callback

from leitnerskl.callbacks.weight_decay import compute_epoch_factor

STEPS_PER_UPDATE = 4


class InputShrinkage(Callback):
    """The group lasso's proximal step: soft-thresholds the norm of each input's weight row.

    The threshold is `rate` times the norm of a full Adam step, which zeroes noise features.
    """

    def __init__(self, rate: float, follows_epochs: bool) -> None:
        self.rate, self.follows_epochs = rate, follows_epochs

    def on_epoch_begin(self, net: NeuralNet, **kwargs: Any) -> None:
        self.lrs_: list[float] = []

    def on_batch_end(self, net: NeuralNet, training: bool = False, **kwargs: Any) -> None:
        if not training:
            return
        group, sampler = net.optimizer_.param_groups[0], net.training_state_
        self.lrs_.append(float(group["lr"]))
        if len(self.lrs_) < STEPS_PER_UPDATE and not sampler.epoch.is_last_step:
            return
        weight, total_lr, self.lrs_ = net.module_.weight_0, sum(self.lrs_), []
        if weight.requires_grad and not group.get("masked"):
            norms = torch.linalg.vector_norm(rows := weight.detach(), dim=1, keepdim=True)
            factor = compute_epoch_factor(sampler) if self.follows_epochs else 1
            threshold = self.rate * factor * total_lr * math.sqrt(rows.shape[1])
            rows.mul_((1 - threshold / (norms + 1e-12)).clamp_(min=0))
