"""The learning rate, loss and validation metrics in the history."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from sklearn import config_context
from sklearn.metrics import get_scorer
from skorch import NeuralNet
from skorch.callbacks import Callback
from skorch.history import History

from leitnerskl._types import Indices
from leitnerskl.data.samples import SampleSet
from leitnerskl.sampling.outputs import Outputs, concatenate_outputs


class EpochMetrics(Callback):
    """Records the last step's learning rate, the training loss and the validation metrics."""

    def __init__(self, uses_criterion: bool) -> None:
        self.uses_criterion = uses_criterion

    def on_epoch_begin(self, net: NeuralNet, **kwargs: Any) -> None:
        self.batches_: list[tuple[Indices, Outputs]] = []

    def on_batch_end(
        self, net: NeuralNet, batch: Any = None, training: bool = False, **kwargs: Any
    ) -> None:
        if training:
            self.lr_ = net.optimizer_.param_groups[0]["lr"]
        else:
            outputs = net.select_criterion_inputs(kwargs["y_pred"], batch.target)
            self.batches_.append((batch.sample_indices, outputs))

    def on_epoch_end(
        self, net: NeuralNet, dataset_valid: SampleSet | None = None, **kwargs: Any
    ) -> None:
        record = net.history[-1]
        record["lr"] = float(self.lr_)
        steps = record["batches"][: record["n_steps"]]
        total_loss = sum(step["train_loss"] * step["train_batch_size"] for step in steps)
        _record_metric(net.history, "train_loss", total_loss / record["n_rows"])
        if dataset_valid is not None:
            (indices, parts), self.batches_ = zip(*self.batches_, strict=True), []
            samples = dataset_valid.select(np.concatenate(indices))
            outputs = concatenate_outputs(parts)
            metrics = net.task.compute_metrics(outputs[0].cpu(), samples.y, samples.weight)
            if self.uses_criterion:
                target = torch.as_tensor(samples.y, device=net.device)
                metrics["loss"] = net.compute_weighted_loss(outputs, target, samples.weight)
            for name, value in metrics.items():
                _record_metric(net.history, f"valid_{name}", value)


class ValidationScore(Callback):
    """Records ``valid_score``, by a scikit-learn scorer that sees the user's labels."""

    def __init__(self, scoring: str | Callable[..., float] | None) -> None:
        self.scoring = scoring

    def on_epoch_end(self, net: NeuralNet, dataset_valid: Any = None, **kwargs: Any) -> None:
        # A named scorer only passes X on, so that it need not be loaded or tokenized again.
        X = dataset_valid.X if callable(self.scoring) else dataset_valid
        options = {} if dataset_valid.weight is None else {"sample_weight": dataset_valid.weight}
        scorer = get_scorer(self.scoring or net.task.default_scoring)
        with config_context(enable_metadata_routing=False):
            score = float(scorer(net, X, net.task.decode_targets(dataset_valid.y), **options))
        if math.isnan(score):
            raise ValueError(f"scoring={self.scoring!r} is NaN on the validation set.")
        _record_metric(net.history, "valid_score", score)


def _record_metric(history: History, name: str, value: float) -> None:
    """Record `value` with skorch's ``_best`` flag, which counts the epochs of earlier calls too."""
    sign, flag = 1 if name.endswith("loss") else -1, f"{name}_best"
    records = reversed(history)
    best = next((sign * record[name] for record in records if record.get(flag)), math.inf)
    history[-1].update({name: value, flag: sign * value < best})
