"""Validating a table whose columns may be of any type, and may have missing values."""

import math
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data
lazy import pandas as pd

from leitnerskl._types import Floats, Mask
from leitnerskl.data.arrays import validate_array
from leitnerskl.data.schema.column import Column
from leitnerskl.data.schema.frames import is_table, read_values, to_frame
from leitnerskl.data.schema.inference import Rows, add_values
from leitnerskl.data.schema.table import (
    Columns,
    convert_frame,
    get_width,
    infer_columns,
    warn_of_unseen_levels,
)
from leitnerskl.data.sources import to_dense

ROWS_PER_CHUNK = 4096


def fit_table(
    estimator: Any, X: Any, features: Any, rows: Rows, reset: bool
) -> tuple[Any, Columns]:
    """Return the training table X as numbers, and its columns: new ones, or the extended ones.

    `features` is the parameter ``categorical_features``.
    """
    known: Columns = {} if reset else estimator._columns
    if (frame := to_frame(X)) is not None:
        check_names(estimator, frame, is_table(X), reset)
        mask = resolve_categorical_features(estimator, features)
        columns = infer_columns(frame, mask, rows, None if reset else known)
        X = convert_frame(frame, columns)
    elif reset:
        estimator._column_names = None
        X = validate_array(estimator, X, reset=True, allow_nan=True)
        mask = resolve_categorical_features(estimator, features)
        indices = [] if mask is None else np.flatnonzero(mask).tolist()
        columns = _add_array_values(X, dict.fromkeys(indices, Column(kind="categorical")), rows)
    else:
        X = _validate_converted(estimator, X, known)
        columns = _add_array_values(X, known, rows)
    _check_infinity(estimator, X)
    return X, columns


def validate_table(estimator: Any, X: Any, columns: Columns) -> Any:
    """Return X as numbers, converted as the training table was."""
    if (frame := to_frame(X)) is None:
        X = _validate_converted(estimator, X, columns)
    else:
        check_names(estimator, frame, is_table(X), reset=False)
        X = convert_frame(frame, columns)
    if isinstance(X, np.ndarray):
        warn_of_unseen_levels(X, columns, get_names(estimator))
    _check_infinity(estimator, X)
    return X


def convert_numeric_table(estimator: Any, X: Any, reset: bool) -> Floats:
    """Return a DataFrame as numbers for the user's module, which takes no other kind of column."""
    frame: Any = to_frame(X)
    check_names(estimator, frame, True, reset)
    if reset:  # Categories may be numbers.
        names = [name for name, dtype in frame.dtypes.items() if dtype == "category"]
        plain = frame.astype(dict.fromkeys(names, object)) if names else frame
        estimator._columns = infer_columns(plain, None, Rows())
    for index, column in estimator._columns.items():
        if column["kind"] not in ("numeric", "empty"):
            raise ValueError(
                f"X must hold numbers, but column {frame.columns[index]!r} is {column['kind']}: "
                "encode it first, for example with OneHotEncoder in a ColumnTransformer."
            )
    matrix = convert_frame(frame, estimator._columns)
    if not (is_finite := np.isfinite(matrix).all(axis=0)).all():
        raise ValueError(
            f"X contains NaN or infinity in column {frame.columns[is_finite.argmin()]!r}."
        )
    return matrix if matrix.flags.writeable else matrix.copy()


def check_names(estimator: Any, frame: pd.DataFrame, has_names: bool, reset: bool) -> None:
    """Record or check the columns' names. scikit-learn does so only if they are strings."""
    names, expected = frame.columns.tolist(), estimator._column_names
    if not reset and names == expected:
        return
    validate_data(estimator, frame, reset=reset, skip_check_array=True)
    if reset:
        estimator._column_names = names if has_names else None
    elif has_names and expected and list(map(str, names)) != list(map(str, expected)):
        raise ValueError(
            f"X must have the columns of fit, in the same order: {expected!r:.200}; "
            f"got {names!r:.200}."
        )


