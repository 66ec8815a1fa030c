"""Counting the levels and words of a table, and choosing those that get an indicator."""

from typing import NamedTuple

import numpy as np
lazy import pandas as pd

from leitnerskl._types import Floats, Indices
from leitnerskl.data.encoding.index import narrow_levels
from leitnerskl.data.encoding.layer import Buffers
from leitnerskl.data.samples import SampleSet
from leitnerskl.data.schema.inference import MAX_INDICATORS, MIN_LEVEL_COUNT
from leitnerskl.data.schema.table import Columns
from leitnerskl.data.sources import to_dense


class Field(NamedTuple):
    """The sorted levels of one categorical column, or the words of one text."""

    # Where the converted table holds them.
    columns: range
    values: Floats
    counts: Floats
    # For each occurrence of a level: its sample, and its index in `values`.
    sample_indices: Indices
    codes: Indices
    # A text's many words act together, so each is scaled by this.
    scale: float
    # Whether the values are the schema's codes, and not the user's numbers.
    is_coded: bool


def read_fields(samples: SampleSet, columns: Columns, is_partial: bool) -> list[Field]:
    """Count each level's samples. A sample at the lower quartile of the weights counts as one."""
    X, fields = samples.source.X, []
    rows = slice(None) if samples.source_indices is None else samples.source_indices
    weight = np.ones(len(samples)) if samples.frequency is None else samples.frequency
    weight = weight / np.quantile(weight, 0.25)
    for index, column in columns.items():
        spans = [range(index, index + 1)] if column["kind"] in ("categorical", "text") else []
        spans += [range(words["start"], words["stop"])] if (words := column.get("words")) else []
        for span in spans:
            cells = to_dense(X[:, span.start : span.stop])[rows].astype(float, copy=False)
            is_known = cells >= 0 if "levels" in column else ~np.isnan(cells)
            if "values" in column:
                is_known &= np.isin(cells, column["values"])
            codes, values = pd.factorize(cells[is_known], sort=True)
            sample_indices = np.flatnonzero(is_known) // len(span)
            counts = np.bincount(codes, weight[sample_indices], len(values))
            n_levels = len(
                column["levels"]["codes"] if "levels" in column else column.get("values", values)
            )
            if is_partial and n_levels <= MAX_INDICATORS and span.start == index:
                counts = counts + MAX_INDICATORS  # A few levels are all worth learning.
            scale = max(1, len(codes) / len(cells)) ** -0.5
            fields.append(
                Field(
                    span,
                    values,
                    counts,
                    sample_indices,
                    codes,
                    scale,
                    "levels" in column or span.start != index,
                )
            )
    return sorted(fields, key=lambda field: field.columns.start)


def fit_indicators(fields: list[Field], n_features: int) -> Buffers:
    """Return the buffers for the indicators of each column's most frequent levels."""
    indicators = {}
    for field in fields:
        order = np.argsort(-field.counts, kind="stable")[:MAX_INDICATORS]
        if field.columns.start < n_features:
            indicators[field.columns.start] = field.values[
                order[field.counts[order] >= MIN_LEVEL_COUNT]
            ]
    if not any(sizes := list(map(len, indicators.values()))):
        return {}
    values = narrow_levels(np.concatenate(list(indicators.values())))
    return {"level_columns": np.repeat(list(indicators), sizes), "level_values": values}
