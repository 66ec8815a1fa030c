"""sample_report: label noise detection, per-class thresholds and the index."""

import numpy as np
import pandas as pd
import pytest
from helpers import SCHEDULE_NAMES
from numpy.testing import assert_array_equal
from sklearn.datasets import load_digits
from sklearn.exceptions import NotFittedError
from sklearn.metrics import average_precision_score, f1_score, log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from leitnerskl import LeitnerSchedule, ScheduledMLPClassifier

X, Y_TRUE = load_digits(return_X_y=True)
X = X / 16


def inject_label_noise(noise_rate, y=Y_TRUE):
    rng, class_count = np.random.default_rng(0), y.max() + 1
    is_wrong = rng.random(len(y)) < noise_rate
    return (y + is_wrong * rng.integers(1, class_count, len(y))) % class_count, is_wrong


def make_gaussian_classes(class_sizes, distance, seed=0):
    """Return unit Gaussians whose means are `distance` apart, and their correct labels."""
    y = np.repeat(np.arange(len(class_sizes)), class_sizes)
    features = np.random.default_rng(seed).normal(size=(len(y), max(12, len(class_sizes))))
    features[np.arange(len(y)), y] += distance / np.sqrt(2)
    return features, y


def find_label_issues(features, y, sample_weight=None, **params):
    classifier = ScheduledMLPClassifier(**{"max_epochs": 8, "random_state": 0, **params})
    return classifier.fit(features, y, sample_weight).sample_report()["is_label_issue"].to_numpy()


@pytest.mark.statistical
@pytest.mark.parametrize("schedule", SCHEDULE_NAMES)
def test_wrong_labels_are_found_and_corrected_under_every_schedule(schedule):
    y, is_wrong = inject_label_noise(0.15)
    clf = ScheduledMLPClassifier(64, data_schedule=schedule, max_epochs=15, random_state=0)
    report = clf.fit(X, y).sample_report()
    assert report["given_label"].tolist() == y.tolist()
    assert average_precision_score(is_wrong, -report["label_quality"].fillna(1)) > 0.95
    assert f1_score(is_wrong, report["is_label_issue"]) > 0.85
    assert (report["predicted_label"] == Y_TRUE).loc[is_wrong].mean() > 0.9


@pytest.mark.statistical
def test_wrong_labels_are_found_after_memorization():
    y, is_wrong = inject_label_noise(0.1)
    # The default length and weight decay would prevent memorization.
    clf = ScheduledMLPClassifier(max_epochs=22, weight_decay=0.2, random_state=0).fit(X, y)
    assert clf.score(X, y) > 0.99
    assert f1_score(is_wrong, clf.sample_report()["is_label_issue"]) > 0.75


@pytest.mark.statistical
@pytest.mark.parametrize("max_epochs", [15, None])
def test_clean_labels_are_rarely_flagged(max_epochs):
    assert find_label_issues(X, Y_TRUE, max_epochs=max_epochs).mean() < 0.025


@pytest.mark.slow
@pytest.mark.statistical
@pytest.mark.parametrize("distance", [1, 1.75, 2.5])
@pytest.mark.parametrize(
    "class_sizes",
    [(5940, 60), (2700, 300), (570, 30), (1500, 1500, 90), (*[400] * 9, 60)],
    ids=["1%", "10%", "600 samples", "3 classes", "10 classes"],
)
def test_correct_minority_is_rarely_flagged(class_sizes, distance):
    features, y = make_gaussian_classes(class_sizes, distance)
    assert find_label_issues(features, y)[y == y.max()].mean() < 0.2


@pytest.mark.statistical
@pytest.mark.parametrize(
    "params",
    [
        *({"data_schedule": name} for name in SCHEDULE_NAMES),
        {"max_epochs": None},
        {"max_epochs": 2},
    ],
    ids=str,
)
def test_correct_minority_is_rarely_flagged_under_every_schedule_and_budget(params):
    features, y = make_gaussian_classes((2910, 90), 2)
    assert find_label_issues(features, y, **params)[y == 1].mean() < 0.2


