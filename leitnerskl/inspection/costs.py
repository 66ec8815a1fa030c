"""The cost of a fit, with every sample counted."""

from typing import Any

from sklearn.pipeline import Pipeline
lazy import pandas as pd

from leitnerskl.estimators.base import BaseScheduledEstimator


def get_final_estimator(estimator: object) -> BaseScheduledEstimator:
    """Return `estimator` itself, or the last step of a pipeline."""
    while isinstance(estimator, Pipeline):
        estimator = estimator.steps[-1][1]
    if not isinstance(estimator, BaseScheduledEstimator):
        raise TypeError(
            "estimator must be a leitnerskl classifier or regressor, or a Pipeline that ends in "
            f"one; got {type(estimator).__name__}."
        )
    return estimator


def compute_cumulative_costs(estimator: Any) -> pd.DataFrame:
    """Return a row for each epoch: the costs up to its end, and its fraction of the samples."""
    history = pd.DataFrame(estimator.history_.to_list())
    n_samples = round(history["n_rows"][0] / history["passes"][0])
    teacher_samples = round(getattr(estimator.data_schedule_, "teacher_passes_", 0) * n_samples)
    totals = teacher_samples + history.filter(["n_rows", "extra_rows"]).sum(axis=1).cumsum()
    return pd.DataFrame(
        {
            "epochs": history["epoch"],
            "rows": totals,
            "passes": totals / n_samples,
            "seconds": history["seconds"].cumsum(),
            "share": history["n_rows"] / n_samples,
        }
    )
