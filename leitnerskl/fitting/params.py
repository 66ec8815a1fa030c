"""The estimator's parameters that a fit reads, with their defaults."""

import os
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from sklearn.base import BaseEstimator
from skorch.callbacks import Callback

from leitnerskl.schedules.registry import ScheduleSpec


@dataclass(kw_only=True, repr=False, eq=False)
class FitParams(BaseEstimator):
    data_schedule: ScheduleSpec = "leitner"
    max_epochs: int | None = None
    max_passes: float | None = None
    batch_size: int | str = "auto"
    gradient_accumulation_steps: int = 1
    lr: float | str = "auto"
    lr_schedule: str | Callable[[float], float] | None = "auto"
    optimizer: str | Callable[..., torch.optim.Optimizer] = "auto"
    weight_decay: float | str = "auto"
    criterion: torch.nn.Module | type[torch.nn.Module] | None = None
    early_stopping: bool = False
    scoring: str | Callable[..., float] | None = "loss"
    validation_fraction: float | None = None
    patience: int = 5
    warm_start: bool = False
    callbacks: list[Callback | tuple[str, Callback]] | None = None
    device: str | torch.device = "auto"
    mixed_precision: bool | str = "auto"
    num_workers: int = 0
    checkpoint_dir: str | os.PathLike[str] | None = None
    verbose: bool | int = False
    random_state: int | np.random.RandomState | None = None
