"""The MLP regressor follows heavy tails and trends, but not outliers."""

import numpy as np
import pytest
from scipy.special import expit

from leitnerskl import ScheduledMLPRegressor

pytestmark = pytest.mark.statistical


def fit_regressor(X, y):
    return ScheduledMLPRegressor(random_state=0).fit(X, y)


@pytest.mark.parametrize(("function", "minimum"), [(lambda x: 3 * x, 0.97), (np.log1p, 0.9)])
def test_heavy_tailed_feature_is_followed(function, minimum):
    rng = np.random.default_rng(0)
    X = rng.lognormal(0, 1.5, size=(3000, 2))
    y = function(X[:, 0]) + 0.1 * rng.normal(size=3000)
    assert fit_regressor(X[:500], y[:500]).score(X[500:], y[500:]) > minimum


@pytest.mark.parametrize("outlier", [50, 1e9, -1e30])
def test_trend_continues_but_an_outlier_has_no_effect(outlier):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 100, size=(1000, 3))
    y = 2 * X[:, 0] + 20 * np.sin(X[:, 1] / 10) + rng.normal(size=1000)
    X[3, 0] = outlier
    predictions = fit_regressor(X, y).predict([[250, 31.4, 50], [-100, 31.4, 50], [1e9, 31.4, 50]])
    assert predictions[:2] == pytest.approx([500, -200], rel=0.15)
    assert -300 < predictions[2] < 500


def test_targets_with_a_constant_sum_are_regularized_as_one_is():
    X = np.random.default_rng(0).normal(size=(1000, 3))
    fraction = expit(X[:, 0] * X[:, 1]).round(3)
    one, both = (fit_regressor(X, y) for y in (fraction, np.column_stack([fraction, 1 - fraction])))
    assert both.config_.weight_decay == pytest.approx(one.config_.weight_decay, rel=0.01)


def test_linear_effect_is_exact_throughout_a_heavy_tail():
    rng = np.random.default_rng(0)
    X = rng.lognormal(0, 1.5, size=(500, 1))
    regressor = fit_regressor(X, 3 * X[:, 0] + 0.1 * rng.normal(size=500))
    tail = X.max() * np.array([0.5, 1, 3, 8])
    assert regressor.predict(tail[:, None]) == pytest.approx(3 * tail, rel=0.05)
