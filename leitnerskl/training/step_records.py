"""Recording each step's loss in the history without waiting for the device."""

from typing import Any

import torch
from skorch.history import History


class PendingRecord(dict[str, Any]):
    """A batch's record, whose tensors become numbers if a callback reads them."""

    def __getitem__(self, key: str) -> Any:
        if isinstance(value := super().__getitem__(key), torch.Tensor):
            value = self[key] = value.tolist()
        return value

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default


def get_batch_records(history: History) -> list[dict[str, Any]]:
    """Return ``history[-1, "batches"]``, which would copy the list of epochs."""
    return next(reversed(history))["batches"]


def read_losses(records: list[dict[str, Any]], key: str, losses: list[torch.Tensor]) -> list[float]:
    """Read `losses` in one transfer, store them in the last `records`, and empty that list."""
    values = torch.stack(losses).tolist() if losses else []
    for index, value in enumerate(values, start=-len(values)):
        records[index] = {**records[index], key: value}
    losses.clear()
    return values
