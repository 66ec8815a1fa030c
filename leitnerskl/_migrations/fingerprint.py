"""The fingerprint of checkpoint format 1, frozen. It also notes what it cannot tell apart."""

import copyreg
import dis
import hashlib
import inspect
import math
import random
import sys
import weakref
from abc import ABC
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from pathlib import Path
from types import CodeType, FunctionType, LazyImportType, MappingProxyType, ModuleType
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin

VALUES_PER_CHUNK = 2**18
SCALARS = (type(None), bool, int, float, complex, str, bytes)

# Each public name's module in release 0.5.
PUBLIC_NAMES = {
    "ScheduledMLPClassifier": "classifiers.mlp",
    "ScheduledNetClassifier": "classifiers.net",
    "ScheduledTransformerClassifier": "classifiers.transformer",
    "DataScheduleCallback": "training.callback",
    "ElasticWeightConsolidation": "training.consolidation",
    "WhitenedAdamW": "training.whitening",
    "DataScheduleMixin": "training.mixin",
    "ScheduleComparison": "inspection.result",
    "ScheduleDisplay": "inspection.display",
    **dict.fromkeys(["Answers", "BaseSchedule", "Favourites", "TrainingSet"], "schedules.base"),
    "Clock": "schedules.clock",
    **{
        f"{name}Schedule": f"schedules.{name.lower()}"
        for name in ("Curriculum", "Full", "InfoBatch", "Leitner", "Random", "RbF")
    },
}


@cache
def get_released_class(module: str, name: str, *bases: type) -> type:
    """Return a class that has the fingerprint of a private class of release 0.5."""
    return type(name, bases, {"__module__": f"leitnerskl.{module}"})


