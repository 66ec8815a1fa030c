"""A regressor's linear trend, which follows heavy tails and continues beyond the training range.

The hidden layers see compressed features and learn the residual of this trend.
"""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import orthogonal_mp
from torch import Tensor

from leitnerskl._types import Floats
from leitnerskl.data.encoding.layer import CLIP, Buffers

# Training values are outliers beyond a gap of this factor, and later ones beyond this many ranges.
OUTLIER_FACTOR = 10
MAX_TERMS, SAMPLES_PER_TERM, MIN_TAIL_SIZE = 64, 10, 5
# In units of the standard deviations of the terms and of the target.
MAX_SLOPE_NORM = 2


class LinearTrend(torch.nn.Module):
    """Maps scaled features to outputs. A term is a feature, clipped to `lower` and `upper`."""

    features: Tensor
    lower: Tensor
    upper: Tensor
    # A feature beyond this magnitude is an outlier, whose effect falls off to zero.
    limit: Tensor
    weight: Tensor
    bias: Tensor

    def __init__(self, buffers: Mapping[str, NDArray[Any]]) -> None:
        super().__init__()
        for name in LinearTrend.__annotations__:
            self.register_buffer(name, torch.tensor(buffers[name]))

    def forward(self, z: Tensor) -> Tensor:
        terms = _compute_terms(z.index_select(1, self.features), self.lower, self.upper, self.limit)
        return torch.addmm(self.bias, terms, self.weight)


def fit_trend(z: Floats, y: Floats, weight: Floats | None) -> LinearTrend | None:
    """Fit the significant terms of each target `y`: whole features, their centers or tails."""
    tail_sizes = (np.count_nonzero(sign * z > CLIP, axis=0) for sign in (1, -1))
    upper_tail, lower_tail = (np.flatnonzero(each >= MIN_TAIL_SIZE) for each in tail_sizes)
    groups = (
        np.arange(z.shape[1]),
        np.flatnonzero((np.abs(z) > CLIP).any(axis=0)),
        upper_tail,
        lower_tail,
    )
    features, sizes, far = np.concatenate(groups), list(map(len, groups)), np.finfo(np.float32).max
    bounds = {
        "lower": np.repeat([-far, -CLIP, CLIP, -far], sizes),
        "upper": np.repeat([far, CLIP, far, -CLIP], sizes),
        "limit": OUTLIER_FACTOR * _find_ranges(z)[features],
    }
    buffers: Buffers = {name: values.astype(np.float32) for name, values in bounds.items()}
    terms = _compute_terms(*map(torch.from_numpy, (z[:, features], *buffers.values()))).numpy()
    means, y_means = (np.average(each, axis=0, weights=weight) for each in (terms, y))
    root = np.ones((len(y), 1)) if weight is None else np.sqrt(weight[:, None].astype(float))
    terms, y = (terms - means) * root, (y - y_means) * root
    norms = np.maximum(np.linalg.norm(terms, axis=0), 1e-12)
    normalized = np.asfortranarray(terms / norms)
    slopes = np.column_stack([_select_terms(normalized, each) for each in y.T]) / norms[:, None]
    if not (is_used := slopes.any(axis=1)).any():
        return None
    buffers = {name: values[is_used] for name, values in (buffers | {"features": features}).items()}
    linear = {"weight": slopes[is_used], "bias": -means @ slopes}
    return LinearTrend(buffers | {name: each.astype(np.float32) for name, each in linear.items()})


def _compute_terms(z: Tensor, lower: Tensor, upper: Tensor, limit: Tensor) -> Tensor:
    z = z * (limit / torch.maximum(z.abs(), limit)).square()
    return torch.minimum(torch.maximum(z, lower), upper)


def _find_ranges(z: Floats) -> Floats:
    """Return each feature's largest magnitude below any gap of `OUTLIER_FACTOR`."""
    magnitudes = np.sort(np.maximum(np.abs(z), 1), axis=0)
    is_outlier = np.logical_or.accumulate(magnitudes[1:] / magnitudes[:-1] > OUTLIER_FACTOR)
    return np.where(is_outlier, 1, magnitudes[1:]).max(axis=0)


def _select_terms(terms: Floats, y: Floats) -> Floats:
    """Return the least-squares slopes of a forward selection that stops by the extended BIC."""
    n_samples, n_terms = terms.shape
    n_steps = min(MAX_TERMS, n_terms, n_samples // SAMPLES_PER_TERM)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # An exact fit.
        path = orthogonal_mp(terms, y, n_nonzero_coefs=n_steps, return_path=True)
    path = path.reshape(n_terms, -1)
    # Leave-one-out errors reject a term that rests on a few extreme samples.
    order = np.argsort(-np.count_nonzero(path, axis=1), kind="stable")[: path.shape[1]]
    basis = np.linalg.qr(terms[:, order])[0]
    residuals = y[:, None] - np.cumsum(basis * (y @ basis), axis=1)
    errors = residuals / np.maximum(1 - np.cumsum(basis**2, axis=1), 1e-6)
    totals = np.append(y @ y, np.square(errors).sum(axis=0)) + 1e-9 * (y @ y) + 1e-30
    penalty = np.log(n_samples * n_terms**2) * np.arange(len(totals))
    # Large slopes of correlated terms cancel only within the training range.
    penalty[1:][np.linalg.norm(path, axis=0) > MAX_SLOPE_NORM * np.linalg.norm(y)] = np.inf
    n_used = np.argmin(n_samples * np.log(totals) + penalty)
    return path[:, n_used - 1] if n_used else np.zeros(n_terms)
