"""Classification with any number of labels for each sample."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import expit, log_expit
from sklearn.utils import check_array
from torch import nn

from leitnerskl._checks import check_sample_count
from leitnerskl._types import Floats, Indices
from leitnerskl.tasks.base import MAX_TARGET_COLUMNS, check_logits
from leitnerskl.tasks.vector import VectorTask, get_column_names

# The targets are held densely, at a byte each.
MAX_TARGET_VALUES = 2**31
FLOAT32 = np.finfo(np.float32)


@dataclass(eq=False, kw_only=True)
class MultilabelTask(VectorTask):
    """Targets are indicators, and the module returns an independent logit for each label."""

    torch_criteria = nn.BCEWithLogitsLoss, nn.MultiLabelSoftMarginLoss

    n_labels: int
    # The dtype of y and of `predict`'s output.
    dtype: str

    def __post_init__(self) -> None:
        self.classes = np.array(self.names, object) if self.names else np.arange(self.n_labels)

    @property
    def n_outputs(self) -> int:
        return self.n_labels

    def build_criterion(self) -> nn.Module:
        return nn.BCEWithLogitsLoss()

    def compute_initial_bias(self, y: NDArray[Any], weight: Floats | None) -> Floats:
        prior = np.array([np.average(column, weights=weight) for column in y.T])
        prior = (prior * len(y) + 0.5) / (len(y) + 1)
        return np.log(prior / (1 - prior))

    def count_effective_samples(self, y: NDArray[Any]) -> int:
        return int(np.count_nonzero((y != (y.mean(axis=0) > 0.5)).any(axis=1)))

    def compute_target_matrix(self, y: NDArray[Any]) -> NDArray[Any]:
        return y[:, np.argsort(np.abs(y.mean(axis=0) - 0.5), kind="stable")[:MAX_TARGET_COLUMNS]]

    def get_strata(self, y: NDArray[Any]) -> Indices:
        """Return each sample's rarest label, or 0 if it has none."""
        ranked = y[:, np.argsort(y.sum(axis=0), kind="stable")]
        return (1 + ranked.argmax(axis=1)) * ranked.any(axis=1)

    def check_outputs(self, outputs: torch.Tensor, n_samples: int) -> None:
        super().check_outputs(outputs, n_samples)
        check_logits(outputs)

    def compute_means(self, outputs: torch.Tensor) -> torch.Tensor:
        return outputs.float().sigmoid()

    def compute_metrics(
        self, outputs: torch.Tensor, y: NDArray[Any], weight: Floats | None
    ) -> dict[str, float]:
        target = torch.as_tensor(y).to(outputs.dtype)
        loss = nn.functional.binary_cross_entropy_with_logits(outputs, target, reduction="none")
        values = {"loss": loss.mean(dim=1), "acc": ((outputs > 0) == target).all(dim=1)}
        return {k: float(np.average(v.numpy(), weights=weight)) for k, v in values.items()}

    def get_schedule_targets(self, y: NDArray[Any]) -> NDArray[Any]:
        return y.view(np.uint8)  # A copy in y's own dtype could be eight times the size.

    def decode_targets(self, y: NDArray[Any]) -> NDArray[Any]:
        return y.astype(self.dtype)

    def predict(self, outputs: NDArray[np.float32]) -> NDArray[Any]:
        return self.decode_targets(outputs > 0)

    def predict_proba(self, outputs: NDArray[np.float32]) -> NDArray[np.float32]:
        return expit(outputs).clip(FLOAT32.tiny, 1 - FLOAT32.epsneg)

    def predict_log_proba(self, outputs: NDArray[np.float32]) -> NDArray[np.float32]:
        return log_expit(outputs)


def is_multilabel(y: Any) -> bool:
    """Tell whether `y` has several columns, and so can only be an indicator matrix."""
    if isinstance(y, list | tuple) and y and isinstance(y[0], list | tuple | set):
        if isinstance(y[0], set) or len(set(map(np.shape, y))) > 1:
            raise ValueError("y holds a collection of labels per sample: use MultiLabelBinarizer.")
        return len(y[0]) > 1
    first = y[:1] if isinstance(y, list | tuple) else y
    shape: Any = first.shape if hasattr(first, "shape") else np.asarray(first).shape
    return len(shape) == 2 and shape[1] > 1


def encode_indicators(
    y: Any, weight: Floats, task: MultilabelTask | None
) -> tuple[MultilabelTask, NDArray[np.bool_]]:
    """Return the task, which has the labels of a given one, and y as a dense matrix."""
    prefix = "A y of several columns must be a multilabel indicator matrix of 0 and 1"
    try:
        matrix = check_array(y, accept_sparse="csr", ensure_all_finite=False, input_name="y")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{prefix}. {error}") from error
    (n_samples, n_labels), names = matrix.shape, get_column_names(y)
    check_sample_count(len(weight), n_samples)
    if n_samples * n_labels > MAX_TARGET_VALUES:
        raise ValueError(f"y has shape {matrix.shape}; the limit is {MAX_TARGET_VALUES:,} values.")
    ones = sparse.coo_array(matrix)
    ones.sum_duplicates()
    if len(invalid := np.flatnonzero((ones.data != 0) & (ones.data != 1))):
        value, row = ones.data[invalid[0]], ones.row[invalid[0]]
        raise ValueError(f"{prefix}; got {'NaN' if np.isnan(value) else value} in row {row}.")
    task = task or MultilabelTask(n_labels=n_labels, dtype=matrix.dtype.name, names=names)
    task.check_columns(n_labels, names)
    encoded = ones.astype(bool).toarray()
    return task.with_constant_error(encoded, weight), encoded
