"""Times of day and durations, as seconds."""

import datetime
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
lazy import pandas as pd

from leitnerskl._types import Floats

CLOCK = re.compile(r"(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?\s?(?:([ap])\.?m\.?)?", re.IGNORECASE)
# As pandas and Python print them, with units, or in ISO 8601.
DURATION = re.compile(
    r"-?\d+ days?\b.*|-\d+:\d\d:[\d.]+|(\d+ ?(d|h|m|min|s) ?){2,}|-?P(\d+D)?T\d.*"
)
DAY = 86400


def looks_like_duration(text: str) -> bool:
    return bool(CLOCK.fullmatch(text) or DURATION.fullmatch(text))


def parse_durations(texts: Sequence[str]) -> Floats:
    """Return the seconds of `texts`, with NaN for each that is no time of day or duration."""
    seconds, clocks = np.full(len(texts), np.nan), list(map(CLOCK.fullmatch, texts))
    matches = list(filter(None, clocks))
    if any(each[3] for each in matches) and any(int(m[1]) > 24 and not m[3] for m in matches):
        raise ValueError("it mixes MM:SS and HH:MM:SS. Write the hours in every value.")
    for index, (text, match) in enumerate(zip(texts, clocks, strict=True)):
        if match:
            hours = int(match[1]) % 12 + 12 * (match[4] in "pP") if match[4] else int(match[1])
            seconds[index] = 3600 * hours + 60 * int(match[2]) + float(match[3] or 0)
        elif DURATION.fullmatch(text):
            duration = pd.to_timedelta(text, errors="coerce")
            seconds[index] = np.nan if duration is pd.NaT else duration.total_seconds()
    return seconds


def read_duration(value: Any) -> float:
    """Return the seconds of a timedelta, or those of a time since midnight."""
    if isinstance(value, datetime.time):
        return 3600 * value.hour + 60 * value.minute + value.second + value.microsecond / 1e6
    return pd.Timedelta(value) / pd.Timedelta(seconds=1)
