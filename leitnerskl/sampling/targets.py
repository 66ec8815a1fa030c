"""The task of a loop that computes its own loss, and so sees y as the user gave it."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse

from leitnerskl._types import Indices
from leitnerskl.tasks.base import Task
from leitnerskl.tasks.multiclass import ClassIndexTask
from leitnerskl.tasks.multilabel import encode_indicators
from leitnerskl.tasks.regression import encode_values

# A larger integer is an identifier or a count, and each class costs memory.
MAX_CLASSES = 10**7


def infer_task(y: Any) -> tuple[Task, NDArray[Any]]:
    """Return the task that the dtype and shape of `y` mean, and a copy of `y` as it reads it."""
    if sparse.issparse(y):
        return encode_indicators(y, np.ones(y.shape[0]), None)
    values = y.numpy(force=True) if isinstance(y, torch.Tensor) else np.asarray(y)
    values = np.array(values.tolist()) if values.dtype == object else values
    if values.ndim not in (1, 2) or not values.size:
        raise ValueError(
            f"y must hold each sample's label or targets; got a {type(y).__name__} of shape "
            f"{values.shape}."
        )
    if values.dtype.kind not in "biuf":
        raise ValueError(
            f"y must hold the class indices or numbers that the loss gets; got {values.flat[0]!r}. "
            "Encode labels with LabelEncoder."
        )
    values = values.reshape(len(values), -1)
    is_binary = bool(((values == 0) | (values == 1)).all())
    if values.shape[1] == 1 and (is_binary or values.dtype.kind != "f"):
        return _build_class_task(values)
    if not is_binary:
        return build_regression_task(values)
    if (values.sum(axis=1) == 1).all():
        return _build_class_task(values.argmax(axis=1))
    return encode_indicators(values, np.ones(len(values)), None)


def build_regression_task(values: NDArray[Any]) -> tuple[Task, NDArray[Any]]:
    """Return a task that does not scale `values`, and a copy of those with a column per target."""
    task, _ = encode_values(values, np.ones(len(values)), None)
    targets, ones = values.reshape(len(values), -1).copy(), np.ones(task.n_outputs)
    return replace(task, shift=0 * ones, scale=ones).with_constant_error(targets, None), targets


def _build_class_task(values: NDArray[Any]) -> tuple[Task, Indices]:
    labels = values.ravel().astype(np.intp)
    if labels.min() < 0 or labels.max() >= MAX_CLASSES:
        raise ValueError(
            f"y holds integers from {labels.min()} to {labels.max()}, which are read as class "
            f"indices and must be from 0 to {MAX_CLASSES:,}. For regression, pass y as floats."
        )
    return ClassIndexTask(np.arange(max(2, int(labels.max()) + 1))), labels
