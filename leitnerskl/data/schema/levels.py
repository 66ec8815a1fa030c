"""The levels of a categorical column, and matching later values with them."""

import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, TypedDict

import numpy as np

UNSEEN, AMBIGUOUS = -1, -2
BOOLEANS = {"true": "1", "false": "0"}
# pandas.read_csv makes missing values of these, among others.
PARSED_AS_MISSING = "NA", "N/A", "n/a", "None", "null", "NULL", "nan", "NaN"
MAX_EXACT_FLOAT = 2**53


class Levels(TypedDict):
    # Each level's code, by its spelling in training and by that spelling's normal form.
    codes: dict[str, int]
    aliases: dict[str, int]
    # Whether training held numbers, whose spelling is then that of `format_level`.
    has_numbers: bool


def format_level(value: Any) -> str:
    """Spell `value` so that 1, 1.0, True and "1" are equal, whatever the column's dtype."""
    if isinstance(value, str):
        return value.strip()
    is_number = isinstance(value, int | float | np.number | np.bool_)
    return str(int(value)) if is_number and value % 1 == 0 else str(value).strip()


def add_levels(levels: Levels | None, spellings: Iterable[str], has_numbers: bool) -> Levels:
    """Return a copy of `levels` with codes for `spellings`. Existing codes stay as they are."""
    codes, aliases = (dict(levels["codes"]), dict(levels["aliases"])) if levels else ({}, {})
    for spelling in spellings:
        code, alias = codes.setdefault(spelling, len(codes)), _normalize(spelling)
        aliases[alias] = code if aliases.get(alias, code) == code else AMBIGUOUS
    return Levels(
        codes=codes,
        aliases=aliases,
        has_numbers=has_numbers or bool(levels and levels["has_numbers"]),
    )


def find_code(levels: Levels, value: Any) -> int:
    """Return the code of `value`, or `UNSEEN`."""
    spelling = format_level(value)
    code = levels["codes"].get(spelling)
    # A parser may have changed the spelling: it makes 1 of both "01" and "1".
    is_exact = isinstance(value, str) or (isinstance(value, int) and abs(value) > MAX_EXACT_FLOAT)
    is_rounded = isinstance(value, float) and abs(value) > MAX_EXACT_FLOAT
    if code is not None and (is_exact or (levels["has_numbers"] and not is_rounded)):
        return code
    if is_exact and spelling.isdecimal() and int(spelling[-99:]) > MAX_EXACT_FLOAT:
        return UNSEEN
    alias = levels["aliases"].get(_normalize(spelling), UNSEEN if code is None else code)
    if alias == AMBIGUOUS and not isinstance(value, str):
        raise ValueError(f"{value!r} could be several of its levels. Read it with dtype=str.")
    return max(alias, UNSEEN)


def _normalize(spelling: str) -> str:
    """Remove what letter case, Unicode form and a parser's type inference can change."""
    text = " ".join(unicodedata.normalize("NFKC", spelling).casefold().split())
    text = BOOLEANS.get(text, text).removesuffix(" 00:00:00").replace("\u0131", "i")
    with suppress(ValueError):
        return text if "_" in text else repr(float(text) + 0.0)
    return text
