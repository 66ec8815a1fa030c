"""Estimating how much of a table's target is noise, before any training."""

from typing import Any, NamedTuple

import numpy as np
import torch

from leitnerskl.data.encoding.layer import FeatureEncoder
from leitnerskl.data.samples import SampleSet
from leitnerskl.tasks.base import Task

N_SAMPLES = 256
# Fewer samples hardly predict each other even if they are exact, so the estimate is scaled down.
MIN_EFFECTIVE_SAMPLES = 32
# Each Gaussian kernel's `gamma`, relative to the mean squared distance, and its ridge penalty.
KERNELS = (1, 1.0), (1, 0.1), (8, 0.1)


class NoiseEstimate(NamedTuple):
    # From 0 to 1: the squared error of a simple model, relative to that of a constant.
    noise: float
    # The first layer's inputs that are not zero, for an average sample.
    n_inputs: float


def estimate_noise(
    encoder: FeatureEncoder, samples: SampleSet, task: Task, n_effective_samples: int
) -> NoiseEstimate:
    """Return the lowest leave-one-out error of a few kernel ridge regressions on a subsample.

    The training error would not do: it falls as a model memorizes the noise.
    """
    size = min(N_SAMPLES, len(samples))
    samples = samples.select(np.random.default_rng(0).choice(len(samples), size, replace=False))
    x: Any = samples.get_inputs(np.arange(size))
    if encoder.means is not None:  # No sample's own target may be in its encoding.
        x = torch.column_stack([x, torch.from_numpy(encoder.means.find_folds(samples))])
    inputs = encoder(x).double()
    if inputs.is_sparse:
        (rows, columns), values = inputs.indices(), inputs.values()
        used, columns = columns.unique(return_inverse=True)
        inputs = values.new_zeros(size, len(used)).index_put_((rows, columns), values)
    n_inputs = int(inputs.count_nonzero()) / size
    targets = torch.tensor(task.compute_target_matrix(samples.y), dtype=torch.float64)
    targets -= targets.mean(dim=0)
    distances = torch.cdist(inputs, inputs).square_()
    errors, mean_distance = [1.0], float(distances.mean())
    for gamma, penalty in KERNELS if targets.any() and 0 < mean_distance < np.inf else ():
        kernel = (distances * (-gamma / mean_distance)).exp_() + penalty * torch.eye(size)
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel))
        residuals = inverse @ targets / inverse.diag()[:, None]
        errors.append(float(residuals.square().sum() / targets.square().sum()))
    evidence = min(1, n_effective_samples / MIN_EFFECTIVE_SAMPLES)
    # Rounding keeps the config equal on other CPUs, and for sparse and dense input.
    return NoiseEstimate(round(evidence * min(errors), 2), n_inputs)
