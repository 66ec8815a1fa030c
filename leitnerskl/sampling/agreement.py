"""Checking that all processes of a fit have the same parameters and data."""

from numbers import Number

import numpy as np
import torch

from leitnerskl._types import State
from leitnerskl.identity.fingerprint import Fingerprinter
from leitnerskl.sampling.distributed import ProcessGroup


def check_agreement(group: ProcessGroup, values: State) -> None:
    """Raise on every rank unless all have equal `values`."""
    digests = group.gather({name: _compute_digest(value) for name, value in values.items()})
    names = dict.fromkeys(name for each in digests for name in each)
    if different := [name for name in names if len({each.get(name) for each in digests}) > 1]:
        raise ValueError(
            f"The {group.size} processes train one model, so each must have the same "
            f"parameters and data, but they differ in {', '.join(different)}. Do not shard the "
            "data, and seed any split, shuffle or randomized search before training."
        )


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
        (name, type(layer), get_numbers(vars(layer)), getattr(layer, "reduction", None))
        for name, layer in value.named_modules()
    ]
    is_lazy = torch.nn.parameter.is_lazy
    return layers, [is_lazy(p) or (tuple(p.shape), p.requires_grad) for p in value.parameters()]


def get_numbers(attributes: State) -> State:
    return {
        name: value
        for name, value in attributes.items()
        if isinstance(value, Number | np.bool_) and name != "training"
    }
