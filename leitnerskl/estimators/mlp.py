"""A multi-layer perceptron for tables."""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
lazy import pandas as pd

from leitnerskl._checks import check_flag, check_integer, check_number, check_option, is_auto
from leitnerskl._types import Mask, State
from leitnerskl.callbacks.lookup import MIN_TRAINED_COUNT
from leitnerskl.data.encoding.fitting import (
    EncodingSpec,
    fit_encoder,
    fit_linear_trend,
    update_scaling,
)
from leitnerskl.data.encoding.levels import read_fields
from leitnerskl.data.encoding.lookup import extend_lookup
from leitnerskl.data.samples import SampleSet
from leitnerskl.data.schema.column import NUMERIC
from leitnerskl.data.schema.inference import Rows
from leitnerskl.data.schema.table import Columns, describe_column, get_width
from leitnerskl.data.sources import to_dense
from leitnerskl.data.tables import (
    compute_missing_fractions,
    fit_table,
    get_names,
    validate_table,
)
from leitnerskl.data.tabular import TabularPreprocessor, TabularSource
from leitnerskl.estimators.base import BaseScheduledEstimator
from leitnerskl.estimators.classifier import BaseScheduledClassifier
from leitnerskl.estimators.regressor import BaseScheduledRegressor
from leitnerskl.fitting.config import TrainingConfig
from leitnerskl.fitting.defaults import FitContext, resolve_mlp_config
from leitnerskl.fitting.fit_data import FitData, validate_groups
from leitnerskl.fitting.job import Model, TrainingJob
from leitnerskl.fitting.procedure import Stage
from leitnerskl.fitting.released_tables import describe_released_tables, restore_released_tables
from leitnerskl.models.mlp import ACTIVATIONS, MLP, initialize_weights
from leitnerskl.models.module_copy import copy_modules
from leitnerskl.tasks.base import Task
from leitnerskl.tasks.regression import RegressionTask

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
    a categorical dtype, and those of strings that are not numbers, times or free text.
    None takes none.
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
    A level's position is its code.
