"""Validating a table whose columns may be of any type, and may have missing values."""

import math
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data
lazy import pandas as pd

from leitnerskl._types import Mask
from leitnerskl.data.arrays import to_pandas, validate_array
from leitnerskl.data.columns import Column, Columns, convert_frame, infer_columns


def infer_table(estimator: BaseEstimator, X: Any, categorical_features: Any) -> tuple[Any, Columns]:
    """Return the training table X as numbers, and the columns that it takes to convert others."""
    frame = _to_frame(X)
    if frame is None:
        X = validate_array(estimator, X, reset=True, allow_nan=True)
    else:
        validate_data(estimator, frame, skip_check_array=True)
    is_categorical = _resolve_categorical_features(estimator, categorical_features)
    if frame is not None:
        columns = infer_columns(frame, is_categorical)
        X = convert_frame(frame, columns)
    else:
        indices = [] if is_categorical is None else np.flatnonzero(is_categorical).tolist()
        columns = {index: Column(kind="categorical", strings=None) for index in indices}
    _check_infinity(estimator, X)
    return X, columns


def validate_table(estimator: Any, X: Any, columns: Columns) -> Any:
    """Return X as numbers, converted as the training table was. An array is taken as converted."""
    if (frame := _to_frame(X)) is None:
        X = validate_array(estimator, X, reset=False, allow_nan=True)
        _check_codes(estimator, columns)
    else:
        validate_data(estimator, frame, reset=False, skip_check_array=True)
        X = convert_frame(frame, columns)
    _check_infinity(estimator, X)
    return X


def _to_frame(X: Any) -> pd.DataFrame | None:
    """Return X as a DataFrame if it is one, or if it holds anything but numbers."""
    if isinstance(X, list | tuple) and len(X) and isinstance(X[0], list | tuple):
        X = X if np.asarray(X).dtype.kind in "biufc" else np.array(X, dtype=object)
    if isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in "OUTMm":
        frame = pd.DataFrame(X.astype(object) if X.dtype.kind == "T" else X).infer_objects()
    elif not isinstance(X, np.ndarray) and nw.dependencies.is_into_dataframe(X):
        frame = to_pandas(X)
    else:
        return None
    if not frame.size:
        raise ValueError(f"X needs at least one sample and one feature; got shape {frame.shape}.")
    return frame


def _resolve_categorical_features(estimator: Any, features: Any) -> Mask | None:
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
        is_coded = column["kind"] == "categorical" and column["strings"] is not None
        if is_coded and np.isfinite(pd.to_numeric(column["strings"], errors="coerce")).any():
            raise ValueError(
                f"Column {_get_name(estimator, index)!r} has both strings and numbers as levels, "
                "so X must be a DataFrame or an array of objects."
            )


def _get_name(estimator: BaseEstimator, index: int) -> str | int:
    names = getattr(estimator, "feature_names_in_", None)
    return int(index) if names is None else names[index]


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
        name = _get_name(estimator, infinite[0])
        raise ValueError(f"X contains infinity in column {name!r}. Use NaN for a missing value.")