def get_names(estimator: Any) -> Any:
    """Return the columns' names, or else their indices."""
    names = getattr(estimator, "feature_names_in_", estimator._column_names)
    return range(estimator.n_features_in_) if names is None else names


def compute_missing_fractions(X: Any, n_features: int) -> dict[int, float]:
    """Return the fraction of NaN by index, for the columns that have any."""
    counts = np.zeros(X.shape[1])
    if sparse.issparse(X):
        np.add.at(counts, X.indices[np.isnan(X.data)], 1)
    elif X.dtype.kind == "f" and math.isnan(np.einsum("ij->", X)):
        for start in range(0, len(X), ROWS_PER_CHUNK):
            counts += np.isnan(X[start : start + ROWS_PER_CHUNK]).sum(axis=0)
    return {i: float(counts[i] / X.shape[0]) for i in np.flatnonzero(counts[:n_features]).tolist()}


def _add_array_values(X: Any, columns: Columns, rows: Rows) -> Columns:
    """Return `columns` with the new levels in those of the array X that are numeric categories."""
    return columns | {
        index: add_values(column, read_values(pd.Series(to_dense(X[:, [index]]).ravel())), rows)
        for index, column in columns.items()
        if column["kind"] == "categorical" and "levels" not in column
    }


def _validate_converted(estimator: Any, X: Any, columns: Columns) -> Any:
    """Validate an array, which is taken as the result of ``to_numeric``."""
    _check_codes(estimator, columns)
    if (width := get_width(columns, estimator.n_features_in_)) == estimator.n_features_in_:
        return validate_array(estimator, X, reset=False, allow_nan=True)
    if (X := check_array(X, ensure_all_finite=False)).shape[1] != width:
        raise ValueError(
            "The model reads text, so X must be a DataFrame or the result of to_numeric."
        )
    return X


def resolve_categorical_features(estimator: Any, features: Any) -> Mask | None:
    """Return which columns are categorical, or None if their dtypes decide."""
    if isinstance(features, str) and features == "from_dtype":
        return None
    mask = np.zeros(n_features := estimator.n_features_in_, dtype=bool)
    values = np.asarray([] if features is None else features)
    names = getattr(estimator, "feature_names_in_", [])
    if values.ndim != 1 or (values.size and values.dtype.kind not in "biuUO"):
        raise ValueError(
            "categorical_features must be 'from_dtype', None, or a list of column names, indices "
            f"or booleans; got {features!r}."
        )
    if values.dtype.kind == "b":
        if len(values) != n_features:
            raise ValueError(
                f"categorical_features has {len(values)} booleans, but X has {n_features} columns."
            )
        return values
    known = pd.Index(names if values.dtype.kind in "UO" else range(n_features))
    if ((indices := known.get_indexer(values)) < 0).any():
        unknown = values[indices < 0].tolist()
        raise ValueError(f"categorical_features has {unknown}, which are not columns of X.")
    mask[indices] = True
    return mask


def _check_codes(estimator: BaseEstimator, columns: Columns) -> None:
    """Refuse to read an array's numbers as codes if they could as well be levels."""
    for index, column in columns.items():
        levels = list(column["levels"]["codes"]) if "levels" in column else []
        if levels and np.isfinite(pd.to_numeric(levels, errors="coerce").astype(float)).any():
            raise ValueError(
                f"Column {get_names(estimator)[index]!r} has both strings and numbers as levels, "
                "so X must be a DataFrame or an array of objects."
            )


def _check_infinity(estimator: BaseEstimator, X: Any) -> None:
    values = X.data if sparse.issparse(X) else X
    # einsum adds three times as fast as sum, and needs no copy of a memmap.
    if values.dtype.kind != "f" or math.isfinite(np.einsum(values, range(values.ndim), [])):
        return
    if sparse.issparse(X):
        infinite = X.indices[np.isinf(values)]
    else:
        infinite = np.flatnonzero(np.isinf([np.fmin.reduce(X), np.fmax.reduce(X)]).any(axis=0))
    if len(infinite):
        name = get_names(estimator)[infinite[0]]
        raise ValueError(f"X contains infinity in column {name!r}. Use NaN for a missing value.")
