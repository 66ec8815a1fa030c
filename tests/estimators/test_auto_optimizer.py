"""What optimizer="auto" resolves to."""

from functools import partial

import numpy as np
import pytest
import torch
from helpers import build_mlp, build_net, make_blobs
from scipy import sparse
from sklearn.metrics import log_loss
from torch import nn

from leitnerskl import WhitenedAdamW

X, y = make_blobs()


WIDE_SPARSE = sparse.csr_array(np.random.default_rng(0).random((120, 3000)) < 0.01, dtype=float)
TOKENS = np.arange(120)[:, None] % 7


@pytest.mark.parametrize(
    ("clf", "features", "optimizer_class"),
    [
        (build_mlp(), X, WhitenedAdamW),
        (build_net(), X, WhitenedAdamW),
        (build_mlp(optimizer="adamw"), X, torch.optim.AdamW),
        (build_mlp(), WIDE_SPARSE, torch.optim.AdamW),
        (build_mlp(), WIDE_SPARSE.toarray(), torch.optim.AdamW),
        (build_net(module=nn.EmbeddingBag(7, 3)), TOKENS, torch.optim.AdamW),
        (build_net(module_params={"width": 200_000}, lr=1e-4, max_epochs=1), X, WhitenedAdamW),
        (build_net(module=nn.Sequential(*(nn.LazyLinear(3) for _ in range(12)))), X, WhitenedAdamW),
    ],
)
def test_auto_selects_optimizer_by_data_and_module(clf, features, optimizer_class):
    assert type(clf.fit(features, y).net_.optimizer_) is optimizer_class


@pytest.mark.statistical
def test_whitening_alone_lowers_the_loss():
    X = np.random.default_rng(0).uniform(-1, 1, size=(6000, 3))
    y = np.sin(4 * X).prod(axis=1) > 0

    def compute_loss(rank):
        optimizer = partial(WhitenedAdamW, ranks=(rank,) * 3)
        clf = build_mlp(hidden_layer_sizes=(64, 64), max_epochs=None, optimizer=optimizer)
        return log_loss(y[4000:], clf.fit(X[:4000], y[:4000]).predict_proba(X[4000:]))

    assert compute_loss(rank=32) < 0.9 * compute_loss(rank=0)
