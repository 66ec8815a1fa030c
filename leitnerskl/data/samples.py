"""A subset of a source's samples, with their targets."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from skorch.dataset import Dataset

from leitnerskl._types import Floats, Indices
from leitnerskl.data.batch import Batch
from leitnerskl.data.sources import ArraySource, Inputs


@dataclass(repr=False, eq=False)
class SampleSet(Dataset):
    """The samples `source_indices` of `source`, or all; the other arrays have a value for each."""

    source: ArraySource
    y: Any = None
    source_indices: Indices | None = None
    weight: Floats | None = None
    difficulty: Floats | None = None
    groups: Indices | None = None
    # The user's `sample_weight` alone, without class weights.
    frequency: Floats | None = None

    def __len__(self) -> int:
        return len(self.source if self.source_indices is None else self.source_indices)

    def __getitem__(self, index: int) -> tuple[Inputs, torch.Tensor]:
        inputs, target = self.get_batch(np.array([index], dtype=np.intp))
        if isinstance(inputs, dict):
            return {name: values[0] for name, values in inputs.items()}, target[0]
        return inputs[0], target[0]

    @property
    def X(self) -> Any:
        """A copy of all features, for skorch's scoring callbacks."""
        return self.get_features(np.arange(len(self)))

    @property
    def lengths(self) -> Indices | None:
        lengths, indices = self.source.lengths, self.source_indices
        return lengths if lengths is None or indices is None else lengths[indices]

    def get_features(self, indices: Indices) -> Any:
        return self.source.get_features(self._locate(indices))

    def get_inputs(self, indices: Indices, training: bool = False) -> Inputs:
        return self.source.get_inputs(self._locate(indices), training)

    def get_batch(self, indices: Indices, training: bool = False) -> Batch:
        target = np.zeros_like(indices) if self.y is None else self.y[indices]
        return Batch(self.get_inputs(indices, training), torch.from_numpy(target), indices)

    def select(self, indices: Indices) -> Self:
        columns = {
            name: getattr(self, name)
            for name in ("y", "weight", "difficulty", "groups", "frequency")
        }
        selected = {name: values[indices] for name, values in columns.items() if values is not None}
        return replace(self, source_indices=self._locate(indices), **selected)

    def _locate(self, indices: Indices) -> Indices:
        return indices if self.source_indices is None else self.source_indices[indices]
