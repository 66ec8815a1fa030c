"""Estimators around the user's own torch module."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.utils import Tags

from leitnerskl._checks import is_auto
from leitnerskl._types import State
from leitnerskl.data.arrays import validate_array
from leitnerskl.data.items import (
    call_module,
    check_tuple_items,
    select_columns,
    takes_several_inputs,
)
from leitnerskl.data.samples import SampleSet
from leitnerskl.data.schema.frames import is_table
from leitnerskl.data.schema.table import Columns
from leitnerskl.data.sources import (
    MAX_EXACT_FLOAT32,
    DatasetArray,
    Preprocessor,
    is_dataset,
    is_dict,
    is_hugging_face_dataset,
    to_dense,
    to_records,
)
from leitnerskl.data.tables import convert_numeric_table
from leitnerskl.estimators.base import BaseScheduledEstimator
from leitnerskl.estimators.classifier import BaseScheduledClassifier
from leitnerskl.estimators.params import is_module
from leitnerskl.estimators.regressor import BaseScheduledRegressor
from leitnerskl.fitting.config import TrainingConfig
from leitnerskl.fitting.defaults import FitContext, resolve_net_config
from leitnerskl.fitting.fit_data import FitData
from leitnerskl.fitting.job import Model
from leitnerskl.fitting.pretrained_defaults import resolve_pretrained_net_config
from leitnerskl.models.inputs import has_embedding, is_double, is_lazy, probe_input_dtype
from leitnerskl.models.module_copy import copy_modules, copy_to_cpu
from leitnerskl.models.normalization import find_head_parameters
from leitnerskl.tasks.base import Task
from leitnerskl.training.rng import preserve_global_rngs

PREFIX = "module__"
NO_COLUMNS: Columns = {}
# The items of a Dataset whose last element is compared with y.
N_CHECKED_ITEMS = 32


@dataclass(repr=False, eq=False)
class BaseScheduledNetEstimator(BaseScheduledEstimator):
    """Supplies a copy of the user's module and its defaults, for any task."""

    _model_parameters_doc = """\
module : torch.nn.Module or its class
    It returns an output for each class or target, or a Hugging Face output. For two classes,
    one logit suffices. A pretrained backbone of over a million weights, which is told by its
    trained normalization layers, is fine-tuned at a low learning rate.
    Each fit trains a copy of an instance.
module_params : dict or None, default=None
    The arguments for a class. ``module__name`` reads and writes them.
"""

    module: torch.nn.Module | type[torch.nn.Module]
    module_params: Mapping[str, Any] | None = None

    # How a DataFrame's columns are read, and their names.
    _columns = NO_COLUMNS
    _column_names = None

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        params = super().get_params(deep=deep)
        if deep and isinstance(self.module_params, Mapping):
            params.update({PREFIX + name: value for name, value in self.module_params.items()})
        return params

    def set_params(self, **params: Any) -> Self:
        nested = {k.removeprefix(PREFIX): v for k, v in params.items() if k.startswith(PREFIX)}
        others = {k: v for k, v in params.items() if not k.startswith(PREFIX)}
        if nested:
            current = others.get("module_params", self.module_params)
            others["module_params"] = {**(current or {}), **nested}
        return super().set_params(**others)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.three_d_array = True
        return tags

    def _check_params(self) -> None:
        super()._check_params()
        if not is_module(self.module):
            raise TypeError(f"module must be a torch.nn.Module or its class; got {self.module!r}.")
        if not isinstance(self.module_params, Mapping | None):
            raise TypeError(f"module_params must be a dict or None; got {self.module_params!r}.")
        if self.module_params and not isinstance(self.module, type):
            raise ValueError("module_params needs module to be a class, but it is an instance.")

    def _validate_X(self, X: Any, reset: bool) -> Any:
        if reset:
            self._columns, self._column_names = {}, None
        if is_table(X):
            return convert_numeric_table(self, X, reset)
        if not is_dataset(X) and not is_dict(X):
            return validate_array(self, X, reset, allow_nd=True)
        for name in ("n_features_in_", "feature_names_in_") if reset else ():
            self.__dict__.pop(name, None)
        if is_dict(X) or is_hugging_face_dataset(X):
            X = select_columns(self.module, X)
        return to_records(X) if is_dict(X) else DatasetArray(X)

    def _validate_fit_data(self, *args: Any, **kwargs: Any) -> FitData:
        data = super()._validate_fit_data(*args, **kwargs)
        samples, task = data.samples, data.task
        if isinstance(X := samples.source.X, DatasetArray) and takes_several_inputs(self.module):
            checked = samples.select(np.linspace(0, len(samples) - 1, N_CHECKED_ITEMS, dtype=int))
            with preserve_global_rngs(torch.device("cpu")):
                items = [X.dataset[index] for index in np.asarray(checked.source_indices).tolist()]
            targets = checked.y if task.has_classes else task.decode_targets(checked.y)
            check_tuple_items(items, task.n_outputs, targets)
        return data

    def _predict(self, X: Any, method: str) -> NDArray[Any]:
        if self.__sklearn_is_fitted__() and is_dataset(X) and takes_several_inputs(self.module):
            with preserve_global_rngs(torch.device("cpu")):
                check_tuple_items([DatasetArray(X).dataset[0]], self.net_.task.n_outputs)
        return super()._predict(X, method)

    def _build_model(self, task: Task, samples: SampleSet) -> Model:
        module = self._build_module().cpu()
        dtype = "float64" if is_double(module) else "float32"
        if dtype == "float32":
            module.float()
        first = np.arange(min(2, len(samples)))
        if (has_embedding(module) or is_lazy(module)) and samples.get_features(first).dtype.names:
            inputs = replace(samples, source=Preprocessor(dtype).transform(samples.source.X))
            with torch.no_grad():  # Each named input has its own dtype.
                call_module(module.eval(), inputs.get_inputs(first))
        elif has_embedding(module) or is_lazy(module):
            dtype = probe_input_dtype(module, to_dense(samples.get_features(first)), dtype)
        if dtype == "float32" and isinstance(X := samples.source.X, np.ndarray) and X.ndim > 1:
            _warn_of_large_values(samples.get_features(first))
        return Model(module, Preprocessor(dtype))

    def _build_module(self) -> torch.nn.Module:
        if not isinstance(self.module, type):
            return copy_modules(self.module)
        try:
            return self.module(**copy_modules(dict(self.module_params or {})))
        except TypeError as error:
            raise TypeError(f"module cannot be built from module_params: {error}") from error

    def _resolve_config(self, context: FitContext, model: Model) -> TrainingConfig:
        # A module that this estimator has trained is not thereby a pretrained one.
        if context.is_continued:
            head_names = getattr(self.config_, "head_parameter_names", None)
        else:
            head_names = find_head_parameters(model.module)
        if head_names is not None and is_auto(self.lr):
            return resolve_pretrained_net_config(context, model.module, head_names)
        return resolve_net_config(context, model.module)

    def _pack_model(self, model: Model) -> State:
        preprocessing = model.preprocessor.get_state()
        return {"module": copy_to_cpu(model.module), "preprocessing": preprocessing}

    def _unpack_model(self, state: State) -> Model:
        return Model(state["module"], Preprocessor(**state["preprocessing"]))


