"""In a user's skorch net, feedback and weights reach the right samples or the error says why."""

import numpy as np
import pytest
import torch
from released_objects import BinaryMixinNet, MixinNet, make_table
from skorch import NeuralNetClassifier
from torch import nn
from torch.utils.data import default_collate

from leitnerskl import BaseSchedule, DataScheduleMixin

X, y = make_table(96)


class WeightedSchedule(BaseSchedule):
    def select(self, clock, rng):
        return np.arange(clock.n_rows), 1.0 + np.arange(clock.n_rows) % 2

    def update(self, answers):
        self.answers_ = answers


class Reshaped(nn.Linear):
    def __init__(self, reshape=lambda outputs: outputs, n_outputs=3):
        super().__init__(4, n_outputs)
        self.reshape = reshape

    def forward(self, x):
        return self.reshape(super().forward(x))


class MeanLoss(nn.Module):
    def forward(self, outputs, target):
        return (outputs["logits"] if isinstance(outputs, dict) else outputs).mean()


def build_net(module=Reshaped, cls=MixinNet, **params):
    torch.manual_seed(0)
    defaults = {"criterion": MeanLoss, "train_split": None, "verbose": 0, "batch_size": 16}
    return cls(module, **defaults | {"max_epochs": 1, "data_schedule": WeightedSchedule()} | params)


@pytest.mark.parametrize("schedule", ["none", WeightedSchedule()])
@pytest.mark.parametrize(
    ("reshape", "message"),
    [
        (lambda outputs: outputs[:, :, None].repeat(1, 1, 5), r"shape \(16, 3\).*\(16, 3, 5\)"),
        (lambda outputs: outputs.repeat(2, 1), r"got \(32, 3\)"),
        (lambda outputs: outputs[:, :2], r"got \(16, 2\)"),
        (lambda outputs: {"logits": outputs}, "got dict"),
    ],
)
def test_outputs_that_are_not_a_row_per_sample_are_refused(reshape, message, schedule):
    with pytest.raises((TypeError, ValueError), match=message):
        build_net(module__reshape=reshape, data_schedule=schedule).fit(X, y)


@pytest.mark.parametrize("n_intact_batches", [0, 3])
@pytest.mark.parametrize(
    "transform",
    [
        lambda inputs, labels: (inputs, (labels, labels.flip(0))),
        lambda inputs, labels: (inputs, nn.functional.one_hot(labels, 3).float()),
        lambda inputs, labels: (inputs[labels.argsort()], labels.sort().values),
        lambda inputs, labels: (inputs[1:], labels[1:]),
    ],
    ids=["mixup", "soft labels", "sorted", "dropped"],
)
def test_collate_fn_that_changes_the_samples_is_refused(transform, n_intact_batches):
    batches = []

    def collate(samples):
        batches.append(default_collate(samples))
        return transform(*batches[-1]) if len(batches) > n_intact_batches else batches[-1]

    with pytest.raises(ValueError, match="collate_fn"):
        build_net(iterator_train__collate_fn=collate).fit(X, y)


def test_unordered_workers_are_refused():
    with pytest.raises(ValueError, match="in_order"):
        build_net(iterator_train__num_workers=2, iterator_train__in_order=False).fit(X, y)


class MicroBatchNet(MixinNet):
    def train_step_single(self, batch, **fit_params):
        halves = zip(*(tensor.chunk(2) for tensor in batch), strict=True)
        steps = [MixinNet.train_step_single(self, half) for half in halves]
        return {"loss": steps[0]["loss"], "y_pred": torch.cat([step["y_pred"] for step in steps])}


def test_weights_that_do_not_reach_the_gradient_are_an_error():
    assert build_net(cls=MicroBatchNet, data_schedule="none").fit(X, y).n_passes_ == 1
    with pytest.raises(ValueError, match="weights did not reach the gradient"):
        build_net(cls=MicroBatchNet).fit(X, y)


@pytest.mark.parametrize("activation", [torch.sigmoid, lambda logits: logits])
def test_single_output_is_read_under_a_custom_criterion(activation):
    options = {"module__reshape": activation, "module__n_outputs": 1, "lr": 0}
    net = build_net(cls=BinaryMixinNet, **options).fit(X, np.ones(len(y), dtype=np.float32))
    answers = net.data_schedule_.answers_
    expected = nn.Linear.forward(net.module_, torch.tensor(X[answers.rows])).sigmoid()
    np.testing.assert_allclose(answers.confidence, expected.detach().ravel(), rtol=1e-5)


def test_wrong_order_of_base_classes_is_refused():
    with pytest.raises(TypeError, match="DataScheduleMixin before"):
        type("Net", (NeuralNetClassifier, DataScheduleMixin), {})
