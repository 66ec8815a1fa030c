"""The validated arguments of one call of fit or partial_fit."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
lazy import pandas as pd

from leitnerskl._checks import check_per_sample
from leitnerskl._types import Floats, Indices, State
from leitnerskl.callbacks.fit_tasks import FitTaskReporter
from leitnerskl.data.samples import SampleSet
from leitnerskl.data.sources import DatasetArray
from leitnerskl.data.splitting import split_groups, split_stratified
from leitnerskl.fitting.params import FitParams
from leitnerskl.fitting.user_callbacks import copy_named_callbacks
from leitnerskl.tasks.base import Task
from leitnerskl.training.agreement import describe_callbacks, describe_items

# The parameters that may differ between the processes of a fit.
LOCAL_PARAMS = {"callbacks", "device", "num_workers", "verbose"}

# An alias is evaluated lazily, so pandas is not imported here.
type PandasIndex = pd.Index | None


class FitData(NamedTuple):
    task: Task
    # The samples of positive weight. `weight` is relative to `mean_weight`, or None if constant.
    samples: SampleSet
    mean_weight: float
    pandas_index: PandasIndex
    # X and X_val as the user gave them.
    tables: tuple[object, ...] = ()
    # The user's own validation set.
    validation: SampleSet | None = None
    reporter: FitTaskReporter | None = None


def validate_sample_weight(sample_weight: ArrayLike | None, n_samples: int) -> tuple[Floats, float]:
    """Return the weights divided by their maximum, which cannot overflow, and that maximum."""
    if sample_weight is None:
        return np.ones(n_samples), 1.0
    weight = check_per_sample(sample_weight, "sample_weight", n_samples)
    if weight.min() < 0 or (maximum := float(weight.max())) == 0:
        raise ValueError("sample_weight must not be negative, nor zero for every sample.")
    return weight / maximum, maximum


def validate_groups(groups: ArrayLike, n_samples: int) -> Indices:
    """Return each sample's group as an index."""
    if (values := np.asarray(groups)).shape != (n_samples,):
        raise ValueError(f"groups must have shape {(n_samples,)}; got {values.shape}.")
    if ((codes := pd.factorize(values)[0]) < 0).any():
        raise ValueError(f"groups has no value (None or NaN) in row {codes.argmin()}.")
    return codes


def split_samples(data: FitData, fraction: float, seed: int) -> tuple[SampleSet, SampleSet | None]:
    """Return the training set, and the user's validation set or else a `fraction` of `data`."""
    if data.validation is not None or not fraction:
        return data.samples, data.validation
    samples, rng = data.samples, np.random.default_rng(seed)
    strata = data.task.get_strata(samples.y)
    if samples.groups is None:
        training, validation = split_stratified(strata, fraction, rng)
    else:
        training, validation = split_groups(strata, samples.groups, fraction, rng)
    return samples.select(training), samples.select(validation)


def attach_weight(samples: SampleSet, weight: Floats) -> tuple[SampleSet, float]:
    """Drop the samples of weight zero, and divide the others' weights by the returned mean."""
    if not weight.all():
        samples, weight = samples.select(np.flatnonzero(weight)), weight[weight != 0]
    mean = float(weight.mean())
    relative = None if np.ptp(weight) == 0 else (weight / mean).astype(np.float32)
    return replace(samples, weight=relative), mean


def describe_call(params: FitParams, data: FitData) -> State:
    """Return what all processes of a fit must agree on, by name."""
    values = {k: v for k, v in params.get_params(deep=False).items() if k not in LOCAL_PARAMS}
    values |= describe_callbacks(copy_named_callbacks(params.callbacks))
    values["checkpoint_dir"] = params.checkpoint_dir is None
    for name in {"model", "tokenizer"} & values.keys():  # Each machine may have its own path.
        source = getattr(values[name], "name_or_path", values[name])
        values[name] = source and Path(source).name
    if isinstance(criterion := params.criterion, torch.nn.Module):
        tensors = [each for each in vars(criterion).values() if isinstance(each, torch.Tensor)]
        values["the criterion's weights"] = [*criterion.buffers(), *tensors]
    for suffix, samples in (("", data.samples), ("_val", data.validation)):
        if samples is not None:
            X = samples.source.X
            is_dataset = isinstance(X, DatasetArray)
            values |= {
                f"X{suffix}": describe_items(X.load_contents, X.shape[0]) if is_dataset else X,
                f"y{suffix}": (data.task.describe_encoding(), samples.y),
                f"sample_weight{suffix}": (samples.source_indices, samples.weight),
            }
    return values | {"difficulty": data.samples.difficulty, "groups": data.samples.groups}
