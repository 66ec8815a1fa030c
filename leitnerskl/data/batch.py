"""One step's samples."""

from typing import Any, NamedTuple, Self

import torch

from leitnerskl._types import Indices


class BatchWeight(NamedTuple):
    """Columns that give each sample's weight: `value`, or if damped ``1 / (value + slope * p)``.

    p is the current probability of `predicted_class`.
    """

    value: torch.Tensor
    slope: torch.Tensor | None = None
    predicted_class: torch.Tensor | None = None


class Batch(tuple[Any, torch.Tensor]):
    """The pair of inputs and target that skorch expects, with the samples' indices and weights."""

    sample_indices: Indices
    weight: BatchWeight | None = None

    def __new__(cls, inputs: object, target: torch.Tensor, sample_indices: Indices) -> Self:
        batch = super().__new__(cls, (inputs, target))
        batch.sample_indices = sample_indices
        return batch

    def __getnewargs__(self) -> tuple[Any, ...]:
        return *self, self.sample_indices

    @property
    def inputs(self) -> Any:
        return self[0]

    @property
    def target(self) -> torch.Tensor:
        return self[1]

    def select(self, positions: torch.Tensor) -> Batch:
        """Return the samples at `positions` of this batch."""

        def select_rows(values: Any) -> Any:
            if isinstance(values, dict):
                return {name: select_rows(each) for name, each in values.items()}
            if values is None:
                return None
            rows = values.index_select(0, positions.to(values.device, non_blocking=True))
            return rows.coalesce() if rows.is_sparse else rows

        indices = self.sample_indices[positions.numpy()]
        part = Batch(select_rows(self.inputs), select_rows(self.target), indices)
        part.weight = self.weight and BatchWeight(*map(select_rows, self.weight))
        return part
