"""A criterion is trained and validated as it is defined, or is refused by name."""

import numpy as np
import pytest
import torch
from helpers import SCHEDULE_NAMES, build_mlp, build_net, make_blobs, parametrize_estimators
from numpy.testing import assert_allclose
from sklearn.metrics import log_loss
from torch import nn

from leitnerskl import ScheduledMLPRegressor

X, y = make_blobs(128)
CLASS_WEIGHT = torch.tensor([1.0, 10, 0.2])
SGD = {"optimizer": "sgd", "lr": 0.02, "data_schedule": "none"}


class FunctionLoss(nn.Module):
    """Hides its reduction and its weights from the estimator."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, outputs, target):
        return self.function(outputs, target)


class TemperatureLoss(nn.Module):
    def __init__(self):
        super().__init__()
        self.temperature, self.weight = nn.Parameter(torch.ones(())), CLASS_WEIGHT.double()

    def forward(self, outputs, target):
        return nn.functional.cross_entropy(outputs / self.temperature, target, self.weight)


class PenalizedModule(nn.Linear):
    def forward(self, x):
        logits = super().forward(x)
        return logits, logits.square().mean()


def compute_penalized_loss(outputs, target):
    logits, penalty = outputs[0], outputs[1].reshape(())
    return nn.functional.cross_entropy(logits, target, CLASS_WEIGHT) + 0.1 * penalty


def build_regressor(**params):
    return ScheduledMLPRegressor(8, max_epochs=3, random_state=0, **params)


CRITERIA = {
    "weighted": nn.CrossEntropyLoss(CLASS_WEIGHT),
    "weighted sum": nn.NLLLoss(CLASS_WEIGHT / 10, reduction="sum"),
    "unreduced": nn.CrossEntropyLoss(CLASS_WEIGHT, reduction="none"),
    "ignored class": nn.CrossEntropyLoss(ignore_index=1),
    "hidden weights": FunctionLoss(nn.CrossEntropyLoss(CLASS_WEIGHT)),
    "hidden sum": FunctionLoss(nn.CrossEntropyLoss(reduction="sum")),
    "trained": TemperatureLoss(),
}


@pytest.mark.parametrize("criterion", CRITERIA.values(), ids=CRITERIA)
def test_accumulation_matches_one_batch(criterion):
    whole, parts = (
        build_mlp(criterion=criterion, batch_size=24 // n, gradient_accumulation_steps=n, **SGD)
        for n in (1, 3)
    )
    expected = whole.fit(X, y, 1.0 + y).predict_proba(X)
    assert_allclose(parts.fit(X, y, 1.0 + y).predict_proba(X), expected, atol=1e-5)
    assert_allclose(parts.history_[:, "train_loss"], whole.history_[:, "train_loss"], rtol=1e-4)


def test_accumulation_and_validation_keep_an_auxiliary_loss():
    params = {"module": PenalizedModule(4, 3), "criterion": FunctionLoss(compute_penalized_loss)}
    whole = build_net(batch_size=24, **params, **SGD).fit(X, y, X_val=X, y_val=y)
    parts = build_net(batch_size=8, gradient_accumulation_steps=3, **params, **SGD).fit(X, y)
    assert_allclose(parts.predict_proba(X), whole.predict_proba(X), atol=1e-5)
    expected = compute_penalized_loss(whole.net_.module_(torch.tensor(X)), torch.tensor(y))
    assert whole.history_[-1, "valid_loss"] == pytest.approx(expected.item(), rel=1e-5)


def test_accumulation_refuses_a_loss_of_the_whole_batch():
    criterion = FunctionLoss(lambda outputs, target: (outputs - target).square().mean().sqrt())
    assert build_regressor(criterion=criterion).fit(X, X[:, 0]).n_iter_ == 3
    with pytest.raises(ValueError, match=r"FunctionLoss.*gradient_accumulation_steps=1"):
        build_regressor(criterion=criterion, gradient_accumulation_steps=2).fit(X, X[:, 0])


@pytest.mark.parametrize("name", ["weighted", "weighted sum", "ignored class", "hidden weights"])
def test_valid_loss_is_the_criterion_of_the_whole_validation_set(name):
    X_val, y_val = make_blobs(9000, seed=1)  # It has several batches.
    clf = build_mlp(criterion=CRITERIA[name]).fit(X, y, X_val=X_val, y_val=y_val)
    expected = CRITERIA[name](torch.tensor(clf.predict_log_proba(X_val)), torch.tensor(y_val))
    assert clf.history_[-1, "valid_loss"] == pytest.approx(expected.item(), rel=1e-4)


@pytest.mark.parametrize("criterion", [nn.L1Loss(), FunctionLoss(nn.L1Loss())])
def test_valid_loss_of_a_regressor_is_its_weighted_criterion(criterion):
    target, weight = 50 + 9 * X[:, 0], 1.0 + y**2
    regressor = build_regressor(criterion=criterion)
    regressor.fit(X, target, X_val=X, y_val=target, sample_weight_val=weight)
    errors = np.abs(regressor.predict(X) - target) / regressor.target_scale_
    expected = np.average(errors, weights=weight)
    assert regressor.history_[-1, "valid_loss"] == pytest.approx(expected, rel=1e-4)


@parametrize_estimators
def test_float64_class_weights_equal_float32_ones(build_estimator):
    first, second = (
        build_estimator(criterion=nn.CrossEntropyLoss(weight)).fit(X, y).predict_proba(X)
        for weight in (CLASS_WEIGHT, CLASS_WEIGHT.double())
    )
    assert_allclose(first, second)


@pytest.mark.parametrize(
    "criterion",
    [
        nn.PoissonNLLLoss(),
        nn.PoissonNLLLoss(log_input=False),
        nn.GaussianNLLLoss(),
        nn.BCEWithLogitsLoss(),
        FunctionLoss(lambda outputs, target: ((outputs - target) / target).abs().mean()),
    ],
)
def test_regressor_refuses_a_criterion_that_centering_would_change(criterion):
    with pytest.raises(ValueError, match=f"criterion={type(criterion).__name__}"):
        build_regressor(criterion=criterion).fit(X, 1.0 + y)


@pytest.mark.parametrize(
    ("criterion", "target"),
    [(nn.MSELoss, y), (nn.BCEWithLogitsLoss, y), (nn.CrossEntropyLoss, X > 1), (nn.BCELoss, X > 1)],
)
def test_classifier_refuses_a_torch_criterion_for_other_outputs(criterion, target):
    with pytest.raises(ValueError, match=f"criterion={criterion.__name__}"):
        build_mlp(criterion=criterion).fit(X, target)


@pytest.mark.parametrize("schedule", SCHEDULE_NAMES)
@pytest.mark.parametrize("tail", [nn.Identity(), nn.Flatten(0)], ids=["column", "flat"])
def test_binary_module_may_return_one_logit(schedule, tail):
    labels, module = np.where(y == 0, "yes", "no"), nn.Sequential(nn.Linear(4, 1), tail)
    clf = build_net(module=module, data_schedule=schedule, max_epochs=20, lr=0.1)
    proba = clf.fit(X, labels, X_val=X, y_val=labels).predict_proba(X)
    assert clf.score(X, labels) > 0.85
    assert_allclose(proba[:, 1], clf.net_.module_(torch.tensor(X)).sigmoid().detach().ravel(), 1e-5)
    assert clf.history_[-1, "valid_loss"] == pytest.approx(log_loss(labels, proba), rel=1e-4)


@pytest.mark.parametrize("n_logits", [1, 2])
def test_binary_cross_entropy_equals_the_default_loss(n_logits):
    module = nn.Linear(4, n_logits)
    default, binary = (
        build_net(module=module, criterion=criterion, **SGD).fit(X, y == 0).predict_proba(X)
        for criterion in (None, nn.BCEWithLogitsLoss)
    )
    assert_allclose(binary, default, atol=1e-5)


def test_binary_module_that_ends_in_a_sigmoid_is_refused():
    with pytest.raises(ValueError, match="ends in sigmoid"):
        build_net(module=nn.Sequential(nn.Linear(4, 1), nn.Sigmoid(), nn.Flatten(0))).fit(X, y == 0)
