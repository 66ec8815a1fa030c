"""Dates and timestamps, as seconds since 1970 on the column's local clock."""

import datetime
import itertools
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
lazy import pandas as pd

from leitnerskl._types import Floats

ISO = "ISO8601"
# The orders of an all-numeric date that is not ISO 8601, with "/" for its separator.
ORDERS = {
    "day first": ("%d/%m/%Y", "%d/%m/%y"),
    "month first": ("%m/%d/%Y", "%m/%d/%y"),
    "year first": ("%y/%m/%d",),
}
UNAMBIGUOUS_DATES = "%Y/%m/%d", "%d/%b/%Y", "%d/%b/%y", "%b/%Y", "%m/%Y", "%Y年%m月%d日"
CLOCKS = "", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"
MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
DATE = re.compile(
    rf"\d{{4}}[-/年]\d|\d[-/.] ?\d\d?[-/.] ?\d|\d/\d{{4}}|\b({MONTHS})[a-z]*\b.*\d\d|\d{{8}}T", re.I
)
UTC_OFFSET = re.compile(
    r"(:\d\d(?:\.\d+)?(?: ?[AP]M)?) ?(?:Z|UTC|GMT|(?:UTC|GMT)?([-+])(\d\d):?(\d\d)?)$"
)
# The distinct texts of a column for which a further format is searched.
MAX_SEARCHES, MAX_DATE_LENGTH = 12, 64
HOUR = 3600


class Times(NamedTuple):
    """Wall-clock seconds, and their offsets from UTC. Either is NaN where it is unknown."""

    seconds: Floats
    offsets: Floats


def looks_like_date(text: str) -> bool:
    return len(text) <= MAX_DATE_LENGTH and DATE.search(text) is not None


def parse_dates(texts: Sequence[str], formats: Sequence[str]) -> Times:
    """Read each text in the first of `formats` that it is in."""
    offsets, local = np.full(len(texts), np.nan), np.array(texts, dtype=object)
    for index, text in enumerate(texts):
        if match := UTC_OFFSET.search(text):
            sign, hours, minutes = match.groups("0")[1:]
            offsets[index] = int(f"{sign}1") * (int(hours) * HOUR + int(minutes) * 60)
            local[index] = text[: match.end(1)]
    seconds = np.full(len(texts), np.nan)
    for each in formats:
        if (is_unread := np.isnan(seconds)).any():
            times = pd.to_datetime(local[is_unread], format=each, errors="coerce", utc=True)
            seconds[is_unread] = _to_seconds(times.tz_localize(None))
    return Times(seconds, offsets)


def infer_date_formats(texts: Sequence[str]) -> tuple[list[str], Times]:
    """Return the formats that read most of `texts`. Raise if day and month could be swapped."""
    readings = {}
    for order in ORDERS:
        readings[order] = formats, _ = _find_formats(texts, order)
        if (
            order == "day first"
            and not np.isnan(readings[order][1].seconds).any()
            and formats == [ISO]
        ):
            return readings[order]
    n_unread = {order: np.isnan(times.seconds).sum() for order, (_, times) in readings.items()}
    best, *others = (order for order in ORDERS if n_unread[order] == min(n_unread.values()))
    seconds = readings[best][1].seconds
    for order in others:
        other = readings[order][1].seconds
        # Days that are read as years spread over three decades.
        is_plausible = order != "year first" or _get_span(other) < _get_span(seconds)
        is_different = np.nan_to_num(other) != np.nan_to_num(seconds)
        if is_plausible and is_different.any() and 2 * n_unread[best] < len(texts):
            raise ValueError(
                f"its dates, such as {texts[int(is_different.argmax())]!r}, could be {best} or "
                f"{order}. Parse them first, with pd.to_datetime(..., format=...)."
            )
    return readings[best]


