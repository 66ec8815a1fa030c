"""What makes a fit fast on a GPU, as far as a CPU can show it."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import (
    assert_same_predictions,
    build_mlp,
    build_net,
    count_tensor_reads,
    make_blobs,
    parametrize_estimators,
)
from skorch.callbacks import Callback
from torch import nn

from leitnerskl.training import devices

X, y = make_blobs(2000)


class LossLog(Callback):
    def on_train_begin(self, net, **kwargs):
        net.logged_losses = []

    def on_batch_end(self, net, loss=None, **kwargs):
        net.logged_losses.append((net.history[-1, "batches", -1, "train_loss"], loss.item()))


class DtypeLog(nn.Linear):
    def forward(self, x):
        outputs = super().forward(x)
        self.__dict__.setdefault("dtypes", set()).add((self.training, outputs.dtype))
        return outputs


class HugeActivations(nn.Linear):
    def forward(self, x):
        return (
            super().forward(x) + torch.empty(2**45 if len(x) > 100 and self.training else 0).sum()
        )


@parametrize_estimators
def test_reads_of_tensor_values_do_not_grow_with_the_steps(build_estimator):
    def count_reads(batch_size):
        with count_tensor_reads() as counter:
            build_estimator(batch_size=batch_size).fit(X, y)
        return counter.n_reads

    assert 0 < count_reads(20) == count_reads(200)


def test_callback_reads_each_loss_as_a_float():
    pairs = build_mlp(callbacks=[LossLog()]).fit(X, y).net_.logged_losses
    assert pairs and all(type(logged) is float and logged == loss for logged, loss in pairs)


def test_divergence_is_noticed_within_a_long_epoch(backward_calls):
    with pytest.raises(ValueError, match="diverged"):
        build_mlp(lr=1e6, optimizer="sgd", batch_size=2).fit(X, y)
    assert len(backward_calls) <= 256


@parametrize_estimators
def test_resident_and_streamed_samples_give_the_same_model(build_estimator, monkeypatch):
    resident = build_estimator(validation_fraction=0.2).fit(X, y)
    monkeypatch.setattr(devices, "MAX_RESIDENT_BYTES", 0)
    assert_same_predictions(resident, build_estimator(validation_fraction=0.2).fit(X, y), X)


def test_net_trains_in_bfloat16_and_predicts_in_float32():
    clf = build_net(module=DtypeLog(4, 3), mixed_precision=True, validation_fraction=0.1).fit(X, y)
    assert clf.score(X, y) > 0.85
    assert clf.net_.module_.dtypes == {(True, torch.bfloat16), (False, torch.float32)}


@pytest.mark.skipif(torch.cuda.is_available(), reason="test_cuda.py covers a real GPU")
def test_auto_keeps_a_small_fit_on_the_cpu_and_sends_a_large_one_to_the_gpu(monkeypatch):
    build_mlp().fit(X, y)  # torch's first optimizer imports code that probes the real devices.
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert (
        build_mlp(device="auto", hidden_layer_sizes=(128, 128)).fit(X, y).net_.device.type == "cpu"
    )
    with pytest.raises(ValueError, match="device='cuda' cannot be used"):
        build_mlp(device="auto", hidden_layer_sizes=(512, 512)).fit(X, y)


def test_out_of_memory_names_the_remedies_and_keeps_the_model():
    clf = build_net(module=HugeActivations(4, 3), batch_size=50).fit(X, y)
    expected = clf.predict_proba(X)
    with pytest.raises(torch.OutOfMemoryError, match=r"batch_size.*gradient_accumulation_steps"):
        clf.set_params(batch_size=500).fit(X, y)
    np.testing.assert_array_equal(clf.predict_proba(X), expected)


@pytest.mark.slow
def test_import_loads_no_optional_or_large_library():
    names = {"pandas", "transformers", "accelerate", "matplotlib", "torchvision"}
    code = f"""
import sys
from leitnerskl import ScheduledBatchSampler
assert "skorch" not in sys.modules
from leitnerskl import ScheduledImageClassifier, ScheduledMLPClassifier, compare_schedules
assert not {names} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", code], check=True)
