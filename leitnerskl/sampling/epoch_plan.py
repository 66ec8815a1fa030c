"""The plan of one epoch: which samples, in which batches, with which weights."""

from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from leitnerskl._types import Floats, Indices
from leitnerskl.sampling.distributed import ProcessGroup
from leitnerskl.sampling.weights import WeightColumns, build_weight_columns
from leitnerskl.schedules.base import BaseSchedule, Favourites, Selection, TrainingSet
from leitnerskl.schedules.clock import MIN_EPOCH_SIZE, Clock

# Samples are sorted by length only within pools of this many batches, so batches vary by epoch.
BATCHES_PER_POOL = 50


@dataclass(frozen=True)
class EpochPlan:
    # In training order. Step i takes those from `offsets[i]` to `offsets[i + 1]`.
    sample_indices: Indices
    offsets: list[int]
    # For each step, the positions in `sample_indices` that this rank trains on.
    shards: list[slice]
    weight_columns: WeightColumns
    # The size of the schedule's selection; `max_passes` can cut the last epoch shorter.
    n_selected: int

    @property
    def n_steps(self) -> int:
        return len(self.offsets) - 1

    @property
    def n_samples(self) -> int:
        return self.offsets[-1]

    def get_batch_indices(self, step: int) -> Indices:
        """Return this rank's samples."""
        return self.sample_indices[self.shards[step]]

    def get_batch_size(self, step: int) -> int:
        """Return the number of samples of all ranks."""
        return self.offsets[step + 1] - self.offsets[step]


def plan_epoch(
    schedule: BaseSchedule,
    clock: Clock,
    data: TrainingSet,
    lengths: Indices | None,
    rng: np.random.Generator,
    group: ProcessGroup,
) -> EpochPlan:
    """Shuffle the schedule's selection, cut it to the budget, and batch it."""
    indices, weight = _check_selection(schedule.select(clock, rng), clock.n_rows, schedule)
    indices, weight = _pad_selection(indices, weight, clock.n_rows, rng)
    n_selected = len(indices)
    permutation = rng.permutation(n_selected)[: int(min(n_selected, clock.rows_left))]
    indices, damping = indices[permutation], None
    if weight is not None:
        damping = _get_damping(schedule, indices)
        weight = weight[permutation] / (weight.mean() if damping is None else 1)
    if data.weight is not None:
        weight = data.weight[indices] * (1 if weight is None else weight)

    lengths = None if lengths is None else lengths[indices]
    batches = split_training_batches(len(indices), data.batch_size, lengths, rng)
    order = slice(None) if lengths is None else np.concatenate(batches)
    offsets = [0, *accumulate(map(len, batches))]
    columns = tuple(each[order] for each in build_weight_columns(weight, damping))
    return EpochPlan(indices[order], offsets, split_shards(offsets, group), columns, n_selected)


def split_shards(offsets: list[int], group: ProcessGroup) -> list[slice]:
    """Return this rank's positions in each of the batches that `offsets` delimit."""
    shards = ((start, group.get_shard(stop - start)) for start, stop in pairwise(offsets))
    return [slice(start + shard.start, start + shard.stop) for start, shard in shards]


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


def _check_selection(selection: Selection, n_samples: int, schedule: BaseSchedule) -> Selection:
    prefix = f"{type(schedule).__name__}.select must return"
    if not isinstance(selection, tuple) or len(selection) != 2:
        raise TypeError(f"{prefix} a pair: sample indices, and their weights or None.")
    indices, weight = np.asarray(selection[0]), selection[1]
    if indices.ndim != 1 or (
        len(indices)
        and (indices.dtype.kind not in "iu" or indices.min() < 0 or indices.max() >= n_samples)
    ):
        raise ValueError(f"{prefix} sample indices from 0 to {n_samples - 1}.")
    if weight is not None:
        weight = np.asarray(weight, dtype=float)
        if weight.shape != indices.shape or not (np.isfinite(weight) & (weight > 0)).all():
            raise ValueError(f"{prefix} one positive, finite weight for each selected sample.")
    return indices.astype(np.intp, copy=False), weight


def _pad_selection(
    indices: Indices, weight: Floats | None, n_samples: int, rng: np.random.Generator
) -> Selection:
    """Add random samples to a selection that is too small to train on."""
    if len(indices) >= (min_size := min(MIN_EPOCH_SIZE, n_samples)):
        return indices, weight
    padding = np.setdiff1d(rng.choice(n_samples, min_size, replace=False), indices)
    return np.concatenate([indices, padding])[:MIN_EPOCH_SIZE], None


def _get_damping(schedule: BaseSchedule, indices: Indices) -> Favourites | None:
    if (damping := schedule.favourites(indices)) is None:
        return None
    label, interval = np.asarray(damping[0]), np.asarray(damping[1])
    has_shape = label.shape == interval.shape == indices.shape and label.dtype.kind in "iu"
    if not has_shape or not (np.isfinite(interval) & (interval >= 1)).all():
        raise ValueError(
            f"{type(schedule).__name__}.favourites must return a class index and a finite "
            "interval of at least 1 for each sample."
        )
    return Favourites(label, interval)
