"""Adapting skorch's callbacks to epochs of changing size."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from skorch import NeuralNet
from skorch import callbacks as skorch_callbacks
from skorch.callbacks import Callback, EarlyStopping, LRScheduler, ProgressBar
from torch.optim.lr_scheduler import ReduceLROnPlateau

from leitnerskl._types import State

LOGGERS = (
    skorch_callbacks.MlflowLogger,
    skorch_callbacks.NeptuneLogger,
    skorch_callbacks.PrintLog,
    skorch_callbacks.ProgressBar,
    skorch_callbacks.SacredLogger,
    skorch_callbacks.TensorBoard,
    skorch_callbacks.WandbLogger,
)


def may_stop_early(callbacks: Iterable[Callback]) -> bool:
    """Tell whether a callback can end training, or roll it back, at any epoch."""
    return any(isinstance(c, EarlyStopping) or getattr(c, "load_best", False) for c in callbacks)


def is_plateau_scheduler(callback: Callback) -> bool:
    policies = ReduceLROnPlateau, ReduceLROnPlateau.__name__
    return isinstance(callback, LRScheduler) and callback.policy in policies


def warn_of_train_loss(callbacks: Iterable[Callback]) -> None:
    for callback in callbacks:
        reacts = isinstance(callback, EarlyStopping) or is_plateau_scheduler(callback)
        if reacts and callback.monitor == "train_loss":
            warnings.warn(
                "Under a data schedule train_loss covers changing samples, and can rise while the "
                f"model improves: let {type(callback).__name__} monitor valid_loss.",
                stacklevel=2,
            )


def resize_progress_bars(net: NeuralNet, n_steps: int, dataset_valid: object) -> None:
    """Set the length of skorch's bar, which assumes equal epochs."""
    for _, callback in net.callbacks_:
        if isinstance(callback, ProgressBar):
            loader = [] if dataset_valid is None else net.get_iterator(dataset_valid)
            callback.pbar_.total = n_steps + len(loader)


def hide_from_loggers(net: NeuralNet, record: State) -> None:
    """Make skorch's loggers skip the entries of `record` that are not numbers."""
    names = {name for name, value in record.items() if not isinstance(value, int | float)}
    for _, callback in net.callbacks_:
        if isinstance(getattr(callback, "keys_ignored_", None), set):
            callback.keys_ignored_ |= names


def to_builtin(value: Any) -> Any:
    """Convert NumPy and torch values to the builtins that the history's JSON can hold."""
    if isinstance(value, np.generic | np.ndarray | torch.Tensor):
        return value.tolist()
    if isinstance(value, dict):
        return {to_builtin(key): to_builtin(item) for key, item in value.items()}
    return list(map(to_builtin, value)) if isinstance(value, list | tuple) else value
