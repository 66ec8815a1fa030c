"""The regressors, and the mixin on skorch's."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from released_objects import CrashCallback, SimulatedCrash
from scipy import sparse
from sklearn.datasets import make_friedman1
from sklearn.linear_model import LinearRegression
from skorch import NeuralNetRegressor
from skorch.callbacks import EpochScoring
from torch import nn

from leitnerskl import (
    BaseSchedule,
    CurriculumSchedule,
    DataScheduleMixin,
    ElasticWeightConsolidation,
    InfoBatchSchedule,
    LeitnerSchedule,
    ScheduleDisplay,
    ScheduledMLPRegressor,
    ScheduledNetRegressor,
    compare_schedules,
)

SCHEDULES = ["leitner", "curriculum", "infobatch", "random", "none"]
X_ALL, y_ALL = make_friedman1(4000, 6, noise=0.5, random_state=0)
X, y, X_TEST, y_TEST = X_ALL[:2000], y_ALL[:2000], X_ALL[2000:], y_ALL[2000:]


class MixinRegressor(DataScheduleMixin, NeuralNetRegressor):
    pass


class AllSamples(BaseSchedule):
    def select(self, clock, rng):
        return np.arange(clock.n_rows), None


def build_mlp(**params):
    return ScheduledMLPRegressor(**{"hidden_layer_sizes": 32, "random_state": 0, **params})


def build_module(n_outputs=1):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 32), nn.ReLU(), nn.Linear(32, n_outputs))


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_each_schedule_learns(schedule):
    regressor = build_mlp(data_schedule=schedule).fit(X, y)
    assert regressor.score(X_TEST, y_TEST) > 0.95
    regressor.set_params(max_epochs=12).fit(X, y)
    assert (regressor.n_passes_ < 12) == (schedule != "none")


@pytest.mark.parametrize(("shift", "scale"), [(1e9, 1), (0, 1e-200), (-5, 1e200)])
def test_predictions_follow_the_units_of_y(shift, scale):
    expected = build_mlp(max_epochs=2).fit(X, y).predict(X_TEST)
    actual = build_mlp(max_epochs=2).fit(X, shift + scale * y).predict(X_TEST)
    assert_allclose((actual - shift) / scale, expected, atol=0.01)


def test_targets_of_different_scales_are_learned_alike():
    targets = np.column_stack([1e6 * y_ALL, 1e-6 * X_ALL[:, 0], np.full(4000, 0.1)])
    predicted = build_mlp().fit(X, targets[:2000]).predict(X_TEST)
    errors = (predicted - targets[2000:])[:, :2].std(axis=0) / targets[:, :2].std(axis=0)
    assert (errors < 0.3).all() and (predicted[:, 2] == 0.1).all()


@pytest.mark.parametrize("convert", [list, pd.Series, pd.DataFrame, lambda y: y.astype(object)])
def test_containers_of_y_give_the_same_model_and_keep_their_shape(convert):
    predicted = build_mlp(max_epochs=1).fit(X, given := convert(y)).predict(X)
    assert predicted.shape == np.shape(given)
    assert_array_equal(predicted.ravel(), build_mlp(max_epochs=1).fit(X, y).predict(X))


def test_raw_frame_with_many_levels_is_learned():
    rng = np.random.default_rng(0)
    levels = rng.integers(100, size=4000)
    frame = pd.DataFrame({"level": [f"l{i}" for i in levels], "x": X_ALL[:, 0]})
    target = rng.normal(size=100)[levels] + frame["x"]
    frame.loc[::20, "x"] = np.nan
    assert build_mlp().fit(frame[:3000], target[:3000]).score(frame[3000:], target[3000:]) > 0.9


@pytest.mark.parametrize("is_flat", [False, True])
def test_net_regressor_takes_a_column_or_a_vector_of_outputs(is_flat):
    module = build_module().append(nn.Flatten(0)) if is_flat else build_module()
    assert ScheduledNetRegressor(module, random_state=0).fit(X, y).score(X_TEST, y_TEST) > 0.85


def test_wrong_number_of_outputs_is_named():
    with pytest.raises(ValueError, match="each of the 1 targets"):
        ScheduledNetRegressor(build_module(2)).fit(X, y)


@pytest.mark.statistical
@pytest.mark.parametrize("cls", [LeitnerSchedule, InfoBatchSchedule])
def test_importance_weights_remove_the_bias_of_skewed_noise(cls):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(20_000, 3))
    target = 4 * features[:, 0] + 10.0 * (rng.random(len(features)) < 0.05)

    def compute_bias(debias):
        # Both schedules then skip samples until the end.
        options = {"leniency": 1} if cls is LeitnerSchedule else {"full_at": 1}
        regressor = build_mlp(data_schedule=cls(debias=debias, **options), max_epochs=8)
        return regressor.fit(features, target).predict(features).mean() - target.mean()

    assert abs(compute_bias(True)) < 0.1 and compute_bias(False) > 0.2


def test_one_small_residual_does_not_skip_a_sample():
    assert build_mlp(max_epochs=3).fit(X, y).history_[:, "n_rows"] == [len(y)] * 3


def test_report_ranks_outliers():
    corrupted = pd.Series(y + 15 * (np.arange(len(y)) < 20), index=np.arange(len(y)) + 7)
    report = build_mlp().fit(X, corrupted).sample_report()
    assert set(report.nlargest(20, "relative_error").index) == set(range(7, 27))


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (np.where(np.arange(2000) == 5, np.nan, y), "NaN or infinity in row 5"),
        ([None, *y[1:]], "NaN or infinity in row 0"),
        (pd.Series([1, None] * 1000, dtype="Int64"), "NaN or infinity in row 1"),
        (np.array(["a", "b"] * 1000), "numeric for regression"),
        (pd.Series(pd.date_range("2020", periods=2000)), "times"),
        (y[1:], "inconsistent numbers"),
        (sparse.csr_array(y[:, None]), "[Ss]parse"),
    ],
)
def test_bad_y_is_named(target, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build_mlp().fit(X, target)


def test_changed_targets_are_refused_and_change_nothing():
    frame = pd.DataFrame({"a": y, "b": -y})
    regressor = build_mlp(max_epochs=1, warm_start=True).fit(X, frame)
    expected = regressor.predict(X)
    for method in (regressor.fit, regressor.partial_fit):
        with pytest.raises(ValueError, match="1 targets"):
            method(X, y)
        with pytest.raises(ValueError, match="the columns"):
            method(X, frame[["b", "a"]])
    assert_array_equal(regressor.predict(X), expected)


@pytest.mark.parametrize(
    ("params", "name"),
    [
        ({"data_schedule": "rbf"}, "RbFSchedule"),
        ({"data_schedule": AllSamples()}, "AllSamples"),
        ({"data_schedule": LeitnerSchedule(rest_leeches=True)}, "rest_leeches"),
        ({"data_schedule": LeitnerSchedule.classic()}, "grading"),
        ({"callbacks": [ElasticWeightConsolidation()]}, "ElasticWeightConsolidation"),
    ],
)
def test_option_that_needs_classes_is_refused_by_name(params, name):
    with pytest.raises(ValueError, match=f"{name}.* needs one class"):
        build_mlp(**params).fit(X, y)


@pytest.mark.parametrize("scorer", [None, LinearRegression(), "self_paced", lambda X, y: y])
def test_curriculum_takes_an_outlier_as_hardest(scorer):
    schedule = CurriculumSchedule(scorer)
    regressor = build_mlp(data_schedule=schedule, max_epochs=3).fit(X, np.append(100, y[1:]))
    assert regressor.sample_report()["difficulty"].argmax() == 0


def test_partial_fit_learns_from_a_first_chunk_with_a_constant_target():
    regressor = build_mlp().partial_fit(X[:100], np.zeros(100))
    for _ in range(40):
        regressor.partial_fit(X, 1000 * y)
    assert regressor.score(X_TEST, 1000 * y_TEST) > 0.8


def test_validation_scores_are_in_the_units_of_y():
    params = {"scoring": "neg_mean_absolute_error", "callbacks": [EpochScoring(None, name="own")]}
    regressor = build_mlp(max_epochs=3, **params).fit(X, y, X_val=X_TEST, y_val=y_TEST)
    record, r2 = regressor.history_[-1], regressor.score(X_TEST, y_TEST)
    error = np.abs(regressor.predict(X_TEST) - y_TEST).mean()
    assert_allclose([record[k] for k in ("valid_score", "valid_r2", "own")], [-error, r2, r2], 1e-4)


def test_pickled_regressor_predicts_alike():
    regressor = build_mlp(max_epochs=2).fit(X, y)
    assert_array_equal(pickle.loads(pickle.dumps(regressor)).predict(X), regressor.predict(X))


def test_resumed_fit_equals_an_uninterrupted_one(tmp_path, monkeypatch):
    regressor = build_mlp(max_epochs=5, callbacks=[CrashCallback()], checkpoint_dir=tmp_path)
    with monkeypatch.context() as patch:
        patch.setenv("CRASH_IN_EPOCH", "4")
        with pytest.raises(SimulatedCrash):
            regressor.fit(X, y)
    resumed = regressor.fit(X, y).predict(X)
    assert len(list(tmp_path.iterdir())) == 1
    assert_array_equal(resumed, regressor.set_params(checkpoint_dir=None).fit(X, y).predict(X))


def test_schedules_are_compared_and_plotted():
    options = {"budgets": [1, 2], "rates": [0.01, 0.02], "cv": 2, "verbose": False}
    result = compare_schedules(build_mlp(), X[:300], y[:300], **options)
    assert set(result.summary.index) == set(SCHEDULES) and result.score_name == "r2"
    regressor = build_mlp(max_epochs=3, validation_fraction=0.1).fit(X, y)
    for kind in ("rows", "score", "boxes", "map"):
        display = ScheduleDisplay.from_estimator(regressor, kind=kind, ax=Figure().subplots())
        assert display.ax_.has_data()


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_mixin_schedules_a_skorch_regressor(schedule):
    features, target = np.float32(X - 0.5), np.float32(y[:, None] / 5 - 3)
    options = {"optimizer": torch.optim.Adam, "max_epochs": 15, "batch_size": 32, "verbose": 0}
    net = MixinRegressor(build_module(), data_schedule=schedule, **options).fit(features, target)
    assert net.score(features, target) > 0.85
    assert (net.n_passes_ < 15) == (schedule != "none")
