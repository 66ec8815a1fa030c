"""Copying a state into the types that ``torch.load`` accepts by default, and back."""

import copy
from typing import Any

import numpy as np
import torch

# The key under which a tensor stands for a NumPy value.
TAG = "numpy"


def encode_arrays(value: Any) -> Any:
    """Return a deep copy of `value`, with a tagged tensor for each numeric NumPy value."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        # pickle cannot load the tensors of torch's wider unsigned dtypes.
        signed = np.array(value).view(value.dtype.str.replace("u", "i"))
        return {TAG: (torch.from_numpy(signed), value.dtype.str, isinstance(value, np.generic))}
    if type(value) is dict:
        return {key: encode_arrays(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(encode_arrays, value))
    return copy.deepcopy(value)


def decode_arrays(value: Any) -> Any:
    """Undo `encode_arrays`, into another deep copy."""
    if type(value) is dict and value.keys() == {TAG}:
        tensor, dtype, is_scalar = value[TAG]
        array = tensor.numpy(force=True).copy().view(dtype)
        return array[()] if is_scalar else array
    if type(value) is dict:
        return {key: decode_arrays(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(decode_arrays, value))
    return copy.deepcopy(value)
