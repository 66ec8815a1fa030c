"""Splitting samples into batches."""

from collections.abc import Iterator

import numpy as np

from leitnerskl._types import Indices
from leitnerskl.data.samples import SampleSet
from leitnerskl.schedules.clock import MIN_EPOCH_SIZE

# Samples are sorted by length only within pools of this many batches, so batches vary by epoch.
BATCHES_PER_POOL = 50
# A batch is sized in tokens, so that long texts take no more memory than short ones.
PREDICTION_TOKENS = 1024


def split_training_batches(
    n_samples: int, batch_size: int, lengths: Indices | None, rng: np.random.Generator
) -> list[Indices]:
    """Split the positions of `n_samples` shuffled samples into batches of even size."""
    n_batches = -(-n_samples // batch_size)
    if batch_size >= MIN_EPOCH_SIZE:
        n_batches = max(1, min(n_batches, n_samples // MIN_EPOCH_SIZE))
    batches = np.array_split(np.arange(n_samples), n_batches)
    if lengths is None:
        return batches
    n_pools = -(-n_batches // BATCHES_PER_POOL)
    pool = np.repeat(np.arange(n_batches) * n_pools // n_batches, list(map(len, batches)))
    batches = np.array_split(np.lexsort((lengths, pool)), n_batches)
    return [batches[i] for i in rng.permutation(n_batches)]


def iter_prediction_batches(samples: SampleSet, factor: int = 1) -> Iterator[Indices]:
    """Yield all sample indices in order, or longest first if the samples have lengths.

    A batch is `factor` times the size that suits a CPU.
    """
    if (lengths := samples.lengths) is None:
        size = factor * samples.source.get_prediction_batch_size()
        for start in range(0, len(samples), size):
            yield np.arange(start, min(start + size, len(samples)))
        return
    remaining = np.argsort(-lengths, kind="stable")
    while len(remaining):
        size = max(1, factor * PREDICTION_TOKENS // lengths[remaining[0]])
        yield remaining[:size]
        remaining = remaining[size:]
