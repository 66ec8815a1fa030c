"""A fit either works, or raises an error that names the cause before it trains."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import build_mlp, build_net, make_blobs, parametrize_estimators
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression
from skorch.callbacks import EarlyStopping
from torch import nn

from leitnerskl import (
    CurriculumSchedule,
    InfoBatchSchedule,
    LeitnerSchedule,
    RandomSchedule,
    RbFSchedule,
)

X, y = make_blobs(12)
SCHEDULE_CLASSES = [
    LeitnerSchedule,
    CurriculumSchedule,
    RbFSchedule,
    InfoBatchSchedule,
    RandomSchedule,
]
PARAMETERS = [
    *(
        (build_estimator, name)
        for build_estimator in (build_mlp, build_net)
        for name in build_estimator().get_params(deep=False)
    ),
    *(
        (schedule_class, name)
        for schedule_class in SCHEDULE_CLASSES
        for name in schedule_class().get_params(deep=False)
    ),
]
parametrize_parameters = pytest.mark.parametrize(("owner", "name"), PARAMETERS)
INVALID_VALUES = [-1, -0.5, np.nan, np.inf, 10**400, 1j, b"auto", object(), [None], np.ones((2, 2))]
CANDIDATE_VALUES = [None, True, False, 0, 1, 3, 0.5, 1.0, np.int8(2), np.float32(0.5), (), {}, int]

FLAGS = [True, False]
POSITIVE_INTEGERS = [1, 3, np.int8(2)]
FRACTIONS = [0.5, np.float32(0.5)]
POSITIVE_NUMBERS = [*POSITIVE_INTEGERS, *FRACTIONS, 1.0]
FRACTIONS_OR_ONE = [*FRACTIONS, 1, 1.0]
# The candidates that each parameter accepts. An (owner, name) key overrides a name.
VALID_VALUES = {
    "activation": [],
    "batch_size": POSITIVE_INTEGERS,
    "callbacks": [None, ()],
    "categorical_features": [None, ()],
    "checkpoint_dir": [None],
    "class_weight": [None, {}],
    "criterion": [None],
    "data_schedule": [None],
    "device": [],
    "dropout": [0, *FRACTIONS],
    "early_stopping": FLAGS,
    "gradient_accumulation_steps": POSITIVE_INTEGERS,
    "hidden_layer_sizes": [(), *POSITIVE_INTEGERS],
    "lr": POSITIVE_NUMBERS,
    "lr_schedule": [None],
    "max_epochs": [None, *POSITIVE_INTEGERS],
    "max_passes": [None, *POSITIVE_NUMBERS],
    "mixed_precision": FLAGS,
    "module": [],
    "module_params": [None, {}],
    "num_workers": [0, *POSITIVE_INTEGERS],
    "numeric_encoding": [],
    "optimizer": [],
    "patience": POSITIVE_INTEGERS,
    "random_state": [None, 0, *POSITIVE_INTEGERS],
    "scoring": [None],
    "standardize": FLAGS,
    "validation_fraction": [None, *FRACTIONS],
    "verbose": [*FLAGS, 0, *POSITIVE_INTEGERS],
    "warm_start": FLAGS,
    "weight_decay": [0, *POSITIVE_NUMBERS],
    # Parameters of the schedules.
    "cumulative": FLAGS,
    "debias": FLAGS,
    "drop_fraction": [0, *FRACTIONS],
    "end_fraction": FRACTIONS_OR_ONE,
    "eta": FRACTIONS,
    "first_epoch": [0, 1],
    "fraction": FRACTIONS_OR_ONE,
    "full_at": FRACTIONS_OR_ONE,
    (InfoBatchSchedule, "full_at"): [0, *FRACTIONS_OR_ONE],
    "grading": [],
    "kernel": [],
    "leniency": [0, *POSITIVE_NUMBERS],
    "min_batches": [0, *POSITIVE_INTEGERS],
    "n_boxes": POSITIVE_INTEGERS,
    "order": [],
    "pacing": [int],  # A callable that equals "step".
    "rest_leeches": FLAGS,
    "scorer": [None],
    "stagger": FLAGS,
    "start_fraction": FRACTIONS_OR_ONE,
}


def build_settings(max_examples):
    return settings(derandomize=True, deadline=None, database=None, max_examples=max_examples)


def build_with_parameter(owner, name, value):
    if owner in SCHEDULE_CLASSES:
        return build_mlp(data_schedule=owner(**{name: value}), max_epochs=2)
    return owner(max_epochs=2).set_params(**{name: value})


def assert_rejected(clf, name):
    with pytest.raises((TypeError, ValueError), match=name):
        clf.fit(X, y)
    with pytest.raises(NotFittedError):
        clf.predict(X)


@parametrize_parameters
def test_invalid_value_is_rejected_by_name_before_training(owner, name, backward_calls):
    for value in INVALID_VALUES + ([] if name == "checkpoint_dir" else ["", "Auto", "5"]):
        assert_rejected(build_with_parameter(owner, name, value), name)
    assert not backward_calls


@parametrize_parameters
def test_parameter_accepts_exactly_its_valid_values(owner, name, backward_calls):
    # Compare reprs, because True == 1 == 1.0.
    valid_reprs = set(map(repr, VALID_VALUES.get((owner, name), VALID_VALUES[name])))
    for value in CANDIDATE_VALUES:
        backward_calls.clear()
        clf = build_with_parameter(owner, name, value)
        if repr(value) in valid_reprs:
            assert_allclose(clf.fit(X, y).predict_proba(X).sum(axis=1), 1, rtol=1e-5)
        else:
            assert_rejected(clf, name)
        assert bool(backward_calls) == (repr(value) in valid_reprs), value


@build_settings(150)
@given(
    st.sampled_from([pair for pair in PARAMETERS if pair[1] != "checkpoint_dir"]),
    st.recursive(
        st.floats(max_value=-1e-9) | st.integers(max_value=-1) | st.text("?! é\n\0", max_size=4),
        lambda inner: st.lists(inner, min_size=1) | st.dictionaries(st.none(), inner, min_size=1),
        max_leaves=3,
    ),
)
def test_random_invalid_value_is_rejected_by_name(parameter, value):
    assert_rejected(build_with_parameter(*parameter, value), parameter[1])


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (LeitnerSchedule, "n_boxes", 1000),
        (LeitnerSchedule, "n_boxes", 2.0),
        (RandomSchedule, "fraction", 50),
        (CurriculumSchedule, "scorer", LinearRegression()),
        (build_mlp, "hidden_layer_sizes", (10**6, 10**6)),
        (build_mlp, "hidden_layer_sizes", [8] * 1000),
        (build_mlp, "max_epochs", 10**12),
        (build_mlp, "max_passes", 1e12),
        (build_mlp, "lr", 1e300),
        (build_mlp, "weight_decay", 1e300),
        (build_mlp, "batch_size", 32.0),
        (build_mlp, "validation_fraction", 10),
        (build_mlp, "random_state", 2**32),
        (build_mlp, "data_schedule", LeitnerSchedule),
        (build_mlp, "callbacks", EarlyStopping()),
        (build_mlp, "criterion", "cross_entropy"),
        (build_mlp, "lr_schedule", torch.optim.lr_scheduler.StepLR),
        (build_mlp, "optimizer", torch.optim.SGD([nn.Parameter(torch.ones(1))])),
        (build_mlp, "device", "cuda:99"),
        (build_net, "module", nn.Linear),
    ],
)
def test_excessive_sizes_and_common_mistakes_are_rejected_before_training(
    owner, name, value, backward_calls
):
    assert_rejected(build_with_parameter(owner, name, value), name)
    assert not backward_calls


LABEL_ENCODERS = [
    lambda codes: codes * 7 - 100,
    lambda codes: codes.astype(np.float32),
    lambda codes: codes.astype(np.uint8).tolist(),
    lambda codes: [f"類{code}" for code in codes],
    lambda codes: pd.Series(codes, dtype="Int16"),
    lambda codes: pd.Categorical(codes.astype(str)),
]


@parametrize_estimators
@build_settings(60)
@given(
    n_samples=st.integers(4, 70),
    n_features=st.integers(1, 5),
    n_classes=st.integers(2, 4),
    dtype=st.sampled_from([bool, np.int8, np.uint16, np.int64, np.float32, np.float64]),
    container=st.sampled_from([np.asarray, np.ndarray.tolist, pd.DataFrame, sparse.csc_array]),
    encode_labels=st.sampled_from(LABEL_ENCODERS),
    schedule=st.sampled_from(SCHEDULE_CLASSES),
    batch_size=st.integers(1, 100),
)
def test_any_shape_and_dtype_matches_float32_array_input(
    build_estimator,
    n_samples,
    n_features,
    n_classes,
    dtype,
    container,
    encode_labels,
    schedule,
    batch_size,
):
    values = (
        np.random.default_rng(n_samples).integers(9, size=(n_samples, n_features)).astype(dtype)
    )
    codes = np.arange(n_samples) % n_classes
    params = {"data_schedule": schedule(), "batch_size": batch_size, "max_epochs": 2}
    clf = build_estimator(n_classes, **params).fit(container(values), encode_labels(codes))
    reference = build_estimator(n_classes, **params).fit(values.astype(np.float32), codes)
    proba = clf.predict_proba(container(values))
    assert_allclose(proba, reference.predict_proba(values.astype(np.float32)), atol=1e-3)
    assert_array_equal(
        clf.predict(container(values)), np.asarray(encode_labels(codes))[proba.argmax(1)]
    )
    assert len(clf.sample_report()) == n_samples


@parametrize_estimators
@build_settings(80)
@given(
    st.lists(st.sampled_from([0, 1, 6]), max_size=3),
    st.sampled_from([(), (0,), (5,), (5, 2), (6, 2, 2)]),
)
def test_incompatible_shapes_are_rejected(build_estimator, X_shape, y_shape):
    clf = build_estimator()
    with pytest.raises(ValueError, match=r"sample|array|feature|dim"):
        clf.fit(np.ones(X_shape), np.ones(y_shape, dtype=int))
    assert not hasattr(clf, "n_features_in_")


@parametrize_estimators
def test_integer_regression_target_is_refused_by_a_classifier(build_estimator):
    with pytest.raises(ValueError, match=r"50,000 distinct values.*regressor"):
        build_estimator().fit(np.zeros((50_000, 2)), 7 * np.arange(50_000))
