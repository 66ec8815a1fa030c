"""Raw DataFrames: categories, times and missing values."""

import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from helpers import SCHEDULE_NAMES, assert_same_predictions, build_mlp
from numpy.testing import assert_allclose, assert_array_equal
from released_objects import CrashCallback, SimulatedCrash
from scipy import sparse
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import log_loss

from leitnerskl import ScheduledMLPClassifier


def make_frame(n_samples=1200, seed=0):
    rng = np.random.default_rng(seed)
    city = rng.integers(80, size=n_samples)
    X = pd.DataFrame(
        {
            "amount": rng.normal(size=n_samples).astype(np.float32).astype(float),
            "plan": rng.choice(["free", "solo", "team"], n_samples),
            "city": [f"city {index}" for index in city],
            "rooms": pd.Categorical(rng.choice([30, 10, 20], n_samples)),
            "visits": pd.array(rng.integers(9, size=n_samples), dtype="Int64"),
            "is_new": pd.array(rng.random(n_samples) < 0.5, dtype="boolean"),
            "time": pd.to_datetime(1.7e9 + rng.integers(10**7, size=n_samples), unit="s"),
        }
    )
    y = X["amount"] + 2 * (X["plan"] == "solo") + 2 * (city % 2) - 2 * (X["rooms"] == 20) > 1
    return X.mask(rng.random(X.shape) < 0.02), y


X, y = make_frame()
X_TEST, Y_TEST = make_frame(seed=1)


@pytest.fixture(scope="module")
def fitted():
    return ScheduledMLPClassifier(random_state=0, device="cpu").fit(X, y)


def compute_test_loss(X_train, X_test):
    """Return a mean over seeds, as one fit's loss varies by a tenth."""
    fits = (ScheduledMLPClassifier(random_state=seed).fit(X_train, y) for seed in range(4))
    return np.mean([log_loss(Y_TEST, each.predict_proba(X_test)) for each in fits])


@pytest.fixture(scope="module")
def baseline_loss():
    return compute_test_loss(X, X_TEST)


def test_mixed_frame_is_learned_and_left_unchanged(fitted):
    assert fitted.score(X_TEST, Y_TEST) > 0.9
    pd.testing.assert_frame_equal(X, make_frame()[0])
    assert fitted.is_categorical_.tolist() == [False, True, True, True, False, False, False]
    assert fitted.categories_["plan"].tolist() == ["free", "solo", "team"]


CONVERSIONS = {
    "objects": lambda X: X.astype(object),
    "categories": lambda X: X.astype("category"),
    "level order": lambda X: X.astype({"plan": pd.CategoricalDtype(["x", "team", "solo", "free"])}),
    "floats": lambda X: X.astype(dict.fromkeys(["rooms", "visits", "is_new"], "float32")),
    "nullable": lambda X: X.convert_dtypes(),
    "strings": lambda X: X.astype(dict.fromkeys(["amount", "rooms", "visits", "time"], "str")),
    "time unit": lambda X: X.astype({"time": "datetime64[ms]"}),
    "padding": lambda X: X.assign(plan=" " + X["plan"]),
    "polars": lambda X: pl.DataFrame(X.astype(object).where(X.notna(), None).to_dict("list")),
}


@pytest.mark.parametrize("convert", CONVERSIONS.values(), ids=CONVERSIONS)
def test_dtype_at_predict_changes_nothing(fitted, convert):
    assert_allclose(fitted.predict_proba(convert(X_TEST)), fitted.predict_proba(X_TEST), atol=1e-6)


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(["team", "solo", "free"])])
def test_polars_frame_gives_the_same_model(fitted, dtype):
    frame = CONVERSIONS["polars"](X).cast({"plan": dtype, "rooms": pl.String})
    frame = frame.cast({"rooms": pl.Categorical})
    classifier = ScheduledMLPClassifier(random_state=0, device="cpu").fit(frame, y)
    assert_same_predictions(classifier, fitted, X_TEST)


def test_prediction_does_not_depend_on_the_other_rows(fitted):
    rows = [
        fitted.predict_proba(X_TEST.iloc[[i]].astype(object).infer_objects()) for i in range(60)
    ]
    assert_allclose(np.vstack(rows), fitted.predict_proba(X_TEST[:60]), atol=1e-5)