def read_times(values: Any) -> tuple[Times, str | None]:
    """Return an array of timestamps, dates or periods as `Times`, and the name of their zone."""
    if values.dtype == object:
        values = [each.to_timestamp() if isinstance(each, pd.Period) else each for each in values]
        if len({str(getattr(each, "tzinfo", None)) for each in values}) > 1:
            return parse_dates([each.isoformat() for each in values], [ISO]), None
    times = pd.DatetimeIndex(values)
    seconds = _to_seconds(times.tz_localize(None))
    if times.tz is None:
        return Times(seconds, np.full(len(times), np.nan)), None
    offsets = np.rint(seconds - _to_seconds(times.tz_convert(None)))
    return Times(seconds, offsets), getattr(times.tz, "key", None) or getattr(
        times.tz, "zone", None
    )


def infer_time_zone(times: Times, name: str | None) -> str | list[float] | None:
    """Return the zone's name, or else the offsets from UTC that occur, if any."""
    offsets = np.unique(times.offsets[~np.isnan(times.offsets)]).tolist()
    return name or ("UTC" if offsets == [0] else offsets or None)


def to_local_seconds(times: Times, time_zone: str | list[float] | None) -> Floats:
    """Return `times` on the clock of `time_zone`."""
    seconds, offsets = times
    is_known = ~np.isnan(seconds)
    if (np.isnan(offsets[is_known]) != (time_zone is None)).any():
        raise ValueError("it differs in whether it has a time zone. Use tz_localize.")
    if time_zone is None:
        return seconds
    if isinstance(time_zone, str):
        instants = pd.to_datetime(np.floor(seconds - offsets), unit="s", utc=True)
        return seconds + (read_times(instants.tz_convert(time_zone))[0].offsets - offsets)
    # An hour's difference is daylight saving time, unless the times were converted to UTC.
    distance = np.abs(offsets[:, None] - time_zone).min(axis=1)
    is_local = (distance == 0) | ((distance <= HOUR) & (offsets != 0)) | ~is_known
    if len(time_zone) > 1 and not is_local.all():
        raise ValueError("its offsets from UTC are new. Use tz_convert to get local times.")
    return np.where(is_local, seconds, seconds - offsets + time_zone[0])


def _find_formats(texts: Sequence[str], order: str) -> tuple[list[str], Times]:
    formats, times, tried = [ISO], parse_dates(texts, [ISO]), set[int]()
    for _ in range(MAX_SEARCHES):
        unread = np.flatnonzero(np.isnan(times.seconds)).tolist()
        index = next((i for i in unread if i not in tried and looks_like_date(texts[i])), None)
        if index is None:
            break
        tried.add(index)
        if found := _find_format(UTC_OFFSET.sub(r"\1", texts[index]), order):
            formats.append(found)
            times.seconds[unread] = parse_dates([texts[i] for i in unread], [found]).seconds
    return formats, times


def _find_format(text: str, order: str) -> str | None:
    for candidate in _iter_candidates(text, order):
        with suppress(ValueError, re.PatternError):
            datetime.datetime.strptime(text, candidate)
            return candidate
    return None


def _iter_candidates(text: str, order: str) -> Iterator[str]:
    separators = [each for each in ("/", ".", "-", ". ", " ") if each in text] or [""]
    dates = (*ORDERS[order], *UNAMBIGUOUS_DATES)
    for date, separator, clock in itertools.product(dates, separators, CLOCKS):
        yield date.replace("/", separator) + (f",{clock}" if clock and ", " in text else clock)
    with warnings.catch_warnings(action="ignore"):
        guess = pd.tseries.api.guess_datetime_format(text, dayfirst=order == "day first") or ""
    # pandas swaps day and month where the requested order fails.
    is_day_first = guess.find("%d") < guess.find("%m")
    if "%Y" in guess and (
        "%m" not in guess or order == ("day first" if is_day_first else "month first")
    ):
        yield guess


def _get_span(seconds: Floats) -> float:
    return float(np.fmax.reduce(seconds) - np.fmin.reduce(seconds))


def _to_seconds(times: pd.DatetimeIndex) -> Floats:
    return (times - pd.Timestamp(0, unit="s")).total_seconds().to_numpy()
