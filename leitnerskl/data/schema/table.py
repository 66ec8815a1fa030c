"""The columns of a whole table: inferring, extending, applying and describing them."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
lazy import pandas as pd

from leitnerskl._types import Floats, Mask
from leitnerskl.data.schema import dates
from leitnerskl.data.schema.column import NUMERIC, Column, convert_items, takes_numbers
from leitnerskl.data.schema.frames import Values, read_values
from leitnerskl.data.schema.inference import Rows, add_values, infer_column
from leitnerskl.data.schema.levels import UNSEEN, format_level
from leitnerskl.data.schema.words import encode_words

# By index. A column that is not listed holds plain numbers.
type Columns = dict[int, Column]

# Up to this many rows, a pandas call for each column would take longer than the conversion.
MAX_ROWS_AS_OBJECTS = 32
# The warning of unseen levels needs this many rows, and this fraction of them to be unseen.
MIN_CHECKED_ROWS, MIN_UNSEEN_FRACTION = 100, 0.9


def infer_columns(
    frame: pd.DataFrame, is_categorical: Mask | None, rows: Rows, known: Columns | None = None
) -> Columns:
    """Describe the columns of `frame`, or extend `known` ones by its new levels and words.

    With no `is_categorical`, strings and categorical dtypes are categorical.
    """
    columns = dict(known or {})
    is_empty = frame.iloc[0].isna().to_numpy(copy=True)
    is_empty[is_empty] = frame.iloc[:, is_empty].isna().all()
    for index, dtype in enumerate(frame.dtypes):
        flag = None if is_categorical is None else bool(is_categorical[index])
        column = columns.get(index, NUMERIC)
        if known is None and not (flag or is_empty[index] or dtype.kind not in "biuf"):
            continue
        with _name_column(frame.columns[index], "cannot be read"):
            if known is None or column["kind"] == "empty":
                width = get_width(columns, frame.shape[1])
                columns[index] = infer_column(frame.iloc[:, index], flag, rows, width)
            elif column["kind"] in ("categorical", "text"):
                columns[index] = add_values(column, read_values(frame.iloc[:, index]), rows)
    return columns


def get_width(columns: Columns, n_features: int) -> int:
    """Return the columns of the converted table: one for each feature, and the texts' words."""
    return max(
        [n_features, *(each["words"]["stop"] for each in columns.values() if "words" in each)]
    )


def convert_frame(frame: pd.DataFrame, columns: Columns) -> Floats:
    """Return `frame` as the matrix that the module takes."""
    if not columns and all(dtype.kind in "biuf" for dtype in set(frame.dtypes)):
        if all(isinstance(dtype, np.dtype) for dtype in set(frame.dtypes)):
            return np.ascontiguousarray(frame.to_numpy(np.result_type(*set(frame.dtypes))))
        return np.ascontiguousarray(frame.to_numpy(float, na_value=np.nan))
    matrix = np.empty((len(frame), get_width(columns, frame.shape[1])), order="F")
    for index, (name, series) in enumerate(_iter_columns(frame)):
        column = columns.get(index, NUMERIC)
        try:
            _convert_column(series, column, matrix, index)
        except TypeError, ValueError:
            with _name_column(name, f"was {column['kind']} in fit, but now"):
                raise
    return np.ascontiguousarray(matrix)


def warn_of_unseen_levels(matrix: Floats, columns: Columns, names: Sequence[Any]) -> None:
    """Warn of each column whose levels mostly recurred in training, but are unknown in `matrix`."""
    for index, column in columns.items() if len(matrix) >= MIN_CHECKED_ROWS else ():
        if column["kind"] != "categorical" or column.get("rare_fraction", 1) > 0.5:
            continue
        values = matrix[~np.isnan(matrix[:, index]), index]
        is_unseen = (
            values == UNSEEN
            if "levels" in column
            else ~np.isin(values.astype(np.float32), column["values"].astype(np.float32))
        )
        if len(values) >= MIN_CHECKED_ROWS and is_unseen.mean() >= MIN_UNSEEN_FRACTION:
            warnings.warn(
                f"In column {names[index]!r}, {is_unseen.mean():.0%} of the values were not seen "
                "in training, so the model cannot use them. Check that they are spelled as then.",
                stacklevel=2,
            )


def describe_column(column: Column) -> dict[str, Any]:
    """Return the entries of `column` in the table of ``describe_columns``."""
    kind: str = column["kind"]
    formats, n_levels = [*column.get("date_formats", ())], None
    if len(formats) > 1:  # ISO 8601 is always accepted.
        formats.remove(dates.ISO)
    if number_format := column.get("number_format"):
        formats.append(f"1234{number_format['decimal']}5 {number_format['unit']}".strip())
    if zone := column.get("time_zone"):
        formats.append(zone if isinstance(zone, str) else "local time")
    if kind in ("categorical", "text"):
        levels = column.get("words") or column.get("levels")
        n_levels = (
            len(levels["codes"])
            if levels
            else len(column["values"])
            if "values" in column
            else None
        )
        kind = "identifier" if n_levels == 0 else kind
    return {
        "kind": kind,
        "format": ", ".join(formats),
        "levels": n_levels,
        "markers": column.get("markers", []),
    }


def _iter_columns(frame: pd.DataFrame) -> Iterator[tuple[Any, Any]]:
    """Yield each column's name, and a Series or its `Values`."""
    if len(frame) > MAX_ROWS_AS_OBJECTS:
        yield from frame.items()
        return
    cells = frame.to_numpy(object).T
    is_present = ~pd.isna(cells)
    codes = np.where(is_present, is_present.cumsum(axis=1) - 1, -1)
    for index, name in enumerate(frame.columns.tolist()):
        yield name, Values(cells[index, is_present[index]], codes[index])


def _convert_column(series: Any, column: Column, matrix: Floats, index: int) -> None:
    if isinstance(series, Values):
        values = series
    elif series.dtype.kind in "biuf" and takes_numbers(column):
        matrix[:, index] = series.to_numpy(float, na_value=np.nan)
        return
    elif column["kind"] == "datetime" and isinstance(series.array, pd.arrays.DatetimeArray):
        matrix[:, index] = dates.to_local_seconds(
            dates.read_times(series)[0], column.get("time_zone")
        )
        return
    else:
        values = read_values(series)
    numbers = np.full(len(values.items) + 1, column.get("missing_code", np.nan), dtype=float)
    numbers[:-1] = convert_items(values.items, column)
    matrix[:, index] = numbers[values.codes]
    if words := column.get("words"):
        texts = [*map(format_level, values.items), ""]
        matrix[:, words["start"] : words["stop"]] = encode_words(words, texts)[values.codes]


@contextmanager
def _name_column(name: object, predicate: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        if str(error).startswith(("Column ", "Complex ")):
            raise
        raise ValueError(f"Column {name!r} {predicate}: {error}") from error
