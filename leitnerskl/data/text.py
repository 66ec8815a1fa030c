"""Raw texts: validated, tokenized once, stored without padding, and padded batch by batch."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.feature_extraction.text import TfidfVectorizer

from leitnerskl._types import Indices, State
from leitnerskl.data.sources import ArraySource, Preprocessor

# Bounds memory: a tokenizer's output is many times the size of its token ids.
TOKENIZER_BATCH_SIZE = 1024


@dataclass(frozen=True)
class TextPreprocessor(Preprocessor):
    processor: Any = None

    def transform(self, X: object) -> TextSource:
        return TextSource(validate_texts(X), self.processor)

    def get_state(self) -> State:
        return {}  # The tokenizer is loaded and saved with the model.


class TextSource(ArraySource):
    """The concatenated tokens of all texts; `offsets` holds the start of each text."""

    lengths: Indices
    is_text = True

    def __init__(self, texts: NDArray[np.object_], tokenizer: Any) -> None:
        super().__init__(texts)
        self.pads_left = tokenizer.padding_side == "left"
        self.padding = {
            "input_ids": tokenizer.pad_token_id,
            "token_type_ids": tokenizer.pad_token_type_id,
        }
        chunks = defaultdict(list)
        lengths: list[int] = []
        for start in range(0, len(texts), TOKENIZER_BATCH_SIZE):
            batch = texts[start : start + TOKENIZER_BATCH_SIZE]
            columns = batch.reshape(len(batch), -1).T.tolist()
            encoded = tokenizer(*columns, truncation=True, return_attention_mask=False)
            for name, rows in encoded.items():
                # An empty text has no token at all under GPT-2's tokenizer.
                filled = (row or [self.padding[name]] for row in rows)
                chunks[name].append(np.fromiter(chain.from_iterable(filled), np.int32))
            lengths += map(len, encoded["input_ids"])
        self.tokens = {name: np.concatenate(arrays) for name, arrays in chunks.items()}
        self.lengths = np.maximum(lengths, 1)
        self.offsets = np.cumsum(self.lengths) - self.lengths

    def get_inputs(self, indices: Indices, training: bool = False) -> dict[str, torch.Tensor]:
        lengths = self.lengths[indices, None]
        width = lengths.max()
        positions = np.arange(width) - (width - lengths if self.pads_left else 0)
        is_token = (positions >= 0) & (positions < lengths)
        token_indices = np.where(is_token, self.offsets[indices, None] + positions, 0)
        batch = {
            name: np.where(is_token, values[token_indices], self.padding[name])
            for name, values in self.tokens.items()
        }
        batch["attention_mask"] = is_token
        return {name: torch.from_numpy(values).long() for name, values in batch.items()}

    def build_teacher_transformer(self) -> BaseEstimator:
        # Character n-grams need no word segmentation, so they work for every language.
        return TfidfVectorizer(analyzer="char", ngram_range=(2, 3), preprocessor=_join_texts)


def validate_texts(X: object) -> NDArray[np.object_]:
    """Return X as an array of Python strings: one-dimensional, or with two columns for pairs."""
    if isinstance(X, str | bytes):
        raise ValueError("X is a bare string, but it must hold a text for each row: pass [text].")
    if sparse.issparse(X):
        raise TypeError("X must hold raw texts, not a sparse matrix: remove the vectorizer.")
    column = np.asarray(X, dtype=object)
    if column.ndim == 0:
        raise TypeError(f"X must be a list, array or column of texts; got {type(X).__name__}.")
    if column.shape[1:] not in ((), (1,), (2,)):
        raise ValueError(
            f"X must be one column of texts, or two for pairs; got shape {column.shape}."
        )
    if not len(column):
        raise ValueError("X has no samples.")
    texts = np.empty(column.size, dtype=object)
    for index, text in enumerate(column.ravel()):
        if not isinstance(text, str):
            row = index * len(column) // column.size
            raise ValueError(f"X must hold strings, but row {row} is {text!r:.60}.")
        # Tokenizers refuse lone surrogates, which truncating an emoji can produce.
        texts[index] = str(text) if text.isascii() else text.encode(errors="replace").decode()
    return texts.reshape(-1, 2) if column.shape[1:] == (2,) else texts


def _join_texts(row: Any) -> str:
    return (row if isinstance(row, str) else " ".join(row)).lower()
