"""The fits of test_distributed.py, which run both in one process and under torchrun."""

import os
import pickle
import signal
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator
from helpers import build_mlp, build_net, make_blobs
from plain_loops import AlternatingWeights, PlainLoop, build_trainer
from released_objects import SAMPLE_DIRECTORY, make_texts
from skorch import NeuralNetClassifier
from skorch.callbacks import Callback, Checkpoint, EarlyStopping, Freezer, PrintLog, Unfreezer
from skorch.hf import AccelerateMixin
from torch import nn
from torch.utils.data import TensorDataset

from leitnerskl import (
    DataScheduleMixin,
    ScheduledBatchSampler,
    ScheduledMLPRegressor,
    ScheduledTransformerClassifier,
)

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


def fit_mixin(*mixins, features=X, criterion=nn.CrossEntropyLoss, lr=0.5):
    torch.manual_seed(0)
    net = type("Net", (*mixins, NeuralNetClassifier), {})(
        nn.Linear(4, 3),
        accelerator=Accelerator(cpu=True),
        criterion=criterion,
        callbacks=[EarlyStopping(patience=2, threshold=0.2)],
        batch_size=15,
        max_epochs=30,
        lr=lr,
        verbose=0,
    )
    return describe_fit(net, features)


def fit_text():
    clf = ScheduledTransformerClassifier(
        SAMPLE_DIRECTORY / "tiny_bert", max_epochs=2, optimizer="sgd", lr=0.01, random_state=0
    )
    return describe_fit(clf.set_params(device="cpu"), *make_texts(101))


def fit_plain_loop(batch_size=25, n_samples=601):
    loop = PlainLoop(X[:n_samples], y[:n_samples], batch_size, random_state=None)
    loop.train(max_steps=2)
    # One process saves the state alone, in the middle of an epoch.
    states = [None if RANK else loop.sampler.state_dict()]
    if torch.distributed.is_initialized():
        torch.distributed.broadcast_object_list(states)
    loop.sampler.load_state_dict(states[0])
    loop.train()
    return {"outputs": loop.predict(), "losses": [], "sizes": [loop.sampler.n_passes_]}


def fit_trainer():
    n_processes = int(os.environ.get("WORLD_SIZE", 1))
    with tempfile.TemporaryDirectory() as directory:
        # By default the Trainer multiplies BERT's mean loss by the number of processes.
        options = {"average_tokens_across_devices": False}
        options["per_device_train_batch_size"] = 16 // n_processes
        trainer = build_trainer(directory, AlternatingWeights(), **options)
        trainer.train()
    outputs = trainer.model.classifier.weight.detach().numpy()
    return {"outputs": outputs, "losses": [], "sizes": [trainer.state.global_step]}


def get_error(fit):
    try:
        fit()
    except ValueError as error:
        return str(error)


def change_one_value(value):
    changed = X.copy()
    changed[7, 0] = value if RANK else changed[7, 0]
    return changed


class RootMeanSquaredError(nn.Module):
    def forward(self, outputs, target):
        return (outputs - target).square().mean().sqrt()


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
WEIGHTED = {"criterion": nn.CrossEntropyLoss(torch.tensor([1.0, 10, 0.1])), "optimizer": "sgd"}
MIXINS = DataScheduleMixin, AccelerateMixin
# By the text that the error must contain.
MISMATCHED_FITS = {
    "differ in lr": lambda: build_mlp(lr=0.01 + RANK).fit(X, y),
    "differ in hidden_layer_sizes": lambda: build_mlp(hidden_layer_sizes=4 + RANK).fit(X, y),
    "differ in data_schedule": lambda: (
        build_mlp().set_params(data_schedule__n_boxes=3 + RANK).fit(X, y)
    ),
    "differ in module": lambda: build_net(
        module=nn.Sequential(nn.Dropout(RANK / 2), nn.Linear(4, 3))
    ).fit(X, y),
    "differ in the criterion's weights": lambda: build_mlp(
        criterion=nn.CrossEntropyLoss(torch.ones(3) + RANK)
    ).fit(X, y),
    "differ in the callback Unfreezer": lambda: build_net(
        callbacks=[Unfreezer("0.*", at=1 + RANK)]
    ).fit(X, y),
    "differ in X.": lambda: build_mlp().fit(change_one_value(0.5), y),
    "differ in X_val": lambda: build_mlp().fit(X, y, X_val=change_one_value(0.5), y_val=y),
    "in X. Do not": lambda: build_net().fit(TensorDataset(torch.tensor(change_one_value(0.5))), y),
    "differ in batch_size": lambda: ScheduledBatchSampler(y, 8 + RANK),
    "infinity": lambda: build_mlp().fit(change_one_value(float("inf")), y),
    "differ in lr, X": lambda: fit_mixin(*MIXINS, features=change_one_value(0.5), lr=0.5 + RANK),
}
MATCHING_FITS = {
    "class weights": lambda: describe_fit(build_mlp(**WEIGHTED, lr=0.2, validation_fraction=0.2)),
    "class weights and accumulation": lambda: describe_fit(
        build_mlp(**WEIGHTED, lr=0.2, gradient_accumulation_steps=2)
    ),
    "class weights in the mixin": partial(fit_mixin, *MIXINS, criterion=WEIGHTED["criterion"]),
    "loss of the whole batch": lambda: describe_fit(
        ScheduledMLPRegressor(
            8, max_epochs=3, random_state=0, criterion=RootMeanSquaredError, device="cpu"
        ),
        X,
        X[:, 0],
    ),
    "embedded levels": lambda: describe_fit(
        build_mlp(categorical_features=[4], optimizer="sgd"),
        np.column_stack([X, np.arange(601) % 42]),
        y,
    ),
    "rare class": lambda: describe_fit(build_mlp(), X, X[:, 3] > 1.6),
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
    "plain loop": fit_plain_loop,
    "plain loop with batches too small to split": partial(fit_plain_loop, 4, 23),
    "trainer": fit_trainer,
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
    }
    results |= {message: get_error(fit) for message, fit in MISMATCHED_FITS.items()}
    (output_directory / f"{RANK}.pkl").write_bytes(pickle.dumps(results))
    torch.distributed.destroy_process_group()
