"""Seeding, saving and restoring the global random generators."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from leitnerskl._types import State


def build_rng(random_state: int | np.random.RandomState | None, stream: int) -> np.random.Generator:
    """Return a fit's generator; `stream` distinguishes the calls that continue one model."""
    if isinstance(random_state, np.random.RandomState):
        random_state = int(random_state.randint(2**31))
    return np.random.default_rng(None if random_state is None else [random_state, stream])


def get_global_rng_state(device: torch.device) -> State:
    state = {
        "python": random.getstate(),
        "numpy": np.random.get_state(legacy=False),
        "torch": torch.get_rng_state(),
    }
    if device.type != "cpu":
        state["device"] = torch.get_device_module(device).get_rng_state(device)
    return state


def set_global_rng_state(state: State, device: torch.device) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"])
    if device.type != "cpu":
        torch.get_device_module(device).set_rng_state(state["device"], device)


@contextmanager
def preserve_global_rngs(device: torch.device) -> Iterator[None]:
    state = get_global_rng_state(device)
    try:
        yield
    finally:
        set_global_rng_state(state, device)


def set_global_seed(seed: int, device: torch.device) -> None:
    """Seed the generators that modules and augmentations draw from."""
    random.seed(seed)
    np.random.seed(seed)
    # torch.manual_seed would also reseed devices that this fit does not use.
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        state = torch.Generator(device).manual_seed(seed).get_state()
        torch.get_device_module(device).set_rng_state(state, device)


@contextmanager
def seed_global_rngs(seed: int, device: torch.device) -> Iterator[None]:
    with preserve_global_rngs(device):
        set_global_seed(seed, device)
        yield