class ReleasedFingerprinter:
    def __init__(self) -> None:
        self.memo: dict[int, tuple[object, bytes]] = {}
        self.depth = 0

    @property
    def is_sound(self) -> bool:
        """Whether the digests so far cover all the behavior of their values."""
        return not any(_is_ambiguous(value) for value, _ in self.memo.values())

    def __call__(self, value: Any) -> bytes:
        if type(value) in SCALARS:
            return hashlib.sha256(ascii(value).encode()).digest()
        if id(value) not in self.memo:
            self.depth += 1
            self.memo[id(value)] = value, b"cycle %d" % self.depth
            digest = hashlib.sha256(type(value).__name__.encode() + b"\0")
            for part in self._iter_chunks(value):
                digest.update(part)
            self.memo[id(value)] = value, digest.digest()
            self.depth -= 1
        return self.memo[id(value)][1]

    def _iter_chunks(self, value: Any) -> Iterable[Any]:
        if isinstance(value, np.ndarray):
            return self._iter_array_chunks(value)
        if isinstance(value, torch.Tensor):
            return self._iter_tensor_chunks(value)
        if type(value) in (set, frozenset):
            return sorted(map(self, value))
        return map(self, self._get_contents(value))

    def _iter_array_chunks(self, array: NDArray[Any]) -> Iterator[Any]:
        yield self(f"{array.dtype} {array.shape}")
        array = np.atleast_1d(array)
        if array.dtype.hasobject:
            yield from map(self, array.flat)
            return
        step = max(1, VALUES_PER_CHUNK // max(1, math.prod(array.shape[1:])))
        for start in range(0, len(array), step):
            yield array[start : start + step].tobytes()

    def _iter_tensor_chunks(self, tensor: torch.Tensor) -> Iterator[Any]:
        yield self(f"{tensor.dtype} {tuple(tensor.shape)} {tensor.requires_grad}")
        values = tensor.detach().to_dense().flatten().contiguous()
        yield values.cpu().view(torch.uint8).numpy()

    def _get_contents(self, value: Any) -> Iterable[Any]:
        if type(value) in (list, tuple):
            return value
        if type(value) in (dict, MappingProxyType):
            return (part for pair in value.items() for part in pair)
        if sparse.issparse(value):
            matrix = value.tocsr()
            return matrix.shape, matrix.indptr, matrix.indices, matrix.data
        if isinstance(value, torch.nn.Module):
            return type(value), *_iter_module_attributes(value)
        if isinstance(value, type | ModuleType) or inspect.isroutine(value):
            return _get_code_contents(value)
        if isinstance(value, weakref.ref):  # Recurrent layers have some.
            return [value()]
        if isinstance(value, property):
            return value.fget, value.fset
        if isinstance(value, CodeType):
            return value.co_code, value.co_consts, value.co_names, value.co_varnames
        return _reduce_object(value)


def _is_ambiguous(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return bool(value._backward_hooks or value._post_accumulate_grad_hooks)
    if isinstance(value, FunctionType):
        is_library_lambda = value.__qualname__ == "<lambda>" and _get_version(value.__module__)
        return bool(is_library_lambda or vars(value).keys() - {"__wrapped__"})
    is_unnamed = not hasattr(value, "__name__") and not isinstance(value, cached_property)
    return inspect.isroutine(value) and (is_unnamed or hasattr(value, "keywords"))  # A partial.


def _get_released_path(cls: type) -> tuple[str, tuple[type, ...]]:
    """Return the module and the bases that `cls` had in release 0.5."""
    if not cls.__module__.startswith("leitnerskl.") or cls.__name__ not in PUBLIC_NAMES:
        return cls.__module__, cls.__bases__
    module, bases = PUBLIC_NAMES[cls.__name__], cls.__bases__
    if module.startswith("classifiers"):
        params = get_released_class("classifiers.params", "SharedParams", BaseEstimator)
        name = "BaseScheduledClassifier"
        bases = (get_released_class("classifiers.base", name, ClassifierMixin, params, ABC),)
    return f"leitnerskl.{module}", bases


def _iter_module_attributes(module: torch.nn.Module) -> Iterator[Any]:
    for name, value in vars(module).items():
        if "_hooks" in name and isinstance(value, dict):
            value = list(value.values())  # The keys count all hooks of the process.
        if name != "training":
            yield from (name, value)


def _reduce_object(value: Any) -> Iterable[Any]:
    """Return what pickle would store, without running pickle."""
    reducer = copyreg.dispatch_table.get(type(value))
    reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    if isinstance(reduced, str):
        return [reduced]
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _get_code_contents(value: Any) -> Iterable[Any]:
    """Name a library's code by its version, and read the user's own."""
    if isinstance(value, ModuleType):
        return value.__name__, _get_version(value.__name__)
    if isinstance(value, type):
        module, bases = _get_released_path(value)
        if version := _get_version(module):
            return module, value.__qualname__, version, bases
        return value.__qualname__, value.__bases__, _get_class_members(value)
    if isinstance(value, FunctionType):
        return _iter_function_contents(value)
    if isinstance(value, cached_property):
        return [value.func]
    if hasattr(value, "__wrapped__") and not inspect.ismethod(value):
        return [value.__wrapped__]
    name = getattr(value, "__name__", None)
    if name is None:  # A descriptor object.
        return type(value), getattr(value, "__dict__", None)
    if any(getattr(library, name, None) is value for library in (random, np.random)):
        return [name]  # It draws from a global generator, which the fit seeds and saves.
    return name, getattr(value, "__self__", None), getattr(value, "__func__", None)


def _get_class_members(cls: type) -> dict[str, Any]:
    return {
        name: member
        for name, member in sorted(vars(cls).items())
        if not inspect.ismemberdescriptor(member)
        and name != "__annotate_func__"  # It holds the whole class, with its line number.
        and (isinstance(member, FunctionType) or not name.startswith(("__", "_abc_")))
    }


def _iter_function_contents(function: FunctionType) -> Iterator[Any]:
    version = _get_version(function.__globals__.get("__name__"))
    yield from (version, function.__code__.co_qualname)
    if version:
        yield from (function.__module__, function.__qualname__)
        if _get_version(function.__module__) and "<locals>" not in function.__qualname__:
            return
    yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
    used = [cell.cell_contents for cell in function.__closure__ or ()]
    steps = [] if version else list(_iter_instructions(function.__code__))
    names = [step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
    used += [function.__globals__.get(name) for name in names]
    attributes = sorted({step.argval for step in steps if step.opcode in dis.hasname})
    # Of the user's own Python modules, only what the function names can matter.
    modules_read = set()
    for named in used:
        value = named.resolve() if isinstance(named, LazyImportType) else named
        yield value
        if isinstance(value, ModuleType) and not _get_version(value.__name__):
            if value not in modules_read:
                used += [vars(value).get(name) for name in attributes]
            modules_read.add(value)


def _iter_instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_instructions(constant)


def _get_version(module_name: str | None) -> str | None:
    """Return the version of the installed library that holds a module, or None."""
    name = (module_name or "__main__").partition(".")[0]
    if name in sys.stdlib_module_names:
        return f"Python {sys.version_info[:2]}"
    if name == "leitnerskl":
        return "0.1.0"
    package = sys.modules.get(name)
    directories = Path(getattr(package, "__file__", None) or "").parts
    is_installed = {"site-packages", "dist-packages"} & set(directories)
    # Code that has no version is read like the user's own.
    version = getattr(package, "__version__", None) if is_installed else None
    return None if version is None or name.startswith("__") else str(version)
