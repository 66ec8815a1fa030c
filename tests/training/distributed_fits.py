"""The fits of test_distributed.py, which run both in one process and under torchrun."""

import os
import pickle
import signal
import sys
from functools import partial
from pathlib import Path

import torch
from accelerate import Accelerator
from helpers import build_mlp, build_net, make_blobs
from released_objects import SAMPLE_DIRECTORY, make_texts
from skorch import NeuralNetClassifier
from skorch.callbacks import Callback, Checkpoint, EarlyStopping, Freezer, PrintLog, Unfreezer
from skorch.hf import AccelerateMixin
from torch import nn

from leitnerskl import DataScheduleMixin, ScheduledMLPRegressor, ScheduledTransformerClassifier

RANK = int(os.environ.get("RANK", 0))
X, y = make_blobs(601)


class StopOnRank(Callback):
    def __init__(self, rank):
        self.rank = rank

    def on_epoch_end(self, net, **kwargs):
        if len(net.history) == 2 and net.training_state_.group.rank == self.rank:
            net.training_state_.stop_requested = True


class KillRank(Callback):
    def on_epoch_end(self, net, **kwargs):
        if len(net.history) == 3 and os.environ.get("KILLED_RANK") == os.environ.get("RANK", "0"):
            os.kill(os.getpid(), signal.SIGKILL)


def describe_fit(estimator, features=X, target=y, **arguments):
    estimator.fit(features, target, **arguments)
    history = estimator.history_ if hasattr(estimator, "history_") else estimator.history
    predict = getattr(estimator, "predict_proba", estimator.predict)
    return {
        "outputs": predict(features),
        "losses": history[:, "train_loss"],
        "sizes": history[:, "n_rows"],
    }


def fit_mixin(*mixins):
    torch.manual_seed(0)
    net = type("Net", (*mixins, NeuralNetClassifier), {})(
        nn.Linear(4, 3),
        accelerator=Accelerator(cpu=True),
        criterion=nn.CrossEntropyLoss,
        callbacks=[EarlyStopping(patience=2, threshold=0.2)],
        batch_size=15,
        max_epochs=30,
        lr=0.5,
        verbose=0,
    )
    return describe_fit(net)


def fit_text():
    clf = ScheduledTransformerClassifier(
        SAMPLE_DIRECTORY / "tiny_bert", max_epochs=2, optimizer="sgd", lr=0.01, random_state=0
    )
    return describe_fit(clf.set_params(device="cpu"), *make_texts(101))


def fit_different_data():
    try:
        build_mlp().fit(X[RANK::2][:300], y[:300])
    except ValueError as error:
        return str(error)


def fit_with_output(directory):
    callbacks = [
        PrintLog(),
        Checkpoint(dirname=directory, fn_prefix=f"{RANK}-", f_pickle="net.pkl"),
    ]
    return describe_fit(build_mlp(callbacks=callbacks, verbose=True))


def fit_resumable(directory):
    params = {"max_epochs": 5, "dropout": 0.2, "callbacks": [KillRank()]}
    return describe_fit(build_mlp(checkpoint_dir=directory, **params))


UNFREEZING = [Freezer("0.*"), Unfreezer("0.*", at=2)]
SUM = nn.CrossEntropyLoss(reduction="sum")
MATCHING_FITS = {
    "leitner": lambda: describe_fit(build_mlp(max_epochs=6, batch_size=25), sample_weight=1 + y),
    "curriculum": lambda: describe_fit(build_mlp(data_schedule="curriculum")),
    "batches too small to split": lambda: describe_fit(build_mlp(batch_size=4), X[:23], y[:23]),
    "early stopping": lambda: describe_fit(
        build_mlp(early_stopping=True, patience=1, max_epochs=50, lr=0.05)
    ),
    "accumulation and unfreezing": lambda: describe_fit(
        build_net(gradient_accumulation_steps=2, callbacks=UNFREEZING, optimizer="sgd")
    ),
    "summed loss": lambda: describe_fit(build_net(criterion=SUM, optimizer="sgd", lr=0.001)),
    "regression": lambda: describe_fit(
        ScheduledMLPRegressor(8, max_epochs=3, random_state=0, device="cpu"), X, X[:, 0] ** 2
    ),
    "multilabel": lambda: describe_fit(build_mlp(), X, X > 1),
    "text": fit_text,
    "mixin first": partial(fit_mixin, DataScheduleMixin, AccelerateMixin),
    "mixin second": partial(fit_mixin, AccelerateMixin, DataScheduleMixin),
}

if __name__ == "__main__":
    output_directory = Path(sys.argv[1])
    results = {"resumed": fit_resumable(output_directory / "checkpoints")}
    results |= {name: fit() for name, fit in MATCHING_FITS.items()}
    normalized = nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 3))  # It differs by rank.
    results |= {
        "uninterrupted": fit_resumable(None),
        "unseeded": describe_fit(build_net(module=normalized, random_state=None)),
        "stopped": describe_fit(build_mlp(max_epochs=9, callbacks=[StopOnRank(1)])),
        "output": fit_with_output(output_directory / "files"),
        "different data": fit_different_data(),
    }
    (output_directory / f"{RANK}.pkl").write_bytes(pickle.dumps(results))
    torch.distributed.destroy_process_group()
