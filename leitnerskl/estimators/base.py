"""What all estimators share, whatever their task: fit, predictions and pickling."""

from abc import abstractmethod
from dataclasses import asdict
from typing import Any, Self

import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.callback import with_callbacks
from sklearn.utils.validation import check_is_fitted
from skorch.history import History

from leitnerskl._migrations.pickles import migrate_estimator_state
from leitnerskl._types import State
from leitnerskl.estimators.params import SharedParams
from leitnerskl.fitting.config import TrainingConfig
from leitnerskl.fitting.continuation import Continuation
from leitnerskl.fitting.job import Model, build_net
from leitnerskl.fitting.placement import resolve_device
from leitnerskl.fitting.procedure import FitProcedure
from leitnerskl.tasks.base import Task

PICKLE_FORMAT = 3


class BaseScheduledEstimator(SharedParams, FitProcedure):
    """Holds a skorch net. A subclass supplies its task, preprocessor, module and defaults."""

    __metadata_request__fit = dict.fromkeys(
        ["difficulty", "X_val", "y_val", "sample_weight_val", "groups"], True
    )

    @with_callbacks
    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        difficulty: ArrayLike | None = None,
        *,
        X_val: Any = None,
        y_val: ArrayLike | None = None,
        sample_weight_val: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Train the estimator. If that fails, it stays as it was.

        Parameters
        ----------
        X : array-like
            The samples.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Their targets. For a classifier, several columns are multilabel indicators.
        sample_weight : array-like of shape (n_samples,), default=None
            Their weights, on any scale. A sample of weight zero is dropped.
        difficulty : array-like of shape (n_samples,), default=None
            Higher for harder samples. Only a curriculum reads it.
        X_val, y_val, sample_weight_val : array-like, default=None
            A validation set to score after each epoch, in place of a fraction of X.
        groups : array-like of shape (n_samples,), default=None
            Labels such as patient IDs. A validation split keeps each group on one side.

        Returns
        -------
        self
        """
        validation = X_val, y_val, sample_weight_val
        self._fit(X, y, sample_weight, difficulty, groups, validation)
        return self

    @abstractmethod
    def _get_fitted_task(self) -> Task:
        """Undo `_get_task_attributes`."""

    @abstractmethod
    def _pack_model(self, model: Model) -> State:
        """Return `model` in a form that names no class of this package."""

    @abstractmethod
    def _unpack_model(self, state: State) -> Model:
        """Undo `_pack_model`."""

    def _predict(self, X: Any, method: str) -> NDArray[Any]:
        """Validate X, and apply the task's `method` to the module's outputs."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        self.net_.num_workers = self.num_workers
        samples = self.net_.get_dataset(self._validate_X(X, reset=False))
        return self.net_.compute_predictions(samples, method)

    def __getstate__(self) -> State:
        attributes = super().__getstate__()
        state = {"format": PICKLE_FORMAT, "attributes": attributes}
        if (net := attributes.pop("net_", None)) is not None:
            attributes["history_"] = self.history_.to_list()
            attributes["config_"] = self.config_ and asdict(self.config_)
            attributes["_continuation"] = vars(self._continuation)
            state["model"] = self._pack_model(Model(net.module_, net.preprocessor))
            state["frozen"] = [n for n, p in net.module_.named_parameters() if not p.requires_grad]
            state["history"] = net.history.to_list()
        return state

    def __setstate__(self, state: State) -> None:
        if state["format"] > PICKLE_FORMAT:
            raise ValueError(f"This pickle has format {state['format']}: upgrade leitnerskl.")
        state = migrate_estimator_state(state)
        self.__dict__.update(attributes := state["attributes"])
        if "model" not in state:
            return
        try:
            device = resolve_device(self.device, self._is_small)
        except TypeError, ValueError:
            device = torch.device("cpu")  # It was fitted on a machine with a GPU.
        model = self._unpack_model(state["model"])
        for name in state["frozen"]:
            model.module.get_parameter(name).requires_grad_(False)
        self.net_ = build_net(model, self._get_fitted_task(), device)
        self.net_.history.extend(state["history"])
        self.history_ = History(attributes["history_"])
        self.config_ = attributes["config_"] and TrainingConfig(**attributes["config_"])
        self._continuation = Continuation(**attributes["_continuation"])
