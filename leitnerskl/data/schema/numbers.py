"""Numbers that are written with separators, decimal commas, or currency and percent signs."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import TypedDict

import numpy as np
lazy import pandas as pd

from leitnerskl._types import Floats

CURRENCY_CODES = (
    "USD|EUR|GBP|CHF|JPY|CNY|INR|AUD|CAD|BRL|SEK|NOK|DKK|PLN|CZK|kr\\.?|zł|Kč|Rs\\.?|円|元"
)
CURRENCY = rf"[A-Z]{{0,2}}[$£¥\u20a0-\u20c0฿]|{CURRENCY_CODES}"
# A unit of any other name must follow a space, or a code such as "2A" would be a number.
SPELLING = re.compile(
    rf"(?P<open>\()?(?P<sign>[-+])? ?(?P<prefix>{CURRENCY}|%)? ?(?P<inner_sign>[-(])?"
    rf"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?\.?)(?P<exponent>[eE][-+]?\d+)?(?P<last_sign>-)?"
    rf"(?: ?(?P<suffix>{CURRENCY}|%)| (?P<unit>[^\W\d]{{1,8}}))? ?(?P<close>\))?"
)
# By decimal mark. Digits are grouped in threes, or in twos before the last group, as in India.
DIGITS = {
    mark: re.compile(rf"(?:[1-9]\d{{0,2}}([{group}' ])(?:\d{{2,3}}\1)*\d{{3}}|\d*)(?:\{mark}\d*)?")
    for mark, group in ((".", ","), (",", "."))
}
CHARACTERS = str.maketrans("\u2212\u2013\u2019", "--'")


class NumberFormat(TypedDict):
    decimal: str
    # A currency, "%" or another unit, or "".
    unit: str
    # Whether the spelling leaves the scale open, as for "12%", or for "1,234" and no other form.
    has_open_scale: bool


PLAIN = NumberFormat(decimal=".", unit="", has_open_scale=False)


def parse_numbers(texts: Sequence[str], number_format: NumberFormat) -> Floats:
    """Return the values of `texts`, with NaN for each that is not in `number_format`."""
    numbers, units = _parse(texts, number_format["decimal"])
    return np.where((units == "") | (units == number_format["unit"]), numbers, np.nan)


def infer_number_format(texts: Sequence[str]) -> tuple[NumberFormat, Floats]:
    """Return the format that reads most of `texts`, and their values in it."""
    best = PLAIN, np.full(len(texts), np.nan)
    for mark in DIGITS:
        numbers, units = _parse(texts, mark)
        if not (is_number := ~np.isnan(numbers)).any():
            continue
        names, counts = np.unique(units[is_number & (units != "")].astype(str), return_counts=True)
        unit = str(names[counts.argmax()]) if len(names) else ""
        numbers = np.where((units == "") | (units == unit), numbers, np.nan)
        if np.isnan(numbers).sum() < np.isnan(best[1]).sum():
            read = (text for text, flag in zip(texts, is_number, strict=True) if flag)
            is_grouped = mark == "." and all(re.fullmatch(r"[^,.]*,\d{3}\D*", t) for t in read)
            best = (
                NumberFormat(decimal=mark, unit=unit, has_open_scale=is_grouped or unit == "%"),
                numbers,
            )
        if not np.isnan(best[1]).any():
            break
    spellings = (text for text, value in zip(texts, best[1], strict=True) if not np.isnan(value))
    if best[0]["decimal"] == "." and _may_be_grouped_by_points(spellings):
        raise ValueError(
            f"the points in {next(text for text in texts if '.' in text)!r} and its other values "
            "could be decimal points or separate thousands. Convert it to numbers first."
        )
    return best


def _may_be_grouped_by_points(texts: Iterable[str]) -> bool:
    """Tell whether `texts` mix values such as "1.234" and "567", and have no other form."""
    has_point = set()
    for text in texts:
        if not re.fullmatch(r"[^\d.,]*(\d{1,3}|[1-9]\d{0,2}\.\d{3})[^\d.,]*", text):
            return False
        has_point.add("." in text)
    return len(has_point) == 2


def looks_like_number(text: str) -> bool:
    return SPELLING.fullmatch(_normalize(text)) is not None


def _parse(texts: Sequence[str], decimal: str) -> tuple[Floats, np.ndarray]:
    """Return each text's value and its unit."""
    numbers, units = np.full(len(texts), np.nan), np.full(len(texts), "", dtype=object)
    if decimal == ".":
        numbers[:] = pd.to_numeric(np.array(texts, dtype=object), errors="coerce")
    for index in np.flatnonzero(np.isnan(numbers)).tolist():
        match = SPELLING.fullmatch(_normalize(texts[index]))
        if not match or not DIGITS[decimal].fullmatch(digits := match["digits"]):
            continue
        if bool(match["close"]) != ("(" in match.group("open", "inner_sign")):
            continue
        plain = re.sub(rf"[^\d\{decimal}]", "", digits).replace(",", ".") + (
            match["exponent"] or ""
        )
        is_negative = match["sign"] == "-" or any(match.group("open", "inner_sign", "last_sign"))
        numbers[index] = -float(plain) if is_negative else float(plain)
        units[index] = "".join(filter(None, match.group("prefix", "suffix", "unit")))
    return numbers, units


def _normalize(text: str) -> str:
    return text if text.isascii() else unicodedata.normalize("NFKC", text).translate(CHARACTERS)
