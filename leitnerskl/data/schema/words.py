"""Free text, as the codes of its distinct words."""

import unicodedata
from collections.abc import Sequence
from functools import partial
from typing import TypedDict

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer

from leitnerskl._types import Floats

# Chinese, Japanese and Thai have no spaces, so each of their characters counts as a word.
UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
MIN_TEXTS_PER_WORD, MAX_VOCABULARY_SIZE, MAX_WORDS_PER_TEXT = 3, 50_000, 256

_build_vectorizer = partial(
    CountVectorizer,
    preprocessor=lambda text: unicodedata.normalize("NFKC", text).casefold(),
    token_pattern=rf"[{UNSPACED}]|[^\s!-/:-@\[-`{{-~{UNSPACED}]+",
)
split_words = _build_vectorizer().build_analyzer()


class Words(TypedDict):
    codes: dict[str, int]
    # The columns of the converted table that hold a text's words.
    start: int
    stop: int


def has_several_words(text: str) -> bool:
    return (" " in text or not text.isascii()) and len(split_words(text)) > 1


def add_words(words: Words | None, texts: Sequence[str], start: int) -> Words | None:
    """Return `words` with the frequent words of `texts`, or new ones at the column `start`."""
    vectorizer = _build_vectorizer(
        min_df=MIN_TEXTS_PER_WORD, max_features=MAX_VOCABULARY_SIZE, binary=True
    )
    try:
        counts = vectorizer.fit_transform(texts)
    except ValueError:  # No word is frequent.
        return words
    if words is None:
        # A later text may be longer than any of these.
        width = min(MAX_WORDS_PER_TEXT, 2 * int(np.diff(counts.indptr).max()))
        words = Words(codes={}, start=start, stop=start + width)
    codes = dict(words["codes"])
    for word in vectorizer.get_feature_names_out():
        codes.setdefault(word, len(codes))
    return words | {"codes": codes}


def encode_words(words: Words, texts: Sequence[str]) -> Floats:
    """Return a row for each text with the codes of its known words, padded with -1."""
    codes, width = words["codes"], words["stop"] - words["start"]
    matrix = np.full((len(texts), width), -1, dtype=np.float32)
    for row, text in zip(matrix, texts, strict=True):
        known = [codes[word] for word in dict.fromkeys(split_words(text)) if word in codes][:width]
        row[: len(known)] = known
    return matrix
