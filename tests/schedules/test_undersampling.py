"""Leitner skips frequent classes from the first epoch on."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import make_classification
from sklearn.metrics import average_precision_score, balanced_accuracy_score

from leitnerskl import Clock, LeitnerSchedule, ScheduledMLPClassifier, TrainingSet


def make_split(weights, n_samples=80_000):
    options = {"n_informative": 8, "n_clusters_per_class": 3, "flip_y": 0, "random_state": 0}
    X, y = make_classification(2 * n_samples, n_classes=len(weights), weights=weights, **options)
    return X[:n_samples], y[:n_samples], X[n_samples:], y[n_samples:]


X, y, X_TEST, Y_TEST = make_split([0.99, 0.01])


def select_first_epoch(counts, max_passes, **params):
    labels, rng = np.repeat(np.arange(len(counts)), counts), np.random.default_rng(0)
    schedule = LeitnerSchedule(**params)
    schedule.start(TrainingSet(labels, np.arange(len(counts)), None, batch_size=8), rng)
    indices, weight = schedule.select(Clock(len(labels), None, max_passes), rng)
    return labels[indices], weight


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 50_000), min_size=2, max_size=5), st.sampled_from([0.1, 1, 4, 30]))
def test_first_epoch_keeps_the_rarest_class_and_the_weighted_class_totals(counts, max_passes):
    labels, weight = select_first_epoch(counts, max_passes)
    selected, totals = np.bincount(labels), np.bincount(labels, weight)
    assert selected[np.argmin(counts)] == min(counts)
    assert (np.abs(totals / counts - 1) < 5 / np.sqrt(selected)).all()


def test_undersampling_falls_as_the_budget_grows():
    sizes = [len(select_first_epoch([60_000, 300], budget)[0]) for budget in (0.25, 1, 2, 16)]
    assert sizes == sorted(set(sizes)) and sizes[0] < 6000 and sizes[-1] == 60_300


@pytest.mark.parametrize(
    ("counts", "params"),
    [
        ([30_000, 10_000], {}),
        ([60_000, 300], {"debias": False}),
        ([60_000, 300], {"debias": "late"}),
        ([60_000, 300], {"stagger": False}),
        ([60_000, 300], {"n_boxes": 1}),
    ],
)
def test_first_epoch_is_full_on_balanced_data_and_under_other_rules(counts, params):
    assert len(select_first_epoch(counts, 0.5, **params)[0]) == sum(counts)


@pytest.mark.statistical
def test_short_fit_beats_none_and_is_calibrated():
    leitner, none = (
        ScheduledMLPClassifier(data_schedule=name, max_passes=passes, random_state=0)
        .fit(X, y)
        .predict_proba(X_TEST)[:, 1]
        for name, passes in (("leitner", 0.25), ("none", 0.5))
    )
    assert average_precision_score(Y_TEST, leitner) > average_precision_score(Y_TEST, none)
    assert leitner.mean() == pytest.approx(Y_TEST.mean(), rel=0.2)


@pytest.mark.slow
@pytest.mark.statistical
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_many_classes_and_class_weights(class_weight):
    X, y, X_test, y_test = make_split([0.96, 0.01, 0.01, 0.01, 0.01])
    params = {"max_passes": 0.5, "class_weight": class_weight, "random_state": 0}
    leitner, none = (
        ScheduledMLPClassifier(data_schedule=name, **params).fit(X, y)
        for name in ("leitner", "none")
    )
    scores = [balanced_accuracy_score(y_test, each.predict(X_test)) for each in (leitner, none)]
    assert scores[0] > scores[1]
    weight = None if class_weight is None else 1 / np.bincount(y_test)[y_test]
    rates = np.average(leitner.predict_proba(X_test), axis=0, weights=weight)
    expected = np.bincount(y_test, weight) / np.bincount(y_test, weight).sum()
    np.testing.assert_allclose(rates, expected, rtol=0.25)


def test_limit_on_epochs_undersamples_only_a_fit_of_many_steps():
    def count_first_epoch(batch_size):
        schedule, rng = LeitnerSchedule(), np.random.default_rng(0)
        schedule.start(TrainingSet(y, np.arange(2), None, batch_size), rng)
        return len(schedule.select(Clock(len(y), max_epochs=2), rng)[0])

    assert count_first_epoch(8) < len(y) / 6 and count_first_epoch(128) == len(y)


def test_report_says_nothing_of_unvisited_samples():
    report = ScheduledMLPClassifier(max_passes=0.125, random_state=0).fit(X, y).sample_report()
    unvisited = report[report["n_reviews"] == 0]
    assert len(unvisited) > 0.85 * len(y) and (unvisited["given_label"] == 0).all()
    assert unvisited[["predicted_label", "label_quality", "confidence"]].isna().all(axis=None)
    assert not unvisited[["has_evidence", "is_label_issue"]].any(axis=None)
    assert report["is_label_issue"][y == 1].mean() < 0.2


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("max_passes", [0.5, 2])
def test_mean_probability_of_a_rare_class_is_its_weighted_rate(seed, max_passes):
    weight = 1.0 + (X[:, 0] > 0)
    clf = ScheduledMLPClassifier(32, max_passes=max_passes, random_state=seed).fit(X, y, weight)
    mean = np.average(clf.predict_proba(X)[:, 1], weights=weight)
    assert mean == pytest.approx(np.average(y, weights=weight), rel=0.02)
