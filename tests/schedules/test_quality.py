"""Schedules keep probabilities unbiased, and keep accuracy on small or noisy data."""

from functools import cache

import numpy as np
import pytest
from scipy.special import expit
from sklearn.datasets import load_breast_cancer, load_digits, load_wine, make_classification
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from skorch.callbacks import EarlyStopping

from leitnerskl import LeitnerSchedule, ScheduledMLPClassifier

SEEDS = range(3)
STOPPING_RULES = {
    "epochs": {"max_epochs": 15},
    "budget": {"max_passes": 2},
    "early_stopping": {"early_stopping": True, "patience": 2},
    "EarlyStopping callback": {"callbacks": [EarlyStopping(patience=3, load_best=True)]},
}


@cache
def make_rare_events():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(70_000, 10)).astype(np.float32)
    y = rng.random(len(X)) < expit(1.5 * X[:, 0] + X[:, 1] * X[:, 2] - 5.25)
    assert 0.018 < y.mean() < 0.022
    return X[:30_000], y[:30_000], X[30_000:], y[30_000:]


def measure_bias_and_loss(schedule, stopping_rule):
    X, y, X_test, y_test = make_rare_events()
    results = []
    for seed in SEEDS:
        clf = ScheduledMLPClassifier(32, data_schedule=schedule, random_state=seed)
        proba = (
            clf.set_params(**STOPPING_RULES[stopping_rule]).fit(X, y).predict_proba(X_test)[:, 1]
        )
        results.append((proba.mean() / y_test.mean(), log_loss(y_test, proba)))
    return np.mean(results, axis=0)


@pytest.mark.statistical
@pytest.mark.slow
@pytest.mark.parametrize("stopping_rule", STOPPING_RULES)
def test_rare_class_probability_is_unbiased_under_every_stopping_rule(stopping_rule):
    bias, loss = measure_bias_and_loss("leitner", stopping_rule)
    assert bias == pytest.approx(1, abs=0.15)
    assert loss < 1.03 * measure_bias_and_loss("none", stopping_rule)[1]


@pytest.mark.statistical
@pytest.mark.slow
@pytest.mark.parametrize("stopping_rule", ["epochs", "budget", "early_stopping"])
@pytest.mark.parametrize("schedule", ["rbf", "infobatch", "random", "curriculum"])
def test_other_schedules_are_unbiased(schedule, stopping_rule):
    assert measure_bias_and_loss(schedule, stopping_rule)[0] == pytest.approx(1, abs=0.15)


@pytest.mark.statistical
def test_leitner_is_biased_without_importance_weights():
    assert measure_bias_and_loss(LeitnerSchedule(grading="binary", debias=False), "epochs")[0] > 1.5


def make_noisy_table(return_X_y):
    return make_classification(9000, 20, n_informative=6, flip_y=0.3, weights=[0.8], random_state=0)


@pytest.mark.statistical
@pytest.mark.slow
@pytest.mark.parametrize(
    ("load", "n_samples", "batch_size"),
    [
        # An epoch has at least four batches, so a few hundred samples need small ones to skip any.
        (load_wine, 100, 8),
        (load_breast_cancer, 300, 32),
        (load_digits, 300, 32),
        (make_noisy_table, 4000, "auto"),
    ],
)
def test_default_schedule_is_as_accurate_as_no_schedule(load, n_samples, batch_size):
    X, y = load(return_X_y=True)
    scores = {"leitner": [], "none": []}
    for seed in range(8 if n_samples > 1000 else 24):  # Fits on few samples vary more.
        X_train, X_test, y_train, y_test = train_test_split(
            X, y, train_size=n_samples, random_state=seed
        )
        for schedule, schedule_scores in scores.items():
            clf = ScheduledMLPClassifier(64, data_schedule=schedule, max_epochs=20)
            clf.set_params(batch_size=batch_size, random_state=seed).fit(X_train, y_train)
            schedule_scores.append(clf.score(X_test, y_test))
            assert (clf.n_passes_ < 20) == (schedule == "leitner")
    assert np.mean(scores["leitner"]) > np.mean(scores["none"]) - 0.005


def test_tiny_data_is_trained_in_full():
    X, y = load_wine(return_X_y=True)
    assert ScheduledMLPClassifier(max_epochs=10).fit(X[::2], y[::2]).n_passes_ == 10
