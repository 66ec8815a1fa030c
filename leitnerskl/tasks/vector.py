"""What regression and multilabel classification share: each sample's target is a vector."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray

from leitnerskl._types import Floats, Indices
from leitnerskl.schedules.base import Answers, TrainingSet
from leitnerskl.tasks.base import Task

# The relative error is clipped to this and its inverse, so that float32 tells its odds from 1.
MAX_RELATIVE_ERROR = 1e6


@dataclass(eq=False, kw_only=True)
class VectorTask(Task):
    """Targets have a column for each output. Feedback is the error relative to a constant's."""

    has_classes = False
    # The end of the error message for outputs of another shape.
    shape_advice: ClassVar[str] = ""

    # The names of y's columns, if it had any.
    names: list[str] | None = None
    # The mean distance of the training targets from their mean.
    constant_error: float = 1.0

    @abstractmethod
    def compute_means(self, outputs: torch.Tensor) -> torch.Tensor:
        """Return the expected value of each encoded target."""

    def with_constant_error(self, y: NDArray[Any], weight: Floats | None) -> Self:
        squares = np.zeros(len(y))
        for column in y.T:
            squares += (column - np.average(column, weights=weight)) ** 2
        error = float(np.average(np.sqrt(squares), weights=weight))
        return replace(self, constant_error=error or 1.0)

    def check_columns(self, n_columns: int, names: list[str] | None) -> None:
        """Raise unless a later y has the columns of the first."""
        if n_columns != self.n_outputs:
            raise ValueError(
                f"y has {n_columns} targets (columns), but the model has {self.n_outputs}."
            )
        if names and self.names and names != self.names and n_columns > 1:
            raise ValueError(f"y has the columns {names}, but the model has {self.names}.")

    def describe_samples(self, y: NDArray[Any], *args: Any, **kwargs: Any) -> TrainingSet:
        data = TrainingSet(np.zeros(len(y), dtype=np.intp), np.arange(1), *args, **kwargs)
        return replace(data, targets=self.get_schedule_targets(y))

    def get_schedule_targets(self, y: NDArray[Any]) -> NDArray[Any]:
        return self.decode_targets(y)

    def check_outputs(self, outputs: torch.Tensor, n_samples: int) -> None:
        expected = (n_samples, self.n_outputs)
        if (outputs.shape if outputs.ndim != 1 else (len(outputs), 1)) != expected:
            raise ValueError(
                f"The module must return one output for each of the {self.n_outputs} targets, "
                f"which is shape {expected} for this batch; got {tuple(outputs.shape)}."
                + self.shape_advice
            )

    def adapt_to_criterion(
        self, criterion: object, outputs: torch.Tensor, target: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        return outputs, target.to(outputs.dtype).view_as(outputs)

    def summarize_outputs(
        self, outputs: torch.Tensor, target: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        means = self.compute_means(outputs)
        target = target.float() if target.dtype == torch.bool else target
        return ((means - target.reshape(means.shape)).square().sum(dim=1),)

    def build_feedback(self, indices: Indices, *columns: NDArray[Any]) -> Answers:
        error = np.sqrt(columns[0]) / self.constant_error
        error = error.clip(1 / MAX_RELATIVE_ERROR, MAX_RELATIVE_ERROR).astype(np.float32)
        return Answers(indices, 1 / (1 + error), np.zeros_like(indices), error / (1 + error))


def get_column_names(y: Any) -> list[str] | None:
    names = list(getattr(y, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None
