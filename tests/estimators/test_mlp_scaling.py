"""The MLP's feature scaling."""

from functools import partial

import numpy as np
import pytest
import torch
from helpers import build_mlp, make_blobs
from numpy.testing import assert_allclose
from scipy import sparse

from leitnerskl import WhitenedAdamW

X, y = make_blobs()


def make_signal_and_noise(n_samples=600):
    rng = np.random.default_rng(0)
    signal, noise = rng.normal(size=(2, n_samples))
    return signal, noise, signal > 0


@pytest.mark.statistical
@pytest.mark.parametrize(
    ("offset", "scale", "noise_scale"),
    [(1.7e9, 10, 1), (1.7e18, 1e9, 1), (0, 1e-6, 1), (1, 1e-5, 1), (0, 1, 1e9), (0, 1e-20, 1e-20)],
)
def test_mlp_learns_feature_of_any_scale_and_offset(offset, scale, noise_scale):
    signal, noise, labels = make_signal_and_noise()
    features = np.column_stack([offset + scale * signal, noise_scale * noise])
    assert build_mlp(max_epochs=10).fit(features, labels).score(features, labels) > 0.95


@pytest.mark.statistical
def test_large_column_does_not_dominate_wide_sparse_features():
    _, noise, labels = make_signal_and_noise()
    sparse_features = sparse.csr_array(
        (np.ones(600), (np.arange(600), labels * 7)), shape=(600, 3000)
    )
    features = sparse.hstack([sparse_features, 1e7 * np.abs(noise)[:, None]], format="csr")
    clf = build_mlp(max_epochs=10).fit(features, labels)
    assert clf.score(features, labels) > 0.95
    dense = build_mlp(max_epochs=10).fit(features.toarray(), labels)
    assert_allclose(dense.predict_proba(features), clf.predict_proba(features), atol=1e-3)


@pytest.mark.statistical
def test_binary_feature_absent_from_scaling_subsample_is_learned():
    rng = np.random.default_rng(0)
    features = np.zeros((20_000, 300), dtype=np.float32)
    features[:, 0] = 1e6 * rng.normal(size=20_000)
    features[np.arange(299), np.arange(1, 300)] = 1
    labels = np.arange(20_000) < 299
    # Under a built-in optimizer, feature selection would drop features that occur once.
    options = {
        "optimizer": partial(WhitenedAdamW, ranks=(9, 0), masked=False),
        "lr": 0.02,
        "weight_decay": 0.1,
    }
    clf = build_mlp(class_weight="balanced", **options).fit(features, labels)
    assert clf.predict(features[:299]).mean() > 0.95


def test_standardize_false_leaves_features_unchanged():
    inputs = torch.from_numpy(10 * X)
    assert torch.equal(build_mlp(standardize=False).fit(X, y).net_.module_.encoder(inputs), inputs)


def test_unit_does_not_change_model():
    forced, scaled = build_mlp(standardize=True).fit(X, y), build_mlp().fit(1024 * X, y)
    assert_allclose(forced.predict_proba(X), scaled.predict_proba(1024 * X), atol=1e-5)


@pytest.mark.parametrize("repeats", [1, 600])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_constant_offset_does_not_change_model(container, repeats):
    features = np.tile(X / 4, repeats)
    low, high = (container(features + offset) for offset in (1, 2))
    expected = build_mlp(lr=1e-3).fit(low, y).predict_proba(low)
    assert_allclose(build_mlp(lr=1e-3).fit(high, y).predict_proba(high), expected, atol=1e-3)