def test_unseen_levels_are_all_alike(fitted):
    first, second = (X_TEST.assign(city=name, rooms=n) for name, n in [("a", 11), ("z", 99)])
    with pytest.warns(UserWarning, match="'(city|rooms)', 100% of the values were not seen"):
        assert_array_equal(fitted.predict_proba(first), fitted.predict_proba(second))
    with pytest.warns(UserWarning, match="not seen"):
        assert fitted.score(first, Y_TEST) > 0.65


USELESS_COLUMNS = {
    "noise levels": lambda rng: [f"n{i}" for i in rng.integers(300, size=len(X))],
    "identifiers": lambda rng: [f"id{i}" for i in rng.integers(10**12, size=len(X))],
    "missing numbers": lambda rng: np.nan,
    "missing objects": lambda rng: None,
    "missing times": lambda rng: pd.NaT,
    "constant": lambda rng: "a",
}


@pytest.mark.slow
@pytest.mark.statistical
@pytest.mark.parametrize("make_column", USELESS_COLUMNS.values(), ids=USELESS_COLUMNS)
def test_useless_column_does_no_harm(baseline_loss, make_column):
    rng = np.random.default_rng(0)
    loss = compute_test_loss(
        X.assign(extra=make_column(rng)), X_TEST.assign(extra=make_column(rng))
    )
    assert loss < 1.15 * baseline_loss


@pytest.mark.parametrize("later", [1e6, "text", pd.Timestamp("2020-01-01")])
def test_column_that_was_all_missing_is_ignored(later):
    classifier = build_mlp().fit(X.assign(extra=np.nan), y)
    expected = classifier.predict_proba(X.assign(extra=np.nan))
    assert_array_equal(classifier.predict_proba(X.assign(extra=later)), expected)


def test_identifiers_are_not_stored():
    frame = X.assign(email=[f"user{i}@example.org" for i in range(len(X))])
    assert b"example.org" not in pickle.dumps(build_mlp().fit(frame, y))


def test_many_informative_levels_are_learned():
    rng = np.random.default_rng(0)
    levels = rng.integers(1000, size=12_000)
    frame, labels = pd.DataFrame({"item": [f"i{i}" for i in levels]}), rng.integers(3, size=1000)
    classifier = ScheduledMLPClassifier(random_state=0).fit(frame[:10_000], labels[levels[:10_000]])
    assert classifier.score(frame[10_000:], labels[levels[10_000:]]) > 0.97


@pytest.mark.parametrize("period", ["hour", "day_of_week", "month"])
def test_calendar_patterns_carry_over_to_the_future(period):
    times = pd.Series(pd.date_range("2018-01-01", "2025-01-01", periods=7001))
    values = getattr(times.dt, period)
    frame, labels = times.to_frame("time"), values > values.median()
    classifier = ScheduledMLPClassifier(random_state=0).fit(frame[:6000], labels[:6000])
    assert classifier.score(frame[6000:], labels[6000:]) > 0.95


def test_time_zones_dates_and_durations():
    frame = pd.DataFrame(
        {
            "utc": X["time"].dt.tz_localize("UTC"),
            "date": X["time"].dt.date,
            "duration": X["time"] - datetime.datetime(2020, 1, 1),
        }
    )
    classifier = build_mlp().fit(frame, y)
    local = frame.assign(utc=frame["utc"].dt.tz_convert("+09:00"))
    assert_array_equal(classifier.predict_proba(local), classifier.predict_proba(frame))
    with pytest.raises(ValueError, match=r"'utc'.*time zone"):
        classifier.predict(frame.assign(utc=X["time"]))


def test_numbers_with_markers_for_missing_values_stay_numeric():
    markers = np.where(np.arange(len(X)) % 2, "?", "n/a")
    messy = X.assign(amount=X["amount"].astype("str").where(X["amount"].notna(), markers))
    assert_allclose(
        build_mlp().fit(messy, y).predict_proba(messy),
        build_mlp().fit(X, y).predict_proba(X),
        atol=1e-4,
    )


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array, np.ma.masked_invalid])
def test_missingness_in_an_array_is_learned(convert):
    array = np.random.default_rng(0).normal(size=(600, 3))
    labels = np.arange(len(array)) % 3 == 0
    array[labels, 1] = np.nan
    classifier = ScheduledMLPClassifier(random_state=0).fit(convert(array), labels)
    assert classifier.score(convert(array), labels) == 1


