"""Classification with one label for each sample."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from leitnerskl._types import Floats, Indices
from leitnerskl.schedules.base import Answers, TrainingSet
from leitnerskl.tasks.base import MAX_TARGET_COLUMNS, Task, check_logits

# torch's softmax is not vectorized along a dimension that is shorter than this.
SIMD_WIDTH = 16
# The losses that take a column for each class, and class indices.
MULTICLASS_CRITERIA = nn.CrossEntropyLoss, nn.NLLLoss, nn.MultiMarginLoss


@dataclass(eq=False)
class MulticlassTask(Task):
    """Targets are indices into `classes`, and the module returns a logit for each class.

    For two classes it may return one logit instead: that of the second class against the first.
    """

    has_classes, torch_criteria = True, MULTICLASS_CRITERIA

    classes: NDArray[Any]

    @property
    def n_outputs(self) -> int:
        return len(self.classes)

    def build_criterion(self) -> nn.Module:
        return nn.CrossEntropyLoss()

    def check_criterion(self, criterion: nn.Module) -> None:
        if self.n_outputs > 2 or not isinstance(criterion, nn.BCEWithLogitsLoss):
            super().check_criterion(criterion)

    def adapt_to_criterion(
        self, criterion: object, outputs: torch.Tensor, target: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        if isinstance(criterion, MULTICLASS_CRITERIA):
            logits = _expand_logits(outputs)
            return logits.log_softmax(dim=1) if isinstance(
                criterion, nn.NLLLoss
            ) else logits, target
        if not _has_one_logit(outputs) and isinstance(criterion, nn.BCEWithLogitsLoss):
            outputs = outputs.diff(dim=1)
        if _has_one_logit(outputs):
            target = target.to(outputs.dtype).view_as(outputs)
        return outputs, target

    def compute_initial_bias(self, y: NDArray[Any], weight: Floats | None) -> Floats:
        totals = np.bincount(y, weight, self.n_outputs)
        prior = totals / totals.sum()
        # A class with no samples yet is one that partial_fit expects later.
        log_prior = np.log(np.maximum(prior, max(float(prior[prior > 0].min()), 1e-6)))
        return log_prior - log_prior.mean()

    def count_effective_samples(self, y: NDArray[Any]) -> int:
        return len(y) - int(np.bincount(y).max())

    def compute_imbalance_ratio(self, y: NDArray[Any], weight: Floats | None) -> float:
        totals = np.bincount(y, weight)
        return float(totals.max() / totals[totals > 0].min())

    def compute_target_matrix(self, y: NDArray[Any]) -> NDArray[Any]:
        frequent = np.argsort(-np.bincount(y), kind="stable")
        return y[:, None] == frequent[: 1 if len(frequent) == 2 else MAX_TARGET_COLUMNS]

    def get_strata(self, y: NDArray[Any]) -> Indices:
        return y

    def describe_samples(self, y: NDArray[Any], *args: Any, **kwargs: Any) -> TrainingSet:
        return TrainingSet(y, self.classes, *args, **kwargs)

    def check_outputs(self, outputs: torch.Tensor, n_samples: int) -> None:
        if self.n_outputs == 2 and outputs.shape in ((n_samples,), (n_samples, 1)):
            check_logits(outputs)
            return
        if outputs.shape != (expected := (n_samples, self.n_outputs)):
            raise ValueError(
                f"The module must return one output for each of the {self.n_outputs} classes, "
                f"which is shape {expected} for this batch; got {tuple(outputs.shape)}."
            )
        if _is_distribution(outputs.detach()):
            raise ValueError("The module must return logits, but it ends in softmax: remove that.")

    def compute_probabilities(self, outputs: torch.Tensor) -> torch.Tensor:
        """Return a new, differentiable tensor of the probabilities of `classes`."""
        logits = _expand_logits(outputs.float())
        return logits.T.softmax(dim=0).T if logits.shape[1] < SIMD_WIDTH else logits.softmax(dim=1)

    def summarize_outputs(
        self, outputs: torch.Tensor, target: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        proba, labels = self.compute_probabilities(outputs), target.long()[:, None]
        confidence = proba.gather(1, labels).ravel()
        top_other = proba.scatter_(1, labels, -1).max(dim=1)
        return confidence, top_other.indices, top_other.values

    def build_feedback(self, indices: Indices, *columns: NDArray[Any]) -> Answers:
        return Answers(indices, *columns)

    def compute_metrics(
        self, outputs: torch.Tensor, y: NDArray[Any], weight: Floats | None
    ) -> dict[str, float]:
        outputs, target = _expand_logits(outputs), torch.as_tensor(y)
        loss = nn.functional.cross_entropy(outputs, target, reduction="none")
        values = {"loss": loss.numpy(), "acc": (outputs.argmax(dim=1) == target).numpy()}
        return {name: float(np.average(each, weights=weight)) for name, each in values.items()}

    def decode_targets(self, y: NDArray[Any]) -> NDArray[Any]:
        return self.classes[y]

    def predict(self, outputs: NDArray[np.float32]) -> NDArray[Any]:
        return self.classes[_expand_logits(outputs).argmax(axis=1)]

    def predict_proba(self, outputs: NDArray[np.float32]) -> NDArray[np.float32]:
        # Padding vectorizes it. Transposing would too, but rounds a row by its batch position.
        n_samples, n_classes = (outputs := _expand_logits(outputs)).shape
        padded = np.full((n_samples, max(n_classes, SIMD_WIDTH)), -np.inf, dtype=np.float32)
        padded[:, :n_classes] = outputs
        return torch.from_numpy(padded).softmax(1).numpy()[:, :n_classes]

    def predict_log_proba(self, outputs: NDArray[np.float32]) -> NDArray[np.float32]:
        return torch.from_numpy(_expand_logits(outputs)).log_softmax(1).numpy()


class ClassIndexTask(MulticlassTask):
    """The task of a user's own loop: y indexes the logits, of which there may be more."""

    def check_outputs(self, outputs: torch.Tensor, n_samples: int) -> None:
        self.check_shape(outputs, n_samples)
        check_logits(outputs, allows_log_softmax=True)

    def check_shape(self, outputs: torch.Tensor, n_samples: int) -> None:
        n_columns = outputs.shape[1] if outputs.ndim > 1 else 1
        is_table = outputs.shape[:1] == (n_samples,) and outputs.numel() == n_samples * n_columns
        if not is_table or max(n_columns, 2) < self.n_outputs:
            raise ValueError(
                f"A data schedule needs one output for each sample and class, which is shape "
                f"{(n_samples, self.n_outputs)} for this batch; got {tuple(outputs.shape)}. "
                "Integers in y are read as class indices; regression needs floats."
            )

    def compute_probabilities(self, outputs: torch.Tensor) -> torch.Tensor:
        return super().compute_probabilities(outputs.flatten(1) if outputs.ndim > 2 else outputs)


