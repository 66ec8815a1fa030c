"""plan_epoch, against values computed by hand."""

import numpy as np
import pytest
from helpers import make_binary_labels

from leitnerskl import BaseSchedule, Clock, Favourites, TrainingSet
from leitnerskl.sampling.distributed import ProcessGroup
from leitnerskl.sampling.epoch_plan import plan_epoch

N_SAMPLES = 8
SAMPLE_WEIGHT = np.arange(1.0, 9.0)


class FixedSchedule(BaseSchedule):
    def __init__(self, indices, weight=None):
        self.indices = indices
        self.weight = weight

    def select(self, clock, rng):
        return self.indices, self.weight


class DampedSchedule(FixedSchedule):
    def favourites(self, sample_indices):
        return Favourites(sample_indices % 2, 2.0**sample_indices)


def build_plan(schedule, sample_weight=None, lengths=None, **clock_params):
    y = make_binary_labels(N_SAMPLES)
    data = TrainingSet(y, np.arange(2), None, batch_size=3, weight=sample_weight)
    clock, rng = Clock(N_SAMPLES, **clock_params), np.random.default_rng(0)
    return plan_epoch(schedule, clock, data, lengths, rng, ProcessGroup())


def get_weights_by_sample(plan, column=0):
    return dict(
        zip(plan.sample_indices.tolist(), plan.weight_columns[column].tolist(), strict=True)
    )


def test_selection_is_shuffled_and_split_into_even_batches():
    plan = build_plan(FixedSchedule(range(1, 8)))
    assert sorted(plan.sample_indices) == list(range(1, 8)) != plan.sample_indices.tolist()
    assert (plan.offsets, plan.n_steps, plan.n_selected) == ([0, 3, 5, 7], 3, 7)
    assert plan.get_batch_indices(1).tolist() == plan.sample_indices[3:5].tolist()
    assert not plan.weight_columns


def test_max_passes_truncates_plan_but_not_n_selected():
    plan = build_plan(FixedSchedule(range(8)), max_passes=1.5, rows_done=8)
    assert (len(set(plan.sample_indices)), plan.offsets, plan.n_selected) == (4, [0, 2, 4], 8)


@pytest.mark.parametrize("lengths", [None, np.array([8, 1, 7, 2, 6, 3, 5, 4])])
@pytest.mark.parametrize(
    ("importance_weight", "sample_weight", "expected"),
    [
        ([1, 1, 2, 4], None, {0: 0.5, 2: 0.5, 5: 1, 7: 2}),
        (None, SAMPLE_WEIGHT, {0: 1, 2: 3, 5: 6, 7: 8}),
        ([1, 1, 2, 4], SAMPLE_WEIGHT, {0: 0.5, 2: 1.5, 5: 6, 7: 16}),
    ],
)
def test_weight_is_normalized_importance_weight_times_sample_weight(
    importance_weight, sample_weight, expected, lengths
):
    plan = build_plan(FixedSchedule([0, 2, 5, 7], importance_weight), sample_weight, lengths)
    assert get_weights_by_sample(plan) == expected


def test_batches_group_selected_samples_by_length():
    lengths = np.array([8, 1, 7, 2, 6, 3, 5, 4])
    plan = build_plan(FixedSchedule([0, 1, 2, 3]), lengths=lengths)
    assert sorted(plan.get_batch_indices(step).tolist() for step in range(2)) == [[1, 3], [2, 0]]


def test_damped_weights_are_not_normalized_and_store_linear_coefficients():
    # With w = 2, 2, 12: intercept = interval / w, and slope = (1 - interval) / w.
    plan = build_plan(DampedSchedule([0, 1, 2], [2, 1, 4]), SAMPLE_WEIGHT)
    assert get_weights_by_sample(plan) == pytest.approx({0: 1 / 2, 1: 2 / 2, 2: 4 / 12})
    assert get_weights_by_sample(plan, 1) == pytest.approx({0: 0, 1: -1 / 2, 2: -3 / 12})
    assert get_weights_by_sample(plan, 2) == {0: 0, 1: 1, 2: 0}


def test_single_sample_is_padded_and_loses_its_importance_weight():
    plan = build_plan(FixedSchedule([5], [4]))
    assert 5 in plan.sample_indices
    assert (len(set(plan.sample_indices)), plan.offsets, plan.weight_columns) == (2, [0, 2], ())


@pytest.mark.parametrize(
    ("indices", "weight", "message"),
    [
        ([-1, 2], None, "indices from 0 to 7"),
        ([1, 8], None, "indices from 0 to 7"),
        ([1.0, 2.0], None, "indices from 0 to 7"),
        ([[1, 2]], None, "indices from 0 to 7"),
        ([1, 2], [1], "one positive, finite weight"),
        ([1, 2], [1, 0], "one positive, finite weight"),
        ([1, 2], [1, np.inf], "one positive, finite weight"),
    ],
)
def test_invalid_indices_and_weights_are_rejected(indices, weight, message):
    with pytest.raises(ValueError, match=message):
        build_plan(FixedSchedule(indices, weight))
