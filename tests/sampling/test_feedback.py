"""FeedbackBuffer and get_predictions."""

import numpy as np
import pytest
import torch

from leitnerskl.sampling import feedback
from leitnerskl.sampling.feedback import FeedbackBuffer
from leitnerskl.sampling.outputs import get_predictions
from leitnerskl.tasks.multiclass import MulticlassTask

Y = np.array([0, 1, 2, 0, 1])
PROBA = torch.tensor(
    [[0.7, 0.2, 0.1], [0.5, 0.3, 0.2], [0.1, 0.3, 0.6], [0.1, 0.1, 0.8], [0.05, 0.8, 0.15]]
)


def build_buffer():
    return FeedbackBuffer(MulticlassTask(np.arange(3)), Y, len(Y))


@pytest.mark.parametrize(("max_values", "n_chunks"), [(15, 1), (9, 2), (1, 3)])
def test_feedback_follows_training_order_at_any_buffer_size(max_values, n_chunks, monkeypatch):
    monkeypatch.setattr(feedback, "MAX_BUFFERED_VALUES", max_values)
    buffer = build_buffer()
    for indices in ([3], [4, 0], [2, 1]):
        buffer.add(PROBA[indices].log(), np.array(indices))
    actual = buffer.collect()
    assert len(buffer.summaries) + 1 == n_chunks
    assert actual.rows.tolist() == [3, 4, 0, 2, 1]
    assert actual.confidence == pytest.approx([0.1, 0.8, 0.7, 0.6, 0.3])
    assert actual.rival.tolist() == [2, 2, 1, 1, 0]
    assert actual.rival_confidence == pytest.approx([0.8, 0.15, 0.2, 0.3, 0.5])


def test_buffer_stores_detached_copy_of_outputs():
    buffer, outputs = build_buffer(), PROBA[:2].log().requires_grad_()
    buffer.add(outputs, np.arange(2))
    outputs.detach().zero_()
    assert not buffer.buffer.requires_grad
    assert buffer.collect().confidence == pytest.approx([0.7, 0.3])


def test_get_predictions_returns_first_output():
    assert get_predictions(PROBA) is PROBA
    assert get_predictions((PROBA, "auxiliary")) is PROBA


@pytest.mark.parametrize(("outputs", "name"), [([PROBA], "list"), ((None, PROBA), "NoneType")])
def test_non_tensor_output_is_rejected(outputs, name):
    with pytest.raises(TypeError, match=f"must return a tensor.*got {name}"):
        get_predictions(outputs)