@pytest.mark.parametrize("features", [["rooms"], [1], [False, True], np.array([1])])
def test_categorical_features_equal_a_categorical_dtype(features):
    frame = X[["amount", "rooms"]]
    numeric = frame.astype(float)
    classifier = build_mlp(categorical_features=features).fit(numeric, y)
    assert_same_predictions(classifier, build_mlp().fit(frame, y), frame)
    as_numbers = build_mlp(categorical_features=None).fit(frame, y)
    assert_same_predictions(as_numbers, build_mlp().fit(numeric, y), frame)
    from_array = build_mlp(categorical_features=[1]).fit(numeric.to_numpy(), y)
    assert_array_equal(
        from_array.predict_proba(numeric.to_numpy()), classifier.predict_proba(frame)
    )


def test_lists_and_object_arrays_may_hold_strings():
    frame = X[["amount", "plan"]]
    expected = build_mlp().fit(frame, y).predict_proba(frame)
    for table in (frame.to_numpy(), frame.to_numpy().tolist()):
        assert_array_equal(build_mlp().fit(table, y).predict_proba(table), expected)


@pytest.mark.parametrize(
    ("features", "message"),
    [(["town"], "town"), ([7], "7"), ([True], "1 booleans"), ("plan", "list"), (None, "'plan'")],
)
def test_bad_categorical_features_are_named(features, message):
    with pytest.raises(ValueError, match=message):
        build_mlp(categorical_features=features).fit(X, y)


@pytest.mark.parametrize(
    ("frame", "column"),
    [
        (X.assign(amount=np.inf), "amount"),
        (X.assign(amount="much"), "amount"),
        (X.assign(time=5), "time"),
        (X.drop(columns="plan"), "plan"),
        (X.assign(extra=1), "extra"),
    ],
)
def test_bad_column_is_named(fitted, frame, column):
    with pytest.raises(ValueError, match=column):
        fitted.predict(frame)


@pytest.mark.parametrize("schedule", SCHEDULE_NAMES)
def test_each_schedule_trains_on_a_frame(schedule):
    classifier = ScheduledMLPClassifier(32, data_schedule=schedule, random_state=0).fit(X, y)
    assert classifier.score(X_TEST, Y_TEST) > 0.85


def test_pickle_warm_start_and_partial_fit_keep_the_codes(fitted):
    copy = pickle.loads(pickle.dumps(fitted))
    assert_same_predictions(copy, fitted, X_TEST)
    is_team = X["plan"] == "team"
    copy.partial_fit(X[is_team], y[is_team]).set_params(warm_start=True, max_epochs=3).fit(X, y)
    assert copy.score(X_TEST, Y_TEST) > 0.9


def test_resumed_fit_equals_an_uninterrupted_one(tmp_path, monkeypatch):
    classifier = build_mlp(max_epochs=6, callbacks=[CrashCallback()], checkpoint_dir=tmp_path)
    with monkeypatch.context() as patch:
        patch.setenv("CRASH_IN_EPOCH", "4")
        with pytest.raises(SimulatedCrash):
            classifier.fit(X, y)
    assert_same_predictions(classifier.fit(X, y), build_mlp(max_epochs=6).fit(X, y), X)


def test_categorical_dtype_changes_the_checkpoint(tmp_path):
    for dtype in (float, "category"):
        build_mlp(checkpoint_dir=tmp_path).fit(X[["rooms"]].astype(dtype), y)
    assert len(list(tmp_path.iterdir())) == 2


def test_module_takes_raw_numbers_and_gives_their_gradients():
    array, labels = load_breast_cancer(return_X_y=True)
    classifier = ScheduledMLPClassifier(random_state=0, device="cpu").fit(array, labels)
    inputs = torch.tensor(array, dtype=torch.float32, requires_grad=True)
    proba = classifier.net_.module_(inputs).softmax(dim=1)
    assert_allclose(proba.detach(), classifier.predict_proba(array), atol=1e-6)
    (gradient,) = torch.autograd.grad(proba[:, 0].sum(), inputs)
    assert gradient.isfinite().all() and gradient.any()


def test_exported_module_predicts_the_same(fitted, tmp_path):
    inputs = torch.from_numpy(fitted.to_numeric(X_TEST))
    shapes = [{0: torch.export.Dim.DYNAMIC}]
    program = torch.export.export(fitted.net_.module_, (inputs[:8],), dynamic_shapes=shapes)
    torch.export.save(program, tmp_path / "model.pt2")
    proba = torch.export.load(tmp_path / "model.pt2").module()(inputs).softmax(dim=1)
    assert_allclose(proba.detach(), fitted.predict_proba(X_TEST), atol=1e-6)
