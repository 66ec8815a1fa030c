"""How release 0.6 inferred a table's columns, frozen, and converting those to today's form."""

from typing import Any

import numpy as np
lazy import pandas as pd

from leitnerskl._types import State

DATETIME_TYPES = ("datetime64", "datetime", "date", "period")
TIMEDELTA_TYPES = ("timedelta64", "timedelta")
MAX_MARKERS, MIN_LEVELS_PER_MARKER = 3, 16


def migrate_columns(columns: dict[int, State]) -> dict[int, State]:
    return {index: _migrate_column(**column) for index, column in columns.items()}


def infer_released_columns(frame: pd.DataFrame, is_categorical: Any) -> dict[int, State]:
    columns = {}
    for i, (_, values) in enumerate(frame.items()):
        flag = None if is_categorical is None else bool(is_categorical[i])
        if flag or values.dtype.kind not in "biuf" or values.isna().all():
            columns[i] = dict(zip(("kind", "strings"), _infer_column(values, flag), strict=True))
    return columns


def _migrate_column(kind: str, strings: Any) -> State:
    if kind == "datetime_utc":
        return {"kind": "datetime", "time_zone": "UTC"}
    if strings is None:
        return {"kind": "duration" if kind == "timedelta" else kind}
    if kind == "numeric":
        return {"kind": kind, "markers": list(strings)}
    # Without aliases, only the spellings of training match.
    codes = {level: code for code, level in enumerate(strings)}
    return {"kind": kind, "levels": {"codes": codes, "aliases": {}, "has_numbers": True}}


def _infer_column(values: pd.Series, is_categorical: bool | None) -> tuple[str, Any]:
    if is_categorical is None and isinstance(values.dtype, pd.CategoricalDtype):
        is_categorical = True
    codes, levels = pd.factorize(values)
    if isinstance(levels, pd.CategoricalIndex):
        levels = levels.astype(levels.categories.dtype)
    if not len(levels):
        return "empty", None
    if not is_categorical and levels.inferred_type in DATETIME_TYPES:
        return "datetime" if getattr(levels[0], "tzinfo", None) is None else "datetime_utc", None
    if not is_categorical and levels.inferred_type in TIMEDELTA_TYPES:
        return "timedelta", None
    strings = np.array(list(map(_format_level, levels)), dtype=object)
    numbers = pd.to_numeric(strings, errors="coerce").astype(float)
    markers = strings[np.isnan(numbers) & (strings != "")]
    if not is_categorical and len(markers) <= min(
        MAX_MARKERS, len(levels) // MIN_LEVELS_PER_MARKER
    ):
        return "numeric", markers
    if np.isfinite(numbers).all() and len(np.unique(numbers)) == len(levels):
        return "categorical", None
    counts = pd.Series(np.bincount(codes + 1, minlength=len(levels) + 1)[1:]).groupby(strings).sum()
    return "categorical", counts.index[counts > 1].to_numpy(object)


def _format_level(level: Any) -> str:
    is_number = isinstance(level, int | float | np.number | np.bool_)
    return str(int(level)) if is_number and level % 1 == 0 else str(level).strip()
