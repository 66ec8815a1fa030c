"""The classifier API on top of the task-neutral base."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin
from sklearn.callback import with_callbacks
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
lazy import pandas as pd

from leitnerskl._checks import check_option
from leitnerskl._types import Floats, State
from leitnerskl.diagnostics.report import build_sample_report
from leitnerskl.estimators.base import BaseScheduledEstimator
from leitnerskl.tasks.base import Task
from leitnerskl.tasks.labels import apply_class_weight, encode_labels, validate_classes
from leitnerskl.tasks.multiclass import MulticlassTask
from leitnerskl.tasks.multilabel import MultilabelTask, encode_indicators, is_multilabel


@dataclass(kw_only=True, repr=False, eq=False)
class BaseScheduledClassifier(ClassifierMixin, BaseScheduledEstimator):
    """Takes a label for each sample, or an indicator matrix, which makes it multilabel."""

    _task_parameters_doc = """\
class_weight : dict, "balanced" or None, default=None
    A weight for each label, which is multiplied with ``sample_weight``. Not for multilabel y.
"""
    _task_attributes_doc = """\
classes_ : ndarray of shape (n_classes,)
    The labels, in the order of the columns of `predict_proba`. For multilabel y, the names or
    the indices of its columns.
"""

    class_weight: Mapping[Any, float] | str | None = None

    if TYPE_CHECKING:  # As annotations, they would be parameters.
        classes_: NDArray[Any] = field(init=False)
    # The fields of a `MultilabelTask`, if that is the task.
    _multilabel_state: ClassVar[State | None] = None

    @with_callbacks
    def partial_fit(
        self,
        X: Any,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Train once on every sample given, at a constant learning rate and with no schedule.

        Parameters
        ----------
        X : array-like
            The samples.
        y : array-like of shape (n_samples,) or (n_samples, n_labels)
            Their labels.
        classes : array-like of shape (n_classes,), default=None
            The labels of all calls. The first call needs it, unless y is multilabel.
        sample_weight : array-like of shape (n_samples,), default=None
            The samples' weights, relative to those of all calls so far.

        Returns
        -------
        self
        """
        reporter = self._build_reporter(X, y)
        with self._enter_training():
            self._check_params()
            if self.class_weight == "balanced":
                raise ValueError("partial_fit cannot compute class_weight='balanced': give a dict.")
            self._partial_fit(X, y, sample_weight, self._get_stream_task(y, classes), reporter)
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict the most probable label.

        Parameters
        ----------
        X : array-like
            The samples.

        Returns
        -------
        ndarray of shape (n_samples,)
            A label from ``classes_`` for each sample. If multilabel, a dense indicator matrix of
            shape (n_samples, n_labels), which marks the probabilities above a half.
        """
        return self._predict(X, "predict")

    def predict_proba(self, X: Any) -> NDArray[np.float32]:
        """Predict each class's probability.

        Parameters
        ----------
        X : array-like
            The samples.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Probabilities, in the order of ``classes_``. If multilabel, they are independent.
        """
        return self._predict(X, "predict_proba")

    def predict_log_proba(self, X: Any) -> NDArray[np.float32]:
        """Predict the logarithm of each class's probability.

        Parameters
        ----------
        X : array-like
            The samples.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Log probabilities, in the order of ``classes_``.
        """
        return self._predict(X, "predict_log_proba")

    def sample_report(self) -> pd.DataFrame:
        """Report each training sample's difficulty, and flag suspected label noise.

        It is computed from the predictions made during training, with no further pass.

        Returns
        -------
        DataFrame
            One row per sample passed to the latest fit, in that order. The index is the
            pandas index of X, or else of y, or else a ``RangeIndex``. Select samples by
            position: ``X[report["is_label_issue"].to_numpy()]``. Validation samples and
            those of zero weight have no reviews, and missing values.

            - ``given_label``; ``predicted_label``, the most probable class over the epochs.
            - ``label_quality``: ``p / (p + q)`` for the mean probabilities of the given label
              and of the top other class; lower is more suspect. Compare it within a class.
            - ``confidence``, ``variability``: the mean and standard deviation of the given
              label's probability over the epochs.
            - ``is_label_issue``: whether the label is suspect, by per-class thresholds.
              It is never true for all samples of a class.
            - ``has_evidence``: False if the sample had too few reviews to be flagged.
            - ``n_reviews``, ``n_lapses``: how often it was trained on, and misclassified.
            - The schedule's own columns, such as ``box`` or ``difficulty``.

            If multilabel, it has the columns of a regressor's report instead.
        """
        check_is_fitted(self)
        columns = self.data_schedule_.row_report()
        classes = self.classes_ if self.net_.task.has_classes else None
        return build_sample_report(classes, columns, **self._report_state)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _check_params(self) -> None:
        super()._check_params()
        if self.class_weight is not None and not isinstance(self.class_weight, Mapping):
            check_option(self.class_weight, "class_weight", ["balanced"], "None, or a dict")

    def _get_stream_task(self, y: ArrayLike, classes: ArrayLike | None) -> Task | None:
        """Return the task for partial_fit, or None if the columns of `y` define it."""
        task = self.net_.task if self.__sklearn_is_fitted__() else None
        if is_multilabel(y) or (classes is None and task is not None):
            return task
        if classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        labels = validate_classes(classes)
        if task is not None and not np.array_equal(labels, task.classes):
            raise ValueError(f"classes={labels} is not the same as before: {task.classes}.")
        return task or MulticlassTask(labels)

    def _encode_targets(
        self, y: ArrayLike, weight: Floats, task: Task | None
    ) -> tuple[Task, NDArray[Any], Floats]:
        has_columns = is_multilabel(y)
        if task is not None and task.has_classes == has_columns:
            kinds = ["one label for each sample", "a multilabel indicator matrix"]
            expected, given = kinds[not has_columns], kinds[has_columns]
            raise ValueError(f"The model takes as y {expected}; got {given}.")
        if not has_columns:
            task, codes = encode_labels(y, weight, None if task is None else task.classes)
            return task, codes, apply_class_weight(self.class_weight, task.classes, codes, weight)
        if self.class_weight is not None:
            raise ValueError(
                "class_weight needs one class for each sample. With multilabel y, pass "
                "criterion=torch.nn.BCEWithLogitsLoss(pos_weight=...) or sample_weight."
            )
        return *encode_indicators(y, weight, cast(MultilabelTask | None, task)), weight

    def _get_task_attributes(self, task: Task) -> State:
        state = asdict(task) if isinstance(task, MultilabelTask) else None
        return {"classes_": task.classes, "_multilabel_state": state}

    def _get_fitted_task(self) -> Task:
        state = self._multilabel_state
        return MultilabelTask(**state) if state else MulticlassTask(self.classes_)