@dataclass(repr=False, eq=False)
class ScheduledNetClassifier(BaseScheduledNetEstimator, BaseScheduledClassifier):
    """Train any torch module that returns logits, on the samples that need it.

    X is an array of any number of dimensions, or a map-style torch ``Dataset`` of which
    only the samples that are selected are loaded. The module gets float32, or float64 if its
    parameters are. If it has an embedding layer, it gets integers as int64. A dict of arrays, or
    a ``Dataset`` of dicts such as a ``datasets.Dataset``, gives it keyword arguments.

    Parameters
    ----------
    {shared_parameters}

    Attributes
    ----------
    {shared_attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from torch import nn
    >>> from leitnerskl import ScheduledNetClassifier
    >>> X, y = load_digits(return_X_y=True)
    >>> images = X.reshape(-1, 1, 8, 8) / 16
    >>> cnn = nn.Sequential(nn.Conv2d(1, 16, 3), nn.ReLU(), nn.Flatten(), nn.LazyLinear(10))
    >>> ScheduledNetClassifier(cnn, max_epochs=15).fit(images, y).score(images, y) > 0.9
    True
    """


@dataclass(repr=False, eq=False)
class ScheduledNetRegressor(BaseScheduledNetEstimator, BaseScheduledRegressor):
    """Train any torch module for regression, on one or several targets of any scale.

    It takes the same X as `ScheduledNetClassifier`. The module learns standardized targets.

    Parameters
    ----------
    {shared_parameters}

    Attributes
    ----------
    {shared_attributes}

    Examples
    --------
    >>> from sklearn.datasets import make_regression
    >>> from torch import nn
    >>> from leitnerskl import ScheduledNetRegressor
    >>> X, y = make_regression(500, 5, random_state=0)
    >>> ScheduledNetRegressor(nn.Linear(5, 1)).fit(X, y).score(X, y) > 0.9
    True
    """


def _warn_of_large_values(features: Any) -> None:
    if (largest := np.abs(features, dtype=float).max(initial=0)) > MAX_EXACT_FLOAT32:
        warnings.warn(
            f"X has values as large as {largest:.3g}, which the module gets unscaled and rounded "
            "to float32. Put a StandardScaler before the estimator.",
            stacklevel=8,
        )
