"""Classifiers whose y is an indicator matrix."""

import pickle

import numpy as np
import pandas as pd
import pytest
import transformers
from helpers import build_mlp, build_net, parametrize_estimators
from numpy.testing import assert_allclose, assert_array_equal
from released_objects import SAMPLE_DIRECTORY, make_texts
from scipy import sparse
from scipy.special import expit
from sklearn.metrics import f1_score
from sklearn.model_selection import cross_val_score
from torch import nn

from leitnerskl import ScheduledTransformerClassifier, compare_schedules

X = np.random.default_rng(0).normal(size=(1500, 4)).astype(np.float32)
Y = (X[:, :3] > [0, 0.5, 1]).astype(int)
NAMES = ["b", "a", "c"]


@parametrize_estimators
@pytest.mark.parametrize("schedule", ["leitner", "curriculum", "infobatch", "random", "none"])
def test_each_schedule_learns(build_estimator, schedule):
    clf = build_estimator(data_schedule=schedule, max_epochs=12, batch_size=32).fit(X, Y)
    predicted = clf.predict(X)
    assert f1_score(Y, predicted, average="macro") > 0.93
    assert_array_equal(predicted, clf.predict_proba(X) > 0.5)
    assert (clf.n_passes_ < 12) == (schedule != "none")


@pytest.mark.parametrize(
    "given",
    [
        Y.tolist(),
        Y.astype(bool),
        Y.astype(float),
        sparse.csc_matrix(Y),
        sparse.coo_array(Y),
        pd.DataFrame(Y, columns=NAMES),
        pd.DataFrame(Y).astype("boolean"),
    ],
)
def test_containers_give_the_same_model_which_pickles(given):
    clf = pickle.loads(pickle.dumps(build_mlp().fit(X, given)))
    expected = build_mlp().fit(X, Y)
    assert_array_equal(clf.predict_proba(X), expected.predict_proba(X))
    assert_array_equal(clf.predict(X), expected.predict(X))


def test_classes_are_the_columns_names_or_indices():
    assert build_mlp().fit(X, pd.DataFrame(Y, columns=NAMES)).classes_.tolist() == NAMES
    assert build_mlp().fit(X, Y).classes_.tolist() == [0, 1, 2]


def test_constant_labels_are_predicted():
    given = np.column_stack([Y, np.zeros(len(Y), int), np.ones(len(Y), int)])
    assert_array_equal(build_mlp().fit(X, given).predict(X)[:, 3:], given[:, 3:])


@pytest.mark.statistical
@pytest.mark.parametrize("schedule", ["leitner", "infobatch"])
def test_rare_labels_keep_their_rates(schedule):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(30_000, 4))
    labels = rng.random(features.shape) < expit(3 * features - 6)
    clf = build_mlp(data_schedule=schedule, max_epochs=10).fit(features, labels)
    assert clf.n_passes_ < clf.n_iter_
    assert_allclose(clf.predict_proba(features).mean(axis=0), labels.mean(axis=0), rtol=0.1)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (np.where(np.arange(1500)[:, None] == 4, np.nan, Y), "NaN in row 4"),
        (2 * Y, "indicator matrix of 0 and 1; got 2"),
        (np.where(Y, "yes", "no"), "indicator matrix"),
        ([[1], [0, 2]] * 750, "MultiLabelBinarizer"),
        (Y[1:], "inconsistent numbers"),
    ],
)
def test_bad_y_is_named(given, message):
    with pytest.raises(ValueError, match=message):
        build_mlp().fit(X, given)


def test_a_fitted_model_refuses_another_kind_of_y():
    clf = build_mlp(warm_start=True).partial_fit(X, Y)
    for method in (clf.fit, clf.partial_fit):
        with pytest.raises(ValueError, match="2 targets"):
            method(X, Y[:, :2])
        with pytest.raises(ValueError, match="takes as y a multilabel"):
            method(X, Y[:, 0])
    clf.set_params(warm_start=False).fit(X, Y[:, 0])
    assert pickle.loads(pickle.dumps(clf)).predict(X).shape == (len(X),)
    with pytest.raises(ValueError, match="takes as y one label"):
        clf.partial_fit(X, Y)


def test_class_weight_and_a_final_sigmoid_are_refused():
    with pytest.raises(ValueError, match="class_weight needs one class"):
        build_mlp(class_weight="balanced").fit(X, Y)
    with pytest.raises(ValueError, match="logits"):
        build_net(module=nn.Sequential(nn.Linear(4, 3), nn.Sigmoid())).fit(X, Y)


def test_report_ranks_wrong_label_sets_first():
    noisy = np.where(np.arange(len(Y))[:, None] < 10, 1 - Y, Y)
    report = build_mlp(max_epochs=20).fit(X, noisy).sample_report()
    assert set(report.nsmallest(10, "label_quality").index) == set(range(10))


def test_scorers_early_stopping_and_comparisons_work():
    clf = build_mlp(early_stopping=True, scoring="f1_micro", max_epochs=20, lr=0.03)
    assert cross_val_score(clf, X, Y, scoring="roc_auc", cv=2, error_score="raise").min() > 0.95
    options = {"budgets": [1, 2], "rates": [0.01, 0.02], "cv": 2, "verbose": False}
    result = compare_schedules(build_mlp(), X[:200], sparse.csr_array(Y[:200]), **options)
    assert "rbf" not in result.summary.index and len(result.table) == 20


def test_text_exports_to_a_multilabel_pipeline(tmp_path):
    texts, labels = make_texts(90)
    frame = pd.DataFrame({"b": labels != labels[0], "a": labels != labels[1]})
    clf = ScheduledTransformerClassifier(SAMPLE_DIRECTORY / "tiny_bert", lr=0.01, random_state=0)
    clf.fit(texts, frame).save_pretrained(tmp_path)
    pipeline = transformers.pipeline("text-classification", str(tmp_path), top_k=None)
    scores = [{each["label"]: each["score"] for each in row} for row in pipeline(list(texts[:5]))]
    assert_allclose(pd.DataFrame(scores)[["b", "a"]], clf.predict_proba(texts[:5]), atol=1e-4)
    assert clf.history_[-1, "train_loss"] < clf.history_[0, "train_loss"]
