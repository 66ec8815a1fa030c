"""The defaults on tables that are hard for a neural network."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score
from torch import nn

from leitnerskl import ScheduledMLPClassifier, ScheduledNetClassifier

pytestmark = pytest.mark.statistical


def fit_head(X, y, n_samples, seed=0, **params):
    return ScheduledMLPClassifier(random_state=seed, **params).fit(X[:n_samples], y[:n_samples])


def compute_accuracy(X, y, n_samples):
    return fit_head(X, y, n_samples).score(X[n_samples:], y[n_samples:])


def make_rare_class(rng, n_samples, rate):
    y = np.arange(n_samples) < n_samples * rate
    return rng.normal(size=(n_samples, 20)) + 1.25 * np.outer(y, np.arange(20) < 4), y


def test_slowly_changing_small_feature_is_learned():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 10))
    X[:, 0] = rng.normal(0, 1e-3, 600).repeat(10)
    assert compute_accuracy(X, X[:, 0] > 0, 3000) > 0.95


def test_small_heavy_tailed_feature_is_learned():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 20))
    X[:, 0] = 0.007 * rng.standard_t(4, len(X))
    assert compute_accuracy(X, X[:, 0] > 0, 3000) > 0.93


def test_log_normal_features_are_learned():
    logarithms = 4 * np.random.default_rng(0).normal(size=(8000, 8))
    assert compute_accuracy(np.exp(logarithms), logarithms[:, :4].sum(axis=1) > 0, 4000) > 0.92


@pytest.mark.parametrize("value", [1e9, -1e30])
def test_outlier_does_not_change_feature_scale(value):
    X = np.random.default_rng(0).normal(size=(2000, 5))
    y = X[:, 0] + X[:, 1] > 0
    X[[3, 1500], 0] = value
    assert compute_accuracy(X, y, 1000) > 0.97


@pytest.mark.parametrize("n_features", [2048, 2049])
def test_mixed_units_at_any_width(n_features):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=2600)
    X = rng.normal(size=(len(y), n_features))
    X[:, :20] += y[:, None] - 0.5
    X[:, 20:] *= 10 ** rng.uniform(0, 3, n_features - 20)
    assert compute_accuracy(X, y, 600) > 0.85


@pytest.mark.slow
def test_offset_of_a_column_in_a_wide_sparse_table_changes_nothing():
    column = np.random.default_rng(0).integers(-9, 10, (600, 1))
    words, proba = sparse.random_array((600, 3000), density=0.001, rng=0), []
    for offset in (0, 2000):
        X = sparse.hstack([words, column + offset], format="csr")
        proba.append(fit_head(X, column[:, 0] > 0, 500).predict_proba(X))
    np.testing.assert_allclose(*proba, atol=1e-3)


def test_interaction_survives_feature_selection():
    X = np.random.default_rng(0).normal(size=(6000, 30))
    assert compute_accuracy(X, X[:, :3].prod(axis=1) > 0, 3000) > 0.9


def test_exact_values_of_a_mostly_zero_feature_are_learned():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(12_000, 5))
    X[:, 0] = np.where(rng.random(len(X)) < 0.2, rng.integers(1, 60, len(X)) * 100, 0)
    y = np.isin(X[:, 0], [1700, 3100, 3300, 5000])
    assert (
        average_precision_score(y[8000:], fit_head(X, y, 8000).predict_proba(X[8000:])[:, 1]) > 0.95
    )


@pytest.mark.parametrize("n_samples", [999, 1000, 2000])
def test_noisy_labels_beat_a_constant_prediction(n_samples):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(10_000, 20))
    y = (X[:, :4].sum(axis=1) > 0) ^ (rng.random(len(X)) < 0.3)
    assert log_loss(y[5000:], fit_head(X, y, n_samples).predict_proba(X[5000:])) < 0.685


@pytest.mark.parametrize("n_samples", [999, 1000])
def test_noisy_digits_have_no_cliff(n_samples):
    X, y = load_digits(return_X_y=True)
    rng = np.random.default_rng(0)
    X, y = X[order := rng.permutation(len(y))], y[order]
    noisy_y = np.where(rng.random(len(y)) < 0.4, (y + rng.integers(1, 10, len(y))) % 10, y)
    assert fit_head(X, noisy_y, n_samples).score(X[1000:], y[1000:]) > 0.85


def test_rare_class_is_ranked_and_calibrated():
    precisions, rates = [], []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        classifier = fit_head(*make_rare_class(rng, 3000, 0.01), 3000, seed)
        X, y = make_rare_class(rng, 50_000, 0.01)
        proba = classifier.predict_proba(X)[:, 1]
        precisions.append(average_precision_score(y, proba))
        rates.append(proba.mean())
    assert np.mean(precisions) > 0.3
    assert np.mean(rates) == pytest.approx(0.01, rel=0.25)


@pytest.mark.parametrize(("n_samples", "rate"), [(500, 0.01), (5000, 0.002), (50_000, 0.001)])
def test_very_rare_class_is_not_regularized_away(n_samples, rate):
    rng = np.random.default_rng(0)
    classifier = fit_head(*make_rare_class(rng, n_samples, rate), n_samples)
    X, y = make_rare_class(rng, 5000, 0.1)
    assert roc_auc_score(y, classifier.predict_proba(X)[:, 1]) > 0.8


def test_linear_module_converges():
    rng = np.random.default_rng(0)
    y = rng.random(30_000) < 0.05
    X = rng.normal(size=(len(y), 10)) + 2 * np.outer(y, np.arange(10) < 4)
    shape = {"in_features": 10, "out_features": 2}
    classifier = ScheduledNetClassifier(nn.Linear, shape, random_state=0).fit(X[:200], y[:200])
    assert classifier.predict_proba(X[200:])[:, 1].mean() < 2 * y.mean()


@pytest.mark.slow
@pytest.mark.parametrize("chunk_size", [1, 100])
def test_partial_fit_scales_a_feature_that_starts_constant(chunk_size):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 3)) * [1e-4, 1e3, 1]
    X[:100, 0] = 0
    y = X[:, 0] / 1e-4 + X[:, 1] / 1e3 > 0
    classifier = ScheduledMLPClassifier(32, random_state=0)
    for start in range(0, 600 if chunk_size == 1 else 2000, chunk_size):
        chunk = slice(start, start + chunk_size)
        classifier.partial_fit(X[chunk], y[chunk], classes=[False, True])
    assert classifier.score(X[2000:], y[2000:]) > 0.85


def test_auto_encoding_leaves_pixels_alone():
    X, y = load_digits(return_X_y=True)
    encodings = "auto", "none", "piecewise_linear"
    fits = [fit_head(X, y, 1500, max_epochs=1, numeric_encoding=each) for each in encodings]
    auto, none, forced = (len(each.net_.module_.weight_0) for each in fits)
    assert auto == none == 64 < forced
