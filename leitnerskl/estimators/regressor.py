"""The regressor API on top of the task-neutral base."""

from dataclasses import asdict
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.callback import with_callbacks
from sklearn.utils.validation import check_is_fitted
lazy import pandas as pd

from leitnerskl._types import Floats, State
from leitnerskl.diagnostics.report import build_sample_report
from leitnerskl.estimators.base import BaseScheduledEstimator
from leitnerskl.tasks.base import Task
from leitnerskl.tasks.regression import RegressionTask, encode_values


class BaseScheduledRegressor(MultiOutputMixin, RegressorMixin, BaseScheduledEstimator):
    _task_attributes_doc = """\
target_mean_, target_scale_ : ndarray of shape (n_targets,)
    The standardization of the targets, in whose units the losses are. The MLP's module undoes
    it; for your own, a prediction is the mean plus the scale times its output.
"""
    _task_state: State

    @property
    def target_mean_(self) -> Floats:
        return self._task_state["shift"]

    @property
    def target_scale_(self) -> Floats:
        return self._task_state["scale"]

    @with_callbacks
    def partial_fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train once on every sample given, at a constant learning rate and with no schedule.

        Parameters
        ----------
        X : array-like
            The samples.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Their targets. The first call in which a target varies sets its scale.
        sample_weight : array-like of shape (n_samples,), default=None
            The samples' weights, relative to those of all calls so far.

        Returns
        -------
        self
        """
        reporter = self._build_reporter(X, y)
        with self._enter_training():
            self._check_params()
            task = self.net_.task if self.__sklearn_is_fitted__() else None
            self._partial_fit(X, y, sample_weight, task, reporter)
        return self

    def predict(self, X: Any) -> NDArray[np.float64]:
        """Predict the targets.

        Parameters
        ----------
        X : array-like
            The samples.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_targets)
            The predictions, in the units and the shape of y.
        """
        return self._predict(X, "predict")

    def sample_report(self) -> pd.DataFrame:
        """Report each training sample's error, which ranks the outliers.

        It is computed from the predictions made during training, with no further pass.

        Returns
        -------
        DataFrame
            One row per sample passed to the latest fit, in that order, with the pandas index
            of X or y. Validation samples and those of zero weight have missing values.

            - ``relative_error``: the distance of the prediction from the target over the
              epochs, relative to the mean distance of a constant. Outliers have the largest.
            - ``label_quality``: ``1 / (1 + relative_error)``; lower is more suspect.
            - ``variability``: the standard deviation of that over the epochs.
            - ``n_reviews``, ``n_lapses``: how often it was trained on, and had a relative error
              of 1 or more.
            - The schedule's own columns, such as ``box`` or ``difficulty``.
        """
        check_is_fitted(self)
        return build_sample_report(None, self.data_schedule_.row_report(), **self._report_state)

    def _encode_targets(
        self, y: ArrayLike, weight: Floats, task: Task | None
    ) -> tuple[Task, NDArray[Any], Floats]:
        return *encode_values(y, weight, cast(RegressionTask | None, task)), weight

    def _get_task_attributes(self, task: Task) -> State:
        return {"_task_state": asdict(cast(RegressionTask, task))}

    def _get_fitted_task(self) -> Task:
        return RegressionTask(**self._task_state)
