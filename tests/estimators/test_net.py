"""The modules that ScheduledNetClassifier accepts."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import SmallModule, assert_same_predictions, build_net, make_blobs
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from skorch.callbacks import Unfreezer
from torch import nn

from leitnerskl import BaseSchedule

X, y = make_blobs()


class FunctionModule(nn.Module):
    """Returns ``function(layer, x)`` for a linear layer."""

    def __init__(self, function):
        super().__init__()
        self.function, self.layer = function, nn.Linear(4, 3)

    def forward(self, x):
        return self.function(self.layer, x)


def build_function_net(function):
    return build_net(module=FunctionModule, module_params={"function": function})


def flatten_parameters(module):
    return torch.cat([parameter.detach().ravel() for parameter in module.parameters()])


class PrefixSchedule(BaseSchedule):
    def __init__(self, n_samples):
        self.n_samples = n_samples

    def select(self, clock, rng):
        return np.arange(self.n_samples), None


@pytest.mark.parametrize("n_selected", [1, 33])
def test_batch_norm_trains_on_any_selection_size(n_selected):
    module = nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 3))
    clf = build_net(module=module, data_schedule=PrefixSchedule(n_selected), batch_size=32).fit(
        X, y
    )
    assert clf.net_.module_[0].num_batches_tracked == sum(clf.history_[:, "n_steps"]) >= 3


def test_each_fit_starts_from_initial_parameters_of_instance():
    module = nn.Linear(4, 3)
    before, clf = flatten_parameters(module), build_net(module=module)
    first = copy.deepcopy(clf.fit(X, y))
    assert_same_predictions(clf.fit(X, y), first, X)
    assert_same_predictions(clone(clf).fit(X, y), first, X)
    assert torch.equal(flatten_parameters(module), before)
    assert not torch.equal(flatten_parameters(clf.net_.module_), before)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda layer, x: layer(x)[:, :2], "each of the 3 classes"),
        (lambda layer, x: layer(x).repeat(1, 2), "each of the 3 classes"),
        (lambda layer, x: layer(x)[:, 0], "each of the 3 classes"),
        (lambda layer, x: layer(x).softmax(1), "softmax"),
        (lambda layer, x: {"scores": layer(x)}, "must return a tensor"),
    ],
)
def test_non_logit_outputs_are_rejected(function, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build_function_net(function).fit(X, y)


@pytest.mark.parametrize(
    "function",
    [
        lambda layer, x: layer(x).log_softmax(1),
        lambda layer, x: (layer(x), x),
        lambda layer, x: layer(x.mul_(2) / 2),
    ],
    ids=["log_softmax", "tuple", "mutates its input"],
)
def test_log_softmax_tuple_output_and_input_mutation_give_same_model(function):
    X_input = X.copy()
    clf = build_function_net(function).set_params(early_stopping=True).fit(X_input, y)
    reference = (
        build_function_net(lambda layer, x: layer(x)).set_params(early_stopping=True).fit(X, y)
    )
    assert_allclose(clf.predict_proba(X_input), reference.predict_proba(X), atol=1e-4)
    assert_array_equal(X_input, X)


def test_frozen_parameters_change_only_after_unfreezer():
    module = nn.Sequential(nn.Linear(4, 8).requires_grad_(False), nn.Linear(8, 3))
    trained = build_net(module=module).fit(X, y).net_.module_
    assert torch.equal(trained[0].weight, module[0].weight)
    assert not torch.equal(trained[1].weight, module[1].weight)
    unfrozen = build_net(module=module, callbacks=[Unfreezer("0.*", at=2)]).fit(X, y).net_.module_
    assert not torch.equal(unfrozen[0].weight, module[0].weight)


@pytest.mark.statistical
@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_module_of_any_float_dtype_trains(dtype):
    module = nn.Linear(4, 3, dtype=dtype)
    assert build_net(module=module, max_epochs=20).fit(X, y).score(X, y) > 0.8
    assert module.weight.dtype == dtype


@pytest.mark.parametrize("dtype", [np.int32, np.uint8, np.float64, "Int64"])
def test_embedding_receives_integer_input(dtype):
    tokens = np.column_stack([y, y + 3])
    X_input = pd.DataFrame(tokens).astype(dtype)
    module = nn.Sequential(nn.EmbeddingBag(6, 4), nn.Linear(4, 3))
    clf = build_net(module=module).fit(X_input, y)
    assert_same_predictions(clf, build_net(module=module).fit(tokens, y), X_input)
    with pytest.raises(ValueError, match="must be integer-valued"):
        clf.predict(tokens + 0.5)


class MixedInputModule(nn.Module):
    def __init__(self):
        super().__init__()
        self.ids, self.numbers = nn.Embedding(3, 3), nn.Linear(4, 3)

    def forward(self, x):
        return self.ids(x[:, 0].long()) + self.numbers(x[:, 1:])


def test_integer_features_beside_embedding_are_cast_to_float():
    table = np.column_stack([y, X.round()]).astype(int)
    clf = build_net(module=MixedInputModule).fit(table, y)
    assert_same_predictions(
        clf, build_net(module=MixedInputModule).fit(table.astype(float), y), table + 0.25
    )


@pytest.mark.statistical
def test_image_input_trains():
    module = nn.Sequential(nn.Conv2d(1, 8, 2), nn.Flatten(), nn.Linear(8, 3))
    images = X.reshape(-1, 1, 2, 2)
    assert build_net(module=module, max_epochs=10).fit(images, y).score(images, y) > 0.85


@pytest.mark.parametrize("module", [SmallModule, SmallModule()])
def test_unknown_module_params_are_rejected(module):
    with pytest.raises((TypeError, ValueError), match="module_params"):
        build_net(module=module).set_params(module__depth=2).fit(X, y)


def test_unused_lazy_layer_is_allowed():
    module = nn.Linear(4, 3)
    module.unused = nn.LazyLinear(2)
    assert build_net(module=module, max_epochs=30).fit(X, y).score(X, y) > 0.8
