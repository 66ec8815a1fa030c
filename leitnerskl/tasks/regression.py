"""Regression on one or several targets, which the module sees standardized."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.metrics import r2_score
from sklearn.utils import check_array
from torch import nn

from leitnerskl._checks import check_sample_count
from leitnerskl._types import Floats, Indices
from leitnerskl.tasks.base import MAX_TARGET_COLUMNS, LossFunction
from leitnerskl.tasks.vector import VectorTask, get_column_names


@dataclass(eq=False, kw_only=True)
class RegressionTask(VectorTask):
    """A prediction is ``shift + scale * output``. The scale of a constant target is zero."""

    estimator_type, default_scoring = "regressor", "r2"
    shape_advice = " y is read as regression targets; classes need integers and a classifier."

    shift: Floats
    scale: Floats
    # Whether y has one dimension.
    is_flat: bool = False

    @property
    def n_outputs(self) -> int:
        return len(self.shift)

    def build_criterion(self) -> nn.Module:
        return nn.MSELoss()

    def probe_criterion(
        self,
        criterion: object,
        compute_loss: LossFunction,
        outputs: torch.Tensor,
        target: torch.Tensor,
    ) -> None:
        prefix = f"criterion={type(criterion).__name__} cannot be used in a regressor"
        try:
            losses = [compute_loss(outputs + shift, target + shift) for shift in (0, 3)]
        except (TypeError, RuntimeError) as error:
            raise ValueError(
                f"{prefix}, which calls it with outputs and targets: {error}"
            ) from error
        if not torch.allclose(losses[0], losses[1], rtol=1e-3, atol=1e-4, equal_nan=True):
            raise ValueError(
                f"{prefix}: y is centered and scaled, so a criterion must depend only on the "
                "residual, as HuberLoss does. Transform y with TransformedTargetRegressor, or use "
                "DataScheduleMixin, which leaves y as it is."
            )

    def compute_initial_bias(self, y: NDArray[Any], weight: Floats | None) -> Floats:
        return np.average(y, axis=0, weights=weight)

    def count_effective_samples(self, y: NDArray[Any]) -> int:
        # A sample counts if any of its targets differs from that target's most common value.
        modes = [values[counts.argmax()] for values, counts in map(np.unique_counts, y.T)]
        return int(np.count_nonzero((y != modes).any(axis=1)))

    def compute_target_matrix(self, y: NDArray[Any]) -> NDArray[Any]:
        return y[:, :MAX_TARGET_COLUMNS].astype(float)

    def get_strata(self, y: NDArray[Any]) -> Indices:
        return np.zeros(len(y), dtype=np.intp)

    def compute_means(self, outputs: torch.Tensor) -> torch.Tensor:
        return outputs.float().reshape(len(outputs), -1)

    def compute_metrics(
        self, outputs: torch.Tensor, y: NDArray[Any], weight: Floats | None
    ) -> dict[str, float]:
        means = self.compute_means(outputs).numpy()
        loss = float(np.average(np.square(means - y).mean(axis=1), weights=weight))
        r2 = float(r2_score(y, means, sample_weight=weight)) if len(y) > 1 else np.nan
        return {"loss": loss, "r2": r2}

    def describe_encoding(self) -> object:
        return self.shift, self.scale

    def decode_targets(self, y: NDArray[Any]) -> NDArray[Any]:
        values = self.shift + self.scale * y.reshape(len(y), -1)
        return values.ravel() if self.is_flat else values

    def predict(self, outputs: NDArray[np.float32]) -> NDArray[Any]:
        return self.decode_targets(outputs)


def encode_values(
    y: ArrayLike, weight: Floats, task: RegressionTask | None
) -> tuple[RegressionTask, Floats]:
    """Return the task, which keeps the scaling of a given one, and the standardized y."""
    values, names = _validate_values(y), get_column_names(y)
    check_sample_count(len(weight), len(values))
    is_flat, values = values.ndim == 1, values.reshape(len(values), -1)
    used, weight = values[is_used := weight > 0], weight[weight > 0]
    if task is None:
        # Centering on a sample first keeps a constant target exact.
        shift = used[0] + np.average(used - used[0], axis=0, weights=weight)
        task = RegressionTask(shift=shift, scale=0 * shift, is_flat=is_flat, names=names)
    task.check_columns(values.shape[1], names)
    # Dividing by the largest deviation keeps the squares within float64's range.
    unit = np.maximum(np.abs(used - task.shift).max(axis=0), np.finfo(float).tiny)
    deviation = unit * np.sqrt(np.average(((used - task.shift) / unit) ** 2, 0, weight))
    task = replace(task, scale=np.where(task.scale > 0, task.scale, deviation))
    encoded = np.zeros(values.shape, dtype=np.float32)
    encoded[is_used] = (used - task.shift) / np.where(task.scale > 0, task.scale, 1)
    return task.with_constant_error(encoded[is_used], weight), encoded


def _validate_values(y: Any) -> Floats:
    if np.asarray(y).dtype.kind in "Mm":
        raise ValueError("y must be numeric for regression, but it holds times: choose a unit.")
    try:
        values = check_array(
            y, dtype=float, ensure_2d=False, ensure_all_finite=False, input_name="y"
        )
    except ValueError as error:
        raise ValueError(
            f"y must be numeric for regression; labels need a classifier. {error}"
        ) from error
    if len(rows := np.nonzero(~np.isfinite(values))[0]):
        raise ValueError(f"y contains NaN or infinity in row {rows[0]}.")
    return values
