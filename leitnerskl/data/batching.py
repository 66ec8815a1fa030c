"""Splitting samples into batches for prediction."""

from collections.abc import Iterator

import numpy as np

from leitnerskl._types import Indices
from leitnerskl.data.samples import SampleSet

# A batch is sized in tokens, so that long texts take no more memory than short ones.
PREDICTION_TOKENS = 1024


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
