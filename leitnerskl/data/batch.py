"""One step's samples, and moving them to a device."""

from typing import Any, Self

import torch

from leitnerskl._types import Indices


class Batch(tuple[Any, torch.Tensor]):
    """The pair of inputs and target that skorch expects, with the samples' indices."""

    sample_indices: Indices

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

    def select(self, rows: slice) -> Batch:
        """Return a copy of the samples at `rows` of this batch."""
        positions = torch.arange(len(self.sample_indices))[rows]

        def select_rows(values: Any) -> Any:
            if isinstance(values, dict):
                return {name: select_rows(each) for name, each in values.items()}
            selected = values.index_select(0, positions.to(values.device, non_blocking=True))
            return selected.coalesce() if selected.is_sparse else selected

        return Batch(select_rows(self.inputs), select_rows(self.target), self.sample_indices[rows])


def move_to_device(values: Any, device: torch.device) -> Any:
    """Return a tensor, or a dict of them, on `device`. The copy overlaps a GPU's queued work."""
    if isinstance(values, dict):
        return {name: move_to_device(each, device) for name, each in values.items()}
    if device.type == "cuda" and values.is_cpu and not values.is_sparse:
        return values.pin_memory().to(device, non_blocking=True)
    return values.to(device)
