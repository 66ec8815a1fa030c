"""torch Datasets as X."""

import numpy as np
import pytest
import torch
from helpers import assert_same_predictions, build_mlp, build_net, make_blobs
from numpy.testing import assert_array_equal
from sklearn.model_selection import cross_val_score
from skorch.helper import SliceDataset
from torch import nn
from torch.utils.data import Dataset, IterableDataset, TensorDataset

X, y = make_blobs()


class LoggingDataset(Dataset):
    def __init__(self, features, transform=lambda x: x):
        self.features, self.transform, self.loaded_indices = features, transform, []

    def __len__(self):
        return len(self.features)

    def __getitem__(self, index):
        self.loaded_indices.append(index)
        return self.transform(self.features[index])


@pytest.mark.parametrize(
    "dataset",
    [
        TensorDataset(torch.tensor(X), torch.tensor(y)),
        SliceDataset(TensorDataset(torch.tensor(X), torch.tensor(y))),
        LoggingDataset(X.astype(float)),
        LoggingDataset(X, lambda x: x.tolist()),
        LoggingDataset(X, lambda x: [torch.tensor(x), "ignored"]),
        LoggingDataset(X, lambda x: (x, 0)),
    ],
)
def test_dataset_gives_same_model_as_array(dataset):
    assert_array_equal(
        build_net().fit(dataset, y).predict_proba(dataset), build_net().fit(X, y).predict_proba(X)
    )


@pytest.mark.parametrize("wrap", [SliceDataset, lambda dataset: dataset])
def test_dataset_is_split_by_cross_validation(wrap):
    dataset = wrap(TensorDataset(torch.tensor(X), torch.tensor(y)))
    assert_array_equal(
        cross_val_score(build_net(), dataset, y, cv=2), cross_val_score(build_net(), X, y, cv=2)
    )


def test_dataset_loads_only_selected_samples():
    features, labels = make_blobs(1000)
    dataset = LoggingDataset(features)
    clf = build_net(module=nn.Linear(4, 3), max_epochs=10, lr=0.1, batch_size=32).fit(
        dataset, labels
    )
    assert_array_equal(np.bincount(dataset.loaded_indices), clf.sample_report()["n_reviews"])
    assert clf.n_passes_ < 8


def test_mlp_rejects_dataset_without_loading_it():
    dataset = LoggingDataset(X)
    with pytest.raises(TypeError, match="ScheduledNetClassifier"):
        build_mlp().fit(dataset, y)
    assert not dataset.loaded_indices


def test_augmentation_is_seeded():
    dataset = LoggingDataset(
        X, lambda x: torch.tensor(x + np.random.normal(size=4)) + torch.randn(4)
    )
    assert_same_predictions(build_net().fit(dataset, y), build_net().fit(dataset, y), X)


class StreamDataset(IterableDataset):
    def __iter__(self):
        return iter(X)


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (StreamDataset(), "map-style"),
        (LoggingDataset(X[:0]), "no samples"),
        (LoggingDataset(X, lambda x: {"image": str(x)}), "not str"),
        (LoggingDataset(X, lambda x: x[x > 0]), "same shape"),
        (LoggingDataset(X * np.nan), "NaN"),
    ],
)
def test_invalid_dataset_is_rejected_with_cause(dataset, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build_net(module=nn.Linear(4, 3)).fit(dataset, y)
