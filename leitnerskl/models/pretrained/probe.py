"""A linear probe, which tells whether a backbone's frozen features suffice."""

from typing import Any

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from leitnerskl._types import Floats, Indices
from leitnerskl.data.samples import SampleSet
from leitnerskl.models.pretrained.layers import compute_head_inputs, get_head_parameters

# The probe grows through these sizes, and gives up once it has too many errors for the last.
PROBE_SIZES, BATCH_SIZE, N_FOLDS = (64, 256), 32, 4
# Its cross-validated error rate; and that relative to always predicting the largest class.
MAX_ERROR, MAX_RELATIVE_ERROR = 0.05, 0.1
# For features whose mean squared norm is 1.
L2_PENALTY = 0.01


def fit_probe(model: Any, samples: SampleSet) -> bool:
    """If a linear model on the head's input makes hardly any errors, make it the head."""
    head = list(get_head_parameters(model).values())
    indices = np.random.default_rng(0).permutation(len(samples))[: PROBE_SIZES[-1]]
    y = samples.y[indices]
    counts = np.bincount(y, minlength=model.config.num_labels)
    if [each.ndim for each in head] != [2, 1] or counts.min() < N_FOLDS:
        return False
    max_errors = min(MAX_ERROR * len(y), MAX_RELATIVE_ERROR * (len(y) - counts.max()))
    chunks = []
    probe = LogisticRegression(alpha=L2_PENALTY, max_iter=1000)
    for start in range(0, len(y), BATCH_SIZE):
        inputs: Any = samples.get_inputs(indices[start : start + BATCH_SIZE])
        chunks.append(compute_head_inputs(model, inputs).numpy(force=True))
        if (size := min(start + BATCH_SIZE, len(y))) in (*PROBE_SIZES, len(y)):
            features = np.concatenate(chunks, dtype=float)
            mean, scale = features.mean(axis=0), np.sqrt(features.var(axis=0).sum()) or 1
            features = (features - mean) / scale
            if _count_errors(probe, features, y[:size]) > max_errors:
                return False
    probe.fit(features, y, None if samples.weight is None else samples.weight[indices])
    weight, bias = probe.coef_ / scale, probe.intercept_ - probe.coef_ @ mean / scale
    for parameter, values in zip(head, (weight, bias), strict=True):
        # A binary model has one logit.
        values = np.concatenate([-values, values]) / 2 if len(values) == 1 else values
        parameter.detach().copy_(torch.from_numpy(values))
    return True


def _count_errors(probe: LogisticRegression, features: Floats, y: Indices) -> int:
    """Cross-validate, with each class spread evenly over the folds."""
    if np.count_nonzero(np.bincount(y) > 1) < 2:
        return 0
    folds = np.argsort(np.argsort(y, kind="stable")) % N_FOLDS
    return int((cross_val_predict(probe, features, y, cv=PredefinedSplit(folds)) != y).sum())
