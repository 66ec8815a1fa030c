"""The multiclass tasks, against values computed by hand."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn

from leitnerskl.tasks.multiclass import MulticlassTask, SkorchClassificationTask

TASK = MulticlassTask(np.array(["ant", "bee", "cat"]))
PROBA = np.float32([[0.5, 0.125, 0.375], [0.125, 0.25, 0.625]])
LOGITS = np.log(PROBA) + 3
Y = np.array([0, 1])


@pytest.mark.parametrize(
    ("y", "weight", "expected_in_bits"),
    [
        ([0, 0, 0, 0, 1, 1, 2], None, [1, 0, -1]),
        ([0, 1, 2], [1, 2, 4], [-1, 0, 1]),
        # An absent class gets the prior of the rarest class.
        ([0, 2], [8, 1], [2, -1, -1]),
    ],
)
def test_initial_bias_is_centered_log_prior(y, weight, expected_in_bits):
    actual = TASK.compute_initial_bias(np.array(y), weight)
    assert actual / np.log(2) == pytest.approx(expected_in_bits)


def test_initial_bias_clips_prior_at_one_millionth():
    bias = TASK.compute_initial_bias(np.arange(3), np.array([1, 1, 1e-20]))
    assert bias[2] - bias[0] == pytest.approx(np.log(1e-6 / 0.5))


@pytest.mark.parametrize("n_classes", [2, 15, 16, 17])
def test_probabilities_are_softmax_on_both_sides_of_simd_width(n_classes):
    odds = np.arange(1, n_classes + 1, dtype=np.float32)
    expected = np.stack([odds, odds[::-1]]) / odds.sum()
    task, logits = MulticlassTask(np.arange(n_classes)), np.log(expected) + 3
    assert_allclose(task.compute_probabilities(torch.tensor(logits)), expected, rtol=1e-5)
    assert_allclose(task.predict_proba(logits), expected, rtol=1e-5)
    assert_allclose(task.predict_log_proba(logits), np.log(expected), rtol=1e-5)


def test_predictions_and_targets_are_decoded_to_labels():
    assert TASK.predict(LOGITS).tolist() == ["ant", "cat"]
    assert TASK.decode_targets(Y).tolist() == ["ant", "bee"]


def test_feedback_has_label_probability_and_top_other_class():
    feedback = TASK.compute_feedback(torch.tensor(LOGITS), Y, np.array([7, 4]))
    assert feedback.rows.tolist() == [7, 4]
    assert feedback.confidence == pytest.approx([0.5, 0.25])
    assert feedback.rival.tolist() == [2, 2]
    assert feedback.rival_confidence == pytest.approx([0.375, 0.625])
    assert feedback.correct.tolist() == [True, False]


@pytest.mark.parametrize(
    ("weight", "loss_in_bits", "accuracy"), [(None, 1.5, 0.5), (np.array([3, 1]), 1.25, 0.75)]
)
def test_metrics_are_weighted_means(weight, loss_in_bits, accuracy):
    expected = {"loss": loss_in_bits * np.log(2), "acc": accuracy}
    assert TASK.compute_metrics(torch.tensor(LOGITS), Y, weight) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        (LOGITS[:, :2], r"shape \(2, 3\) for this batch; got \(2, 2\)"),
        (LOGITS[:1], r"shape \(2, 3\) for this batch; got \(1, 3\)"),
        (PROBA, "must return logits"),
    ],
)
def test_check_outputs_rejects_wrong_shape_and_probabilities(outputs, message):
    TASK.check_outputs(torch.tensor(LOGITS), 2)
    with pytest.raises(ValueError, match=message):
        TASK.check_outputs(torch.tensor(outputs), 2)


@pytest.mark.parametrize(
    ("outputs", "criterion", "expected"),
    [
        ([[0.25, 0.75]], nn.NLLLoss(), [0.25, 0.75]),
        ([[0.0, np.log(3)]], nn.CrossEntropyLoss(), [0.25, 0.75]),
        ([0.75], nn.BCELoss(), [0.25, 0.75]),
        ([[np.log(3)]], None, [0.25, 0.75]),
        # 0 is a valid probability, so only the criterion shows that it is a logit.
        ([0.0], nn.BCEWithLogitsLoss(), [0.5, 0.5]),
    ],
)
def test_skorch_task_detects_logits_or_probabilities(outputs, criterion, expected):
    task, outputs = SkorchClassificationTask(np.arange(2), criterion), torch.tensor(outputs)
    task.check_outputs(outputs, 1)
    assert_allclose(task.compute_probabilities(outputs), [expected], rtol=1e-6)


def test_skorch_task_keeps_treating_outputs_as_logits():
    task = SkorchClassificationTask(np.arange(2))
    for outputs in (torch.tensor([-2.0]), torch.tensor([0.0])):
        task.check_outputs(outputs, 1)
    assert task.compute_probabilities(outputs).tolist() == [[0.5, 0.5]]


def test_skorch_task_feedback_does_not_modify_outputs():
    outputs = torch.tensor(PROBA)
    feedback = SkorchClassificationTask(np.arange(3)).compute_feedback(outputs, Y, np.arange(2))
    assert feedback.confidence.tolist() == [0.5, 0.25]
    assert outputs.tolist() == PROBA.tolist()
