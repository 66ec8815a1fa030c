"""Choosing the bins of the piecewise-linear encoding (Gorishniy, Rubachev and Babenko, 2022)."""

import heapq
from itertools import pairwise

import numpy as np

from leitnerskl._types import Floats, Indices
from leitnerskl.data.encoding.layer import BIN_HEIGHT, Buffers

# Limits on a column's quantile bins and on its steps. "auto" divides `BIN_BUDGET` among columns.
MAX_BINS, SAMPLES_PER_BIN, BIN_BUDGET = 16, 64, 384
# A step needs this chi-squared statistic, which chance hardly ever reaches.
MIN_STEP_STATISTIC, MIN_STEP_SAMPLES = 30, 5
MAX_PIXEL_LEVELS = 256


def fit_bins(
    X: Floats, scaling: Buffers, targets: Floats, n_effective_samples: int, is_auto: bool
) -> Buffers:
    """Return ramps between the quantiles of X, and steps where the `targets` jump."""
    values = np.sort(X.T, axis=1)
    n_levels = 1 + np.count_nonzero(values[:, 1:] > values[:, :-1], axis=1)
    features = np.flatnonzero(n_levels > 2)
    limit = min(MAX_BINS, BIN_BUDGET // max(1, len(features))) if is_auto else MAX_BINS
    if limit < 2 or (is_auto and _are_pixels(values[features], n_levels[features])):
        return {}
    n_bins = min(limit, max(n_effective_samples // SAMPLES_PER_BIN, 0 if is_auto else 2))
    targets = (targets - targets.mean(axis=0)) / np.maximum(targets.std(axis=0), 1e-12)

    bins = []
    for feature in features:
        # Scaling as the encoder does puts each step exactly between its two levels.
        shift, scale = scaling["shift"][feature], scaling["scale"][feature]
        with np.errstate(over="ignore", invalid="ignore"):
            column = ((X[:, feature].astype(shift.dtype) - shift) / scale).astype(np.float32)
        finite = np.flatnonzero(np.isfinite(column))
        order = finite[np.argsort(column[finite])]
        # Level i is at the sorted positions from `bounds[i]` to `bounds[i + 1]`.
        levels, bounds = np.unique(column[order], return_index=True)
        bounds = np.append(bounds, len(order))
        edges = [*pairwise(_find_quantiles(bounds, n_bins))]
        edges += [(i - 1, i) for i in _find_steps(bounds, targets[order], limit)]
        bins += [(feature, levels[start], levels[end]) for start, end in sorted(set(edges))]
    if not bins:
        return {}
    indices, starts, ends = map(np.array, zip(*bins, strict=True))
    slopes = BIN_HEIGHT / np.maximum(ends - starts, 1e-30)
    return {"bin_features": indices, "bin_start": starts, "bin_slope": slopes}


def _are_pixels(sorted_values: Floats, n_levels: Indices) -> bool:
    """Tell whether most columns are quantized, and span one and the same range."""
    low, high = sorted_values[:, 0], np.fmax.reduce(sorted_values, axis=1)
    is_full_range = (low == low.min(initial=np.inf)) & (high == high.max(initial=-np.inf))
    return 2 * int(np.count_nonzero(is_full_range & (n_levels <= MAX_PIXEL_LEVELS))) > len(low) + 1


def _find_quantiles(bounds: Indices, n_bins: int) -> Indices:
    if n_bins < 2:
        return bounds[:0]
    # A frequent level counts for one bin at most, which leaves the other bins to the other levels.
    mass = np.minimum(np.diff(bounds), bounds[-1] / n_bins).cumsum()
    return np.unique(np.searchsorted(mass, np.linspace(0, mass[-1], n_bins + 1)))


def _find_steps(bounds: Indices, targets: Floats, max_steps: int) -> list[int]:
    """Return the first level above each split of a best-first regression tree.

    scikit-learn's trees sort at each node, which would take longer than the training.
    """
    sums = np.vstack([np.zeros_like(targets[:1]), targets.cumsum(axis=0)])[bounds].T.copy()
    candidates: list[tuple[float, int, int, int]] = []

    def add_best_split(start: int, end: int) -> None:
        size, left = bounds[end] - bounds[start], bounds[start + 1 : end] - bounds[start]
        totals = sums[:, start + 1 : end + 1] - sums[:, start, None]
        excess = np.square(totals[:, :-1] - totals[:, -1:] * (left / size)).max(axis=0)
        statistic = excess * size / (left * (size - left))
        statistic[np.minimum(left, size - left) < MIN_STEP_SAMPLES] = 0
        if (best := statistic.max(initial=0)) >= MIN_STEP_STATISTIC:
            heapq.heappush(candidates, (-best, start, start + 1 + int(statistic.argmax()), end))

    add_best_split(0, len(bounds) - 1)
    steps: list[int] = []
    while candidates and len(steps) < max_steps:
        _, start, split, end = heapq.heappop(candidates)
        steps.append(split)
        add_best_split(start, split)
        add_best_split(split, end)
    return steps
