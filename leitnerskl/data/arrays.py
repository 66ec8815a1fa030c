"""Validating numeric X without copying what may not fit in memory."""

import math
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from leitnerskl.data.sources import is_dict, is_hugging_face_dataset

MAX_REORDERED_BYTES = 2**28


def validate_array(
    estimator: BaseEstimator, X: Any, reset: bool, allow_nd: bool = False, allow_nan: bool = False
) -> Any:
    """Return X as an array or CSR matrix of its own dtype; batches are converted later.

    With `allow_nan`, the caller checks for infinity.
    """
    if not reset and _is_valid_float_array(X, estimator, allow_nan):
        return X  # The full check would be much of a prediction's time.
    if is_hugging_face_dataset(X):
        raise TypeError("X is a datasets.Dataset: pass X.to_pandas(), without the labels.")
    if isinstance(X, torch.Tensor):
        X = (X.float() if X.dtype == torch.bfloat16 else X).numpy(force=True)
    elif isinstance(X, torch.utils.data.Dataset):
        raise TypeError("X is a torch Dataset, which only ScheduledNetClassifier takes.")
    elif is_dict(X):
        raise TypeError(
            f"X is a dict with the keys {list(X)}, but must be one array or DataFrame. For a "
            "module with several inputs, use ScheduledNetClassifier."
        )
    elif isinstance(X, np.ma.MaskedArray) and np.ma.is_masked(X):
        X = X.astype(float).filled(np.nan)
    options = {"allow_nd": allow_nd, "ensure_all_finite": not allow_nan}
    array = validate_data(estimator, X, reset=reset, accept_sparse="csr", **options)
    if sparse.issparse(array):
        return array
    if array.dtype == object:  # A list with None in it.
        return validate_array(estimator, array.astype(float), reset, allow_nd, allow_nan)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"X must hold numbers, not {array.dtype}: convert it first.")
    # Training reads rows in random order, which is slow from column-major memory.
    is_column_major = array.flags.f_contiguous and not isinstance(X, np.memmap)
    reorders = reset and is_column_major and array.nbytes <= MAX_REORDERED_BYTES
    return np.ascontiguousarray(array) if reorders else array


def _is_valid_float_array(X: object, estimator: BaseEstimator, allow_nan: bool) -> bool:
    if type(X) is not np.ndarray or X.ndim != 2 or X.dtype.kind != "f" or not X.size:
        return False
    has_columns = X.shape[1] == getattr(estimator, "n_features_in_", None)
    has_columns &= not hasattr(estimator, "feature_names_in_")
    # einsum adds three times as fast as sum. If it overflows, the full check decides.
    return has_columns and (allow_nan or math.isfinite(np.einsum("ij->", X)))
