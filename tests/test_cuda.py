"""The estimators and the mixin on a GPU."""

import os
import pickle
import subprocess
import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from released_objects import (
    SAMPLE_DIRECTORY,
    CrashCallback,
    MixinNet,
    NormalizedModule,
    SimulatedCrash,
    make_table,
    make_texts,
)
from scipy import sparse
from skorch.callbacks import EpochScoring
from torch import nn

from leitnerskl import (
    ElasticWeightConsolidation,
    ScheduledMLPClassifier,
    ScheduledMLPRegressor,
    ScheduledNetClassifier,
    ScheduledTransformerClassifier,
)
from leitnerskl.training import devices

pytestmark = [
    pytest.mark.cuda,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
]
X, y = make_table(600)
SHARED = {"device": "cuda", "random_state": 0, "max_epochs": 6}
build_mlp = partial(ScheduledMLPClassifier, 16, **SHARED)
build_net = partial(ScheduledNetClassifier, NormalizedModule, lr=0.02, **SHARED)
build_text = partial(ScheduledTransformerClassifier, SAMPLE_DIRECTORY / "tiny_bert", **SHARED)
CASES = {"mlp": (build_mlp, X, y), "net": (build_net, X, y), "text": (build_text, *make_texts(600))}
each_estimator = pytest.mark.parametrize(("build", "X", "y"), CASES.values(), ids=CASES)
PREDICT = """
import pickle, numpy, torch
assert not torch.cuda.is_available()
with open("fitted.pkl", "rb") as file:
    classifier, X = pickle.load(file)
numpy.save("proba.npy", classifier.predict_proba(X))
"""


@pytest.mark.parametrize("build", [build_mlp, build_net])
@pytest.mark.parametrize("schedule", ["leitner", "curriculum", "rbf", "infobatch", "none"])
def test_fit_trains_on_the_gpu_and_restores_its_generator(build, schedule):
    rng_state = torch.cuda.get_rng_state()
    callbacks = [EpochScoring("accuracy"), ElasticWeightConsolidation(n_rows=2)]
    classifier = build(data_schedule=schedule, early_stopping=True, callbacks=callbacks)
    assert classifier.fit(X, y, sample_weight=1 + y).score(X, y) > 0.85
    assert all(parameter.is_cuda for parameter in classifier.net_.module_.parameters())
    assert torch.equal(torch.cuda.get_rng_state(), rng_state)


@pytest.mark.parametrize("build", [build_mlp, build_net])
def test_damped_weights_skip_samples(build):
    X, y = make_table(6000)
    classifier = build().fit(X, y)
    assert classifier.score(X, y) > 0.9 and classifier.n_passes_ < 4


@pytest.mark.parametrize("is_resident", [True, False])
@pytest.mark.parametrize("build", [build_mlp, build_net])
def test_steps_do_not_wait_for_the_device(build, is_resident, monkeypatch):
    def count_synchronizations(batch_size):
        with warnings.catch_warnings(record=True, action="always") as caught:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                build(batch_size=batch_size, optimizer="adamw").fit(X, y)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        return sum("called a synchronizing" in str(each.message) for each in caught)

    monkeypatch.setattr(devices, "RESIDENT_FRACTION", 0.25 * is_resident)
    # The smaller batches make hundreds of further steps.
    assert 0 < count_synchronizations(5) < count_synchronizations(100) + 10


def test_regression_and_multilabel_train():
    assert ScheduledMLPRegressor(**SHARED).fit(X, X[:, 0]).score(X, X[:, 0]) > 0.9
    assert ScheduledMLPClassifier(**SHARED).fit(X, X > 4).score(X, X > 4) > 0.7


def test_auto_selects_the_device_by_the_size_of_a_step():
    for sizes, expected in (((128, 128), "cpu"), ((512, 512), "cuda")):
        assert ScheduledMLPClassifier(sizes, max_epochs=1).fit(X, y).net_.device.type == expected


def test_raw_frame_trains():
    frame = pd.DataFrame(X).assign(
        level=[f"{i % 60}x" for i in range(len(X))], time=pd.Timestamp(0)
    )
    frame = frame.rename(columns=str).mask(np.eye(*frame.shape, dtype=bool))
    assert build_mlp(data_schedule="curriculum").fit(frame, y).score(frame, y) > 0.85


def test_wide_sparse_input_trains():
    wide = sparse.hstack([X, sparse.csr_array((len(X), 3000))], format="csr")
    assert build_mlp().fit(wide, y).score(wide, y) > 0.85


@pytest.mark.parametrize("mixed_precision", [False, True])
def test_text_trains(mixed_precision):
    texts, labels = make_texts(600)
    classifier = build_text(lr=0.01, mixed_precision=mixed_precision).fit(texts, labels)
    assert classifier.history_[-1, "train_loss"] < classifier.history_[0, "train_loss"] / 2


@pytest.mark.parametrize("optimizer", ["auto", "adamw", "sgd"])
def test_channels_last_module_trains(optimizer):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv2d(2, 8, (2, 1)), nn.Flatten(), nn.Linear(8, 3))
    module, images = module.to(memory_format=torch.channels_last), X.reshape(-1, 2, 2, 1) / 8
    classifier = ScheduledNetClassifier(module, optimizer=optimizer, lr=0.02, **SHARED)
    assert classifier.fit(images, y).score(images, y) > 0.85


def test_mixin_trains():
    options = {"criterion": nn.CrossEntropyLoss, "lr": 0.2, "batch_size": 16, "verbose": 0}
    net = MixinNet(NormalizedModule, device="cuda", **options).fit(X, y)
    assert net.score(X, y) > 0.85 and net.n_passes_ < 8


@each_estimator
def test_resumed_fit_equals_an_uninterrupted_one(build, X, y, tmp_path, monkeypatch):
    classifier = build(callbacks=[CrashCallback()], checkpoint_dir=tmp_path)
    with monkeypatch.context() as patch:
        patch.setenv("CRASH_IN_EPOCH", "4")
        with pytest.raises(SimulatedCrash):
            classifier.fit(X, y)
    resumed = classifier.fit(X, y).predict_proba(X)
    expected = classifier.set_params(checkpoint_dir=None).fit(X, y).predict_proba(X)
    assert_allclose(resumed, expected, atol=1e-5)


@each_estimator
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_pickle_from_a_gpu_opens_on_a_cpu(build, X, y, method, tmp_path):
    classifier = build()
    if method == "fit":
        classifier.fit(X, y)
    else:
        classifier.partial_fit(X, y, [0, 1, 2]).partial_fit(X, y)
    (tmp_path / "fitted.pkl").write_bytes(pickle.dumps((classifier, X)))
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", PREDICT], cwd=tmp_path, env=environment, check=True)
    assert_allclose(np.load(tmp_path / "proba.npy"), classifier.predict_proba(X), atol=1e-4)
