"""Copying a state into the types that ``torch.load`` accepts by default, and back."""

import copy
from typing import Any

import numpy as np
import torch

# The keys under which a tensor stands for a NumPy array or scalar.
ARRAY, SCALAR = "numpy.ndarray", "numpy.generic"


def encode_arrays(value: Any) -> Any:
    """Return a deep copy of `value`, with a tagged tensor for each numeric NumPy value."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return {ARRAY if isinstance(value, np.ndarray) else SCALAR: torch.tensor(np.array(value))}
    if type(value) is dict:
        return {key: encode_arrays(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(encode_arrays, value))
    return copy.deepcopy(value)


def decode_arrays(value: Any) -> Any:
    """Undo `encode_arrays`, into another deep copy."""
    if type(value) is dict and value.keys() in ({ARRAY}, {SCALAR}):
        array = next(iter(value.values())).numpy(force=True).copy()
        return array if ARRAY in value else array[()]
    if type(value) is dict:
        return {key: decode_arrays(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(decode_arrays, value))
    return copy.deepcopy(value)
