"""Sources return whole batches of X, because fetching rows one by one is slow."""

import math
from collections.abc import Mapping, Sized
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import assert_all_finite
from skorch.helper import SliceDataset
from torch.utils.data import Dataset, IterableDataset

from leitnerskl._types import Indices, State

MAX_PREDICTION_ROWS = 4096
MAX_PREDICTION_IMAGES = 128
MAX_PREDICTION_VALUES = 2**20
# Above this, float32 cannot represent every integer.
MAX_EXACT_FLOAT32 = 2**24
# A Hugging Face sample holds its label under one of these. The module must not see it.
TARGET_KEYS = "label", "labels"

type Inputs = torch.Tensor | dict[str, torch.Tensor]


class ArraySource:
    """An array, sparse matrix or `DatasetArray`, which is never copied as a whole."""

    # Set by sources of variable-length inputs, which are batched by length.
    lengths: Indices | None = None
    is_text = False

    def __init__(self, X: Any, dtype: DTypeLike = np.float32) -> None:
        self.X = X
        self.dtype = dtype

    def __len__(self) -> int:
        return int(self.X.shape[0])

    def get_features(self, indices: Indices) -> Any:
        """Return a copy of the rows `indices`, as the user gave them."""
        # take is faster than indexing, but would first copy an array that is not contiguous.
        flags = self.X.flags if isinstance(self.X, np.ndarray) else None
        if flags is None or not flags.c_contiguous or not flags.aligned:
            return self.X[indices]
        if flags.writeable and self.X.dtype == np.float32:  # torch copies on all cores.
            return torch.from_numpy(self.X).index_select(0, torch.from_numpy(indices)).numpy()
        return self.X.take(indices, axis=0)

    def get_inputs(self, indices: Indices, training: bool = False) -> Inputs:
        """Return the rows `indices` as the module takes them, in train or in eval mode."""
        features = to_dense(self.get_features(indices))
        if features.dtype.names is None:
            return torch.from_numpy(cast_array(features, self.dtype))
        dtypes = {"f": self.dtype, "i": np.int64, "u": np.int64, "b": np.bool_}
        fields = {name: features[name].copy() for name in features.dtype.names}
        return {k: torch.from_numpy(cast_array(v, dtypes[v.dtype.kind])) for k, v in fields.items()}

    def get_prediction_batch_size(self) -> int:
        # A module's activations can be far larger than its input, which is all that is known.
        limit = MAX_PREDICTION_ROWS if len(self.X.shape) == 2 else MAX_PREDICTION_IMAGES
        return max(1, min(limit, MAX_PREDICTION_VALUES // math.prod(self.X.shape[1:])))

    def build_teacher_transformer(self) -> BaseEstimator | None:
        """Return what encodes the features for a curriculum's linear teacher, if they need it."""
        return None


@dataclass(frozen=True)
class Preprocessor:
    """The fitted input state of a model. This base class only converts the dtype."""

    dtype: str = "float32"

    # The keyword arguments with which the module returns outputs for the encoded targets.
    forward_options: ClassVar[State] = {}

    def transform(self, X: Any) -> ArraySource:
        return ArraySource(to_records(X) if is_dict(X) else X, self.dtype)

    def get_state(self) -> State:
        """Return the state that was fitted on the data."""
        return dict(vars(self))

    def restore_state(self, state: State) -> Self:
        return replace(self, **state)


class DatasetArray:
    """A torch Dataset that is indexed like an array. Items are inputs, or start with one."""

    def __init__(self, dataset: Dataset[Any]) -> None:
        if isinstance(dataset, IterableDataset) or not isinstance(dataset, Sized):
            raise TypeError("A Dataset must be map-style and have a length.")
        if not len(dataset):
            raise ValueError("The Dataset has no samples.")
        self.dataset = dataset
        self.shape = (len(dataset),)

    def __getitem__(self, indices: Indices) -> NDArray[Any]:
        items = [_get_input(self.dataset[index]) for index in indices.tolist()]
        if isinstance(items[0], Mapping):
            names = (name for name in items[0] if name not in TARGET_KEYS)
            return to_records({name: _stack([each[name] for each in items]) for name in names})
        return _stack(items)

    def load_contents(self, indices: Indices) -> object:
        """Return the values that identify the items `indices`."""
        return self[indices]


def is_dataset(X: object) -> bool:
    """Recognize a Dataset, also as the list of items that scikit-learn makes of a fold."""
    if isinstance(X, list) and X and isinstance(_get_input(X[0]), Mapping):
        return True
    if isinstance(X, list) and X and isinstance(X[0], tuple):
        return len({np.ndim(part) for part in X[0]}) > 1  # An input and its label.
    return isinstance(X, Dataset | SliceDataset) or is_hugging_face_dataset(X)


def is_hugging_face_dataset(X: object) -> bool:
    return hasattr(type(X), "column_names") and hasattr(type(X), "with_format") and not is_dict(X)


def is_dict(X: object) -> bool:
    return isinstance(X, Mapping) and not sparse.issparse(X)


def to_records(inputs: Mapping[str, Any]) -> NDArray[np.void]:
    """Return a module's named inputs as one structured array, whose rows can be indexed."""
    arrays = {}
    for name, values in inputs.items():
        if name in TARGET_KEYS:
            continue
        try:
            arrays[name] = _stack([values])[0]
        except (TypeError, ValueError) as error:
            raise type(error)(f"In the input {name!r}: {error}") from error
    shapes = {name: values.shape[:1] for name, values in arrays.items()}
    if len(lengths := set(shapes.values())) != 1 or lengths & {(), (0,)}:
        raise ValueError(f"X's inputs must have one row for each sample; got the lengths {shapes}.")
    records = np.empty(lengths.pop(), [(k, v.dtype, v.shape[1:]) for k, v in arrays.items()])
    for name, values in arrays.items():
        records[name] = values
    return records


def to_dense(values: Any) -> NDArray[Any]:
    return values if isinstance(values, np.ndarray) else values.toarray()


def cast_array(values: NDArray[Any], dtype: DTypeLike) -> NDArray[Any]:
    """Return `values` as a contiguous array of `dtype`, unless that would overflow or truncate."""
    if values.dtype == dtype:
        return np.ascontiguousarray(values)
    try:
        with np.errstate(over="raise", invalid="raise"):
            result = np.ascontiguousarray(values, dtype=dtype)
    except FloatingPointError as error:
        raise ValueError(f"X has values that are too large for {np.dtype(dtype)}.") from error
    if result.dtype.kind == "i" and values.dtype.kind == "f" and (result != values).any():
        example = values[result != values][0]
        raise ValueError(f"X must be integer-valued for nn.Embedding; got {example}.")
    return result


def _stack(items: list[Any]) -> NDArray[Any]:
    try:
        batch = np.stack([x.numpy(force=True) if isinstance(x, torch.Tensor) else x for x in items])
    except ValueError as error:
        raise ValueError("The samples' inputs must all have the same shape: pad them.") from error
    if batch.dtype.kind not in "biuf":
        raise TypeError(f"The inputs must be tensors or arrays, not {type(items[0]).__name__}.")
    assert_all_finite(batch, input_name="X")
    return batch


def is_tuple_item(item: Any) -> bool:
    """Tell whether a Dataset's `item` has several parts, and is not one row of numbers."""
    if isinstance(item, tuple):
        return True
    return isinstance(item, list) and bool(item) and bool(np.ndim(item[0]))


def _get_input(item: Any) -> Any:
    return item[0] if is_tuple_item(item) else item