@dataclass(eq=False)
class SkorchClassificationTask(ClassIndexTask):
    """The task of a user's skorch net: logits or probabilities, with one column if binary."""

    criterion: object = None
    # False from the first outputs on that can only be logits.
    is_probability: bool = field(init=False, default=True)

    def check_outputs(self, outputs: torch.Tensor, n_samples: int) -> None:
        self.check_shape(outputs, n_samples)
        table = outputs.detach().float().reshape(n_samples, -1)
        if table.shape[1] > 1:
            self.is_probability &= _is_distribution(table)
        else:
            is_in_range = bool(((table >= 0) & (table <= 1)).all())
            self.is_probability &= is_in_range and not isinstance(
                self.criterion, nn.BCEWithLogitsLoss
            )

    def compute_probabilities(self, outputs: torch.Tensor) -> torch.Tensor:
        table = outputs.float().reshape(len(outputs), -1)
        if table.shape[1] > 1:
            return table.clone() if self.is_probability else super().compute_probabilities(table)
        positive = table if self.is_probability else table.sigmoid()
        return torch.cat([1 - positive, positive], dim=1)


def _has_one_logit(outputs: Any) -> bool:
    return outputs.ndim == 1 or outputs.shape[1] == 1


def _expand_logits(outputs: Any) -> Any:
    """Return an array or tensor of `outputs` with a logit for each class."""
    if not _has_one_logit(outputs):
        return outputs
    if isinstance(outputs, np.ndarray):
        return np.pad(outputs.reshape(-1, 1), ((0, 0), (1, 0)))
    return nn.functional.pad(outputs.reshape(-1, 1), (1, 0))


def _is_distribution(outputs: torch.Tensor) -> bool:
    return bool((outputs >= 0).all() and ((outputs.sum(dim=1) - 1).abs() < 1e-2).all())
