"""A fit neither depends on the caller's global modes, nor changes the caller's generators."""

import inspect
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from helpers import (
    EpochEndCallback,
    MixinNet,
    assert_same_predictions,
    build_mlp,
    build_net,
    make_blobs,
    parametrize_estimators,
)
from torch import nn

import leitnerskl

X, y = make_blobs()
MODES = [torch.inference_mode, torch.no_grad, partial(torch.autocast, "cpu")]


@parametrize_estimators
@pytest.mark.parametrize("mode", MODES)
def test_fit_ignores_the_callers_torch_mode(build_estimator, mode):
    with mode():
        clf = build_estimator().fit(X, y).partial_fit(X, y)
    assert_same_predictions(clf, build_estimator().fit(X, y).partial_fit(X, y), X)


def test_module_and_mixin_from_inference_mode_train():
    with torch.inference_mode():
        clf = build_net(module=nn.Linear(4, 3), max_epochs=20, lr=0.1).fit(torch.tensor(X), y)
        options = {"module__in_features": 4, "module__out_features": 3, "verbose": 0}
        net = MixinNet(nn.Linear, criterion=nn.CrossEntropyLoss, lr=1, **options).fit(X, y)
    assert min(clf.score(X, y), net.score(X, y)) > 0.8


def test_overlapping_fits_in_threads_restore_the_global_generators():
    has_begun, has_ended = [threading.Event(), threading.Event()], threading.Event()

    def fit_first():
        callback = EpochEndCallback(lambda net: (has_begun[0].set(), has_begun[1].wait(60)))
        clf = build_mlp(callbacks=[callback]).fit(X, y)
        has_ended.set()
        return clf

    def fit_second():
        has_begun[0].wait(60)
        callback = EpochEndCallback(lambda net: (has_begun[1].set(), has_ended.wait(60)))
        return build_mlp(callbacks=[callback]).fit(X, y)

    numpy_state, torch_state = np.random.get_state()[1].copy(), torch.get_rng_state()
    with ThreadPoolExecutor(2) as pool:
        first, second = (
            each.result() for each in [pool.submit(fit_first), pool.submit(fit_second)]
        )
    assert np.array_equal(np.random.get_state()[1], numpy_state)
    assert torch.equal(torch.get_rng_state(), torch_state)
    assert_same_predictions(first, second, X)


@pytest.mark.parametrize("name", sorted(set(leitnerskl.__all__) - {"datasets"}))
def test_source_of_public_objects_is_found(name):
    source = inspect.getsource(getattr(leitnerskl, name))
    assert f"class {name}" in source or f"def {name}" in source
