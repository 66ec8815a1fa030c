"""Flagging suspected label noise from the training dynamics."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd

from leitnerskl._types import Floats
from leitnerskl.diagnostics.dynamics import TrainingDynamics

# As a fraction of the top other class's mean confidence.
MIN_OTHER_CONFIDENCE = 0.45
# An anchor point is a sample that certainly belongs to its class. A quantile ignores outliers.
ANCHOR_QUANTILE = 0.95
MAX_ANCHOR_GAP = 5 / 6
# Empirical: the label flip rate over the lower quartile of the other classes' probability.
FLIP_RATE_PER_QUARTILE = 1.3


def find_label_issues(
    record: TrainingDynamics, confidence: Floats, other_confidence: Floats, class_count: int
) -> NDArray[np.bool_]:
    """Flag labels by per-class thresholds; docs/label-noise.md gives the formulas."""
    given, other = record.y, record.top_other_class
    class_sizes = np.bincount(given, minlength=class_count)
    # Confident learning's thresholds (Northcutt et al., 2021): each class's mean confidence.
    thresholds = _group_by_class(confidence, given, class_count).mean().fillna(0).to_numpy()

    # Memorization lowers the final error rate and inflates the confidence in wrong labels.
    error_rates = record.epoch_weights
    relative_final_error = error_rates[-1] / np.average(error_rates, weights=error_rates)
    scaled_confidence = confidence * np.interp(relative_final_error, (0, 2 / 3), (1, 2))
    is_candidate = (
        (other_confidence > scaled_confidence)
        & (other_confidence > MIN_OTHER_CONFIDENCE * thresholds[other])
        # No class is entirely below its own mean, so none is entirely flagged.
        & (confidence < thresholds[given])
    )

    # A rare class has low probabilities even where its labels are correct: divide out the prior.
    # The record has no weights, but a class of low total weight has a high mean error.
    priors = (class_sizes * thresholds, 1 / np.maximum(1 - thresholds, 1e-9))
    is_unlikely = np.logical_and.reduce(
        [other_confidence * prior[given] > scaled_confidence * prior[other] for prior in priors]
    )
    is_pruned = _prune_by_class(given, confidence, other_confidence, class_sizes)
    return is_candidate & (is_unlikely | is_pruned)


def _prune_by_class(
    y: NDArray[Any], confidence: Floats, other_confidence: Floats, class_sizes: NDArray[np.intp]
) -> NDArray[np.bool_]:
    """Mark the least confident samples of each class, up to its estimated wrong label count.

    Labels flipped into a rare class inflate its prior, so the prior correction misses them.
    """
    class_count = len(class_sizes)
    if class_count == 2:
        residual = other_confidence
    else:  # Excludes the top other class, whose probability is mostly class overlap.
        residual = (1 - confidence - other_confidence) / (class_count - 2)
    # Label noise puts a lower bound on every probability; class overlap does not.
    quartiles = _group_by_class(residual, y, class_count).quantile(0.25).fillna(0).to_numpy()
    flip_counts = FLIP_RATE_PER_QUARTILE * quartiles * class_sizes
    wrong_label_counts = flip_counts.sum() - flip_counts
    groups = _group_by_class(confidence, y, class_count)
    # Without confident anchor points, label noise is indistinguishable from class overlap.
    # The gap grows with `class_count`: a mean over classes overestimates flips into a rare one.
    gap = min(class_count / (class_count + 1), MAX_ANCHOR_GAP)
    max_confidence = groups.quantile(ANCHOR_QUANTILE).to_numpy() - gap
    ranks = groups.rank(method="max").to_numpy()
    return (ranks <= wrong_label_counts[y]) & (confidence < max_confidence[y])


def _group_by_class(values: Floats, y: NDArray[Any], class_count: int) -> Any:
    """Group `values` by class index, with an empty group for each class absent from `y`."""
    labels = pd.Categorical.from_codes(y.astype(np.intp), range(class_count))
    return pd.Series(values, dtype=float).groupby(labels, observed=False)
