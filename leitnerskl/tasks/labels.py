"""Validating and encoding class labels."""

from collections.abc import Mapping, Set
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import assert_all_finite, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
lazy import pandas as pd

from leitnerskl._checks import check_number, check_sample_count
from leitnerskl._types import Floats, Indices
from leitnerskl.tasks.multiclass import MulticlassTask

type ClassWeight = Mapping[Any, float] | str | None

NUMERIC_TYPES = ("boolean", "integer", "floating", "mixed-integer-float")
# More classes than this need two samples each on average.
MAX_SPARSE_CLASSES = 1000


def encode_labels(
    y: ArrayLike, weight: Floats, classes: NDArray[Any] | None
) -> tuple[MulticlassTask, Indices]:
    """Return the task and each sample's class index. A label of weight zero is not a class."""
    codes, labels = _factorize(y, "y")
    check_sample_count(len(weight), len(codes))
    present = labels[np.bincount(codes, weight) > 0]
    if classes is None:
        if len(labels) > max(MAX_SPARSE_CLASSES, len(codes) / 2):
            raise ValueError(
                f"y has {len(labels):,} distinct values in {len(codes):,} samples, which is too "
                "few samples for each class. For a continuous target, use a regressor."
            )
        check_classification_targets(labels[codes] if labels.dtype.kind == "f" else codes)
        classes = np.sort(present)
    if len(classes) < 2:
        raise ValueError(f"Training needs 2 classes or more; got 1 class: {classes.tolist()}.")
    class_index = {label: i for i, label in enumerate(classes.tolist())}
    if unknown := [label for label in present.tolist() if label not in class_index]:
        raise ValueError(
            f"y has the labels {unknown}, which are not among the model's classes, "
            f"{classes.tolist()}."
        )
    mapping = np.array([class_index.get(label, 0) for label in labels.tolist()], dtype=np.intp)
    return MulticlassTask(classes), mapping[codes]


def validate_classes(classes: ArrayLike) -> NDArray[Any]:
    """Return the distinct labels in `classes`, sorted."""
    labels = list(classes) if isinstance(classes, Set) else classes
    if np.ndim(labels) != 1 or not np.size(labels):
        raise ValueError(f"classes must be a list of labels; got {classes!r}.")
    return np.sort(_factorize(labels, "classes")[1])


def apply_class_weight(
    class_weight: ClassWeight, classes: NDArray[Any], y: Indices, weight: Floats
) -> Floats:
    """Return `weight` times the weight of each sample's class."""
    if class_weight is None:
        return weight
    if isinstance(class_weight, str):
        totals = np.bincount(y, weight, len(classes))
        return weight * (1 / np.where(totals > 0, totals, 1))[y]
    labels = classes.tolist()
    # As in scikit-learn: a fold may lack a class, but a misspelled label must not pass.
    if (unknown := set(class_weight) - set(labels)) and set(labels) - set(class_weight):
        raise ValueError(f"class_weight names {list(unknown)}, but the classes are {labels}.")
    for label, value in class_weight.items():
        check_number(value, f"class_weight[{label!r}]", 0)
    weight = weight * np.array([class_weight.get(label, 1) for label in labels], dtype=float)[y]
    if not weight.any():
        raise ValueError("class_weight leaves every sample with a weight of zero.")
    return weight


def _factorize(values: Any, name: str) -> tuple[Indices, NDArray[Any]]:
    # NumPy would convert a NaN or a number in a list of strings to a string.
    is_list = isinstance(values, list | tuple)
    column = column_or_1d(np.asarray(values, dtype=object if is_list else None), warn=True)
    codes, labels = pd.factorize(column)
    if (codes < 0).any():
        raise ValueError(f"{name} has no label (None or NaN) in row {codes.argmin()}.")
    if labels.dtype == object:
        inferred_type = pd.api.types.infer_dtype(labels)
        if inferred_type in NUMERIC_TYPES or (is_list and inferred_type == "string"):
            labels = np.array(labels.tolist())
        elif inferred_type.startswith("mixed"):
            raise ValueError(f"Unknown label type: {name} must hold only numbers or only strings.")
    assert_all_finite(labels, input_name=name)
    return codes, labels if column.dtype == object else labels.astype(column.dtype)
