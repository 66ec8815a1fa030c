"""Matching the items of a Dataset with the parameters of a module's ``forward``."""

import inspect
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
lazy import pandas as pd

from leitnerskl.data.sources import TARGET_KEYS, is_tuple_item


def get_forward_parameters(module: Any) -> list[inspect.Parameter]:
    """Return the parameters of the ``forward`` of a module or of its class."""
    parameters = list(inspect.signature(module.forward).parameters.values())
    return parameters[isinstance(module, type) :]


def takes_several_inputs(module: Any) -> bool:
    kinds = [parameter.kind for parameter in get_forward_parameters(module)]
    return len(kinds) > 1 or inspect.Parameter.VAR_POSITIONAL in kinds


def call_module(module: torch.nn.Module, inputs: Any, **options: Any) -> Any:
    """Pass a dict as keyword arguments, but a single input to a single parameter of any name."""
    if not isinstance(inputs, Mapping):
        return module(inputs, **options)
    parameters = get_forward_parameters(module) if len(inputs) == 1 else ()
    if [each.kind for each in parameters] == [inspect.Parameter.POSITIONAL_OR_KEYWORD]:
        return module(*inputs.values())
    return module(**inputs)


def select_columns(module: Any, table: Any) -> Any:
    """Return a ``datasets.Dataset``, or a dict of columns, less those that `module` cannot take."""
    first = (
        {k: v[0] for k, v in table.items() if len(v)} if isinstance(table, Mapping) else table[0]
    )
    if not isinstance(first, Mapping):
        return table
    parameters = {each.name: each.kind for each in get_forward_parameters(module)}
    unnamed = [name for name in first if name not in parameters and name not in TARGET_KEYS]
    unused = [name for name in unnamed if isinstance(first[name], str)]
    takes_any_name = inspect.Parameter.VAR_KEYWORD in parameters.values()
    if not isinstance(table, Mapping) and not takes_any_name and parameters.keys() & first.keys():
        if numeric := [name for name in unnamed if name not in unused]:
            warnings.warn(
                f"The module's forward takes {list(parameters)}, so the columns {numeric} of X are "
                "not used. Rename them, or drop them with remove_columns.",
                stacklevel=2,
            )
        unused = unnamed
    if not unused or set(first) <= {*unused, *TARGET_KEYS}:
        return table
    if isinstance(table, Mapping):
        return {name: values for name, values in table.items() if name not in unused}
    return table.remove_columns([name for name in unused if name in table.column_names])


def check_tuple_items(items: Sequence[Any], n_outputs: int, targets: Any = None) -> None:
    """Raise unless each tuple among `items` is one input and a label, which is not passed on.

    `targets` holds the items' class indices, or else their values of y.
    """
    if not is_tuple_item(item := items[0]):
        return
    is_valid = len(item) <= 2 and not is_tuple_item(item[0])
    if is_valid and len(item) == 2:
        is_valid = _to_array(item[1]).size in (1, n_outputs)
        if is_valid and targets is not None:
            labels = np.stack([_to_array(each[1]).ravel() for each in items])
            is_valid = _match_targets(labels, targets)
    if not is_valid:
        raise ValueError(
            "The module's forward can take several inputs, and X's items are tuples that hold more "
            "than one input and its value of y. Only their first element would reach the module: "
            "let each item be a dict of forward's arguments by name."
        )


def _to_array(value: Any) -> np.ndarray:
    return value.numpy(force=True) if isinstance(value, torch.Tensor) else np.asarray(value)


def _match_targets(labels: np.ndarray, targets: np.ndarray) -> bool:
    if targets.dtype == np.intp and targets.ndim == 1:  # The labels may have another encoding.
        codes = np.unique(labels.astype(str), axis=0, return_inverse=True)[1].ravel()
        return np.array_equal(pd.factorize(codes)[0], pd.factorize(targets)[0])
    is_comparable = labels.size == targets.size and labels.dtype.kind in "biuf"
    tolerance = 1e-4 * np.abs(targets).max()
    return is_comparable and np.allclose(labels.ravel(), targets.ravel(), atol=tolerance)
