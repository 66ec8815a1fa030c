"""Adaptive weight decay under weight_decay="auto"."""

from functools import partial

import numpy as np
import pytest
from helpers import EpochEndCallback, build_mlp, make_blobs, parametrize_estimators
from scipy.special import expit
from sklearn.datasets import make_classification
from sklearn.metrics import log_loss
from sklearn.utils.class_weight import compute_sample_weight

from leitnerskl import RandomSchedule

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
    quarter = {"data_schedule": RandomSchedule(0.25)}
    full = record_weight_decays(build_estimator, data_schedule=None, max_passes=2.1)
    assert len(full) == 3 and np.ptp(full) == 0
    assert record_weight_decays(build_estimator, **quarter)[-1] == 2 * full[0]
    assert (record_weight_decays(build_estimator, weight_decay=0.1, **quarter) == 0.1).all()
    record_adam = partial(record_weight_decays, build_estimator, optimizer="adam")
    assert record_adam(**quarter)[-1] == record_adam(data_schedule=None)[-1]


@parametrize_estimators
def test_short_fit_reduces_initial_weight_decay_by_at_most_half(build_estimator):
    def get_initial_weight_decay(max_epochs=None, **params):
        return (
            build_estimator(max_epochs=max_epochs, **params)
            .fit(*make_blobs())
            .history_[0, "weight_decay"]
        )

    default = get_initial_weight_decay()
    assert get_initial_weight_decay(max_epochs=40) == default
    assert (
        get_initial_weight_decay(max_epochs=11)
        == get_initial_weight_decay(max_passes=11)
        == pytest.approx(default / 2**0.5)
    )
    assert get_initial_weight_decay(max_passes=0.5) == default / 2


@pytest.mark.statistical
@pytest.mark.parametrize("seed", range(3))
def test_adaptive_weight_decay_increases_with_label_noise(seed):
    X = np.random.default_rng(seed).random((2000, 2))
    checkerboard = X, np.floor(4 * X).sum(axis=1) % 2
    params = {"hidden_layer_sizes": (64, 64), "max_epochs": 16, "data_schedule": None}
    noisy = record_weight_decays(build_mlp, make_weak_signal(2000, seed), **params)
    assert 3 * noisy[0] < noisy.max() <= 2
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
@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize("schedule", ["leitner", "none", "curriculum"])
@pytest.mark.slow
def test_adaptive_weight_decay_beats_its_initial_value_on_weak_signal(schedule, class_weight):
    data, (X_test, y_test) = (
        make_weak_signal(n_samples, n_samples, offset=2) for n_samples in (3000, 9000)
    )
    clf = build_mlp(data_schedule=schedule, class_weight=class_weight, **DEFAULTS).fit(*data)
    sample_weight = compute_sample_weight(class_weight, y_test)
    adaptive = log_loss(y_test, clf.predict_proba(X_test), sample_weight=sample_weight)
    clf.set_params(weight_decay=clf.history_[0, "weight_decay"]).fit(*data)
    assert adaptive < 0.8 * log_loss(y_test, clf.predict_proba(X_test), sample_weight=sample_weight)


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
