"""Estimating memorization from the forgetting curve, without a validation set."""

import numpy as np

from leitnerskl._types import Floats, Indices

# An estimate within this many standard errors of zero counts as zero.
N_STANDARD_ERRORS = 1.5
MIN_SAMPLES = 8
UNIFORM_VARIANCE = 1 / 12

# Each sample's position in an epoch, from 0 to 1 or NaN if skipped, and its latest confidence.
type Visits = tuple[Floats, Floats]


def estimate_memorization(
    first: Visits, second: Visits, y: Indices | None, weight: Floats
) -> float | None:
    """Return the memorization that two consecutive epochs show, or None if y has one class.

    `y` is None in a task without classes, where a constant's confidence is a half.
    """
    (position, before), (next_position, after) = first, second
    totals = np.full(2, weight.sum() / 2) if y is None else np.bincount(y, weight)
    prior_error = np.sum(totals * (1 - totals / (totals.sum() or 1)))
    if prior_error <= 0:
        return None
    both = np.flatnonzero(np.isfinite(position + next_position))
    forgetting = _estimate_forgetting(position[both], before[both], after[both], weight[both])
    # Where the remaining error is small, the few memorized samples are harmless.
    return float(forgetting * np.sum(weight * (1 - after)) / prior_error**2)


def _estimate_forgetting(position: Floats, before: Floats, after: Floats, weight: Floats) -> float:
    """Return the total confidence that the samples lose per epoch since their visit.

    Generalization persists but memorization fades, so it shows as a positive slope of the
    confidence `after` on the random `position` in the previous epoch.
    """
    if len(position) < MIN_SAMPLES:
        return 0.0
    before, after = before - before.mean(), after - after.mean()
    # Regressing out the previous confidence removes most of the variance.
    residual = after - before * np.mean(before * after) / (np.mean(before**2) + 1e-12)
    terms = weight * (position - 0.5) * residual / UNIFORM_VARIANCE
    return max(0.0, float(terms.sum() - N_STANDARD_ERRORS * np.sqrt(np.sum(terms**2))))
