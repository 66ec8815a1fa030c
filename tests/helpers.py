"""Data, estimators and assertions that several test modules share."""

from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from sklearn.datasets import load_digits
from skorch import NeuralNetBinaryClassifier, NeuralNetClassifier
from skorch.callbacks import Callback
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from leitnerskl import (
    Answers,
    Clock,
    DataScheduleMixin,
    ScheduledMLPClassifier,
    ScheduledNetClassifier,
    TrainingSet,
)

SCHEDULE_NAMES = ["leitner", "none", "curriculum", "rbf", "infobatch", "random"]
STORED_DIRECTORY = Path(__file__).parent / "stored"


class SmallModule(nn.Sequential):
    def __init__(self, n_classes=3, width=16):
        super().__init__(nn.LazyLinear(width), nn.ReLU(), nn.Linear(width, n_classes))


class MixinNet(DataScheduleMixin, NeuralNetClassifier):
    pass


class MixinBinaryNet(DataScheduleMixin, NeuralNetBinaryClassifier):
    pass


class EpochEndCallback(Callback):
    """Calls ``function(net)`` after each epoch."""

    def __init__(self, function):
        self.function = function

    def on_epoch_end(self, net, **kwargs):
        self.function(net)


class ScheduleDriver:
    """Runs a schedule on synthetic feedback, without a model."""

    def __init__(self, schedule, y, max_epochs=1000, **options):
        self.y = y = np.asarray(y)
        self.schedule, self.rng = schedule, np.random.default_rng(0)
        self.clock = Clock(len(y), max_epochs)
        schedule.start(TrainingSet(y, np.unique(y), None, batch_size=1, **options), self.rng)

    def run_epoch(self, confidence=0.9):
        """Return the selected sample indices, and store their importance weights in `weights`."""
        indices, self.weights = self.schedule.select(self.clock, self.rng)
        confidence = np.broadcast_to(np.float32(confidence), self.clock.n_rows)[indices]
        top_other_class = (self.y[indices] == 0).astype(int)
        self.schedule.update(Answers(indices, confidence, top_other_class, 1 - confidence))
        self.clock.epochs_done += 1
        self.clock.rows_done += len(indices)
        return indices.tolist()


class ScalarReadCounter(TorchDispatchMode):
    n_reads = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.n_reads += function.__name__.startswith(("_local_scalar_dense", "nonzero", "equal"))
        return function(*args, **kwargs or {})


@contextmanager
def count_tensor_reads():
    """Count the calls that would wait for a GPU, in ``n_reads`` of the yielded object."""
    with ScalarReadCounter() as counter, pytest.MonkeyPatch.context() as patch:
        for name in ("tolist", "numpy"):

            def read(*args, method=getattr(torch.Tensor, name), **kwargs):  # noqa: B008
                counter.n_reads += 1
                return method(*args, **kwargs)

            patch.setattr(torch.Tensor, name, read)
        yield counter


def build_mlp(n_classes=3, **params):
    """Return a small seeded MLP. `n_classes` is unused: it matches `build_net`'s signature."""
    defaults = {"hidden_layer_sizes": 16, "max_epochs": 3, "random_state": 0, "device": "cpu"}
    return ScheduledMLPClassifier(**{**defaults, **params})


def build_net(n_classes=3, **params):
    """Return a seeded net classifier, by default of a `SmallModule`."""
    defaults = {"max_epochs": 3, "random_state": 0, "device": "cpu", "lr": 0.02}
    if "module" not in params:
        defaults |= {"module": SmallModule, "module_params": {"n_classes": n_classes}}
    return ScheduledNetClassifier(**{**defaults, **params})


def build_digits_mlp(**params):
    """Return a seeded MLP for `load_noisy_digits`, with a fixed batch size and learning rate."""
    defaults = {"max_epochs": 6, "batch_size": 32, "lr": 0.02, "random_state": 0}
    return ScheduledMLPClassifier(64, **{**defaults, **params})


parametrize_estimators = pytest.mark.parametrize(
    "build_estimator", [build_mlp, build_net], ids=["mlp", "net"]
)


def make_blobs(n_samples=120, n_classes=3, seed=0):
    """Return X and y of up to four balanced Gaussian classes with four features."""
    rng = np.random.default_rng(seed)
    y = np.arange(n_samples) % n_classes
    return (rng.normal(size=(n_samples, 4)) + 2.5 * np.eye(4)[y]).astype(np.float32), y


def make_binary_labels(n_samples):
    return np.arange(n_samples) % 2


def load_noisy_digits():
    """Return X and y of 600 digits, and a copy of y in which every third label is replaced."""
    X, y = load_digits(return_X_y=True)
    X, y = X[:600] / 16, y[:600]
    return X, y, np.where(np.arange(600) % 3, y, np.roll(y, 7))


def assert_same_predictions(first, second, X):
    assert_array_equal(first.predict_proba(X), second.predict_proba(X))