"""

    hidden_layer_sizes: int | Sequence[int] = (128, 128)
    _: KW_ONLY
    activation: str = "relu"
    dropout: float = 0.0
    categorical_features: ArrayLike | None = "from_dtype"
    numeric_encoding: str = "auto"
    standardize: bool | str = "auto"

    _column_names = _missing_fractions = None
    # Whether a training row may stand for several samples: see `Rows`.
    _is_partial = False

    @property
    def is_categorical_(self) -> Mask:
        return self._find_columns("categorical")

    @property
    def categories_(self) -> dict[str | int, NDArray[np.object_]]:
        names = getattr(self, "feature_names_in_", range(self.n_features_in_))
        return {
            names[index]: np.array(list(column["levels"]["codes"]), dtype=object)
            for index, column in self._columns.items()
            if "levels" in column
        }

    def describe_columns(self) -> pd.DataFrame:
        """Show how each column of X is read.

        Returns
        -------
        DataFrame
            A row for each column of X, under its name.

            - ``kind``: ``"numeric"``, ``"categorical"``, ``"text"``, ``"datetime"``, ``"time"``
              (of day) or ``"duration"``. An ``"identifier"`` or an ``"empty"`` column is not used.
            - ``format``: how its strings are parsed, and its time zone.
            - ``levels``: the number of its known levels, or for a text of its words.
            - ``markers``: the strings that were read as missing values.
            - ``missing_fraction``: the fraction of missing values in the latest fit.
        """
        check_is_fitted(self)
        indices, fractions = range(self.n_features_in_), self._missing_fractions
        rows = [describe_column(self._columns.get(index, NUMERIC)) for index in indices]
        table = pd.DataFrame(rows, index=list(get_names(self))).astype({"levels": "Int64"})
        missing = np.nan if fractions is None else [fractions.get(index, 0.0) for index in indices]
        return table.assign(missing_fraction=missing)

    def to_numeric(self, X: Any) -> NDArray[np.float64]:
        """Convert a table to the numbers that ``net_.module_`` takes.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples, as for `predict`.

        Returns
        -------
        ndarray of shape (n_samples, n_inputs)
            A string is its index in ``categories_``, or -1 if it is not there. A datetime is in
            seconds since 1970 on the column's local clock, and a duration in seconds. A missing
            value is NaN. The words of any text columns follow the ``n_features_in_`` columns.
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

    def _find_inputs(self, *kinds: str) -> Mask:
        """Like `_find_columns`, but with an entry for each column of words too."""
        n_words = get_width(self._columns, self.n_features_in_) - self.n_features_in_
        return np.append(self._find_columns(*kinds), np.full(n_words, "text" in kinds))

    def _validate_X(self, X: Any, reset: bool) -> Any:
        return validate_table(self, X, self._columns)

    def _validate_training_X(self, X: Any, stage: Stage, sample_weight: Any, groups: Any) -> Any:
        has_weights = (
            sample_weight is not None and len(np.setdiff1d(np.asarray(sample_weight), 0)) > 1
        )
        self._is_partial = has_weights or stage != "fit"
        rows = Rows(
            None if groups is None else validate_groups(groups, np.shape(X)[0]), self._is_partial
        )
        X, columns = fit_table(self, X, self.categorical_features, rows, stage != "continue")
        self._columns: Columns = columns
        self._missing_fractions = compute_missing_fractions(X, self.n_features_in_)
        return X

    def _build_model(self, task: Task, samples: SampleSet) -> Model:
        spec = EncodingSpec(
            self._find_inputs("categorical", "text"),
            self._find_inputs("datetime"),
            bool(self.standardize),
            self.numeric_encoding,
            task.count_effective_samples(samples.y),
            read_fields(samples, self._columns, self._is_partial),
            self.n_features_in_,
        )
        encoder = fit_encoder(samples, task.compute_target_matrix(samples.y), spec)
        n_inputs = encoder(torch.zeros(1, encoder.n_features)).shape[1]
        sizes = [n_inputs, *self._get_hidden_sizes(), task.n_outputs]
        # A rarer level would not be trained, unless later calls add samples.
        min_count = 1 if self._is_partial else MIN_TRAINED_COUNT
        n_weights = sum(map(math.prod, itertools.pairwise(sizes)))
        n_weights += sizes[1] * sum(np.count_nonzero(f.counts >= min_count) for f in spec.fields)
        if n_weights > MAX_WEIGHTS:
            raise ValueError(
                f"hidden_layer_sizes={self.hidden_layer_sizes} makes {n_weights:,} weights; "
                f"the limit is {MAX_WEIGHTS:,}."
            )
        weights = initialize_weights(sizes, task.compute_initial_bias(samples.y, samples.weight))
        weights |= _to_arrays(encoder.state_dict(prefix="encoder."))
        module = MLP(weights, encoder.n_features, self.activation, float(self.dropout))
        module.lookup = extend_lookup(None, encoder, spec.fields, sizes[1], min_count)
        if isinstance(task, RegressionTask):
            module.trend = fit_linear_trend(encoder, samples)
            module.target_scaling = torch.tensor(np.stack([task.shift, task.scale]))
        return _to_model(module)

    def _copy_model(self, samples: SampleSet) -> Model:
        module = cast(MLP, copy_modules(self.net_.module_)).cpu()
        is_categorical = self._find_inputs("categorical", "text")
        module.encoder = update_scaling(module.encoder, samples, is_categorical)
        fields, width = read_fields(samples, self._columns, True), len(module.layers[0][1])
        module.lookup = extend_lookup(module.lookup, module.encoder, fields, width, 0)
        return _to_model(module)

    @contextmanager
    def _prepare_training(self, job: TrainingJob) -> Iterator[None]:
        module, samples = cast(MLP, job.model.module), job.training
        if (means := module.encoder.means) is not None:
            rows = slice(None) if samples.source_indices is None else samples.source_indices
            folds = cast(TabularSource, samples.source).folds = np.full(
                len(samples.source), -1, np.int8
            )
            folds[rows] = means.find_folds(samples)
        scaling = module.target_scaling
        if isinstance(job.task, RegressionTask) and scaling is not None:
            scaling[1] = torch.tensor(job.task.scale)  # A target that was constant may now vary.
        yield

    def _describe_released_data(self, job: TrainingJob, data: FitData) -> State:
        return describe_released_tables(job, data)

    def _restore_samples(self, job: TrainingJob, data: FitData, saved: State) -> TrainingJob:
        return restore_released_tables(job, data) if saved["origin_format"] == 2 else job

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
        return resolve_mlp_config(context, cast(MLP, model.module))

    def _describe_model(self, job: TrainingJob) -> State:
        # A new model follows from the parameters and the data, by rules that a release may change.
        kinds = {index: column["kind"] for index, column in self._columns.items()}
        return {"the model": job.history and self._pack_model(job.model), "the columns": kinds}

    def _pack_model(self, model: Model) -> State:
        module = cast(MLP, model.module)
        options = {"activation": module.activation, "dropout": module.dropout}
        return {"module": {"weights": _to_arrays(module.state_dict()), **options}}

    def _unpack_model(self, state: State) -> Model:
        return _to_model(
            MLP(n_features=get_width(self._columns, self.n_features_in_), **state["module"])
        )


@dataclass(repr=False, eq=False)
class ScheduledMLPClassifier(BaseScheduledMLP, BaseScheduledClassifier):
    """A multi-layer perceptron that spends its training on the samples that need it.

    It takes arrays, sparse matrices, memmaps, and DataFrames with numbers, categories, times
    and free text, also as strings. Values may be missing anywhere.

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
    is_double = module.lookup is not None and module.lookup.values.dtype == torch.float64
    dtype = "float64" if is_double else "float32"
    return Model(module, TabularPreprocessor(dtype, encoder=module.encoder))


def _to_arrays(tensors: State) -> State:
    return {name: values.numpy(force=True) for name, values in tensors.items()}
