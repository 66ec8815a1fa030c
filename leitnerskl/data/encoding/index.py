"""Finding a table's row for each level and word of a sample."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from leitnerskl._types import Floats, Indices

# float32 represents every integer up to this.
MAX_EXACT_FLOAT32 = 2**24


class LevelIndex(torch.nn.Module):
    """A layer with a row for each known level, after row 0, which stands for any other.

    A field is a categorical column, or all the columns that hold the words of one text.
    """

    # The columns that are looked up, and for each the first column of its field.
    columns: Tensor
    fields: Tensor
    # A level's key is `field * len(values)` plus the index of its value. Both are sorted.
    values: Tensor
    keys: Tensor

    def __init__(self, buffers: Mapping[str, NDArray[Any]]) -> None:
        super().__init__()
        for name, values in buffers.items():
            self.register_buffer(name, torch.tensor(values))

    def find_rows(self, x: Tensor) -> Tensor:
        cells = x.detach().index_select(1, self.columns).to(self.values.dtype)
        positions = _search_sorted(self.values, cells)
        keys = self.fields * self.values.shape[0] + positions
        rows = _search_sorted(self.keys, keys)
        return (rows + 1) * ((self.values[positions] == cells) & (self.keys[rows] == keys))


def build_index(spans: Sequence[range], fields: Indices, values: Floats) -> dict[str, NDArray[Any]]:
    """Return the buffers for levels that are sorted by `fields`, and then by `values`."""
    distinct, positions = np.unique(values, return_inverse=True)
    return {
        "columns": np.array([column for span in spans for column in span]),
        "fields": np.array([span.start for span in spans for _ in span]),
        "values": distinct,
        "keys": fields * len(distinct) + positions,
    }


def narrow_levels(values: Floats) -> Floats:
    """Return `values` as float32 if that keeps them apart, so that 0.1 matches in any precision."""
    distinct = np.unique(values)
    is_small = np.abs(distinct).max(initial=0) < MAX_EXACT_FLOAT32
    is_exact = is_small and np.diff(distinct.astype(np.float32)).all()
    return values.astype(np.float32 if is_exact else np.float64)


def _search_sorted(keys: Tensor, values: Tensor) -> Tensor:
    """Return the index of each of `values` in the sorted `keys`, or any valid index if absent."""
    last = keys.shape[0] - 1
    if not torch.compiler.is_exporting():
        return torch.searchsorted(keys, values).clamp_(max=last)
    indices = torch.zeros_like(values, dtype=torch.int64)  # ONNX has no binary search.
    for bit in reversed(range(last.bit_length())):
        candidates = (indices + 2**bit).clamp(max=last)
        indices = torch.where(keys[candidates] <= values, candidates, indices)
    return indices
