"""Adaptive weight decay under weight_decay="auto"."""

from functools import partial

import numpy as np
import pytest
from helpers import (
    EpochEndCallback,
    build_mlp,
    load_noisy_digits,
    make_blobs,
    parametrize_estimators,
)
from scipy.special import expit
from sklearn.datasets import make_classification
from sklearn.metrics import log_loss

from leitnerskl import RandomSchedule, WhitenedAdamW

DEFAULTS = {"hidden_layer_sizes": (128, 128), "max_epochs": None}


def record_weight_decays(build_estimator, data=None, **params):
    values = []
    recorder = EpochEndCallback(
        lambda net: values.append(net.optimizer_.param_groups[0]["weight_decay"])
    )
    build_estimator(callbacks=[recorder], **params).fit(*(data or make_blobs()))
    return np.array(values)


def make_weak_signal(n_samples, seed, offset=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_samples, 20)).astype(np.float32)
    return X, rng.random(n_samples) < expit(X[:, 0] + X[:, 1] - offset)


@parametrize_estimators
def test_short_epochs_increase_only_automatic_weight_decay(build_estimator):
    quarter = {"data_schedule": RandomSchedule(0.25), "max_epochs": 48}
    full = record_weight_decays(build_estimator, data_schedule=None, max_passes=2.1)
    assert len(full) == 3 and np.ptp(full) == 0
    assert record_weight_decays(build_estimator, **quarter)[-1] == 2 * full[0]
    assert (record_weight_decays(build_estimator, weight_decay=0.1, **quarter) == 0.1).all()
    record_adam = partial(record_weight_decays, build_estimator, optimizer="adam")
    assert record_adam(**quarter)[-1] == record_adam(data_schedule=None)[-1]


def test_weight_decay_is_constant_for_the_default_length():
    assert np.ptp(record_weight_decays(build_mlp, make_weak_signal(2000, 0), **DEFAULTS)) == 0


def test_regularization_follows_the_noise():
    X, noisy = make_weak_signal(300, 0)
    configs = [build_mlp().fit(X[:, 1:3], y).config_ for y in (noisy, X[:, 1] > 0)]
    assert configs[0].noise > 0.7 and configs[1].noise < 0.3
    assert configs[0].weight_decay > 3 * configs[1].weight_decay
    assert configs[0].input_shrinkage > 1.5 * configs[1].input_shrinkage


@pytest.mark.statistical
def test_small_noisy_table_beats_the_prior():
    ratios = []
    for seed in range(5):
        X, y = make_weak_signal(3000, seed, offset=1)
        proba = build_mlp(**DEFAULTS).fit(X[:120], y[:120]).predict_proba(X[120:])
        ratios.append(log_loss(y[120:], proba) / log_loss(y[120:], np.full(2880, y[:120].mean())))
    assert max(ratios) < 1


def test_handful_of_exact_samples_is_learned():
    X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    assert build_mlp(**DEFAULTS).fit(X, y).predict_proba(X)[range(4), y].min() > 0.9


def test_explicit_weight_decay_leaves_feature_selection_on():
    X, y = make_weak_signal(2000, 0)

    def compute_noise_norm(optimizer):
        clf = build_mlp(weight_decay=0.1, optimizer=optimizer, **DEFAULTS).fit(X, y)
        return clf.net_.module_.weight_0.detach().norm(dim=1)[2:20].median()

    # An optimizer of the user's own selects no features.
    assert compute_noise_norm("auto") < 0.5 * compute_noise_norm(partial(WhitenedAdamW))


@pytest.mark.statistical
@pytest.mark.parametrize("seed", range(3))
def test_adaptive_weight_decay_increases_with_label_noise(seed):
    X = np.random.default_rng(seed).random((2000, 2))
    checkerboard = X, np.floor(4 * X).sum(axis=1) % 2
    params = {"hidden_layer_sizes": (64, 64), "max_epochs": 16, "data_schedule": None}
    noisy = record_weight_decays(build_mlp, make_weak_signal(2000, seed), **params)
    assert 1.5 * noisy[0] < noisy.max() <= 2
    assert np.ptp(record_weight_decays(build_mlp, checkerboard, **params)) == 0
    assert (
        np.ptp(
            record_weight_decays(
                build_mlp, make_weak_signal(2000, seed), weight_decay=0.1, **params
            )
        )
        == 0
    )


@pytest.mark.statistical
@pytest.mark.parametrize("schedule", ["leitner", "none", "curriculum"])
def test_adaptive_weight_decay_keeps_a_long_fit_from_memorizing_wrong_labels(schedule):
    X, y, noisy = load_noisy_digits()
    clf = build_mlp(data_schedule=schedule, **DEFAULTS | {"max_epochs": 40}).fit(X, noisy)
    adaptive = clf.score(X, y)
    # Only the adaptation differs: a number leaves feature selection on.
    assert (
        adaptive
        > clf.set_params(weight_decay=clf.config_.weight_decay).fit(X, noisy).score(X, y) + 0.02
    )


@pytest.mark.slow
@pytest.mark.statistical
@pytest.mark.parametrize("schedule", ["leitner", "none"])
def test_rare_class_probability_is_unbiased_at_default_length(schedule):
    data, (X_test, y_test) = (
        make_weak_signal(n_samples, n_samples, offset=5) for n_samples in (15_000, 40_000)
    )
    proba = build_mlp(data_schedule=schedule, **DEFAULTS).fit(*data).predict_proba(X_test)[:, 1]
    assert proba.mean() == pytest.approx(data[1].mean(), rel=0.15)
    assert log_loss(y_test, proba) < 0.9 * log_loss(y_test, np.full(len(proba), y_test.mean()))


@pytest.mark.statistical
@pytest.mark.slow
def test_short_epochs_overfit_noisy_labels_no_more_than_full_epochs():
    X, y = make_classification(
        16_000, 40, n_informative=10, n_classes=4, flip_y=0.1, random_state=5
    )
    leitner, none = (
        log_loss(y[8000:], clf.fit(X[:8000], y[:8000]).predict_proba(X[8000:]))
        for clf in (build_mlp(data_schedule=name, **DEFAULTS) for name in ("leitner", "none"))
    )
    assert leitner < 1.01 * none
