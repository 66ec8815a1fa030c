"""The weights of an epoch's samples in the loss, with their damping."""

from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray

from leitnerskl._types import Floats
from leitnerskl.data.batch import move_to_device
from leitnerskl.schedules.base import Favourites
from leitnerskl.tasks.base import Task
from leitnerskl.tasks.multiclass import MulticlassTask

# The inverse of a smaller weight could overflow.
MIN_WEIGHT = 1e-30

# No columns; the weights; or the intercept, slope and class of weights that are
# ``1 / (intercept + slope * p)``, where p is the current probability of that class.
type WeightColumns = tuple[NDArray[Any], ...]


def build_weight_columns(weight: Floats | None, damping: Favourites | None) -> WeightColumns:
    if weight is None:
        return ()
    if damping is None:
        return (weight.astype(np.float32),)
    # weight / (p + interval * (1 - p)) is the inverse of a linear function of p.
    inverse = 1 / np.maximum(weight, MIN_WEIGHT)
    intercept, slope = damping.interval * inverse, (1 - damping.interval) * inverse
    return intercept.astype(np.float32), slope.astype(np.float32), damping.label.astype(np.int64)


class SampleWeights:
    """Copies `columns` to the device of the first outputs, and evaluates them for each batch."""

    def __init__(self, columns: WeightColumns, task: Task) -> None:
        self.task = task
        self.columns = [torch.from_numpy(each[:, None]) for each in columns]

    def compute(self, outputs: torch.Tensor, positions: slice) -> torch.Tensor:
        """Return a column with the weights of the samples at `positions` of the epoch."""
        if self.columns[0].device != outputs.device:
            self.columns = [move_to_device(each, outputs.device) for each in self.columns]
        if len(self.columns) == 1:
            return self.columns[0][positions]
        intercept, slope, classes = (each[positions] for each in self.columns)
        proba = cast(MulticlassTask, self.task).compute_probabilities(outputs.detach())
        return torch.addcmul(intercept, slope, proba.gather(1, classes)).reciprocal_()
