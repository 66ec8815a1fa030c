"""Importance weights, against values computed by hand."""

import numpy as np
import pytest
from helpers import make_binary_labels

from leitnerskl import Clock, TrainingSet
from leitnerskl.schedules.importance import compute_importance_weight, resolve_weighting

INTERVALS = np.array([1.0, 4.0, 16.0])


def build_training_set(n_samples, **options):
    return TrainingSet(make_binary_labels(n_samples), np.arange(2), None, batch_size=1, **options)


@pytest.mark.parametrize(
    ("debias", "can_damp", "n_samples", "options", "expected"),
    [
        (False, True, 5000, {"may_stop_early": True}, "never"),
        (np.False_, True, 5000, {}, "never"),
        (True, True, 5000, {}, "damped"),
        (True, True, 5000, {"may_stop_early": True}, "damped"),
        (True, True, 10, {}, "damped"),
        (True, False, 5000, {}, "late"),
        (True, True, 5000, {"targets": np.zeros(5000)}, "always"),
        (True, False, 4999, {"may_stop_early": True}, "always"),
        ("late", True, 5000, {}, "late"),
        ("late", True, 5000, {"may_stop_early": True}, "always"),
        ("always", True, 5000, {}, "always"),
    ],
)
def test_resolve_weighting(debias, can_damp, n_samples, options, expected):
    assert resolve_weighting(debias, build_training_set(n_samples, **options), can_damp) == expected


@pytest.mark.parametrize("debias", [1, None, "damped"])
def test_invalid_debias_is_rejected(debias):
    with pytest.raises(ValueError, match=f"debias must be .*; got {debias!r}"):
        resolve_weighting(debias, build_training_set(2))


@pytest.mark.parametrize(
    ("weighting", "epochs_done", "expected"),
    [
        ("always", 0, [1, 4, 16]),
        ("damped", 0, [1, 4, 16]),
        ("late", 14, [1, 2, 4]),  # The epoch ends at progress 0.75, so the exponent is 1/2.
        ("late", 15, [1, 4, 16]),
    ],
)
def test_weight_is_interval_to_power_of_ramp(weighting, epochs_done, expected):
    clock = Clock(3, max_epochs=20, epochs_done=epochs_done)
    assert compute_importance_weight(INTERVALS, clock, weighting) == pytest.approx(expected)


def test_late_ramp_counts_selected_samples_under_max_passes():
    clock = Clock(10, max_passes=2, rows_done=12)  # (12 + 3) / 20 = 0.75.
    assert compute_importance_weight(INTERVALS, clock, "late") == pytest.approx([1, 2, 4])


@pytest.mark.parametrize(
    ("weighting", "epochs_done", "intervals"),
    [("never", 19, INTERVALS), ("late", 13, INTERVALS), ("always", 19, np.ones(3))],
)
def test_uniform_weights_are_none(weighting, epochs_done, intervals):
    clock = Clock(3, max_epochs=20, epochs_done=epochs_done)
    assert compute_importance_weight(intervals, clock, weighting) is None
