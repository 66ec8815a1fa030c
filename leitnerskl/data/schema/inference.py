"""Deciding a column's kind and format from its training values."""

import datetime
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
lazy import pandas as pd

from leitnerskl._types import Floats, Indices, Mask
from leitnerskl.data.schema import dates, durations, numbers
from leitnerskl.data.schema.column import MARKERS, Column, is_duration, is_number, is_timestamp
from leitnerskl.data.schema.frames import Values, read_values, to_objects
from leitnerskl.data.schema.levels import (
    MAX_EXACT_FLOAT,
    PARSED_AS_MISSING,
    UNSEEN,
    add_levels,
    find_code,
    format_level,
)
from leitnerskl.data.schema.words import add_words, has_several_words

# A word that is not in `MARKERS` marks a missing value if this many values can be read beside it.
VALUES_PER_MARKER, MAX_MARKERS = 16, 8
# A column of up to this many levels gets an indicator for each.
MAX_INDICATORS = 32
# A column is text if this fraction of its rows has several words, and a value that is rare.
MIN_TEXT_FRACTION, MIN_LEVEL_COUNT = 0.2, 3
N_SAMPLED_TEXTS = 64


class Rows(NamedTuple):
    """What is known of the training rows, besides their features."""

    groups: Indices | None = None
    # Whether a row can stand for more samples: by its weight, or by further calls of partial_fit.
    is_partial: bool = False


def infer_column(series: pd.Series, is_categorical: bool | None, rows: Rows, width: int) -> Column:
    """Describe `series`. The words of a text follow the converted table's first `width` columns."""
    if series.isna().all():
        return Column(kind="empty")
    if not is_categorical and series.dtype.kind in "biuf":
        return Column(kind="numeric")
    if not is_categorical and isinstance(series.array, pd.arrays.DatetimeArray):
        return Column(kind="datetime", time_zone=dates.infer_time_zone(*dates.read_times(series)))
    if is_categorical is None and isinstance(series.dtype, pd.CategoricalDtype):
        is_categorical = True
    values = read_values(series)
    if not is_categorical and (column := _infer_quantity(values)):
        return column

    column = add_values(_infer_categorical(values), values, rows)
    rare = values.items[values.count_rows() < MIN_LEVEL_COUNT]
    if not is_categorical and len(rare):
        texts = _sample_evenly(list(map(format_level, rare)))
        fraction = np.mean(list(map(has_several_words, texts))) * _get_rare_fraction(values)
        if fraction > MIN_TEXT_FRACTION:
            words = add_words(None, list(map(format_level, values.items)), width)
            column = column | {"kind": "text", "words": words} if words else column
    if is_categorical is False and column["kind"] != "text":
        raise ValueError(
            f"it holds strings such as {values.items[0]!r:.60}, but is not among "
            "categorical_features."
        )
    return column


def add_values(column: Column, values: Values, rows: Rows) -> Column:
    """Return a categorical or text `column` with the new levels and words of `values`."""
    column = column.copy()
    if "words" in column:
        texts = list(map(format_level, values.items))
        column["words"] = add_words(column["words"], texts, 0) or column["words"]
    if (levels := column.get("levels")) is None:
        known, new = column.get("values", np.empty(0)), pd.to_numeric(values.items, errors="coerce")
        is_kept, new = _find_usable(values, rows, len(known)), new.astype(float)
        for item in values.items[is_kept & np.isnan(new)]:
            if format_level(item).casefold() not in MARKERS:
                raise ValueError(f"its levels were numbers, to which {item!r:.60} cannot be added.")
        is_kept &= ~np.isnan(new)
        column["values"] = np.union1d(known, new[is_kept])
    else:
        codes, spellings = pd.factorize(to_objects(list(map(format_level, values.items))))
        values = Values(spellings, np.append(codes, -1)[values.codes])
        is_kept = _find_usable(values, rows, len(levels["codes"]))
        is_new = [each and find_code(levels, each) == UNSEEN for each in spellings[is_kept]]
        new = sorted(spellings[is_kept][np.array(is_new, dtype=bool)])
        column["levels"] = levels = add_levels(levels, new, False)
        missing = [levels["codes"][each] for each in PARSED_AS_MISSING if each in levels["codes"]]
        if "rare_fraction" not in column and len(missing) == 1 and values.codes.min() >= 0:
            column["missing_code"] = missing[0]
    counts = values.count_rows()
    column.setdefault("rare_fraction", int(counts[~is_kept].sum()) / max(int(counts.sum()), 1))
    return column


