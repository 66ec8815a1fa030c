"""Seeding, saving and restoring the global random generators."""

import os
import random
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch

from leitnerskl._types import Indices, State
from leitnerskl.identity.fingerprint import Fingerprinter

N_ITEMS_LOADED_TWICE, ITEMS_PER_CHUNK = 256, 16


class _Borrowers:
    """The open `preserve_global_rngs` blocks of all threads, and the states before the first."""

    def __init__(self) -> None:
        self.reset()
        if hasattr(os, "register_at_fork"):  # Another thread may hold the lock during a fork.
            os.register_at_fork(after_in_child=self.reset)

    def reset(self) -> None:
        self.lock, self.count = threading.RLock(), 0
        self.original_states: dict[torch.device, State] = {}


_borrowers = _Borrowers()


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
    """Restore the global generators on exit, also if blocks in several threads overlap."""
    with _borrowers.lock:
        state = get_global_rng_state(device)
        _borrowers.original_states.setdefault(device, state)
        _borrowers.count += 1
    try:
        yield
    finally:
        with _borrowers.lock:
            _borrowers.count -= 1
            if _borrowers.count:
                set_global_rng_state(state, device)
            while not _borrowers.count and _borrowers.original_states:  # The earliest comes last.
                device, state = _borrowers.original_states.popitem()
                set_global_rng_state(state, device)


def lock_global_rngs() -> threading.RLock:
    """Return a lock that keeps the fits of other threads from seeding or restoring them."""
    return _borrowers.lock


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
        with lock_global_rngs():
            set_global_seed(seed, device)
        yield


def hash_items(
    load_items: Callable[[Indices], object], n_items: int, device: torch.device
) -> bytes | None:
    """Hash a Dataset's items. Return None if they differ under the same global random state."""

    def hash_chunks(indices: Indices) -> bytes:
        digest = b""
        with preserve_global_rngs(device):
            for chunk in np.split(indices, range(ITEMS_PER_CHUNK, len(indices), ITEMS_PER_CHUNK)):
                digest = Fingerprinter()((digest, load_items(chunk)))
        return digest

    probe = np.linspace(0, n_items - 1, N_ITEMS_LOADED_TWICE).astype(np.intp)
    return hash_chunks(np.arange(n_items)) if hash_chunks(probe) == hash_chunks(probe) else None
