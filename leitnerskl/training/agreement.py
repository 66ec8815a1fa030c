"""Describing a fit's Dataset and callbacks, on which all of its processes must agree."""

from collections.abc import Callable, Mapping

import torch
from skorch.callbacks import Callback

from leitnerskl._types import Indices, State
from leitnerskl.sampling.agreement import get_numbers
from leitnerskl.training.callback_support import LOGGERS
from leitnerskl.training.rng import hash_items, seed_global_rngs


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
        described[f"the callback {name}"] = params if is_known else get_numbers(params)
    return described
