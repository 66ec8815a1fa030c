"""Loading batches onto the device: from a resident copy, in this process or in workers."""

import sys
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from leitnerskl._types import Indices
from leitnerskl.data.batch import Batch, move_to_device
from leitnerskl.data.batching import iter_prediction_batches
from leitnerskl.data.samples import SampleSet
from leitnerskl.data.sources import DatasetArray
from leitnerskl.training.devices import get_resident_budget
from leitnerskl.training.rng import seed_global_rngs

# A fork starts at once, and works for a class from a notebook and in a script with no main guard.
START_METHOD = "fork" if sys.platform == "linux" else None
# Samples are copied to the device in chunks of this many prediction batches.
BATCHES_PER_CHUNK = 8


@dataclass
class BatchLoader:
    """Loads the batches that `batch_sampler` yields, each time that it is iterated."""

    samples: SampleSet
    batch_sampler: Iterable[Indices]
    device: torch.device
    training: bool = False
    num_workers: int = 0

    def __iter__(self) -> Iterator[Batch]:
        batches = self._iter_host_batches()
        return batches if self.device.type == "cpu" else map(self._move_batch, batches)

    def __len__(self) -> int:
        return sum(1 for _ in self.batch_sampler)

    def _move_batch(self, batch: Batch) -> Batch:
        inputs, target = (move_to_device(each, self.device) for each in batch)
        return Batch(inputs, target, batch.sample_indices)

    def _iter_host_batches(self) -> Iterator[Batch]:
        if not isinstance(self.samples.source.X, DatasetArray):
            return (self.samples.get_batch(each, self.training) for each in self.batch_sampler)
        # Each batch has its own seed, so that augmentation does not depend on the workers.
        seed = int(torch.randint(2**30, ())) if self.training else 0
        batches = _SeededBatches(self.samples, list(self.batch_sampler), self.training, seed)
        if not self.num_workers or len(batches) < 2:
            return map(batches.__getitem__, range(len(batches)))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* use of fork", DeprecationWarning)
            loader = DataLoader(
                batches,
                batch_size=None,
                num_workers=self.num_workers,
                collate_fn=_keep_batch,
                multiprocessing_context=START_METHOD,
                generator=torch.Generator(),
            )
            return iter(loader)


class ResidentLoader(BatchLoader):
    """Copies the training samples to the device once, and each epoch's indices."""

    def __init__(
        self, samples: SampleSet, batch_sampler: Iterable[Indices], device: torch.device
    ) -> None:
        super().__init__(samples, batch_sampler, device, training=True)
        for indices in iter_prediction_batches(samples, BATCHES_PER_CHUNK):
            chunk = samples.get_batch(indices, training=True)
            if not indices[0]:
                self.columns = [
                    t.new_empty(len(samples), *t.shape[1:], device=device) for t in chunk
                ]
            for column, values in zip(self.columns, chunk, strict=True):
                column[indices[0] : indices[-1] + 1] = values

    def __iter__(self) -> Iterator[Batch]:
        (X, y), batches = self.columns, list(self.batch_sampler)
        order = move_to_device(torch.from_numpy(np.concatenate(batches)), self.device)
        sizes = list(map(len, batches))
        for indices, rows in zip(batches, order.split_with_sizes(sizes), strict=True):
            yield Batch(X.index_select(0, rows), y.index_select(0, rows), indices)


def can_be_resident(samples: SampleSet, device: torch.device) -> bool:
    """Tell whether every sample is one tensor of one shape, and they all fit on `device`."""
    if not isinstance(samples.source.X, np.ndarray):
        return False
    inputs, target = samples.get_batch(np.arange(1), training=True)
    if not isinstance(inputs, torch.Tensor):
        return False
    return len(samples) * (inputs.nbytes + target.nbytes) <= get_resident_budget(device)


@dataclass
class _SeededBatches(Dataset[Batch]):
    samples: SampleSet
    batches: list[Indices]
    training: bool
    seed: int

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, index: int) -> Batch:
        with seed_global_rngs(self.seed + index, torch.device("cpu")):
            return self.samples.get_batch(self.batches[index], self.training)


def _keep_batch(batch: Any) -> Any:
    return batch
