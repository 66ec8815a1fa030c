"""Reading pandas, polars and Arrow tables in one form."""

from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd

from leitnerskl._types import Indices

type Objects = NDArray[np.object_]


class Values(NamedTuple):
    """A column as Python objects, and each row's index among them, or -1 if it is missing."""

    items: Objects
    codes: Indices

    def count_rows(self) -> Indices:
        return np.bincount(self.codes + 1, minlength=len(self.items) + 1)[1:]


def to_frame(X: Any) -> pd.DataFrame | None:
    """Return X as a DataFrame if it is a table, or an array that holds anything but numbers."""
    if isinstance(X, list | tuple) and len(X) and isinstance(X[0], list | tuple):
        X = X if np.asarray(X).dtype.kind in "biufc" else np.array(X, dtype=object)
    if isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in "OUTMm":
        frame = pd.DataFrame(X.astype(object) if X.dtype.kind == "T" else X).infer_objects()
    elif isinstance(X, np.ndarray) or not is_table(X):
        return None
    elif isinstance(X, pd.DataFrame):
        frame = X
    else:  # Column by column, which needs no pyarrow.
        columns = nw.from_native(X, eager_only=True).iter_columns()
        frame = pd.DataFrame({each.name: _to_pandas_array(each) for each in columns})
    if 0 in frame.shape:
        raise ValueError(f"X needs at least one sample and one feature; got shape {frame.shape}.")
    return frame


def is_table(X: object) -> bool:
    return nw.dependencies.is_into_dataframe(X)


def read_values(series: pd.Series) -> Values:
    """Return the distinct values of `series`."""
    try:
        codes, items = pd.factorize(series)
    except TypeError, NotImplementedError:
        raise TypeError(
            f"Column {series.name!r} cannot be read: each argument must be a string, a number or "
            f"a time, not {series.dtype} of {type(series.dropna().iloc[0]).__name__}."
        ) from None
    if items.dtype.kind == "c":
        raise ValueError(f"Complex data not supported, but column {series.name!r} holds some.")
    return Values(to_objects(items.tolist()), codes)


def to_objects(items: list[Any]) -> Objects:
    return np.fromiter(items, dtype=object, count=len(items))


def _to_pandas_array(column: nw.Series[Any]) -> Any:
    if column.dtype.is_integer() and column.null_count():  # As floats, large ones would merge.
        return pd.array(column.to_list())
    values = to_objects(column.to_list()) if column.dtype.is_nested() else column.to_numpy()
    if column.dtype in (nw.Categorical, nw.Enum):
        return pd.Categorical(column.cast(nw.String).to_numpy())
    if time_zone := getattr(column.dtype, "time_zone", None):
        return pd.to_datetime(values, utc=True).tz_convert(time_zone)
    return values
