"""The user's skorch callbacks: their names, their copies, and adapting those to an estimator."""

import copy
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from skorch import callbacks as skorch_callbacks
from skorch.callbacks import Callback, LoadInitState, ParamMapper
from skorch.utils import noop, to_numpy

from leitnerskl.integrations.masking import DataScheduleCallback
from leitnerskl.tasks.base import Task
from leitnerskl.training.callback_support import LOGGERS

PREFIX = "callbacks__"
UNSUPPORTED = {
    skorch_callbacks.InputShapeSetter: "the estimator builds the module; use nn.LazyLinear",
    DataScheduleCallback: "the estimator has its own; set data_schedule and max_passes",
}


def copy_named_callbacks(callbacks: object) -> dict[str, Callback]:
    """Return shallow copies of the valid entries, under the names that skorch would give them."""
    pairs = list(map(_split_entry, callbacks)) if isinstance(callbacks, list | tuple) else []
    pairs = [(name, callback) for name, callback in pairs if isinstance(callback, Callback)]
    totals, counts = Counter(name for name, _ in pairs), Counter[str]()
    named = {}
    for name, callback in pairs:
        counts[name] += 1
        named[name if totals[name] == 1 else f"{name}_{counts[name]}"] = copy.copy(callback)
    return named


def validate_callbacks(callbacks: object) -> dict[str, Callback]:
    """Return `copy_named_callbacks`, but refuse a list that holds anything else."""
    named = copy_named_callbacks(callbacks)
    is_valid = isinstance(callbacks, list | tuple) and len(named) == len(callbacks)
    if callbacks is not None and not is_valid:
        raise TypeError(
            "callbacks must be a list of skorch callbacks, or of pairs of a name and a "
            f"callback; got {callbacks!r}."
        )
    for cls, reason in UNSUPPORTED.items():
        if any(isinstance(callback, cls) for callback in named.values()):
            raise ValueError(f"callbacks cannot include {cls.__name__}: {reason}.")
    return named


def merge_callback_params(current: object, params: dict[str, Any]) -> dict[str, Any]:
    """Replace the ``callbacks__name__param`` entries of `params` by a new list of callbacks."""
    others = {key: value for key, value in params.items() if not key.startswith(PREFIX)}
    if len(others) == len(params):
        return params
    named = validate_callbacks(params.get("callbacks", current))
    for key in sorted(params.keys() - others.keys()):
        name, _, param = key.removeprefix(PREFIX).partition("__")
        if name not in named:
            raise ValueError(f"Invalid parameter {key!r}: the callbacks are {list(named)}.")
        if param:
            named[name].set_params(**{param: params[key]})
        else:
            named[name] = copy.copy(params[key])
    return {**others, "callbacks": list(named.items())}


def needs_validation_set(callback: Callback) -> bool:
    if isinstance(callback, skorch_callbacks.WandbLogger):
        return callback.save_model
    monitor = str(getattr(callback, "monitor", ""))
    return monitor.startswith("valid") or getattr(callback, "on_train", True) is False


def drop_validation_callbacks(callbacks: dict[str, Callback]) -> dict[str, Callback]:
    """Return `callbacks` less those that score a validation set, or monitor such a score."""
    dropped = {name: each for name, each in callbacks.items() if needs_validation_set(each)}
    scores = [each.initialize().name_ for each in dropped.values() if hasattr(each, "scoring")]
    missing = [*scores, *(f"{score}_best" for score in scores)]
    kept = {name: each for name, each in callbacks.items() if name not in dropped}
    return {name: each for name, each in kept.items() if getattr(each, "monitor", 0) not in missing}


def silence_callbacks(callbacks: dict[str, Callback]) -> dict[str, Callback]:
    """Return `callbacks` for a rank other than the main one, which neither logs nor writes."""
    kept = {name: each for name, each in callbacks.items() if not isinstance(each, LOGGERS)}
    for callback in kept.values():
        if hasattr(callback, "sink"):
            callback.sink = noop
        if hasattr(callback, "f_pickle"):  # The net itself skips the other files.
            callback.f_pickle = None
    return kept


def adapt_callbacks(
    callbacks: dict[str, Callback], task: Task, first_epochs: dict[str, int], n_epochs_done: int
) -> dict[str, int]:
    """Make copies of the user's callbacks act as the originals would in one long-lived skorch net.

    `first_epochs` says after which epoch of the model's life each callback was added; the result
    is its new value.
    """
    result = {}
    for name, callback in list(callbacks.items()):
        if hasattr(callback, "target_extractor"):
            callback.target_extractor = TargetDecoder(task, callback.target_extractor)
        elif isinstance(callback, ParamMapper | LoadInitState):
            key = _describe_callback(callback)
            result[key] = first_epochs.get(key, n_epochs_done)
            if isinstance(callback, ParamMapper):
                if isinstance(callback.at, int) and callback.at > 0:
                    callback.at += result[key]
            elif key in first_epochs:
                del callbacks[name]  # An earlier call has loaded the files.
            else:  # Only the fit's own copy of that checkpoint would be initialized.
                callback.checkpoint = copy.copy(callback.checkpoint).initialize()
    return result


@dataclass
class TargetDecoder:
    """A scorer's ``target_extractor`` that is given the user's labels, not their indices."""

    task: Task
    extractor: Callable[[Any], Any]

    def __call__(self, y: Any) -> Any:
        labels = self.task.decode_targets(to_numpy(y))
        is_tensor = isinstance(y, torch.Tensor) and labels.dtype.kind in "biuf"
        return self.extractor(torch.from_numpy(labels) if is_tensor else labels)


def _describe_callback(callback: Callback) -> str:
    """Return a key that is equal for copies of `callback`, also after pickling."""
    params, parts = vars(getattr(callback, "checkpoint", callback)), [type(callback).__name__]
    for name in ("patterns", "at", "dirname", "fn_prefix"):
        items = value if isinstance(value := params.get(name), list | tuple) else [value]
        parts += (str(item) for item in items if not callable(item))
    return repr(parts)


def _split_entry(entry: Any) -> tuple[str, Any]:
    is_named = isinstance(entry, tuple | list) and len(entry) == 2 and isinstance(entry[0], str)
    callback = entry[1] if is_named else entry
    if isinstance(callback, type) and issubclass(callback, Callback):
        callback = callback()
    return (entry[0] if is_named else type(callback).__name__), callback
