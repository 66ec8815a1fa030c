"""The interface for everything that depends on the type of y."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray

from leitnerskl._types import Floats, Indices
from leitnerskl.schedules.base import Answers, TrainingSet

MAX_TARGET_COLUMNS = 8


class Task(ABC):
    """Translates between the user's y, the module's outputs and a schedule's feedback."""

    # Whether each sample has exactly one class, which some schedules and options need.
    has_classes: ClassVar[bool]
    estimator_type: ClassVar[str] = "classifier"
    default_scoring: ClassVar[str] = "accuracy"

    # A classifier's labels.
    classes: NDArray[Any]

    @property
    @abstractmethod
    def n_outputs(self) -> int:
        """The number of outputs of the module."""

    @abstractmethod
    def build_criterion(self) -> torch.nn.Module:
        """Return the default loss."""

    @abstractmethod
    def compute_initial_bias(self, y: NDArray[Any], weight: Floats | None) -> Floats:
        """Return the outputs of the best constant prediction."""

    @abstractmethod
    def count_effective_samples(self, y: NDArray[Any]) -> int:
        """Return how many samples there are to learn from, as a constant predicts the others."""

    @abstractmethod
    def compute_target_matrix(self, y: NDArray[Any]) -> NDArray[Any]:
        """Return a few numeric columns that stand for y when features are encoded."""

    @abstractmethod
    def get_strata(self, y: NDArray[Any]) -> Indices:
        """Return the groups that a validation split keeps in proportion."""

    @abstractmethod
    def check_outputs(self, outputs: torch.Tensor, n_samples: int) -> None:
        """Raise if `outputs` cannot be the predictions for `n_samples` samples."""

    @abstractmethod
    def describe_samples(self, y: NDArray[Any], *args: Any, **kwargs: Any) -> TrainingSet:
        """Return what a schedule sees of `y`. The arguments are the fields after ``classes``."""

    def describe_encoding(self) -> object:
        """Return what, beside the encoded targets, identifies y."""
        return self.classes

    def cast_target(self, target: torch.Tensor, outputs: torch.Tensor) -> torch.Tensor:
        """Return a batch's `target` as the criterion takes it beside `outputs`."""
        return target

    @abstractmethod
    def compute_feedback(self, outputs: torch.Tensor, y: NDArray[Any], indices: Indices) -> Answers:
        """Return what a schedule learns from the outputs for the samples `indices`."""

    @abstractmethod
    def compute_metrics(
        self, outputs: torch.Tensor, y: NDArray[Any], weight: Floats | None
    ) -> dict[str, float]:
        """Return the validation metrics by name. Only ``"loss"`` is better when lower."""

    @abstractmethod
    def decode_targets(self, y: NDArray[Any]) -> NDArray[Any]:
        """Return encoded targets as the user gave them."""

    @abstractmethod
    def predict(self, outputs: NDArray[np.float32]) -> NDArray[Any]:
        """Return the predictions, in the form of the user's y."""
