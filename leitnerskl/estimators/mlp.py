"""A multi-layer perceptron for tables."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from leitnerskl._checks import check_flag, check_integer, check_number, check_option, is_auto
from leitnerskl._types import Mask, State
from leitnerskl.data.encoding.fitting import EncodingSpec, fit_encoder, update_scaling
from leitnerskl.data.samples import SampleSet
from leitnerskl.data.sources import to_dense
from leitnerskl.data.tables import infer_table, validate_table
from leitnerskl.data.tabular import TabularPreprocessor
from leitnerskl.estimators.base import BaseScheduledEstimator
from leitnerskl.estimators.classifier import BaseScheduledClassifier
from leitnerskl.estimators.defaults import FitContext, resolve_mlp_config
from leitnerskl.estimators.job import Model, TrainingJob
from leitnerskl.estimators.regressor import BaseScheduledRegressor
from leitnerskl.models.mlp import ACTIVATIONS, MLP, initialize_weights
from leitnerskl.models.module_copy import copy_modules
from leitnerskl.tasks.base import Task
from leitnerskl.training.config import TrainingConfig

MAX_WEIGHTS = 10**9
MAX_LAYERS = 100
NUMERIC_ENCODINGS = "auto", "piecewise_linear", "none"


@dataclass(repr=False, eq=False)
class BaseScheduledMLP(BaseScheduledEstimator):
    """Supplies the encoder, the layers and their defaults, for any task."""

    _model_parameters_doc = """\
hidden_layer_sizes : int or sequence of int, default=(128, 128)
    The units in each hidden layer.
activation : {"relu", "tanh", "gelu"}, default="relu"
    The hidden units' activation.
dropout : float, default=0.0
    The fraction of hidden units that each training step drops.
categorical_features : "from_dtype", array-like or None, default="from_dtype"
    The categorical columns, as names, indices or booleans. ``"from_dtype"`` takes those of
    a categorical dtype, and those that hold strings other than numbers. None takes none.
numeric_encoding : {"auto", "piecewise_linear", "none"}, default="auto"
    Whether each numeric feature is joined by a piecewise-linear encoding on its quantiles
    and on the values at which the labels change. ``"auto"`` uses fewer bins for more
    features, and none for pixels, for over 192 features or with ``standardize=False``.
standardize : bool or "auto", default="auto"
    Unless False, subtract each feature's median, divide by its typical deviation, and
    compress outliers.
"""
    _model_attributes_doc = """\
is_categorical_ : ndarray of shape (n_features,)
    Which columns are categorical.
categories_ : dict
    For each column of strings, by name or index, the levels that occur more than once.
