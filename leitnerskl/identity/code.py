"""What identifies a class, function or Python module in a fingerprint.

Library code is identified by its import path and minor version, and all other code by its bytecode.
"""

import dis
import functools
import importlib.util
import inspect
import random
import sys
import types
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

CACHED_FUNCTION_TYPE = type(functools.cache(len))
CODE_TYPES = (
    type,
    types.ModuleType,
    types.FunctionType,
    types.MethodType,
    types.CodeType,
    types.BuiltinFunctionType,
    types.MethodWrapperType,
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
    types.ClassMethodDescriptorType,
    staticmethod,
    classmethod,
    property,
    functools.cached_property,
    CACHED_FUNCTION_TYPE,
)
CODE_FIELDS = (
    "co_code",
    "co_consts",
    "co_names",
    "co_varnames",
    "co_freevars",
    "co_argcount",
    "co_kwonlyargcount",
    "co_exceptiontable",
)


def describe_code(value: Any) -> Iterable[object]:
    """Return the values that determine the behavior of `value`, one of `CODE_TYPES`."""
    for library in (random, np.random):  # The fit seeds and saves their global generators.
        if getattr(library, name := getattr(value, "__name__", ""), None) is value:
            return library.__name__, name
    match value:
        case types.ModuleType():
            version = _get_library_version(value.__name__)
            return value.__name__, version or _get_members(value)
        case type() | types.FunctionType() if path := _get_library_path(value):
            return path
        case type():
            return value.__qualname__, type(value), value.__bases__, _get_members(value)
        case types.FunctionType():
            return _describe_function(value)
        case types.CodeType():
            return [getattr(value, name) for name in CODE_FIELDS]
        case types.MethodType():
            return value.__self__, value.__func__
        case property():
            return value.fget, value.fset
        case functools.cached_property():
            return [value.func]
        case staticmethod() | classmethod() | CACHED_FUNCTION_TYPE():
            return [value.__wrapped__]
    return [getattr(value, name, None) for name in ("__module__", "__qualname__", "__self__")]


def _get_library_version(module_name: str | None) -> str | None:
    """Return the minor version of the installed library that holds a module, or None."""
    name = (module_name or "__main__").partition(".")[0]
    if name in sys.stdlib_module_names:
        return f"Python {sys.version_info[:2]}"
    if name == "leitnerskl":  # An upgrade must find its checkpoints again.
        return name
    package = sys.modules.get(name)
    directories = Path(getattr(package, "__file__", None) or "").parts
    if name.startswith("__") or not {"site-packages", "dist-packages"} & set(directories):
        return None
    return ".".join(str(getattr(package, "__version__", "")).split(".")[:2]) or None


def _get_library_path(value: Any) -> tuple[str, ...] | None:
    """Return the import path of `value`, unless it is user code or was created at run time."""
    if (version := _get_library_version(value.__module__)) is None:
        return None
    found: object = sys.modules.get(value.__module__)
    for name in value.__qualname__.split("."):
        found = getattr(found, name, None)
    is_builtin_type = isinstance(value, type) and value.__module__ == "builtins"
    if found is not value and not is_builtin_type:
        return None
    return (
        "leitnerskl" if version == "leitnerskl" else value.__module__,
        value.__qualname__,
        version,
    )


def _get_members(namespace: type | types.ModuleType) -> dict[str, object]:
    return {
        name: member
        for name, member in sorted(vars(namespace).items())
        if not inspect.ismemberdescriptor(member)
        and not name.startswith(("__annotat", "_abc_"))  # Annotations hold line numbers.
        and (not name.startswith("__") or inspect.isroutine(member) or callable(member))
    }


def _describe_function(function: types.FunctionType) -> Iterator[object]:
    version = _get_library_version(function.__globals__.get("__name__"))
    yield from (version, function.__code__, function.__defaults__, function.__kwdefaults__)
    yield vars(function)
    references = [cell.cell_contents for cell in function.__closure__ or ()]
    instructions = [] if version else list(_iter_instructions(function.__code__))
    for index, instruction in enumerate(instructions):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            references.append(function.__globals__.get(instruction.argval))
        elif instruction.opname == "IMPORT_NAME":
            name = "." * instructions[index - 2].argval + instruction.argval
            with suppress(ImportError):
                references.append(
                    importlib.import_module(name, function.__globals__.get("__package__"))
                )
    attribute_names = sorted({each.argval for each in instructions if each.opcode in dis.hasname})
    # Of the user's own Python modules, only the attributes that the function names can matter.
    expanded_modules = set()
    for reference in references:
        value = reference.resolve() if isinstance(reference, types.LazyImportType) else reference
        if not isinstance(value, types.ModuleType) or _get_library_version(value.__name__):
            yield value
        elif value not in expanded_modules:
            expanded_modules.add(value)
            references += [vars(value).get(name) for name in attribute_names]


def _iter_instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    """Yield the instructions of `code` and of the functions that are nested in it."""
    yield from (each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG")
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _iter_instructions(constant)
