"""Damped importance weights: the schedule's predicted classes and the resulting gradient."""

import pickle

import numpy as np
import pytest
import torch
from helpers import MixinBinaryNet, MixinNet, build_mlp, make_blobs, parametrize_estimators
from numpy.testing import assert_allclose
from torch import nn

from leitnerskl import BaseSchedule, Favourites, LeitnerSchedule


class FixedDamping(BaseSchedule):
    """Derives each sample's predicted class and interval from its index."""

    def __init__(self, y=None, scale=1):
        self.y = y
        self.scale = scale

    def select(self, clock, rng):
        sample_indices = np.arange(clock.n_rows)
        predicted_class, interval = self.favourites(sample_indices)
        return sample_indices, np.where(predicted_class == self.y, np.abs(interval), 1)

    def favourites(self, sample_indices):
        return Favourites(sample_indices // 2 % 2, self.scale * 2.0 ** (sample_indices % 5))


@pytest.mark.parametrize(
    ("net_class", "n_outputs", "activation", "criterion"),
    [
        (MixinNet, 2, nn.Identity(), nn.CrossEntropyLoss),
        (MixinNet, 2, nn.Softmax(1), nn.NLLLoss),
        (MixinBinaryNet, 1, nn.Identity(), nn.BCEWithLogitsLoss),
        (MixinBinaryNet, 1, nn.Sigmoid(), nn.BCELoss),
    ],
)
def test_binary_damping_equals_logit_offset_of_predicted_class(
    net_class, n_outputs, activation, criterion
):
    """This is local case-control sampling, whose loss is unbiased."""
    X, y = make_blobs(60, 2)
    torch.manual_seed(0)
    layer = nn.Linear(4, n_outputs)
    logits = nn.functional.pad(layer(torch.tensor(X)), (2 - n_outputs, 0))
    predicted_class, interval = map(torch.tensor, FixedDamping().favourites(np.arange(60)))
    offsets = nn.functional.one_hot(predicted_class) * interval.log().float()[:, None]
    nn.functional.cross_entropy(logits - offsets, torch.tensor(y)).backward()
    expected = layer.weight - layer.weight.grad

    options = {"train_split": None, "max_epochs": 1, "batch_size": -1, "lr": 1, "verbose": 0}
    net = net_class(
        nn.Sequential(layer, activation),
        criterion=criterion,
        data_schedule=FixedDamping(y),
        **options,
    )
    net.fit(X, y.astype(np.float32) if net_class is MixinBinaryNet else y)
    torch.testing.assert_close(net.module_[0].weight, expected)


@pytest.mark.parametrize("scale", [0.5, -1])
def test_interval_below_one_is_rejected(scale):
    X, y = make_blobs(60, 2)
    with pytest.raises(ValueError, match=r"FixedDamping\.favourites must return"):
        build_mlp(data_schedule=FixedDamping(y, scale)).fit(X, y)


@parametrize_estimators
@pytest.mark.parametrize("n_samples", [1000, 5000])
def test_default_is_damped_at_any_size(build_estimator, n_samples):
    def fit_predict_proba(debias):
        X, y = make_blobs(n_samples)
        clf = build_estimator(data_schedule=LeitnerSchedule(debias=debias), weight_decay=0.1)
        return clf.fit(X, y).predict_proba(X)

    for undamped in ("late", "always"):
        assert not np.array_equal(fit_predict_proba(True), fit_predict_proba(undamped))


@pytest.mark.slow
@pytest.mark.statistical
@pytest.mark.parametrize("balance", [False, True])
def test_probabilities_are_unbiased_at_half_progress(balance):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30_000, 2))
    true_proba = 1 / (1 + np.exp(3.5 - 3 * X[:, 0]))
    y = rng.random(len(X)) < true_proba
    odds = true_proba / (1 - true_proba) * ((1 - y.mean()) / y.mean() if balance else 1)

    def compute_error(debias):
        # The learning rate is zero from progress 0.5, before the late weights apply.
        clf = build_mlp(
            data_schedule=LeitnerSchedule(debias=debias),
            max_epochs=12,
            lr_schedule=lambda progress: max(0, 1 - 2 * progress),
            class_weight="balanced" if balance else None,
        )
        return np.abs(clf.fit(X, y).predict_proba(X)[:, 1] - odds / (1 + odds)).mean()

    assert compute_error(True) < min(0.015, compute_error("late") / 2)


def test_subnormal_sample_weight_does_not_overflow():
    X, y = make_blobs(6000)
    weight = np.where(np.arange(len(y)) % 7, 1, 1e-45)
    assert build_mlp().fit(X, y, weight).score(X, y) > 0.9


def test_module_may_have_outputs_for_absent_classes():
    X, y = make_blobs(6000)
    torch.manual_seed(0)
    options = {"criterion": nn.CrossEntropyLoss, "train_split": None, "verbose": 0}
    net = MixinNet(nn.Linear(4, 300), lr=0.5, max_epochs=3, **options).fit(X, y)
    assert net.score(X, y) > 0.9 and net.n_passes_ < 2.5


def test_pickled_skorch_net_does_not_leak_labels_through_predicted_classes():
    X, y = make_blobs(6000)
    options = {"criterion": nn.CrossEntropyLoss, "train_split": None, "verbose": 0}
    net = MixinNet(nn.Linear(4, 3), lr=0.5, max_epochs=3, **options).fit(X, y)
    attributes = vars(pickle.loads(pickle.dumps(net)).data_schedule_).values()
    arrays = [values for values in attributes if np.shape(values) == y.shape]
    assert arrays
    assert all(np.mean(values == y) < 0.6 for values in arrays)


@pytest.mark.statistical
def test_fit_with_early_stopping_is_damped():
    X, y = make_blobs(6000)
    damped, undamped = (
        build_mlp(data_schedule=LeitnerSchedule(debias=debias), early_stopping=True).fit(X, y)
        for debias in (True, "always")
    )
    assert damped.history_[1, "valid_loss"] != undamped.history_[1, "valid_loss"]
    assert_allclose(damped.history_[-1, "valid_loss"], undamped.history_[-1, "valid_loss"], 0.1)
