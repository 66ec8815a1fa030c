"""DataScheduleMixin on skorch's own nets."""

import gc
import pickle
import signal
import weakref
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import MixinBinaryNet, MixinNet
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from skorch import NeuralNetClassifier
from skorch.callbacks import Callback, EarlyStopping, LRScheduler
from skorch.dataset import Dataset
from skorch.helper import predefined_split
from torch import nn
from torch.optim.lr_scheduler import OneCycleLR
from torch.utils.data import DataLoader, RandomSampler, Subset, TensorDataset

from leitnerskl import BaseSchedule, DataScheduleCallback, LeitnerSchedule

X, y = load_digits(return_X_y=True)
X, y = (X[:400] / 16).astype(np.float32), y[:400]


class SoftmaxModule(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(64, 10)
        self.n_trained = 0

    def forward(self, x=None, **columns):
        x = torch.column_stack(list(columns.values())) if x is None else x
        self.n_trained += len(x) * self.training
        return self.layer(x).softmax(dim=1)


class ItemDataset(torch.utils.data.Dataset):
    def __len__(self):
        return len(y)

    def __getitem__(self, index):
        assert type(index) is int
        return X[index], y[index]


class FirstHalfWeighted(BaseSchedule):
    def select(self, clock, rng):
        sample_indices = np.arange(clock.n_rows // 2)
        return sample_indices, 1.0 + sample_indices % 3

    def update(self, feedback):
        self.feedback_ = feedback


def build_skorch_net(net_class=MixinNet, module=SoftmaxModule, **params):
    torch.manual_seed(0)
    defaults = {"max_epochs": 8, "batch_size": 32, "verbose": 0, "lr": 0.05}
    return net_class(module, **{**defaults, "optimizer": torch.optim.Adam, **params})


@pytest.mark.statistical
def test_default_schedule_learns_from_fewer_samples_and_counts_them():
    net = build_skorch_net().fit(X, y)
    assert net.history[-1, "valid_acc"] > 0.8
    assert net.n_passes_ == net.module_.n_trained / 320 < 6
    assert len(net.data_schedule_.box_) == 320


@pytest.mark.statistical
@pytest.mark.parametrize("sigmoid", [False, True])
def test_binary_net_accepts_logits_and_probabilities(sigmoid):
    module = nn.Sequential(nn.Linear(64, 1), nn.Sigmoid() if sigmoid else nn.Identity())
    criterion = nn.BCELoss if sigmoid else nn.BCEWithLogitsLoss
    is_zero = (y == 0).astype(np.float32)
    net = build_skorch_net(MixinBinaryNet, module, criterion=criterion, data_schedule__leniency=1.0)
    net.fit(X, is_zero)
    assert net.history[-1, "valid_acc"] > 0.95 and net.history[-1, "train_acc"] > 0.95
    assert net.n_passes_ < 7


def test_feedback_indices_refer_to_training_split():
    def split_last_samples_reversed(dataset, y):
        return Subset(dataset, list(range(399, 99, -1))), None

    net = build_skorch_net(
        data_schedule=FirstHalfWeighted(), train_split=split_last_samples_reversed, lr=0.0
    )
    feedback = net.fit(X, y).data_schedule_.feedback_
    original_indices = 399 - feedback.rows
    np.testing.assert_allclose(
        feedback.confidence, net.predict_proba(X)[original_indices, y[original_indices]], 1e-5
    )


class CustomLossNet(MixinNet):
    def get_loss(self, y_pred, y_true, X=None, training=False):
        return nn.functional.nll_loss(y_pred.log(), y_true)


class CustomInferNet(MixinNet):
    def infer(self, x):
        return self.module_(x)


class TransformedLossNet(MixinNet):
    def get_loss(self, y_pred, y_true, X=None, training=False):
        return super().get_loss(y_pred * 1, y_true, X, training)


@pytest.mark.parametrize("net_class", [MixinNet, CustomLossNet, CustomInferNet, TransformedLossNet])
def test_importance_weights_give_gradient_of_weighted_mean(net_class):
    options = {"train_split": None, "max_epochs": 1, "batch_size": -1, "lr": 1}
    net = build_skorch_net(
        net_class, data_schedule=FirstHalfWeighted(), optimizer=torch.optim.SGD, **options
    )
    net.fit(X, y)
    start = build_skorch_net().initialize().module_
    weights = 1.0 + torch.arange(200) % 3
    losses = -start(torch.tensor(X[:200]))[np.arange(200), y[:200]].log()
    (losses @ weights / weights.sum()).backward()
    expected = start.layer.weight - start.layer.weight.grad
    torch.testing.assert_close(net.module_.layer.weight, expected)


@pytest.mark.parametrize("schedule", ["leitner", "curriculum"])
@pytest.mark.parametrize(
    "data",
    [
        (torch.tensor(X), torch.tensor(y)),
        ({"left": X[:, :20], "right": X[:, 20:]}, y),
        (Dataset(X, y), None),
        (TensorDataset(torch.tensor(X), torch.tensor(y)), None),
        (ItemDataset(), y),
        (Subset(ItemDataset(), range(400)), y),
        (X, pd.Series(y, index=y)),
    ],
    ids=["tensors", "dict", "skorch", "TensorDataset", "custom", "Subset", "Series"],
)
def test_every_input_type_gives_same_model(data, schedule):
    options = {"train_split": None, "max_epochs": 2, "data_schedule": schedule}
    expected = build_skorch_net(**options).fit(X, y).predict_proba(X)
    np.testing.assert_array_equal(build_skorch_net(**options).fit(*data).predict_proba(X), expected)


@pytest.mark.statistical
def test_shuffled_subset_with_predefined_split():
    order = np.random.default_rng(0).permutation(400).tolist()
    net = build_skorch_net(train_split=predefined_split(Dataset(X[:50], y[:50])), max_epochs=4)
    assert net.fit(Subset(ItemDataset(), order), y[order]).history[-1, "train_acc"] > 0.8


def test_clone_pickle_and_nested_parameters():
    schedule = LeitnerSchedule()
    net = build_skorch_net(data_schedule=schedule, max_epochs=2).set_params(
        data_schedule__n_boxes=3
    )
    net.fit(X, y)
    assert schedule.n_boxes == 5 and len(net.history[-1, "boxes"]) == 3
    assert clone(net).get_params()["data_schedule__n_boxes"] == 3
    assert not hasattr(clone(net), "n_passes_")
    loaded = pickle.loads(pickle.dumps(net))
    np.testing.assert_array_equal(loaded.predict_proba(X), net.predict_proba(X))
    assert len(loaded.partial_fit(X, y).history) == 4
    assert loaded.torch_load_kwargs is None  # So load_params still reads weights only.


def test_grid_search_over_schedules():
    grid = [{"data_schedule": ["none"]}, {"data_schedule__n_boxes": [2, 4]}]
    net = build_skorch_net(train_split=None, max_passes=2.5)
    search = GridSearchCV(net, grid, cv=2, error_score="raise", scoring=lambda n, *_: n.n_passes_)
    assert search.fit(X, y).cv_results_["mean_test_score"].tolist() == [2.5] * 3


def test_partial_fit_applies_set_params_and_resets_boxes():
    net = build_skorch_net(train_split=None, max_epochs=3).partial_fit(X, y)
    net.set_params(data_schedule__n_boxes=2, max_epochs=1).partial_fit(X[:100], y[:100])
    assert len(net.history) == 4 and net.history[-1, "n_rows"] == 100
    assert len(net.history[-1, "boxes"]) == 2


def test_epochs_argument_overrides_max_epochs():
    assert len(build_skorch_net(max_epochs=1).fit(X, y, epochs=3).history) == 3


def test_explicit_callback_overrides_net_parameters():
    net = build_skorch_net(callbacks=[("mask", DataScheduleCallback("none"))])
    assert net.set_params(callbacks__mask__max_passes=1.5).fit(X, y).n_passes_ == 1.5


def test_print_log_has_sample_and_pass_columns(capsys):
    build_skorch_net(max_epochs=2, verbose=1).fit(X, y)
    header, _, *lines = capsys.readouterr().out.splitlines()
    assert header.split() == [
        "epoch",
        "n_rows",
        "passes",
        "train_loss",
        "valid_acc",
        "valid_loss",
        "dur",
    ]
    assert len(lines) == 2


def test_no_epoch_is_empty_at_perfect_accuracy():
    separable = np.eye(64, dtype=np.float32)[y] * 100
    net = build_skorch_net(data_schedule=LeitnerSchedule.classic(), max_epochs=10, lr=0.5).fit(
        separable, y
    )
    assert net.history[-1, "train_acc"] == 1
    assert len(net.history[:, "train_loss"]) == 10


def test_one_cycle_completes():
    scheduler = LRScheduler(OneCycleLR, max_lr=0.1, total_steps=80, step_every="batch")
    net = build_skorch_net(callbacks=[scheduler]).fit(X, y)
    assert sum(net.history[:, "n_steps"]) < 80
    assert net.history[-1, "batches", 0, "event_lr"] < 0.01


def test_early_stopping_and_training_mode_forward():
    early_stopping = EarlyStopping(patience=2, threshold=0.9)
    net = build_skorch_net(callbacks=[early_stopping]).fit(X, y)
    assert len(net.history) == 3
    assert len(net.forward(X[:7], training=True)) == 7


class RaiseInSecondEpoch(Callback):
    def __init__(self, outcome):
        self.outcome = outcome

    def on_batch_end(self, net, **kwargs):
        if len(net.history) == 2 and self.outcome == "sigint":
            signal.raise_signal(signal.SIGINT)
        if len(net.history) == 2 and self.outcome == "error":
            raise ZeroDivisionError


@pytest.mark.parametrize("outcome", ["finishes", "sigint", "error"])
@pytest.mark.usefixtures("default_sigint_handler")
def test_net_retains_no_features_or_labels(outcome):
    data, labels = X.copy(), y.copy()
    references = weakref.ref(data), weakref.ref(labels)
    net = build_skorch_net(callbacks=[RaiseInSecondEpoch(outcome)], train_split=None, max_epochs=3)
    with pytest.raises(ZeroDivisionError) if outcome == "error" else nullcontext():
        net.fit(data, labels)
    assert len(net.history) == (3 if outcome == "finishes" else 2)
    del data, labels
    gc.collect()
    assert [reference() for reference in references] == [None, None]
    pickled = pickle.dumps(net)
    assert not any(part.tobytes() in pickled for part in (X[0], y, y.astype(np.uint8)))


def build_loader_without_sampler(dataset, **options):
    return DataLoader(dataset, batch_size=32)


@pytest.mark.parametrize(
    ("params", "data", "message"),
    [
        ({"iterator_train__sampler": RandomSampler(X)}, (X, y), "selects the samples"),
        ({"iterator_train": build_loader_without_sampler}, (X, y), "obey its batch_sampler"),
        ({}, (ItemDataset(), y[::-1]), "Dataset's own labels"),
        ({}, (ItemDataset(), None), "labels in advance"),
        ({}, (X, y + 0.5), "one class index"),
        ({}, (X, y.astype(str)), "one class index"),
        ({"max_passes": 0}, (X, y), "max_passes"),
        ({"data_schedule": "lietner"}, (X, y), "data_schedule must be"),
    ],
)
def test_errors_name_cause(params, data, message):
    with pytest.raises(ValueError, match=message):
        build_skorch_net(train_split=None, **params).fit(*data)


def test_callback_without_mixin_error_names_fix():
    with pytest.raises(TypeError, match="DataScheduleMixin, NeuralNetClassifier"):
        build_skorch_net(NeuralNetClassifier, callbacks=[DataScheduleCallback()]).fit(X, y)