def _infer_categorical(values: Values) -> Column:
    numeric = pd.to_numeric(to_objects(list(map(format_level, values.items))), errors="coerce")
    is_exact = (np.abs(numeric := numeric.astype(float)) < MAX_EXACT_FLOAT).all()
    if is_exact and len(np.unique(numeric)) == len(numeric):
        return Column(kind="categorical")
    has_numbers = any(map(is_number, values.items))
    return Column(kind="categorical", levels=add_levels(None, [], has_numbers))


def _find_usable(values: Values, rows: Rows, n_known: int) -> Mask:
    """Tell which values recur in other samples. The others are identifiers, and are not stored."""
    if (groups := rows.groups) is not None and np.ptp(groups):
        pairs = np.unique((values.codes + 1) * (groups.max() + 1) + groups) // (groups.max() + 1)
        return np.bincount(pairs, minlength=len(values.items) + 1)[1:] > 1
    keeps_all = rows.is_partial and max(n_known + 1, len(values.items)) <= MAX_INDICATORS
    return values.count_rows() > (0 if keeps_all else 1)


def _infer_quantity(values: Values) -> Column | None:
    """Return a column of numbers or times, or None if the values are none."""
    is_text = np.array([isinstance(each, str) for each in values.items])
    stripped, objects = [each.strip() for each in values.items[is_text]], values.items[~is_text]
    markers = [text for text in stripped if text and text.casefold() in MARKERS]
    texts = [text for text in stripped if text.casefold() not in MARKERS]
    if not texts and not len(objects):
        return None if markers else Column(kind="empty")
    if not (reading := _read_quantity(texts, objects)):
        return None
    column, parsed = reading
    unread = [text for text, value in zip(texts, parsed, strict=True) if np.isnan(value)]
    n_read = len(texts) + len(objects) - len(unread)
    if len(unread) <= min(MAX_MARKERS, n_read // VALUES_PER_MARKER) and not any(
        c.isdigit() for text in unread for c in text
    ):
        return column | {"markers": sorted({*markers, *unread})}
    if _get_rare_fraction(values) > 0.5:  # As categories, most values would be lost.
        example = (
            texts[int(np.isnan(parsed).argmin())] if not np.isnan(parsed).all() else objects[0]
        )
        raise ValueError(
            f"it holds values such as {example!r}, but also {unread[:3]}, which cannot be read in "
            "the same way. Correct those or make them missing, or give it a categorical dtype."
        )
    return None


def _read_quantity(texts: list[str], objects: np.ndarray) -> tuple[Column, Floats] | None:
    """Return the kind that most values look like, and the numbers for `texts`."""
    sample = _sample_evenly([*texts, *objects])

    def is_majority(
        has_spelling: Callable[[str], bool], has_type: Callable[[object], bool]
    ) -> bool:
        flags = [has_spelling(each) if isinstance(each, str) else has_type(each) for each in sample]
        return 2 * sum(flags) > len(sample) and all(map(has_type, objects))

    def has_majority(parsed: Floats) -> bool:
        return 2 * int(np.isnan(parsed).sum()) < len(texts) + len(objects)

    is_numeric = is_majority(numbers.looks_like_number, is_number)
    if is_numeric:
        number_format, parsed = numbers.infer_number_format(texts)
        if len(objects):
            number_format = number_format | {"has_open_scale": False}
        numeric = (
            Column(kind="numeric", number_format=number_format)
            if texts
            else Column(kind="numeric"),
            parsed,
        )
        if has_majority(parsed):
            return numeric
    if is_majority(dates.looks_like_date, is_timestamp):
        column, (formats, times) = Column(kind="datetime"), dates.infer_date_formats(texts)
        zone = dates.read_times(objects) if len(objects) else (times, None)
        column["time_zone"] = dates.infer_time_zone(*zone)
        if has_majority(times.seconds):
            return column | {"date_formats": formats} if texts else column, times.seconds
    if is_majority(durations.looks_like_duration, is_duration):
        parsed = durations.parse_durations(texts)
        is_time = (
            all(isinstance(each, datetime.time) for each in objects)
            and not (parsed >= durations.DAY).any()
        )
        return Column(kind="time" if is_time else "duration"), parsed
    return None


def _get_rare_fraction(values: Values) -> float:
    counts = values.count_rows()
    return float(counts[counts < MIN_LEVEL_COUNT].sum() / counts.sum())


def _sample_evenly[T](items: Sequence[T]) -> Sequence[T]:
    return items[:: -(-len(items) // N_SAMPLED_TEXTS)]
