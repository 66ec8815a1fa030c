"""Checking that all processes of a fit have the same parameters and data."""

from collections.abc import Callable, Mapping
from numbers import Number

import numpy as np
import torch
from skorch.callbacks import Callback

from leitnerskl._types import Indices, State
from leitnerskl.identity.fingerprint import Fingerprinter
from leitnerskl.training.callback_support import LOGGERS
from leitnerskl.training.distributed import ProcessGroup
from leitnerskl.training.rng import hash_items, seed_global_rngs


def check_agreement(group: ProcessGroup, values: State) -> None:
    """Raise on every rank unless all have equal `values`."""
    digests = group.gather({name: _compute_digest(value) for name, value in values.items()})
    names = dict.fromkeys(name for each in digests for name in each)
    if different := [name for name in names if len({each.get(name) for each in digests}) > 1]:
        raise ValueError(
            f"The {group.size} processes train one model, so each must call fit with the same "
            f"parameters and data, but they differ in {', '.join(different)}. Do not shard the "
            "data, and seed any split, shuffle or randomized search before fit."
        )


def describe_items(load_items: Callable[[Indices], object], n_items: int) -> bytes | None:
    """Return a digest of a Dataset's items, or None if a seed does not determine them."""
    with seed_global_rngs(0, torch.device("cpu")):
        try:
            return hash_items(load_items, n_items, torch.device("cpu"))
        except TypeError:  # An item has no fingerprint.
            return None


def describe_callbacks(callbacks: Mapping[str, Callback]) -> State:
    """Return the callbacks' parameters, less those that only say where output goes."""
    described = {}
    for name, callback in callbacks.items():
        params = {k: v for k, v in vars(callback).items() if not k.endswith("_")}
        if isinstance(callback, LOGGERS) or params.keys() & {"dirname", "checkpoint"}:
            continue
        is_known = type(callback).__module__.partition(".")[0] in ("skorch", "leitnerskl")
        params.pop("sink", None)
        described[f"the callback {name}"] = params if is_known else _get_numbers(params)
    return described


def _compute_digest(value: object) -> bytes:
    try:
        return Fingerprinter(identify_code=_get_code_name)(_describe_modules(value))
    except TypeError:  # It holds a random generator, a lock or the like.
        return type(value).__name__.encode()


def _get_code_name(code: object) -> list[object]:
    """Name a class or function. Its globals, which may include the rank, do not count."""
    line = getattr(getattr(code, "__code__", None), "co_firstlineno", None)
    return [getattr(code, "__qualname__", None), line]


def _describe_modules(value: object) -> object:
    """Replace torch modules by their structure, as all ranks get the main process's weights."""
    if isinstance(value, dict):
        return {name: _describe_modules(each) for name, each in value.items()}
    if not isinstance(value, torch.nn.Module):
        return value
    layers = [
        (name, type(layer), _get_numbers(vars(layer)), getattr(layer, "reduction", None))
        for name, layer in value.named_modules()
    ]
    is_lazy = torch.nn.parameter.is_lazy
    return layers, [is_lazy(p) or (tuple(p.shape), p.requires_grad) for p in value.parameters()]


def _get_numbers(attributes: State) -> State:
    return {
        name: value
        for name, value in attributes.items()
        if isinstance(value, Number | np.bool_) and name != "training"
    }
