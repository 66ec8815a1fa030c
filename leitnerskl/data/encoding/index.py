"""Finding a table's row for each level and word of a sample."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from leitnerskl._types import Floats, Indices
from leitnerskl.data.sources import MAX_EXACT_FLOAT32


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
    # If all levels are codes, they need no search: a column's rows start at its offset here.
    rows_by_code: Tensor | None
    code_offsets: Tensor
    n_codes: Tensor

    def __init__(self, buffers: Mapping[str, NDArray[Any]]) -> None:
        super().__init__()
        if "rows_by_code" not in buffers:
            self.rows_by_code = None
        for name, values in buffers.items():
            self.register_buffer(name, torch.tensor(values))

    def find_rows(self, x: Tensor) -> Tensor:
        cells = x.detach().index_select(1, self.columns).to(self.values.dtype)
        if (rows_by_code := self.rows_by_code) is not None:
            codes = torch.minimum(cells.nan_to_num(-1.0), self.n_codes).long()
            return rows_by_code[codes.clamp_(min=-1) + self.code_offsets]
        positions = _search_sorted(self.values, cells)
        keys = self.fields * self.values.shape[0] + positions
        rows = _search_sorted(self.keys, keys)
        return (rows + 1) * ((self.values[positions] == cells) & (self.keys[rows] == keys))


def build_index(
    spans: Sequence[range], fields: Indices, values: Floats, is_coded: bool
) -> dict[str, NDArray[Any]]:
    """Return the buffers for levels that are sorted by `fields`, and then by `values`."""
    distinct, positions = np.unique(values, return_inverse=True)
    buffers = {
        "columns": np.array([column for span in spans for column in span]),
        "fields": np.array([span.start for span in spans for _ in span]),
        "values": distinct,
        "keys": fields * len(distinct) + positions,
    }
    if not is_coded:
        return buffers
    starts, field_indices = np.unique(fields, return_inverse=True)
    n_codes = 1 + np.maximum.reduceat(values, np.searchsorted(fields, starts)).astype(np.intp)
    # Each field's rows have a zero on both sides, for the codes that are out of range.
    offsets = np.cumsum(n_codes + 1) - n_codes
    rows = np.zeros(offsets[-1] + n_codes[-1] + 1, dtype=np.intp)
    rows[offsets[field_indices] + values.astype(np.intp)] = 1 + np.arange(len(values))
    by_column = np.searchsorted(starts, buffers["fields"])
    limits = n_codes[by_column].astype(values.dtype)
    return buffers | {"rows_by_code": rows, "code_offsets": offsets[by_column], "n_codes": limits}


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
