"""Training and prediction batches."""

import numpy as np
import pytest
import torch

from leitnerskl.data.batching import iter_prediction_batches
from leitnerskl.data.samples import SampleSet
from leitnerskl.data.sources import ArraySource
from leitnerskl.sampling.epoch_plan import split_training_batches
from leitnerskl.training.loader import BatchLoader


def split_to_lists(n_samples, batch_size, lengths=None):
    batches = split_training_batches(n_samples, batch_size, lengths, np.random.default_rng(0))
    return [batch.tolist() for batch in batches]


@pytest.mark.parametrize(
    ("n_samples", "batch_size", "expected"),
    [
        (6, 3, [[0, 1, 2], [3, 4, 5]]),
        (7, 3, [[0, 1, 2], [3, 4], [5, 6]]),
        (3, 100, [[0, 1, 2]]),
        # Batch normalization needs two samples, so one batch exceeds batch_size.
        (5, 2, [[0, 1, 2], [3, 4]]),
        (3, 1, [[0], [1], [2]]),
        (1, 4, [[0]]),
    ],
)
def test_training_batches_have_even_sizes(n_samples, batch_size, expected):
    assert split_to_lists(n_samples, batch_size) == expected


def test_training_batches_group_samples_of_similar_length():
    assert sorted(split_to_lists(6, 2, np.array([9, 1, 5, 2, 8, 4]))) == [[1, 3], [4, 0], [5, 2]]


def test_lengths_are_sorted_within_pools_of_50_batches_and_batches_are_shuffled():
    # Sorting all 200 samples would pair sample i with sample i + 100.
    batches = split_to_lists(200, 2, np.arange(200) % 100)
    expected = np.arange(200).reshape(100, 2).tolist()
    assert sorted(batches) == expected
    assert batches != expected


def test_prediction_batches_are_consecutive(monkeypatch):
    monkeypatch.setattr(ArraySource, "get_prediction_batch_size", lambda self: 2)
    batches = iter_prediction_batches(SampleSet(ArraySource(np.zeros((5, 1)))))
    assert [batch.tolist() for batch in batches] == [[0, 1], [2, 3], [4]]


def test_prediction_batches_take_longest_samples_first_up_to_1024_tokens():
    source = ArraySource(np.zeros((7, 1)))
    source.lengths = np.array([10, 512, 2000, 300, 400, 300, 20])
    batches = iter_prediction_batches(SampleSet(source))
    assert [batch.tolist() for batch in batches] == [[2], [1, 4], [3, 5, 6], [0]]


def test_batch_loader_indexes_subset_and_can_be_iterated_twice():
    samples = SampleSet(ArraySource(10.0 * np.arange(4)[:, None]), y=np.array([5, 6, 7, 8]))
    batches = [np.array([2, 0]), np.array([1])]
    loader = BatchLoader(samples.select(np.array([3, 1, 0])), batches, torch.device("cpu"))
    assert len(loader) == 2
    for _ in range(2):
        assert [batch.sample_indices.tolist() for batch in loader] == [[2, 0], [1]]
        assert [batch.inputs.tolist() for batch in loader] == [[[0], [30]], [[10]]]
        assert [batch.target.tolist() for batch in loader] == [[5, 8], [6]]
