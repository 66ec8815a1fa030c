"""The MLP's preprocessor: batches of raw features, in the form that its encoder takes."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.preprocessing import FunctionTransformer

from leitnerskl._migrations.target_encoding import assign_folds
from leitnerskl._types import Floats, Indices, State
from leitnerskl.data.encoding.layer import FeatureEncoder
from leitnerskl.data.sources import (
    MAX_PREDICTION_ROWS,
    ArraySource,
    Preprocessor,
    cast_array,
    to_dense,
)


@dataclass(frozen=True)
class TabularPreprocessor(Preprocessor):
    encoder: FeatureEncoder = field(kw_only=True)

    forward_options: ClassVar[State] = {"is_encoded": True}

    def transform(self, X: Any) -> TabularSource:
        return TabularSource(X, self.encoder, self.dtype)

    def get_state(self) -> State:
        return {}  # The encoder is stored as a part of the module.


class TabularSource(ArraySource):
    """Wide sparse input stays sparse, and float64 stays float64 where the encoder needs that."""

    def __init__(self, X: Any, encoder: FeatureEncoder, dtype: str) -> None:
        is_double = any(buffer.dtype == torch.float64 for buffer in encoder.buffers())
        super().__init__(X, np.float64 if is_double else dtype)
        self.encoder = encoder
        self.is_sparse = sparse.issparse(X) and encoder.dense_columns is not None
        self.folds = None if encoder.target_columns is None else assign_folds(len(self))

    def get_inputs(self, indices: Indices, training: bool = False) -> torch.Tensor:
        if self.is_sparse:
            return _to_sparse_tensor(self.get_features(indices), self.dtype)
        is_view = not training and self._is_slice(indices)  # Prediction needs no copy.
        rows = self.X[indices[0] : indices[-1] + 1] if is_view else self.get_features(indices)
        batch = cast_array(to_dense(rows), self.dtype)
        if training and self.folds is not None:
            batch = np.column_stack([batch, self.folds[indices]])
        return torch.from_numpy(batch)

    def get_prediction_batch_size(self) -> int:
        return MAX_PREDICTION_ROWS if self.is_sparse else super().get_prediction_batch_size()

    def build_teacher_transformer(self) -> BaseEstimator | None:
        return FunctionTransformer(partial(_encode, self.encoder))

    def _is_slice(self, indices: Indices) -> bool:
        is_writable = isinstance(self.X, np.ndarray) and self.X.flags.writeable
        return is_writable and bool((indices[1:] - indices[:-1] == 1).all())


def _to_sparse_tensor(batch: Any, dtype: Any) -> torch.Tensor:
    batch.data = batch.data.astype(float)  # The matrix's own astype would validate it again.
    batch.sum_duplicates()
    coordinates = np.repeat(np.arange(batch.shape[0]), np.diff(batch.indptr)), batch.indices
    return torch.sparse_coo_tensor(
        torch.from_numpy(np.stack(coordinates)),
        torch.from_numpy(cast_array(batch.data, dtype)),
        batch.shape,
        is_coalesced=True,
        check_invariants=False,
    )


def _encode(encoder: FeatureEncoder, X: Any) -> Floats:
    inputs = _to_sparse_tensor(X, X.dtype) if sparse.issparse(X) else torch.tensor(X)
    if not (outputs := encoder(inputs.to(encoder.shift.device)).cpu()).is_sparse:
        return outputs.numpy()
    return sparse.csr_array((outputs.values().numpy(), outputs.indices().numpy()), X.shape)
