"""Modules, optimizers and criteria that train in plain skorch train correctly here."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from sklearn.base import clone
from skorch.callbacks import Callback, Freezer, Unfreezer
from torch import nn
from torch.nn.utils import parametrizations, prune

from leitnerskl import ScheduledMLPClassifier, ScheduledNetClassifier

y = np.arange(150) % 3
X = (np.random.default_rng(0).normal(size=(150, 8)) + 3 * np.eye(8)[y]).astype(np.float32)
MASK = torch.arange(24).view(3, 8) % 5 > 0
OPTIMIZERS = ["auto", "adamw", "adam", "sgd"]


def build_classifier(module, **params):
    return ScheduledNetClassifier(
        module, **{"max_epochs": 8, "lr": 0.05, "random_state": 0} | params
    )


def build_linear():
    torch.manual_seed(0)
    return nn.Linear(8, 3)


class MatrixModule(nn.Module):
    def __init__(self, layout):
        super().__init__()
        values = torch.linspace(-0.1, 0.1, 24).view(3, 8)
        layouts = {
            "contiguous": values,
            "transposed": values.T.contiguous().T,
            "sliced": values.repeat_interleave(2, dim=1)[:, ::2],
            "complex": values.to(torch.complex64),
        }
        self.weight = nn.Parameter(layouts[layout])

    def forward(self, x):
        return x @ self.weight.real.T


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("layout", ["transposed", "sliced"])
def test_strides_do_not_change_the_model(layout, optimizer):
    def compute_proba(layout):
        classifier = build_classifier(MatrixModule, module_params={"layout": layout})
        return classifier.set_params(optimizer=optimizer).fit(X, y).predict_proba(X)

    np.testing.assert_allclose(compute_proba(layout), compute_proba("contiguous"), atol=1e-3)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_complex_sparse_and_unfrozen_parameters_train(optimizer):
    callbacks = [Freezer("weight"), Unfreezer("weight", at=2)]
    for module, features, options in [
        (MatrixModule("complex"), X, {}),
        (nn.EmbeddingBag(3, 3, sparse=True), y[:, None], {"lr": 0.3}),
        (build_linear(), X, {"callbacks": callbacks}),
    ]:
        classifier = build_classifier(module, optimizer=optimizer, **options).fit(features, y)
        assert classifier.score(features, y) > 0.9


def test_double_precision_scalar_does_not_make_the_input_double():
    class TemperatureModule(nn.Linear):
        def __init__(self):
            super().__init__(8, 3)
            self.temperature = nn.Parameter(torch.tensor(np.float64(1)))

        def forward(self, x):
            return super().forward(x) / self.temperature

    assert build_classifier(TemperatureModule).fit(X, y).score(X, y) > 0.9


class MaskGradient(Callback):
    def __init__(self, name, mask):
        self.name, self.mask = name, mask

    def on_grad_computed(self, net, named_parameters, **kwargs):
        dict(named_parameters)[self.name].grad.mul_(self.mask)


def mask_accumulated_gradient(parameter):
    parameter.grad.mul_(MASK)


@pytest.mark.parametrize("method", ["hook", "post-accumulate hook", "callback"])
def test_masked_weights_keep_their_values_through_clone_and_warm_start(method):
    module = build_linear()
    callbacks = [MaskGradient("weight", MASK)] if method == "callback" else None
    if method == "hook":
        module.weight.register_hook(MASK.mul)
    elif method == "post-accumulate hook":
        module.weight.register_post_accumulate_grad_hook(mask_accumulated_gradient)
    classifier = clone(build_classifier(module, callbacks=callbacks, warm_start=True))
    weight = classifier.fit(X, y).fit(X, y).net_.module_.weight
    assert torch.equal(weight != module.weight, MASK)


def test_callback_masks_the_mlps_gradient():
    def fit(**params):
        classifier = ScheduledMLPClassifier((), standardize=False, random_state=0, **params)
        return classifier.fit(X, y).net_.module_.weight_0

    masked = fit(callbacks=[MaskGradient("weight_0", MASK.T)])
    assert torch.equal(masked != fit(lr=1e-30), MASK.T)


def test_hooks_that_pickling_dropped_are_refused():
    module = build_linear()
    module.weight.register_hook(MASK.mul)
    classifier = pickle.loads(pickle.dumps(build_classifier(module)))
    with pytest.raises(ValueError, match=r"gradient hooks of \['module.weight'\]"):
        clone(classifier).fit(X, y)
    assert classifier.set_params(module=build_linear()).fit(X, y).score(X, y) > 0.9


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "reparametrize",
    [
        nn.utils.weight_norm,
        nn.utils.spectral_norm,
        parametrizations.weight_norm,
        lambda layer: prune.custom_from_mask(layer, "weight", MASK),
    ],
)
def test_reparametrized_instance_is_cloned_and_trained(reparametrize):
    classifier = clone(build_classifier(reparametrize(build_linear()), warm_start=True))
    assert classifier.fit(X, y).fit(X, y).score(X, y) > 0.85


def test_closure_over_a_layer_trains_the_copy():
    class ClosureModule(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = build_linear()
            self.function = lambda x: self.layer(x)

        def forward(self, x):
            return self.function(x)

    module = ClosureModule()
    expected = build_classifier(ClosureModule).fit(X, y).predict_proba(X)
    np.testing.assert_array_equal(build_classifier(module).fit(X, y).predict_proba(X), expected)
    assert module.layer.weight.grad is None


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.main, self.auxiliary = nn.Linear(8, 3), nn.Linear(8, 3)

    def forward(self, x):
        return self.main(x), self.auxiliary(x)


class TupleLoss(nn.Module):
    def forward(self, outputs, target):
        main, auxiliary = outputs
        return sum(nn.functional.cross_entropy(each, target) for each in (main, auxiliary))


def test_criterion_of_all_outputs_trains_all_heads():
    module = build_classifier(TwoHeads, criterion=TupleLoss).fit(X, y).net_.module_
    assert (module.auxiliary(torch.tensor(X)).argmax(dim=1).numpy() == y).mean() > 0.9


class DriftingLoss(nn.Module):
    def __init__(self):
        super().__init__()
        self.offset = nn.Parameter(torch.zeros(()))

    def forward(self, logits, target):
        return nn.functional.cross_entropy(logits, target) - self.offset


def test_criterions_parameters_carry_over_calls_and_pickles():
    options = {"optimizer": torch.optim.SGD, "batch_size": 150, "lr": 0.25}
    classifier = build_classifier(build_linear(), criterion=DriftingLoss(), **options)
    classifier = pickle.loads(pickle.dumps(classifier.partial_fit(X, y, [0, 1, 2])))
    assert classifier.partial_fit(X, y).net_.criterion_.offset.item() == 0.5


def test_polars_frame_gives_the_model_of_an_array():
    frame = pl.DataFrame(X)
    expected = build_classifier(build_linear()).fit(X, y).predict_proba(X)
    classifier = build_classifier(build_linear()).fit(frame, pl.Series(y))
    np.testing.assert_array_equal(classifier.predict_proba(frame), expected)


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ({"ids": X, "mask": X}, "unexpected keyword argument 'ids'"),
        (pl.DataFrame({"age": X[:, 0], "plan": ["free"] * 150}), "column 'plan'"),
        (pl.DataFrame({"day": pd.date_range("2020", periods=150).to_numpy()}), "column 'day'"),
        (pl.DataFrame({"tags": [[1, 2]] * 150}), "Column 'tags'"),
    ],
)
def test_unusable_input_is_named(features, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build_classifier(build_linear()).fit(features, y)
