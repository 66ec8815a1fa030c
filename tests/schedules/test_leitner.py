"""LeitnerSchedule, against values computed by hand."""

import math

import numpy as np
import pytest
from helpers import ScheduleDriver, make_binary_labels

from leitnerskl import Answers, LeitnerSchedule


def test_classic_rule_with_one_based_epochs():
    # Samples 0 and 1 are always wrong, sample 2 never is, and sample 3 is wrong in epoch 4.
    driver = ScheduleDriver(LeitnerSchedule.classic(3), make_binary_labels(4))
    trace = [
        (
            driver.run_epoch([0.1, 0.1, 0.6, 0.1 if epoch == 4 else 0.6]),
            driver.schedule.box_[2:].tolist(),
        )
        for epoch in range(1, 9)
    ]
    assert trace == [
        ([0, 1, 2, 3], [1, 1]),
        ([0, 1, 2, 3], [2, 2]),
        ([0, 1], [2, 2]),
        ([0, 1, 2, 3], [2, 0]),
        ([0, 1, 3], [2, 1]),
        ([0, 1, 3], [2, 2]),
        ([0, 1], [2, 2]),
        ([0, 1, 2, 3], [2, 2]),
    ]
    assert driver.weights is None


def test_classic_rule_with_zero_based_epochs():
    driver = ScheduleDriver(LeitnerSchedule.classic(3, first_epoch=0), make_binary_labels(3))
    assert [len(driver.run_epoch([0.1, 0.1, 0.6])) for _ in range(9)] == [3, 2, 3, 2, 3, 2, 2, 2, 3]


def test_epochs_with_no_due_samples_are_skipped():
    driver = ScheduleDriver(LeitnerSchedule.classic(16), make_binary_labels(4))
    assert [len(driver.run_epoch()) for _ in range(18)] == [4] * 18


def test_box_increases_once_per_halving_of_relative_error():
    # The prior's error is 1/2, so the relative errors are 1.2, 0.6, 0.4, 0.2, 0.1 and 0.002.
    driver = ScheduleDriver(LeitnerSchedule(leniency=1), make_binary_labels(6))
    driver.run_epoch([0.4, 0.7, 0.8, 0.9, 0.95, 0.999])
    assert driver.schedule.box_.tolist() == [0, 0, 1, 2, 3, 4]


def test_relative_error_is_relative_to_class_prior():
    driver = ScheduleDriver(LeitnerSchedule(leniency=1), [0] * 99 + [1])
    driver.run_epoch(0.99)
    assert driver.schedule.box_[[0, 99]].tolist() == [0, 4]


def test_promotion_after_misclassification_is_limited():
    driver = ScheduleDriver(LeitnerSchedule(leniency=1), make_binary_labels(2))
    driver.run_epoch(0.1)
    driver.run_epoch(0.9999)
    assert driver.schedule.box_.max() <= 1


@pytest.mark.statistical
def test_staggered_epochs_have_similar_sizes_and_interval_weights():
    driver = ScheduleDriver(LeitnerSchedule(3, debias="always"), make_binary_labels(4000))
    driver.run_epoch(0.9999)
    epochs = [driver.run_epoch(0.9999) for _ in range(4)]
    assert sorted(np.concatenate(epochs)) == list(range(4000))
    assert all(900 < len(sample_indices) < 1100 for sample_indices in epochs)
    assert set(driver.weights) == {4}


@pytest.mark.parametrize(
    ("debias", "may_stop_early", "early", "late"),
    [
        (True, False, 4, 4),
        (True, True, 4, 4),
        ("late", False, 1, 4),
        ("late", True, 4, 4),
        ("always", False, 4, 4),
        (False, True, 1, 1),
    ],
)
def test_debias_controls_when_importance_weights_apply(debias, may_stop_early, early, late):
    schedule = LeitnerSchedule(3, debias=debias)
    driver = ScheduleDriver(
        schedule, make_binary_labels(100), max_epochs=10, may_stop_early=may_stop_early
    )
    max_weights = []
    for _ in range(10):
        driver.run_epoch(0.9999)
        max_weights.append(1 if driver.weights is None else driver.weights.max())
    assert (max_weights[2], max_weights[-1]) == (early, late)


def test_predicted_class_interval_is_independent_of_label():
    # The model predicts these probabilities of class 1 for samples of both labels.
    y = make_binary_labels(5000)
    driver = ScheduleDriver(LeitnerSchedule(stagger=False, min_batches=0), y)
    for proba, predicted_class, interval in [
        (0.97, 1, 16),
        (0.8, 1, 2),
        (0.01, 0, 1),
        (0.01, 0, 2),
    ]:
        confidence = np.float32(np.where(y, proba, 1 - proba))
        driver.schedule.update(Answers(np.arange(5000), confidence, 1 - y, 1 - confidence))
        damping = driver.schedule.favourites(np.arange(5000))
        assert (set(damping.label), set(damping.interval)) == ({predicted_class}, {interval})
        assert set(driver.schedule.box_[y == predicted_class]) == {math.log2(interval)}
        assert not driver.schedule.box_[y != predicted_class].any()


def test_leech_is_suspended_after_two_low_confidence_errors():
    confidence = np.r_[0.01, 0.01, 0.3, np.full(17, 0.6)]
    driver = ScheduleDriver(
        LeitnerSchedule(rest_leeches=True, leniency=0.1), make_binary_labels(20)
    )
    driver.run_epoch(confidence)
    assert not driver.schedule.is_leech_.any()
    driver.run_epoch(confidence)
    assert np.flatnonzero(driver.schedule.is_leech_).tolist() == [0, 1]
    weights = [driver.weights[0] for _ in range(8) if 0 in driver.run_epoch(confidence)]
    assert weights == [0.25, 0.25]


def test_always_misclassified_rare_class_is_not_suspended():
    y = np.r_[np.zeros(96, dtype=int), np.ones(4, dtype=int)]
    confidence = np.r_[np.full(96, 0.99), 1e-6, 1e-4, 1e-3, 1e-2]
    driver = ScheduleDriver(LeitnerSchedule(rest_leeches=True), y)
    for _ in range(10):
        assert {98, 99} <= set(driver.run_epoch(confidence))