@pytest.mark.statistical
def test_balanced_class_weight_flags_neither_correct_class():
    features, y = make_gaussian_classes((2910, 90), 1.5)
    is_flagged = find_label_issues(features, y, class_weight="balanced")
    assert max(is_flagged[y == 0].mean(), is_flagged[y == 1].mean()) < 0.2


@pytest.mark.statistical
@pytest.mark.parametrize("parameter", ["class_weight", "sample_weight"])
def test_correct_class_of_low_weight_is_rarely_flagged(parameter):
    features, y = make_gaussian_classes((1500, 1500), 2)
    weights = {"class_weight": {0: 30, 1: 1}, "sample_weight": np.where(y == 0, 30, 1)}
    assert find_label_issues(features, y, **{parameter: weights[parameter]})[y == 1].mean() < 0.2


@pytest.mark.parametrize("minority_size", [1, 2, 5])
@pytest.mark.parametrize("class_count", [2, 3, 6])
def test_no_class_is_entirely_flagged(class_count, minority_size):
    features, y = make_gaussian_classes((*[300] * (class_count - 1), minority_size), 4)
    # Duplicates of one sample of class 0, so the model misclassifies all of them.
    features[-minority_size:] = features[0]
    is_flagged = find_label_issues(features, y)
    assert_array_equal(np.unique(y[~is_flagged]), np.arange(class_count))


@pytest.mark.statistical
@pytest.mark.parametrize(
    "class_sizes", [(3800, 200), (2400, 1400, 200), (1600, 1200, 600, 300, 200, 100)]
)
def test_wrong_labels_are_found_in_imbalanced_classes(class_sizes):
    features, y_true = make_gaussian_classes(class_sizes, 5)
    y, is_wrong = inject_label_noise(0.05, y_true)
    is_flagged, is_minority = find_label_issues(features, y), y == y.max()
    assert f1_score(is_wrong, is_flagged) > 0.75
    assert is_flagged[is_minority & is_wrong].mean() > 0.5
    assert is_flagged[is_minority & ~is_wrong].mean() < 0.2


@pytest.mark.statistical
def test_documented_refit_preserves_log_loss_and_average_precision_on_clean_labels():
    features, y = make_gaussian_classes((5700, 300), 2)
    test_features, test_y = make_gaussian_classes((19_000, 1000), 2, seed=1)
    clf = ScheduledMLPClassifier(max_epochs=8, random_state=0).fit(features, y)
    before = clf.predict_proba(test_features)[:, 1]
    sample_weight = np.where(clf.sample_report()["is_label_issue"], 0.5, 1)
    after = clf.fit(features, y, sample_weight).predict_proba(test_features)[:, 1]
    assert log_loss(test_y, after) < 1.05 * log_loss(test_y, before)
    assert average_precision_score(test_y, after) > 0.95 * average_precision_score(test_y, before)


@pytest.mark.statistical
def test_class_absent_from_a_warm_start_does_not_prevent_flags():
    features, y_true = make_gaussian_classes((500, 500, 500), 5)
    clf = ScheduledMLPClassifier(max_epochs=8, warm_start=True, random_state=0)
    y, is_wrong = inject_label_noise(0.05, y_true[:1000])
    report = clf.fit(features, y_true).fit(features[:1000], y).sample_report()
    assert report["is_label_issue"].any()
    assert is_wrong[report["is_label_issue"]].mean() > 0.9


X_INDEX = pd.Index(np.arange(60)[::-1] + 100)
Y_INDEX = pd.Index([f"sample {i // 2}" for i in range(60)])


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    ("features", "y", "expected"),
    [
        (X[:60], pd.Series(Y_TRUE[:60], Y_INDEX), Y_INDEX),
        (X[:60].tolist(), pd.Series(Y_TRUE[:60], Y_INDEX, dtype="category"), Y_INDEX),
        (pd.DataFrame(X[:60], X_INDEX), pd.Series(Y_TRUE[:60], Y_INDEX), X_INDEX),
        (pd.DataFrame(X[:60], X_INDEX), Y_TRUE[:60], X_INDEX),
        (X[:60].tolist(), Y_TRUE[:60].tolist(), pd.RangeIndex(60)),
    ],
    ids=["array, Series", "list, Series", "DataFrame, Series", "DataFrame, array", "lists"],
)
def test_index_comes_from_features_then_from_labels(method, features, y, expected):
    clf = ScheduledMLPClassifier(8, max_epochs=1, random_state=0)
    options = {"classes": range(10)} if method == "partial_fit" else {}
    assert getattr(clf, method)(features, y, **options).sample_report().index.equals(expected)


