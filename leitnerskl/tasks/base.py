"""The interface for everything that depends on the type of y."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from leitnerskl._types import Floats, Indices
from leitnerskl.schedules.base import Answers, TrainingSet

MAX_TARGET_COLUMNS = 8
# The autograd nodes of operations that keep the values of their input.
RESHAPING_NODES = (
    "Squeeze",
    "Unsqueeze",
    "View",
    "UnsafeView",
    "Reshape",
    "Select",
    "Slice",
    "ToCopy",
)

type LossFunction = Callable[[Tensor, Tensor], Tensor]


class Task(ABC):
    """Translates between the user's y, the module's outputs and a schedule's feedback."""

    # Whether each sample has exactly one class, which some schedules and options need.
    has_classes: ClassVar[bool]
    estimator_type: ClassVar[str] = "classifier"
    default_scoring: ClassVar[str] = "accuracy"

    # The losses of torch.nn that suit the task. If it is empty, `probe_criterion` decides.
    torch_criteria: tuple[type, ...] = ()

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

    def compute_imbalance_ratio(self, y: NDArray[Any], weight: Floats | None) -> float:
        """Return the total weight of the largest class over that of the smallest."""
        return 1.0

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

    def check_criterion(self, criterion: torch.nn.Module) -> None:
        """Refuse a loss of torch's that reads the outputs differently than `predict` does."""
        cls, allowed = type(criterion), self.torch_criteria
        if allowed and cls.__module__.startswith("torch.nn.") and cls not in allowed:
            raise ValueError(
                f"criterion={cls.__name__} does not take the logits and targets of this y. Use "
                f"one of {', '.join(each.__name__ for each in allowed)}, or a module of your own."
            )

    def probe_criterion(
        self, criterion: object, compute_loss: LossFunction, outputs: Tensor, target: Tensor
    ) -> None:
        """Refuse a `criterion` that the encoding of y would change, given one batch."""
        return None

    @abstractmethod
    def adapt_to_criterion(
        self, criterion: object, outputs: Tensor, target: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return a batch's `outputs` and `target` as `criterion` takes them."""

    @abstractmethod
    def summarize_outputs(self, outputs: Tensor, target: Tensor) -> tuple[Tensor, ...]:
        """Return the columns that `build_feedback` needs, without waiting for the device."""

    @abstractmethod
    def build_feedback(self, indices: Indices, *columns: NDArray[Any]) -> Answers:
        """Return what a schedule learns about the samples `indices`."""

    def compute_feedback(self, outputs: Tensor, y: NDArray[Any], indices: Indices) -> Answers:
        columns = self.summarize_outputs(outputs, torch.tensor(y, device=outputs.device))
        return self.build_feedback(indices, *(each.numpy(force=True) for each in columns))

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


def check_logits(outputs: Tensor, allows_log_softmax: bool = False) -> None:
    """Raise if the last operation that computed `outputs` is a sigmoid or a softmax."""
    node: Any = outputs.grad_fn
    while type(node).__name__.startswith(RESHAPING_NODES):
        node = node.next_functions[0][0]
    name = type(node).__name__
    is_log_softmax = name.startswith("LogSoftmax")
    if name.startswith(("Sigmoid", "Softmax")) or (is_log_softmax and not allows_log_softmax):
        raise ValueError("The module must return logits, but it ends in sigmoid or softmax.")
