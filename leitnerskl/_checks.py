"""Parameter checks whose errors name the parameter, the allowed values and the given one."""

import math
import sys
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_array, check_scalar

type Closed = Literal["left", "right", "both", "neither"]


def check_number(
    value: Any,
    name: str,
    low: float,
    high: float | None = None,
    closed: Closed = "both",
    kind: type = Real,
) -> None:
    """Refuse all but a finite number in range; `check_scalar` accepts NaN and True."""
    if isinstance(value, bool):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    if high is None:
        closed = "left" if closed in ("both", "left") else "neither"
    check_scalar(value, name, kind, min_val=low, max_val=high, include_boundaries=closed)
    if isinstance(value, int) and abs(value) > sys.maxsize:
        raise ValueError(f"{name} must fit in a 64-bit integer.")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, not {value!r}.")


def check_integer(value: object, name: str, low: int, high: int | None = None) -> None:
    """Refuse all but an integer from `low` to `high`."""
    check_number(value, name, low, high, kind=Integral)


def check_flag(value: object, name: str) -> None:
    """Refuse all but True or False."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}.")


def check_option(value: object, name: str, options: Collection[str], other: str = "") -> None:
    """Refuse all but one of `options`; `other` names what else the caller accepts."""
    if not isinstance(value, str) or value not in options:
        allowed = ", ".join(map(repr, options)) + (f", or {other}" if other else "")
        raise ValueError(f"{name} must be one of {allowed}; got {value!r}.")


def check_per_sample(values: ArrayLike, name: str, n_samples: int) -> NDArray[np.float64]:
    """Return `values` as one finite number for each sample."""
    array = np.asarray(values)
    if array.shape != (n_samples,):
        raise ValueError(
            f"{name} must hold a number for each of {n_samples} samples; got shape {array.shape}."
        )
    try:
        return check_array(array, ensure_2d=False, dtype=np.float64, input_name=name)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold finite numbers: {error}") from error


def is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def check_sample_count(n_rows_in_X: int, n_rows_in_y: int) -> None:
    if n_rows_in_X != n_rows_in_y:
        raise ValueError(
            f"Found inconsistent numbers of samples: X has {n_rows_in_X}, y has {n_rows_in_y}."
        )
