"""A SHA-256 digest of data, parameters and code that is the same in every process."""

import copyreg
import hashlib
import math
import random
import weakref
from collections.abc import Callable, Iterable, Iterator
from types import MappingProxyType
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator

from leitnerskl.identity.code import CODE_TYPES, describe_code
from leitnerskl.models.module_copy import get_gradient_hooks

VALUES_PER_CHUNK = 2**18
SCALAR_TYPES = (type(None), bool, int, float, complex, str, bytes)
RNG_TYPES = (random.Random, np.random.RandomState, np.random.Generator, torch.Generator)


class Fingerprinter:
    """Digests values by content, and raises TypeError for a value whose state it cannot read.

    The objects in `opaque` are identified by their index, and classes and functions by the values
    that `identify_code` returns.
    """

    def __init__(
        self,
        opaque: Iterable[object] = (),
        identify_code: Callable[[Any], Iterable[object]] = describe_code,
    ) -> None:
        self.identify_code = identify_code
        # Holding each object keeps its id from being reused.
        self.memo = {id(item): (item, b"known %d" % i) for i, item in enumerate(opaque)}
        self.depth = 0

    def __call__(self, value: object) -> bytes:
        if type(value) in SCALAR_TYPES:
            return hashlib.sha256(ascii(value).encode()).digest()
        if id(value) not in self.memo:
            self.depth += 1
            self.memo[id(value)] = value, b"cycle %d" % self.depth
            type_tag = "type" if isinstance(value, type) else type(value).__name__
            digest = hashlib.sha256(type_tag.encode() + b"\0")
            for chunk in self._iter_chunks(value):
                digest.update(chunk)
            self.memo[id(value)] = value, digest.digest()
            self.depth -= 1
        return self.memo[id(value)][1]

    def _iter_chunks(self, value: Any) -> Iterator[Any]:
        if isinstance(value, np.ndarray):
            yield from self._iter_array_chunks(value)
        elif isinstance(value, torch.Tensor):
            yield from self._iter_tensor_chunks(value)
        elif type(value) in (set, frozenset):
            yield from sorted(map(self, value))
        else:
            yield from map(self, self._get_contents(value))

    def _iter_array_chunks(self, array: NDArray[Any]) -> Iterator[bytes]:
        yield self(f"{array.dtype} {array.shape}")
        if isinstance(array, np.ma.MaskedArray):
            yield self(np.ma.getmaskarray(array))
        array = np.atleast_1d(array)
        if array.dtype.hasobject:
            yield from map(self, array.flat)
            return
        step = max(1, VALUES_PER_CHUNK // max(1, math.prod(array.shape[1:])))
        for start in range(0, len(array), step):
            yield array[start : start + step].tobytes()

    def _iter_tensor_chunks(self, tensor: torch.Tensor) -> Iterator[Any]:
        yield self(f"{tensor.dtype} {tuple(tensor.shape)} {tensor.requires_grad}")
        values = tensor.detach().to_dense().resolve_conj().flatten().contiguous()
        yield values.cpu().view(torch.uint8).numpy()
        yield from map(self, (vars(tensor), get_gradient_hooks(tensor)))

    def _get_contents(self, value: Any) -> Iterable[object]:
        if type(value) in (list, tuple):
            return value
        if type(value) in (dict, MappingProxyType):
            return (part for item in value.items() for part in item)
        if sparse.issparse(value):
            matrix = value.tocsr()
            return matrix.shape, matrix.indptr, matrix.indices, matrix.data
        if isinstance(value, RNG_TYPES):
            raise TypeError("it has a random generator of its own; use the global ones")
        if isinstance(value, torch.nn.Module):
            return type(value), *_iter_module_attributes(value)
        if isinstance(value, weakref.ref):  # Recurrent layers hold some.
            return [value()]
        if isinstance(value, CODE_TYPES):
            return self.identify_code(value)
        if isinstance(value, BaseEstimator):  # Its pickle holds scikit-learn's patch version.
            return type(value), dict(sorted(vars(value).items()))
        return _reduce_object(value)


def _reduce_object(value: object) -> list[object]:
    """Return what pickle would store for `value`."""
    reducer = copyreg.dispatch_table.get(type(value))
    reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    if isinstance(reduced, str):
        return [getattr(value, "__module__", None), reduced]
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _iter_module_attributes(module: torch.nn.Module) -> Iterator[object]:
    for name, value in vars(module).items():
        if "_hooks" in name and isinstance(value, dict):
            value = list(value.values())  # The keys count all hooks of the process.
        if name != "training":
            yield from (name, value)
