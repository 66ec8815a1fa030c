"""partial_fit and warm_start."""

import pickle
from functools import partial

import numpy as np
import pytest
import torch
from helpers import assert_same_predictions, build_mlp, make_blobs, parametrize_estimators
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss
from skorch.callbacks import EarlyStopping, EpochScoring

from leitnerskl import WhitenedAdamW

X, y = make_blobs()
CLASSES = [0, 1, 2]


@parametrize_estimators
def test_partial_fit_runs_one_full_epoch(build_estimator):
    clf = build_estimator(max_epochs=50, max_passes=0.1, early_stopping=True, lr=0.02)
    for _ in range(10):
        clf.partial_fit(X, y, CLASSES)
    assert clf.n_iter_ == clf.n_passes_ == 10
    assert clf.history_[:, ("epoch", "n_rows", "lr")] == [(i + 1, 120, 0.02) for i in range(10)]
    assert clf.score(X, y) > 0.85


@parametrize_estimators
def test_partial_fit_fixes_classes_at_first_call(build_estimator):
    with pytest.raises(ValueError, match="first call"):
        build_estimator().partial_fit(X, y)
    clf = (
        build_estimator()
        .partial_fit(X[:1], ["b"], classes={"c", "a", "b"})
        .partial_fit(X[:2], ["a", "a"])
    )
    assert clf.classes_.tolist() == ["a", "b", "c"]
    assert clf.predict_proba(X).shape == (120, 3)
    with pytest.raises(ValueError, match="'d'"):
        clf.partial_fit(X[:1], ["d"])
    with pytest.raises(ValueError, match="not the same"):
        clf.partial_fit(X[:1], ["a"], classes=["a", "b"])


@pytest.mark.statistical
def test_partial_fit_learns_class_absent_from_first_call():
    clf = build_mlp(lr=0.01).partial_fit(X[y < 2], y[y < 2], CLASSES)
    for _ in range(10):
        clf.partial_fit(X, y)
    assert clf.score(X[y == 2], y[y == 2]) > 0.8


@parametrize_estimators
@pytest.mark.parametrize(
    ("partial_fit_optimizer", "fit_optimizer"),
    # With an optimizer of the user's own, fit selects no features, as partial_fit never does.
    [("auto", partial(torch.optim.AdamW)), (WhitenedAdamW, partial(WhitenedAdamW))],
)
def test_partial_fit_keeps_optimizer_state(build_estimator, partial_fit_optimizer, fit_optimizer):
    options = {"batch_size": 120, "lr": 0.02, "lr_schedule": None, "data_schedule": None}
    incremental = build_estimator(weight_decay=0.1, optimizer=partial_fit_optimizer, **options)
    full_batch = build_estimator(weight_decay=0.1, optimizer=fit_optimizer, **options).fit(X, y)
    for _ in range(3):
        incremental.partial_fit(X, y, CLASSES)
    assert_allclose(incremental.predict_proba(X), full_batch.predict_proba(X), atol=1e-4)


@parametrize_estimators
def test_partial_fit_resumes_after_pickling(build_estimator):
    clf = build_estimator().partial_fit(X, y, CLASSES)
    loaded = pickle.loads(pickle.dumps(clf))
    assert_same_predictions(loaded.partial_fit(X, y), clf.partial_fit(X, y), X)


@parametrize_estimators
def test_partial_fit_after_fit_and_after_optimizer_change(build_estimator):
    clf = build_estimator(optimizer="sgd").fit(X, y)
    loss, passes = log_loss(y, clf.predict_proba(X)), clf.n_passes_
    clf.partial_fit(X, y).set_params(optimizer="adam").partial_fit(X, y)
    assert (clf.n_iter_, clf.n_passes_) == (5, passes + 2)
    assert log_loss(y, clf.predict_proba(X)) < loss


@parametrize_estimators
def test_partial_fit_skips_callbacks_that_need_validation_set(build_estimator):
    callbacks = [
        EpochScoring("accuracy", name="valid_score", lower_is_better=False),
        EpochScoring("accuracy", name="train_score", on_train=True),
        EarlyStopping(monitor="valid_score"),
        EarlyStopping(),
    ]
    record = (
        build_estimator(callbacks=callbacks)
        .partial_fit(X, y, CLASSES)
        .partial_fit(X, y)
        .history_[-1]
    )
    assert record["n_rows"] == 120
    assert "train_score" in record
    assert "valid_score" not in record


def test_class_weight_applies_across_single_class_calls():
    clf = build_mlp(class_weight={1: 4}, lr=0.05, optimizer="sgd", hidden_layer_sizes=())
    clf.partial_fit(np.zeros((2, 1)), [0, 1], [0, 1])
    for step in range(80):
        clf.partial_fit([[0]], [step % 2])
    assert_allclose(clf.predict_proba([[0]])[0, 1], 0.8, atol=0.05)


@parametrize_estimators
def test_partial_fit_rejects_balanced_class_weight(build_estimator):
    with pytest.raises(ValueError, match="balanced"):
        build_estimator(class_weight="balanced").partial_fit(X, y, CLASSES)


@parametrize_estimators
def test_warm_start_keeps_parameters_and_resets_schedules(build_estimator):
    clf = build_estimator(warm_start=True, max_epochs=8, batch_size=8, data_schedule="leitner").fit(
        X, y
    )
    first, (other_X, other_y) = clf.history_, make_blobs(90, seed=1)
    second = clf.fit(other_X, other_y).history_
    assert second[0]["train_loss"] < first[0]["train_loss"] / 2
    assert second[0]["n_rows"] == len(clf.sample_report()) == len(clf.data_schedule_.box_) == 90
    assert second[0]["lr"] > 2 * first[-1]["lr"]
    assert clf.n_iter_ == 8


@parametrize_estimators
def test_fit_without_warm_start_discards_previous_model(build_estimator):
    clf = build_estimator().partial_fit(100 * X[:, :2], y + 1, [1, 2, 3])
    assert_same_predictions(clf.fit(X, y), build_estimator().fit(X, y), X)


@parametrize_estimators
def test_warm_start_keeps_classes_and_feature_count(build_estimator):
    clf = build_estimator(warm_start=True).fit(X, y).fit(X[y < 2], y[y < 2])
    assert_array_equal(clf.classes_, CLASSES)
    with pytest.raises(ValueError, match=r"labels \[3\]"):
        clf.fit(X, y + 1)
    with pytest.raises(ValueError, match="expecting 4 features"):
        clf.fit(X[:, :2], y)


@parametrize_estimators
@pytest.mark.parametrize("random_state", [0, None])
def test_warm_start_reuses_validation_split(build_estimator, random_state):
    clf = build_estimator(warm_start=True, early_stopping=True, random_state=random_state)
    first, second = (clf.fit(X, y).sample_report()["n_reviews"] == 0 for _ in range(2))
    assert first.any()
    assert first.equals(second)
