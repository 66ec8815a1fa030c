"""The resolved hyperparameters."""

import dataclasses
import pickle

import pytest
import torch
from helpers import assert_same_predictions, parametrize_estimators
from released_objects import make_table
from sklearn.base import clone

from leitnerskl import LeitnerSchedule, ScheduledMLPClassifier, ScheduledMLPRegressor, WhitenedAdamW

X, y = make_table()


def test_config_is_what_the_optimizer_got_and_survives_a_pickle():
    classifier = ScheduledMLPClassifier(4, lr_schedule=None, weight_decay=0.25).fit(X, y)
    config, (group,) = classifier.config_, classifier.net_.optimizer_.param_groups
    assert (config.lr, config.weight_decay) == (group["lr"], 0.25) == (classifier.lr_, 0.25)
    assert config.batch_size == classifier.batch_size_
    assert config.max_passes == pytest.approx(classifier.n_passes_, abs=0.02)
    assert "auto" not in repr(config)
    assert pickle.loads(pickle.dumps(classifier)).config_ == config
    with pytest.raises(dataclasses.FrozenInstanceError):
        config.lr = 1


def test_config_holds_no_callable_of_the_user():
    options = {"optimizer": torch.optim.RMSprop, "lr_schedule": lambda progress: 1}
    config = ScheduledMLPClassifier(4, max_passes=1, **options).fit(X, y).config_
    assert (config.optimizer, config.lr_schedule) == ("custom", "custom")
    assert (config.max_epochs, config.max_passes, config.weight_decay) == (None, 1, None)


@pytest.mark.parametrize(
    "names",
    ["lr", "batch_size", "max_epochs max_passes", "optimizer", "lr_schedule", "mixed_precision"],
)
@parametrize_estimators
def test_passing_back_a_resolved_value_gives_the_same_model(build_estimator, names):
    expected = build_estimator(max_epochs=None, lr="auto").fit(X, y)
    params = {name: getattr(expected.config_, name) for name in names.split()}
    assert_same_predictions(clone(expected).set_params(**params).fit(X, y), expected, X)


def test_passing_back_the_decay_schedule_and_optimizer_class_gives_the_same_model():
    X, y = make_table(1500)
    expected = ScheduledMLPClassifier(random_state=0).fit(X, y)
    config = expected.config_
    schedule = LeitnerSchedule(leniency=config.leniency, min_batches=config.min_batches)
    params = {"weight_decay": config.weight_decay, "optimizer": WhitenedAdamW}
    actual = clone(expected).set_params(data_schedule=schedule, **params).fit(X, y)
    assert_same_predictions(actual, expected, X)
    assert expected.n_iter_ > expected.n_passes_ + 1


@pytest.mark.parametrize(
    ("params", "changed"),
    [
        ({"lr": 0.001}, "lr"),
        ({"max_passes": 0.5}, "max_passes"),
        ({"weight_decay": 0.1}, "weight_decay max_weight_decay"),
        ({"optimizer": "adamw"}, "optimizer optimizer_options"),
        # The threshold is a standard error, in units of a step.
        ({"batch_size": 8}, "batch_size input_shrinkage"),
        ({"data_schedule": "none"}, ""),
        ({"data_schedule": LeitnerSchedule(leniency=2)}, "leniency"),
    ],
    ids=str,
)
def test_one_parameter_changes_one_thing(params, changed):
    default, actual = (
        vars(ScheduledMLPClassifier(4, **each).fit(X, y).config_) for each in ({}, params)
    )
    assert {name for name in default if actual[name] != default[name]} == set(changed.split())


def test_regression_skips_samples_only_where_that_saves_time():
    X, _ = make_table(2000)
    budget = ScheduledMLPRegressor(random_state=0).fit(X, X[:, 0])
    assert set(budget.history_[:-1, "n_rows"]) == {2000}
    assert clone(budget).set_params(max_epochs=10).fit(X, X[:, 0]).n_passes_ < 9
