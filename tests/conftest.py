"""Fixtures that any test module can use."""

import logging
import os
import signal

import pytest
import torch

pytest.register_assert_rewrite("helpers")
# A timeout of over 2**31 milliseconds overflows the selector in the hub's HTTP client.
os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 10)), 10**6))


@pytest.fixture
def backward_calls(monkeypatch):
    """A list that gets one item for each backward pass."""
    calls, backward = [], torch.Tensor.backward
    monkeypatch.setattr(torch.Tensor, "backward", lambda loss: calls.append(backward(loss)))
    return calls


@pytest.fixture
def default_sigint_handler():
    """Make SIGINT raise KeyboardInterrupt; a shell's background job starts with it ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.fixture
def get_start_epochs(caplog):
    """A function that returns, for each checkpointed fit so far, the epochs that it restored."""
    caplog.set_level(logging.INFO, "leitnerskl")
    return lambda: [record.args[0] for record in caplog.records if record.name == "leitnerskl"]
