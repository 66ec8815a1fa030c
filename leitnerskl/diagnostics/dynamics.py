"""Training dynamics: running statistics of each sample's predictions, under any schedule."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from leitnerskl.schedules.base import Answers, TrainingSet


@dataclass
class TrainingDynamics:
    """Running sums for each sample. A skipped sample keeps its latest prediction.

    An epoch's weight in the sums is the model's error rate: once it has memorized every label,
    its predictions no longer show which labels are wrong.
    """

    y: NDArray[np.unsignedinteger]
    top_other_class: NDArray[np.unsignedinteger]
    n_visits: NDArray[np.uint32]
    n_errors: NDArray[np.uint32]
    epoch_weights: NDArray[np.float64]
    confidence: NDArray[np.float32]
    confidence_sum: NDArray[np.float32]
    confidence_square_sum: NDArray[np.float32]
    top_other_votes: NDArray[np.float32]
    top_other_confidence: NDArray[np.float32]
    top_other_confidence_sum: NDArray[np.float32]
    weight_sum: NDArray[np.float32]

    @classmethod
    def initialize(cls, data: TrainingSet) -> Self:
        n_visits, n_errors = np.zeros((2, data.n_rows), dtype=np.uint32)
        statistics = np.zeros((7, data.n_rows), dtype=np.float32)
        return cls(data.compact_y, data.compact_y, n_visits, n_errors, np.empty(0), *statistics)

    def update(self, answers: Answers) -> None:
        indices = answers.rows
        self.n_visits[indices] += 1
        self.n_errors[indices[~answers.correct]] += 1
        self.confidence[indices] = answers.confidence
        self.top_other_confidence[indices] = answers.rival_confidence
        self._update_top_other_class(answers)

        is_visited = self.n_visits > 0
        if len(self.epoch_weights):
            is_wrong = (self.confidence < self.top_other_confidence)[is_visited]
        else:  # An untrained model is wrong whatever the labels, so use the last quarter.
            is_wrong = ~answers.correct[3 * len(indices) // 4 :]
        weight = np.float32((np.count_nonzero(is_wrong) + 0.5) / len(is_wrong))
        self.epoch_weights = np.append(self.epoch_weights, weight)
        self.weight_sum += weight * is_visited
        self.confidence_sum += weight * self.confidence
        self.confidence_square_sum += weight * self.confidence**2
        self.top_other_confidence_sum += weight * self.top_other_confidence

    def _update_top_other_class(self, answers: Answers) -> None:
        """Keep the class that most of a sample's errors predicted (Boyer-Moore majority vote)."""
        errors = np.flatnonzero(~answers.correct)
        indices, predicted = answers.rows[errors], answers.rival[errors]
        vote = answers.rival_confidence[errors]
        # A user's model may have more outputs than y has classes.
        dtype = np.promote_types(self.y.dtype, np.min_scalar_type(predicted.max(initial=0)))
        if dtype.itemsize > self.top_other_class.itemsize:
            self.top_other_class = self.top_other_class.astype(dtype)
        agrees = self.top_other_class[indices] == predicted
        votes = self.top_other_votes[indices] + np.where(agrees, vote, -vote)
        self.top_other_class[indices[votes <= 0]] = predicted[votes <= 0]
        self.top_other_votes[indices] = np.abs(votes)
