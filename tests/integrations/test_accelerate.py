"""The mixin beside skorch's AccelerateMixin, in one process."""

import numpy as np
import pytest
import torch
from accelerate import Accelerator
from released_objects import MixinNet, NormalizedModule, make_table
from skorch import NeuralNetClassifier
from skorch.hf import AccelerateMixin

from leitnerskl import DataScheduleMixin


@pytest.mark.parametrize(
    "mixins", [(DataScheduleMixin, AccelerateMixin), (AccelerateMixin, DataScheduleMixin)]
)
def test_accelerate_mixin_gives_the_same_model_in_either_order(mixins):
    X, y = make_table(300)

    def fit(cls, **params):
        torch.manual_seed(0)
        options = {"criterion": torch.nn.CrossEntropyLoss, "batch_size": 8, "lr": 0.2, "verbose": 0}
        return cls(NormalizedModule, max_epochs=4, **options, **params).fit(X, y)

    expected = fit(MixinNet)
    actual = fit(type("Net", (*mixins, NeuralNetClassifier), {}), accelerator=Accelerator(cpu=True))
    assert actual.n_passes_ == expected.n_passes_ < 4
    np.testing.assert_array_equal(actual.predict_proba(X), expected.predict_proba(X))
