"""An embedding table for the levels and words that have no indicator."""

import numpy as np
import torch
from torch import Tensor
lazy import pandas as pd

from leitnerskl.data.encoding.index import LevelIndex, build_index, narrow_levels
from leitnerskl.data.encoding.layer import Buffers, FeatureEncoder
from leitnerskl.data.encoding.levels import Field


class LevelLookup(LevelIndex):
    """Adds up the rows of `table` for a sample's levels and words. Row 0 stays zero.

    Its tensors are buffers, so that no optimizer visits every row: `LookupTraining` trains them.
    """

    table: Tensor
    # For each row: its samples so far, its relative learning rate and its mean squared gradient.
    counts: Tensor
    rates: Tensor
    squares: Tensor

    def forward(self, rows: Tensor) -> Tensor:
        if torch.compiler.is_exporting():
            return self.table[rows].sum(dim=1)
        return torch.nn.functional.embedding_bag(rows, self.table, mode="sum")


def extend_lookup(
    lookup: LevelLookup | None,
    encoder: FeatureEncoder,
    fields: list[Field],
    width: int,
    min_count: float,
) -> LevelLookup | None:
    """Return `lookup` with zeros for each new level of `min_count` samples and no indicator."""
    parts, spans = [], {}
    for field in fields:
        start, is_new = field.columns.start, field.counts >= min_count
        if encoder.level_columns is not None:
            indicated = encoder.level_values[encoder.level_columns == start].numpy()
            is_new &= ~np.isin(field.values.astype(indicated.dtype), indicated)
        if is_new.any():
            spans[start] = field.columns
            columns = {"value": field.values[is_new], "count": field.counts[is_new]}
            parts.append(pd.DataFrame({"field": start, **columns, "rate": field.scale, "row": 0}))
    if not parts:
        return lookup
    old: Buffers = {"table": np.zeros((1, width), np.float32), "squares": np.zeros(1, np.float32)}
    if lookup is not None:
        old = {name: values.numpy() for name, values in lookup.state_dict().items()}
        starts, positions = np.divmod(old["keys"], len(old["values"]))
        columns = {
            "value": old["values"][positions],
            "count": old["counts"][1:],
            "rate": old["rates"][1:],
        }
        parts.append(pd.DataFrame({"field": starts, **columns, "row": 1 + np.arange(len(starts))}))
        spans |= {
            int(i): range(i, i + n) for i, n in zip(*np.unique_counts(old["fields"]), strict=True)
        }
    dtype = np.result_type(*(narrow_levels(each["value"].to_numpy(float)) for each in parts))
    groups = pd.concat(parts).astype({"value": dtype}).groupby(["field", "value"], as_index=False)
    rows = groups.agg({"count": "sum", "rate": "last", "row": "max"})
    old_rows = np.append(0, rows["row"])
    buffers = {
        "table": old["table"][old_rows],
        "counts": np.append(1, rows["count"]).astype(np.float32),
        "rates": np.append(0, rows["rate"]).astype(np.float32),
        "squares": old["squares"][old_rows],
    }
    return LevelLookup(
        buffers
        | build_index(
            list(spans.values()),
            rows["field"].to_numpy(),
            rows["value"].to_numpy(),
            all(each.is_coded for each in fields if each.columns.start in spans),
        )
    )
