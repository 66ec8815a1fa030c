"""No input that a module could take is dropped from a Dataset's items."""

import datasets
import numpy as np
import pytest
import torch
from helpers import assert_same_predictions, build_mlp, build_net, make_blobs
from sklearn.model_selection import cross_val_score
from torch import nn
from torch.utils.data import StackDataset, TensorDataset

from leitnerskl import ScheduledNetRegressor

X, y = make_blobs()
FEATURES, LABELS = torch.tensor(X), torch.tensor(y)


class OptionalInputModule(nn.Linear):
    def __init__(self, n_outputs=3):
        super().__init__(4, n_outputs)

    def forward(self, first, second=None):
        return super().forward(first if second is None else first + second)


AMBIGUOUS_DATASETS = {
    "two inputs and a label": TensorDataset(FEATURES, FEATURES, LABELS),
    "two inputs": TensorDataset(FEATURES, FEATURES),
    "a scalar input": TensorDataset(FEATURES, torch.arange(len(y)) % 7),
    "nested inputs": StackDataset(TensorDataset(FEATURES, FEATURES), LABELS),
    "a list": list(zip(X, X, y, strict=True)),
}


@pytest.mark.parametrize("dataset", AMBIGUOUS_DATASETS.values(), ids=AMBIGUOUS_DATASETS)
def test_tuple_of_several_inputs_is_refused_with_its_remedy(dataset):
    with pytest.raises(ValueError, match="dict"):
        build_net(module=OptionalInputModule).fit(dataset, y)


def test_tuple_of_several_inputs_is_refused_at_predict():
    clf = build_net(module=OptionalInputModule).fit({"first": X, "second": X}, y)
    with pytest.raises(ValueError, match="dict"):
        clf.predict(TensorDataset(FEATURES, FEATURES))


@pytest.mark.parametrize("labels", [LABELS, 2 - LABELS, torch.eye(3)[y]])
def test_label_in_any_encoding_is_not_an_input(labels):
    first, second = (
        build_net(module=OptionalInputModule).fit(each, np.array(list("abc"))[y])
        for each in (TensorDataset(FEATURES, labels), X)
    )
    assert_same_predictions(first, second, TensorDataset(FEATURES, labels))


def test_regressor_tells_its_target_from_a_second_input():
    regressor = ScheduledNetRegressor(OptionalInputModule(1), max_epochs=1)
    assert regressor.fit(TensorDataset(FEATURES, FEATURES[:, 0]), X[:, 0]).n_iter_ == 1
    with pytest.raises(ValueError, match="dict"):
        regressor.fit(TensorDataset(FEATURES, FEATURES[:, 1]), X[:, 0])


@pytest.mark.parametrize("item_format", [None, "torch", "numpy"])
def test_hugging_face_dataset_equals_its_arrays(item_format):
    inputs = {"first": X, "second": X[::-1]}
    dataset = datasets.Dataset.from_dict(inputs | {"label": y, "text": ["raw"] * len(y)})
    dataset, clf = dataset.with_format(item_format), build_net(module=OptionalInputModule)
    expected = clf.fit(inputs, y).predict_proba(inputs)
    np.testing.assert_allclose(clf.fit(dataset, y).predict_proba(dataset), expected)
    np.testing.assert_allclose(clf.predict_proba(dataset[:5]), expected[:5], atol=1e-6)


def test_single_column_reaches_a_module_under_any_name():
    dataset = datasets.Dataset.from_dict({"features": X, "label": y})
    assert cross_val_score(build_net(max_epochs=20), list(dataset), y, cv=2).mean() > 0.8
    with pytest.raises(TypeError, match="to_pandas"):
        build_mlp().fit(dataset, y)


def test_numeric_column_that_forward_lacks_is_named():
    dataset = datasets.Dataset.from_dict({"first": X, "idx": range(len(y))})
    with pytest.warns(UserWarning, match="'idx'"):
        assert build_net(module=OptionalInputModule).fit(dataset, y).n_iter_ == 3