"""

    hidden_layer_sizes: int | Sequence[int] = (128, 128)
    _: KW_ONLY
    activation: str = "relu"
    dropout: float = 0.0
    categorical_features: ArrayLike | None = "from_dtype"
    numeric_encoding: str = "auto"
    standardize: bool | str = "auto"

    @property
    def is_categorical_(self) -> Mask:
        return self._find_columns("categorical")

    @property
    def categories_(self) -> dict[str | int, NDArray[np.object_]]:
        names = getattr(self, "feature_names_in_", range(self.n_features_in_))
        levels = {
            names[i]: self._columns[i]["strings"]
            for i in np.flatnonzero(self.is_categorical_).tolist()
        }
        return {name: strings for name, strings in levels.items() if strings is not None}

    def to_numeric(self, X: Any) -> NDArray[np.float64]:
        """Convert a table to the numbers that ``net_.module_`` takes.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples, as for `predict`.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            A string is its index in ``categories_``, or -1 if it is not there. A time is in
            seconds since 1970 in UTC, and a duration in seconds. A missing value is NaN.
        """
        check_is_fitted(self)
        return to_dense(self._validate_X(X, reset=False)).astype(float)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

    def _check_params(self) -> None:
        super()._check_params()
        self._get_hidden_sizes()
        check_option(self.activation, "activation", ACTIVATIONS)
        check_option(self.numeric_encoding, "numeric_encoding", NUMERIC_ENCODINGS)
        check_number(self.dropout, "dropout", 0, 1, "left")
        if not is_auto(self.standardize):
            check_flag(self.standardize, "standardize")

    def _get_hidden_sizes(self) -> list[int]:
        given: Any = self.hidden_layer_sizes
        given = given.tolist() if isinstance(given, np.ndarray) else given
        sizes = [given] if isinstance(given, Integral) else given
        if not isinstance(sizes, list | tuple | range) or len(sizes) > MAX_LAYERS:
            raise TypeError(
                f"hidden_layer_sizes must be an integer, or up to {MAX_LAYERS} of them; "
                f"got {given!r}."
            )
        for size in sizes:
            check_integer(size, "hidden_layer_sizes", 1)
        return list(map(int, sizes))

    def _find_columns(self, *kinds: str) -> Mask:
        mask = np.zeros(self.n_features_in_, dtype=bool)
        mask[[index for index, column in self._columns.items() if column["kind"] in kinds]] = True
        return mask

    def _validate_X(self, X: Any, reset: bool) -> Any:
        if reset:
            X, self._columns = infer_table(self, X, self.categorical_features)
            return X
        return validate_table(self, X, self._columns)

    def _build_model(self, task: Task, samples: SampleSet) -> Model:
        spec = EncodingSpec(
            self.is_categorical_,
            self._find_columns("datetime", "datetime_utc"),
            bool(self.standardize),
            self.numeric_encoding,
            task.count_effective_samples(samples.y),
        )
        encoder = fit_encoder(samples, task.compute_target_matrix(samples.y), spec)
        n_inputs = encoder(torch.zeros(1, self.n_features_in_)).shape[1]
        sizes = [n_inputs, *self._get_hidden_sizes(), task.n_outputs]
        if (n_weights := sum(map(math.prod, itertools.pairwise(sizes)))) > MAX_WEIGHTS:
            raise ValueError(
                f"hidden_layer_sizes={self.hidden_layer_sizes} makes {n_weights:,} weights; "
                f"the limit is {MAX_WEIGHTS:,}."
            )
        weights = initialize_weights(sizes, task.compute_initial_bias(samples.y, samples.weight))
        weights |= _to_arrays(encoder.state_dict(prefix="encoder."))
        return _to_model(MLP(weights, self.n_features_in_, self.activation, float(self.dropout)))

    def _copy_model(self, samples: SampleSet) -> Model:
        module = cast(MLP, copy_modules(self.net_.module_)).cpu()
        module.encoder = update_scaling(module.encoder, samples)
        return _to_model(module)

    def _restore_model(self, job: TrainingJob, saved: State) -> Model:
        tensors = saved["parameters"] | saved["buffers"]
        weights = {
            name.removeprefix("module."): each
            for name, each in _to_arrays(tensors).items()
            if name.startswith("module.")
        }
        return self._unpack_model(
            {"module": self._pack_model(job.model)["module"] | {"weights": weights}}
        )

    def _resolve_config(self, context: FitContext, model: Model) -> TrainingConfig:
        module = cast(MLP, model.module)
        sizes = [len(module.layers[0][0]), *(len(bias) for _, bias in module.layers)]
        is_sparse = module.encoder.dense_columns is not None
        return resolve_mlp_config(context, sizes, is_sparse)

    def _describe_model(self, job: TrainingJob) -> State:
        # A new model follows from the parameters and the data, by rules that a release may change.
        kinds = {index: column["kind"] for index, column in self._columns.items()}
        return {"the model": job.history and self._pack_model(job.model), "the columns": kinds}

    def _pack_model(self, model: Model) -> State:
        module = cast(MLP, model.module)
        options = {"activation": module.activation, "dropout": module.dropout}
        return {"module": {"weights": _to_arrays(module.state_dict()), **options}}

    def _unpack_model(self, state: State) -> Model:
        return _to_model(MLP(n_features=self.n_features_in_, **state["module"]))


@dataclass(repr=False, eq=False)
class ScheduledMLPClassifier(BaseScheduledMLP, BaseScheduledClassifier):
    """A multi-layer perceptron that spends its training on the samples that need it.

    It takes arrays, sparse matrices, memmaps, and DataFrames with numbers, strings, categories
    and times. Values may be missing anywhere.

    Parameters
    ----------
    {shared_parameters}

    Attributes
    ----------
    {shared_attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from leitnerskl import ScheduledMLPClassifier
    >>> X, y = load_digits(return_X_y=True)
    >>> clf = ScheduledMLPClassifier(max_epochs=20, random_state=0).fit(X[::2], y[::2])
    >>> clf.score(X[1::2], y[1::2]) > 0.95, clf.n_passes_ < 15
    (True, True)
    """


@dataclass(repr=False, eq=False)
class ScheduledMLPRegressor(BaseScheduledMLP, BaseScheduledRegressor):
    """A multi-layer perceptron for regression, on one or several targets of any scale.

    It takes the same X as `ScheduledMLPClassifier`.

    Parameters
    ----------
    {shared_parameters}

    Attributes
    ----------
    {shared_attributes}

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from leitnerskl import ScheduledMLPRegressor
    >>> X, y = make_friedman1(2000, random_state=0)
    >>> reg = ScheduledMLPRegressor(random_state=0).fit(X[::2], y[::2])
    >>> reg.score(X[1::2], y[1::2]) > 0.95
    True
    """


def _to_model(module: MLP) -> Model:
    return Model(module, TabularPreprocessor(encoder=module.encoder))


def _to_arrays(tensors: State) -> State:
    return {name: values.numpy(force=True) for name, values in tensors.items()}
