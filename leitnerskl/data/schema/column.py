"""One column's kind and format, and converting its values to numbers with them."""

import datetime
from collections.abc import Callable, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any, Literal, Required, TypedDict

import numpy as np
lazy import pandas as pd

from leitnerskl._types import Floats
from leitnerskl.data.schema import dates, durations, numbers
from leitnerskl.data.schema.frames import Objects
from leitnerskl.data.schema.levels import BOOLEANS, Levels, find_code, format_level
from leitnerskl.data.schema.words import Words

# In a column of numbers or times, these spell a missing value in any letter case.
MARKERS = {
    *("", "?", "??", "-", "--", "---", ".", "..", "...", "\N{EN DASH}", "\N{EM DASH}", "\\n"),
    *("na", "n/a", "n.a.", "n.a", "#n/a", "#na", "nan", "nat", "<na>", "null", "(null)", "none"),
    *("nil", "unknown", "missing", "#value!", "#div/0!", "0000-00-00"),
}


class Column(TypedDict, total=False):
    """It holds only builtins and arrays, so that a pickle stores it as it is."""

    kind: Required[
        Literal["numeric", "categorical", "text", "datetime", "time", "duration", "empty"]
    ]
    # The strings that marked a missing value in training.
    markers: list[str]
    # The next two keys are absent unless training held strings.
    number_format: numbers.NumberFormat
    date_formats: list[str]
    time_zone: str | list[float] | None
    # A categorical column has codes for its `levels`, or else keeps its numeric `values`.
    levels: Levels
    values: Floats
    # The code of a level such as "NA", which a later file may hold as a missing value.
    missing_code: int
    # The fraction of the training rows whose level was too rare to keep.
    rare_fraction: float
    words: Words


NUMERIC = Column(kind="numeric")


def is_number(value: object) -> bool:
    return isinstance(value, Real | Decimal | np.bool_) and not isinstance(value, np.timedelta64)


def is_timestamp(value: object) -> bool:
    return isinstance(value, datetime.date | np.datetime64 | pd.Period)


def is_duration(value: object) -> bool:
    return isinstance(value, datetime.time | datetime.timedelta | np.timedelta64)


def takes_numbers(column: Column) -> bool:
    """Tell whether a numeric dtype is converted to `column` as it is."""
    if column["kind"] == "numeric":
        return not column.get("number_format", numbers.PLAIN)["has_open_scale"]
    return column["kind"] == "categorical" and "levels" not in column


def convert_items(items: Objects, column: Column) -> Floats:
    """Return the numbers for `items`, none of which is None or NaN."""
    kind = column["kind"]
    if kind == "empty":  # A number passes, as it does from an array.
        return np.array([float(each) if is_number(each) else np.nan for each in items])
    if "levels" in column:
        codes = [find_code(column["levels"], each) for each in items]
        pairs = zip(codes, items, strict=True)  # A blank string is a missing value.
        return np.array([c if c >= 0 or format_level(item) else np.nan for c, item in pairs], float)
    is_text = np.array([isinstance(each, str) for each in items], dtype=bool)
    result = np.full(len(items), np.nan)
    if not is_text.all():
        result[~is_text] = _convert_objects(items[~is_text], column)
    markers = column.get("markers", ())
    for index in np.flatnonzero(is_text).tolist():
        text = items[index].strip()
        is_text[index] = text not in markers and text.casefold() not in MARKERS
    if is_text.any():
        texts = [each.strip() for each in items[is_text]]
        result[is_text] = values = _parse_texts(texts, column)
        if kind != "categorical" and np.isnan(values).any():
            raise ValueError(f"it holds {texts[np.isnan(values).argmax()]!r:.60}.")
    return result


def _convert_objects(items: Objects, column: Column) -> Floats:
    checks: dict[str, Callable[[Any], bool]] = {
        "datetime": is_timestamp,
        "time": is_duration,
        "duration": is_duration,
    }
    is_valid = checks.get(column["kind"], is_number)
    if (invalid := next((each for each in items if not is_valid(each)), None)) is not None:
        raise TypeError(f"it holds {invalid!r:.60}, of type {type(invalid).__name__}.")
    if is_valid is is_timestamp:
        return dates.to_local_seconds(dates.read_times(items)[0], column.get("time_zone"))
    if is_valid is is_duration:
        return np.array(list(map(durations.read_duration, items)))
    if not takes_numbers(column):
        raise ValueError(
            "it holds numbers, whose scale its strings in fit did not tell. Convert it to "
            "numbers for fit too, or keep it as strings."
        )
    return items.astype(float)


def _parse_texts(texts: Sequence[str], column: Column) -> Floats:
    """Parse in the format of training. If training held no strings, `texts` must tell theirs."""
    if column["kind"] in ("time", "duration"):
        return durations.parse_durations(texts)
    if column["kind"] == "datetime":
        formats = column.get("date_formats")
        times = dates.parse_dates(texts, formats) if formats else dates.infer_date_formats(texts)[1]
        return dates.to_local_seconds(times, column.get("time_zone"))
    if number_format := column.get("number_format"):
        return numbers.parse_numbers(texts, number_format)
    texts = [BOOLEANS.get(text.casefold(), text) for text in texts]
    number_format, values = numbers.infer_number_format(texts)
    if number_format["has_open_scale"]:
        raise ValueError(f"it holds {texts[0]!r}, whose scale is unknown. Convert it to numbers.")
    return values
