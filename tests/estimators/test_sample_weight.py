"""sample_weight and class_weight."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_predictions, build_mlp, make_blobs, parametrize_estimators
from numpy.testing import assert_allclose, assert_array_equal

X, y = make_blobs()
WEIGHT = np.random.default_rng(0).uniform(0.1, 3, len(y))


@pytest.mark.slow
@pytest.mark.statistical
@parametrize_estimators
@pytest.mark.parametrize("schedule", ["leitner", "curriculum", "none"])
def test_sample_weight_matches_repeated_samples_on_average(build_estimator, schedule):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=500)
    features = rng.normal(size=(500, 2)) + labels[:, None]
    # The weights depend on the label and on a feature, so a shifted intercept cannot pass.
    repeats = np.where((labels == 1) == (features[:, 0] > 0.5), 1, 4) * (1 + labels)

    def compute_mean_probability(*arguments):
        budget = {"max_epochs": None, "max_passes": 6000 / len(arguments[1]), "batch_size": 64}
        clfs = [
            build_estimator(2, data_schedule=schedule, random_state=i, **budget) for i in range(3)
        ]
        fits = [clf.fit(*arguments) for clf in clfs]
        return np.mean([clf.predict_proba(features)[:, 1] for clf in fits], axis=0)

    repeated = compute_mean_probability(features.repeat(repeats, axis=0), labels.repeat(repeats))
    weighted_gap = np.abs(compute_mean_probability(features, labels, repeats) - repeated).mean()
    unweighted_gap = np.abs(compute_mean_probability(features, labels) - repeated).mean()
    assert weighted_gap < 0.05 < 0.15 < unweighted_gap


@parametrize_estimators
def test_uniform_sample_weight_equals_no_sample_weight(build_estimator):
    assert_same_predictions(
        build_estimator().fit(X, y, np.ones(len(y))), build_estimator().fit(X, y), X
    )


@parametrize_estimators
@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_sample_weight_is_scale_invariant(build_estimator, scale):
    expected = build_estimator().fit(X, y, WEIGHT).predict_proba(X)
    assert_allclose(
        build_estimator().fit(X, y, scale * WEIGHT).predict_proba(X), expected, atol=1e-5
    )


@parametrize_estimators
@pytest.mark.parametrize(
    "params", [{}, {"data_schedule": "curriculum"}, {"early_stopping": True}], ids=str
)
def test_zero_weight_samples_are_excluded(build_estimator, params):
    features, labels, weight = X.copy(), y.copy(), WEIGHT.copy()
    features[::5], labels[::5], weight[::5] = 1e6, 9, 0
    is_kept = weight > 0
    clf = build_estimator(**params).fit(features, labels, weight)
    without = build_estimator(**params).fit(X[is_kept], y[is_kept], weight[is_kept])
    assert_same_predictions(clf, without, X)
    assert clf.n_passes_ == without.n_passes_


@parametrize_estimators
def test_zero_weight_samples_have_missing_values_in_report(build_estimator):
    table = pd.DataFrame(X, index=np.arange(len(y))[::-1] * 10)
    report = build_estimator().fit(table, y, np.arange(len(y)) % 5 > 0).sample_report()
    assert report.index.equals(table.index)
    assert_array_equal(report["n_reviews"] == 0, np.arange(len(y)) % 5 == 0)
    assert_array_equal(report["label_quality"].isna(), np.arange(len(y)) % 5 == 0)


@parametrize_estimators
def test_input_arrays_are_not_modified(build_estimator):
    weight, difficulty = WEIGHT.copy(), WEIGHT.copy()
    build_estimator(class_weight={0: 2}, data_schedule="curriculum").fit(X, y, weight, difficulty)
    assert_array_equal([weight, difficulty], [WEIGHT, WEIGHT])


@parametrize_estimators
def test_class_weight_multiplies_sample_weight(build_estimator):
    names = np.array(["a", "b", "c"])[y]
    clf = build_estimator(class_weight={"a": 4, "c": 0.5}).fit(X, names, WEIGHT)
    assert_same_predictions(
        clf, build_estimator().fit(X, names, WEIGHT * np.array([4, 1, 0.5])[y]), X
    )


def test_balanced_class_weight_equalizes_class_totals():
    labels = np.arange(400) % 10 == 0
    clf = build_mlp(class_weight="balanced", data_schedule=None).fit(np.zeros((400, 1)), labels)
    assert_allclose(clf.predict_proba([[0]]), 0.5, atol=0.05)


@parametrize_estimators
@pytest.mark.parametrize("weight", [-WEIGHT, 0 * WEIGHT, WEIGHT[1:], np.nan * WEIGHT, "heavy", 2])
def test_invalid_sample_weight_is_rejected(build_estimator, weight):
    with pytest.raises(ValueError, match="sample_weight"):
        build_estimator().fit(X, y, weight)


@pytest.mark.parametrize("class_weight", [{"0": 2}, {0: -1}, {0: 0, 1: 0, 2: 0}])
def test_invalid_class_weight_is_rejected(class_weight):
    with pytest.raises(ValueError, match="class_weight"):
        build_mlp(class_weight=class_weight).fit(X, y)
