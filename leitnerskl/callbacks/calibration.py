"""Refitting the MLP's intercept, so that a rare class's mean probability is its rate."""

from typing import Any

import numpy as np
import torch
from skorch import NeuralNet
from skorch.callbacks import Callback

from leitnerskl._types import Floats, Indices
from leitnerskl.data.batch import move_to_device
from leitnerskl.data.samples import SampleSet
from leitnerskl.sampling.sampler import ScheduledBatchSampler
from leitnerskl.schedules.base import BaseSchedule
from leitnerskl.schedules.full import FullSchedule

MAX_SAMPLES, MAX_PROBABILITIES, N_ITERATIONS = 2**19, 2**24, 10


class InterceptCalibration(Callback):
    """Shifts the logits after the fit. Few steps hold a rare class, so its intercept is noisy."""

    def on_train_end(self, net: NeuralNet, X: Any = None, **kwargs: Any) -> None:
        sampler: ScheduledBatchSampler = net.training_state_
        if not _is_unbiased(sampler.data_schedule_):
            return
        prior = sampler.data.class_shares
        # Predicting no more samples than were trained on keeps a short fit short.
        size = min(sampler.clock.rows_done, MAX_SAMPLES, MAX_PROBABILITIES // len(prior))
        indices, weight = _draw_samples(sampler.y, size)
        if sampler.data.weight is not None:
            weight *= sampler.data.weight[indices]
        proba = _predict_proba(net, X, indices)
        shift = np.log(_fit_class_factors(proba, weight / weight.sum(), prior))
        offset = net.module_.output_offset
        offset += torch.from_numpy(sampler.group.broadcast(shift)).to(offset)


def _is_unbiased(schedule: BaseSchedule) -> bool:
    """Tell whether `schedule` aims at the probabilities of all samples; others shift them."""
    is_weighted = getattr(schedule, "weighting_", "never") != "never"
    has_leeches = getattr(schedule, "rest_leeches", False)
    return isinstance(schedule, FullSchedule) or (is_weighted and not has_leeches)


def _draw_samples(y: Indices, size: int) -> tuple[Indices, Floats]:
    """Return about `size` indices, as many of each class as it has, and their sampling weights."""
    counts = np.bincount(y)
    fraction = np.maximum(size / len(y), size / len(counts) / np.maximum(counts, 1))
    probability = np.minimum(fraction, 1)[y]
    indices = np.flatnonzero(np.random.default_rng(0).random(len(y)) < probability)
    return indices, 1 / probability[indices]


@torch.no_grad()
def _predict_proba(net: NeuralNet, samples: SampleSet, indices: Indices) -> Floats:
    size, module = samples.source.get_prediction_batch_size(), net.module_.eval()
    batches = np.split(indices, range(size, len(indices), size))
    inputs = (move_to_device(samples.get_inputs(each, True), net.device) for each in batches)
    return net.task.predict_proba(torch.cat(list(map(module, inputs))).numpy(force=True))


def _fit_class_factors(proba: Floats, weight: Floats, prior: Floats) -> Floats:
    """Return the factors on each class's probability that make its mean `prior`.

    Iterative scaling, unlike Newton's method, does not move a fit that separates the classes.
    """
    factors, proba = np.ones(len(prior)), proba.astype(float)
    for _ in range(N_ITERATIONS):
        means = factors * (weight / (proba @ factors) @ proba)
        factors *= np.divide(prior, means, out=np.ones_like(prior), where=prior * means > 0)
    return factors
