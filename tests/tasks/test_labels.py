"""The containers, dtypes and values that y may have."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import assert_same_predictions, make_blobs, parametrize_estimators
from numpy.testing import assert_array_equal
from sklearn.exceptions import DataConversionWarning

X, y = make_blobs()


@parametrize_estimators
@pytest.mark.parametrize(
    "labels",
    [
        np.array(["ant", "bee", "cat"])[y],
        np.array(["ant", "bee", "cat"])[y].tolist(),
        pd.Series(np.array(["ant", "bee", "cat"])[y], dtype="string"),
        pd.Categorical.from_codes(2 - y, ["cat", "bee", "ant", "unused"]),
        pd.Series(y + 1, dtype="Int64"),
        pd.Series(y + 1, dtype="category"),
        pd.Series(y + 1, dtype=object),
        np.array([-100, -1, 1])[y],
        y.astype(np.uint8),
        y.astype(np.float32),
        torch.tensor(y),
    ],
)
def test_labels_keep_original_values(build_estimator, labels):
    clf, reference = build_estimator().fit(X, labels), build_estimator().fit(X, y)
    assert clf.classes_.tolist() == np.asarray(labels)[:3].tolist()
    assert_array_equal(clf.predict(X), np.asarray(labels)[:3][reference.predict(X)])
    assert_same_predictions(clf, reference, X)


@parametrize_estimators
@pytest.mark.parametrize("dtype", [bool, "boolean", object, "category"])
def test_boolean_labels_keep_dtype(build_estimator, dtype):
    predicted = build_estimator(2, max_epochs=10).fit(X, pd.Series(y == 0).astype(dtype)).predict(X)
    assert predicted.dtype == bool
    assert np.mean(predicted == (y == 0)) > 0.85


@parametrize_estimators
def test_single_column_label_frame_warns(build_estimator):
    with pytest.warns(DataConversionWarning):
        clf = build_estimator().fit(X, pd.DataFrame({"label": y}))
    assert_same_predictions(clf, build_estimator().fit(X, y), X)


@parametrize_estimators
@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["a", "b", None] * 40, "row 2"),
        (["a", np.nan, "b"] * 40, "row 1"),
        (pd.Series([1, 2, pd.NA] * 40, dtype="Int64"), "row 2"),
        (pd.Categorical(["a", None, "b"] * 40), "row 1"),
        (["a", 1, "b"] * 40, "only numbers or only strings"),
        (X[:, 0], "continuous"),
        (np.eye(3)[y] / 2, "indicator matrix"),
        (np.eye(3)[y, :, None], "dim|1d array"),
        (y[1:], "X has 120, y has 119"),
        (y * 0, "1 class"),
    ],
)
def test_invalid_labels_are_rejected_with_cause(build_estimator, labels, message):
    with pytest.raises(ValueError, match=message):
        build_estimator().fit(X, labels)


@parametrize_estimators
@pytest.mark.parametrize("schedule", ["leitner", "curriculum", "rbf", "infobatch", "none"])
def test_tiny_data_with_singleton_class_trains_without_validation_split(build_estimator, schedule):
    clf = build_estimator(data_schedule=schedule).fit(X[:6], [0, 0, 0, 1, 1, 2])
    assert clf.sample_report()["n_reviews"].min() >= 1
    assert "valid_loss" not in clf.history_[-1]


@parametrize_estimators
def test_singleton_class_stays_in_training_set(build_estimator):
    clf = build_estimator(validation_fraction=0.9).fit(X[:6], [0, 0, 0, 1, 1, 2])
    assert clf.sample_report()["n_reviews"].iloc[5] > 0
