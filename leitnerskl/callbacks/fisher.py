"""The diagonal of the Fisher information, from one sample's gradient at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
import torch
from skorch import NeuralNet
from torch.utils.data import default_collate

from leitnerskl._types import Indices
from leitnerskl.sampling.outputs import get_predictions
from leitnerskl.sampling.sampler import ScheduledBatchSampler
from leitnerskl.tasks.multiclass import MulticlassTask
from leitnerskl.training.rng import preserve_global_rngs

MIN_PROBABILITY = 1e-12


def compute_diagonal_fisher(
    net: NeuralNet, dataset: Any, indices: Indices, empirical: bool, rng: np.random.Generator
) -> dict[str, torch.Tensor]:
    """Return the mean over the samples `indices` of the squared gradient of a log probability."""
    sampler: ScheduledBatchSampler = net.training_state_
    task = cast(MulticlassTask, sampler.task)
    trained = {name: p for name, p in net.module_.named_parameters() if p.requires_grad}
    fisher = {name: torch.zeros_like(parameter) for name, parameter in trained.items()}
    weights = np.ones(len(indices)) if sampler.data.weight is None else sampler.data.weight[indices]
    collate = net.get_params_for("iterator_train").get("collate_fn") or default_collate
    with _use_eval_mode(net.module_, torch.device(net.device)):
        for index, weight in zip(indices.tolist(), weights / weights.sum(), strict=True):
            inputs, label = collate([dataset[index]])
            proba = task.compute_probabilities(get_predictions(net.infer(inputs)))[0]
            proba = proba.clamp_min(MIN_PROBABILITY)
            if empirical:
                objective = proba[int(label)].log()
            else:
                # Random signs cancel the cross terms, so that one backward pass gives on
                # average the sum over the classes of p * (gradient of log p) ** 2.
                signs = torch.from_numpy(rng.choice([-1, 1], len(proba))).to(proba)
                objective = (signs * proba.detach().sqrt() * proba.log()).sum()
            gradients = torch.autograd.grad(objective, [*trained.values()], materialize_grads=True)
            for total, gradient in zip(fisher.values(), gradients, strict=True):
                total.add_(gradient * gradient, alpha=weight)
    return fisher


@contextmanager
def _use_eval_mode(module: torch.nn.Module, device: torch.device) -> Iterator[None]:
    """Disable dropout and batch statistics, and restore the modes and generators on exit."""
    modes = {layer: layer.training for layer in module.modules()}
    module.eval()
    try:
        # cuDNN's recurrent layers have no gradient in eval mode.
        with preserve_global_rngs(device), torch.backends.cudnn.flags(enabled=False):
            yield
    finally:
        for layer, mode in modes.items():
            layer.training = mode