@pytest.mark.statistical
@pytest.mark.parametrize("resets_index", [False, True])
def test_positional_mask_selects_the_flagged_samples_after_a_pipeline(resets_index):
    y, is_wrong = inject_label_noise(0.1)
    frame = pd.DataFrame(X, index=np.random.default_rng(0).permutation(len(X)) // 2)
    step = FunctionTransformer(lambda data: data.reset_index(drop=True))
    clf = ScheduledMLPClassifier(64, max_epochs=15, random_state=0)
    pipeline = make_pipeline(step if resets_index else StandardScaler(), clf)
    report = pipeline.fit(frame, pd.Series(y, frame.index))[-1].sample_report()
    assert report.index.equals(pd.RangeIndex(len(X)) if resets_index else frame.index)
    selected = frame.assign(is_wrong=is_wrong)[report["is_label_issue"].to_numpy()]
    assert selected["is_wrong"].mean() > 0.8


def test_report_follows_input_order_and_untrained_samples_have_missing_values():
    frame = pd.DataFrame(X[:200], index=[f"sample {i // 2}" for i in range(200)])
    sample_weight = np.arange(200) % 10 > 0
    clf = ScheduledMLPClassifier(16, max_epochs=3, validation_fraction=0.2, random_state=0)
    report = clf.fit(frame, Y_TRUE[:200], sample_weight=sample_weight).sample_report()
    assert report.index.equals(frame.index)
    is_trained = report["n_reviews"].to_numpy() > 0
    assert not is_trained[~sample_weight].any()
    assert is_trained.sum() == pytest.approx(144, abs=6)
    assert report["given_label"][is_trained].tolist() == Y_TRUE[:200][is_trained].tolist()
    assert report[~is_trained][["label_quality", "box"]].isna().all(axis=None)
    assert not report[~is_trained][["is_label_issue", "has_evidence"]].any(axis=None)
    assert (report["n_lapses"] <= report["n_reviews"]).all()


def test_one_misclassification_is_insufficient_evidence():
    clf = ScheduledMLPClassifier(max_passes=0.5, random_state=0).fit(X, inject_label_noise(0.2)[0])
    report = clf.sample_report()
    assert not report["is_label_issue"].any()
    assert report["has_evidence"].equals((report["n_reviews"] == 1) & (report["n_lapses"] == 0))
    assert report["predicted_label"].isna().equals(report["n_reviews"] == 0)


@pytest.mark.statistical
def test_leeches_are_wrong_labels_under_heavy_label_noise():
    y, is_wrong = inject_label_noise(0.4)
    # Adaptive weight decay would suppress the wrong labels by itself.
    clf = ScheduledMLPClassifier(max_passes=20, weight_decay=0.3, random_state=0)
    clf.set_params(data_schedule__rest_leeches=True).fit(X[::2], y[::2])
    assert is_wrong[::2][clf.sample_report()["is_leech"]].mean() > 0.9


@pytest.mark.statistical
@pytest.mark.parametrize("schedule", ["none", "leitner", LeitnerSchedule(rest_leeches=True)])
def test_default_weight_decay_is_robust_to_heavy_label_noise(schedule):
    clf = ScheduledMLPClassifier(data_schedule=schedule, max_passes=20, random_state=0)
    assert clf.fit(X[::2], inject_label_noise(0.4)[0][::2]).score(X[1::2], Y_TRUE[1::2]) > 0.9


def test_sample_report_requires_a_fit():
    with pytest.raises(NotFittedError):
        ScheduledMLPClassifier().sample_report()
