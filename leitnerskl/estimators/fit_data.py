"""The validated arguments of one call of fit or partial_fit."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
lazy import pandas as pd

from leitnerskl._checks import check_per_sample
from leitnerskl._types import Floats, Indices
from leitnerskl.callbacks.fit_tasks import FitTaskReporter
from leitnerskl.data.samples import SampleSet
from leitnerskl.data.sources import DatasetArray, to_dense
from leitnerskl.data.splitting import split_groups, split_stratified
from leitnerskl.tasks.base import Task

N_COMPARED_ROWS = 8

# An alias is evaluated lazily, so pandas is not imported here.
type PandasIndex = pd.Index | None


class FitData(NamedTuple):
    task: Task
    # Those of positive weight. Their `weight` is relative to `mean_weight`, or None if constant.
    samples: SampleSet
    mean_weight: float
    pandas_index: PandasIndex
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


def summarize_samples(samples: SampleSet) -> object:
    """Return values that all ranks must agree on. Files may have other paths on each machine."""
    indices = np.linspace(0, len(samples) - 1, N_COMPARED_ROWS).astype(np.intp)
    rows = None if isinstance(samples.source.X, DatasetArray) else samples.get_features(indices)
    return repr(to_dense(rows).tolist()) if rows is not None else None, samples.y, samples.weight
