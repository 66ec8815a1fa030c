"""Imbalanced data: undersampling frequent classes before there is any feedback."""

import math

import numpy as np
from numpy.typing import NDArray

from leitnerskl._types import Indices
from leitnerskl.schedules.clock import Clock

# Each epoch repeats the rare samples, so a budget of passes is spread over at most this many.
MAX_EPOCHS = 6
# `factor <= MAX_FACTOR_TIMES_EPOCHS / max_epochs`, so that a long fit visits every sample.
MAX_FACTOR_TIMES_EPOCHS = 16
# A fit without a budget keeps this many steps, as it gets no further epochs for the skipped ones.
MIN_STEPS = 1000
# A class keeps at least this many times the samples of the median class.
MIN_RATIO = 2


def is_imbalanced(counts: Indices) -> bool:
    """Tell whether half of the largest class could be skipped."""
    return bool(counts.max() >= 2 * MIN_RATIO * _get_median(counts))


def compute_min_epoch_size(clock: Clock) -> int:
    return int((clock.max_passes or 0) * clock.n_rows / MAX_EPOCHS)


def compute_initial_boxes(
    counts: Indices, clock: Clock, min_count: int, batch_size: int
) -> NDArray[np.uint8]:
    """Return for each class the k such that an epoch takes one in ``2**k`` of its `counts`."""
    kept = max(MIN_RATIO * _get_median(counts), min_count, compute_min_epoch_size(clock))
    if clock.max_passes is None:
        kept = max(kept, MIN_STEPS * batch_size // (clock.max_epochs or 1))
    max_factor = MAX_FACTOR_TIMES_EPOCHS / clock.max_epochs if clock.max_epochs else math.inf
    return np.log2(np.clip(counts / kept, 1, np.clip(max_factor, 1, 2**15))).astype(np.uint8)


def _get_median(counts: Indices) -> int:
    return int(np.quantile(counts[counts > 0], 0.5, method="lower"))
