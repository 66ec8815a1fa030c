"""The per-sample report of training dynamics and suspected label noise."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd

from leitnerskl._types import Floats, Indices, State
from leitnerskl.diagnostics.dynamics import TrainingDynamics
from leitnerskl.diagnostics.label_issues import find_label_issues


def get_pandas_index(X: object, y: object) -> pd.Index | None:
    """Return the pandas index of `X`, or else of `y`, which pipeline steps do not transform."""
    return next((data.index for data in (X, y) if isinstance(data, pd.DataFrame | pd.Series)), None)


def build_sample_report(
    classes: NDArray[Any] | None,
    schedule_columns: dict[str, NDArray[Any]],
    dynamics: State,
    training_indices: Indices | None,
    n_samples: int,
    pandas_index: pd.Index | None,
) -> pd.DataFrame:
    """Return one row per sample passed to `fit`. `classes` is None in a task without them."""
    record = TrainingDynamics(**dynamics)
    with np.errstate(invalid="ignore"):
        confidence = record.confidence_sum / record.weight_sum
        mean_square = record.confidence_square_sum / record.weight_sum
        other_confidence = record.top_other_confidence_sum / record.weight_sum
    if classes is None:
        columns = {"relative_error": other_confidence / confidence, "label_quality": confidence}
    else:
        columns = _describe_labels(record, confidence, other_confidence, classes)
    report = pd.DataFrame(
        {
            **columns,
            "variability": np.sqrt(np.maximum(mean_square - confidence**2, 0)),
            "n_reviews": record.n_visits.astype(int),
            "n_lapses": record.n_errors.astype(int),
            **schedule_columns,
        },
        index=training_indices,
    )
    if classes is not None and not record.n_visits.all():
        is_reviewed = report["n_reviews"] > 0
        report["predicted_label"] = _make_nullable(report["predicted_label"]).where(is_reviewed)
    if len(report) < n_samples:
        report = _add_untrained_samples(report, n_samples)
    return report if pandas_index is None else report.set_axis(pandas_index)


def _describe_labels(
    record: TrainingDynamics, confidence: Floats, other_confidence: Floats, classes: NDArray[Any]
) -> dict[str, NDArray[Any]]:
    # A single misclassification may precede any learning.
    has_evidence = record.n_visits > np.minimum(record.n_errors, 1)
    is_label_issue = find_label_issues(record, confidence, other_confidence, len(classes))
    predicted_class = np.where(other_confidence > confidence, record.top_other_class, record.y)
    return {
        "given_label": classes[record.y],
        "predicted_label": classes[predicted_class],
        "label_quality": confidence / (confidence + other_confidence),
        "is_label_issue": has_evidence & is_label_issue,
        "has_evidence": has_evidence,
        "confidence": confidence,
    }


def _add_untrained_samples(report: pd.DataFrame, sample_count: int) -> pd.DataFrame:
    """Add rows for the validation samples and those of zero weight."""
    defaults = {"is_label_issue": False, "has_evidence": False, "n_reviews": 0, "n_lapses": 0}
    index = pd.RangeIndex(sample_count)
    return pd.DataFrame(
        {
            name: column.reindex(index, fill_value=defaults[name])
            if name in defaults
            else _make_nullable(column).reindex(index)
            for name, column in report.items()
        }
    )


def _make_nullable(column: pd.Series) -> pd.Series:
    """Convert integers and booleans to nullable dtypes, which missing values preserve."""
    return column.convert_dtypes() if column.dtype.kind in "iub" else column
