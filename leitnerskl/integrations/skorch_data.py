"""Reading the labels and features of a user's skorch Dataset and batches."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_regressor
from skorch import NeuralNet
from skorch.utils import data_from_dataset, to_numpy
from torch.utils.data import IterableDataset, Subset, default_collate

from leitnerskl._types import Indices
from leitnerskl.sampling.targets import build_regression_task
from leitnerskl.schedules.base import TrainingSet
from leitnerskl.tasks.base import Task
from leitnerskl.tasks.multiclass import SkorchClassificationTask
from leitnerskl.training.callback_support import may_stop_early


def describe_dataset(
    net: NeuralNet, dataset: Any, X: object, y: object, batch_size: int
) -> tuple[Task, NDArray[Any], TrainingSet]:
    """Return the task and targets of `dataset`, which was split from `fit`'s `X` and `y`."""
    if isinstance(dataset, IterableDataset):
        raise TypeError("A data schedule needs a map-style Dataset, whose samples it can select.")
    build_task = _build_regression_task if is_regressor(net) else _build_classification_task
    task, targets = build_task(net, _get_labels(dataset, X, y), len(dataset))
    may_stop = may_stop_early(each for _, each in net.callbacks_)
    features = partial(_get_features, dataset)
    data = task.describe_samples(targets, features, batch_size, may_stop_early=may_stop)
    return task, targets, data


def _build_classification_task(
    net: NeuralNet, labels: NDArray[Any], n_samples: int
) -> tuple[Task, NDArray[Any]]:
    if (
        labels.shape not in ((n_samples,), (n_samples, 1))
        or labels.dtype.kind not in "biuf"
        or (labels % 1).any()
        or labels.min() < 0
    ):
        raise ValueError(
            "A data schedule needs one class index, from 0 up, for each sample, unless the net is "
            "a NeuralNetRegressor."
        )
    labels = labels.ravel().astype(np.intp)
    return SkorchClassificationTask(np.arange(labels.max() + 1), net.criterion_), labels


def _build_regression_task(
    net: NeuralNet, values: NDArray[Any], n_samples: int
) -> tuple[Task, NDArray[Any]]:
    if len(values) != n_samples:
        raise ValueError(f"y has {len(values)} values for {n_samples} samples.")
    return build_regression_task(values)


def _get_labels(dataset: Any, X: object, y: Any) -> NDArray[Any]:
    if dataset is not X or y is None:
        if isinstance(dataset, Subset):
            return _get_labels(dataset.dataset, X, y)[np.asarray(dataset.indices)]
        try:
            y = data_from_dataset(dataset)[1]
        except AttributeError as error:
            if y is None:
                raise ValueError(
                    "A data schedule needs the labels in advance: call fit(dataset, y)."
                ) from error
    return np.asarray(y if isinstance(y, list | tuple | None) else to_numpy(y))


def _get_features(dataset: Any, indices: Indices) -> NDArray[Any]:
    """Return the samples as one array; several inputs are flattened and concatenated."""
    batch = to_numpy(default_collate([dataset[index][0] for index in indices.tolist()]))
    if isinstance(batch, np.ndarray):
        return batch
    inputs = batch.values() if isinstance(batch, Mapping) else batch
    return np.hstack([each.reshape(len(indices), -1) for each in inputs])
