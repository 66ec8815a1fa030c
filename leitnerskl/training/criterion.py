"""How the net inside the estimators applies its criterion."""

import copy
from typing import Any, Self

import numpy as np
import torch

from leitnerskl._types import Floats
from leitnerskl.models.inputs import is_double
from leitnerskl.models.module_copy import copy_modules
from leitnerskl.sampling.epoch import ALL_ROWS
from leitnerskl.sampling.outputs import Outputs, get_predictions, select_outputs
from leitnerskl.training.inference import InferenceNet
from leitnerskl.training.rng import preserve_global_rngs


class CriterionNet(InferenceNet):
    """Gives the criterion the outputs that it takes, and targets in the form that it expects."""

    criterion_takes_tuple_: bool | None = None

    def initialize_criterion(self) -> Self:
        super().initialize_criterion()
        self.task.check_criterion(self.criterion_)
        return self

    def cast_criterion(self) -> None:
        """Give the criterion's tensors the module's dtype: class weights from NumPy are float64."""
        dtype = torch.float64 if is_double(self.module_) else torch.float32
        for layer in self.criterion_.to(dtype).modules():
            for name, value in vars(layer).items():
                if isinstance(value, torch.Tensor) and value.is_floating_point():
                    vars(layer)[name] = value.to(self.device, dtype)

    def get_loss(self, y_pred: Any, y_true: Any, *args: Any, **kwargs: Any) -> torch.Tensor:
        target = torch.as_tensor(y_true, device=self.device)
        if kwargs.get("training") and self.training_state_ is not None:
            self.weight_outputs(y_pred)
        return self.compute_loss(self.select_criterion_inputs(y_pred, target), target)

    def weight_outputs(self, y_pred: Any, rows: slice = ALL_ROWS) -> None:
        """Check the outputs for `rows` of a training batch, and apply the samples' weights."""
        predictions, epoch = get_predictions(y_pred), self.training_state_.epoch
        if epoch.is_in_step:
            epoch.check_outputs(predictions, rows)
            epoch.weight_gradient(predictions, rows)

    def select_criterion_inputs(self, y_pred: Any, target: torch.Tensor) -> Outputs:
        """Return the outputs that the criterion takes: all, or only the predictions."""
        predictions = get_predictions(y_pred)
        if self.criterion_takes_tuple_ is None:
            self._probe_criterion(y_pred, target)
        return (
            y_pred if self.criterion_takes_tuple_ and isinstance(y_pred, tuple) else (predictions,)
        )

    def compute_loss(self, outputs: Outputs, target: torch.Tensor) -> torch.Tensor:
        loss = self._apply_criterion(self.criterion_, outputs, target)
        return loss.mean() if loss.ndim else loss

    @torch.no_grad()
    def compute_weighted_loss(
        self, outputs: Outputs, target: torch.Tensor, weight: Floats | None
    ) -> float:
        """Return the criterion's value, with each sample's term multiplied by its `weight`."""
        loss = float(self.compute_loss(outputs, target))
        if weight is None:
            return loss
        losses = self._compute_sample_losses(outputs, target).double().numpy(force=True)
        # A ratio keeps the criterion's own reduction, such as a sum or a class-weighted mean.
        return loss * float(np.average(losses, weights=weight) / (losses.mean() or 1))

    def _compute_sample_losses(self, outputs: Outputs, target: torch.Tensor) -> torch.Tensor:
        unreduced, size = copy.copy(self.criterion_), len(target)
        unreduced.reduction = "none"
        if (losses := self._apply_criterion(unreduced, outputs, target)).shape[:1] == (size,):
            return losses.reshape(size, -1).mean(dim=1)
        rows = (slice(index, index + 1) for index in range(size))
        return torch.stack([self.compute_loss(select_outputs(outputs, r), target[r]) for r in rows])

    def _apply_criterion(self, criterion: Any, outputs: Outputs, target: torch.Tensor) -> Any:
        predictions, target = self.task.adapt_to_criterion(criterion, outputs[0], target)
        return criterion(outputs if self.criterion_takes_tuple_ else predictions, target)

    @torch.no_grad()
    def _probe_criterion(self, y_pred: Any, target: torch.Tensor) -> None:
        """Find out whether the criterion takes all outputs, as in skorch, and suits the task."""
        outputs = y_pred if isinstance(y_pred, tuple) else (y_pred,)

        def compute_loss(predictions: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
            criterion = copy_modules(self.criterion_)  # A call may change its state.
            with preserve_global_rngs(torch.device(self.device)):
                return self._apply_criterion(criterion, (predictions, *outputs[1:]), target)

        self.criterion_takes_tuple_ = isinstance(y_pred, tuple)
        if self.criterion_takes_tuple_:
            try:
                compute_loss(outputs[0], target)
            except TypeError, AttributeError:
                self.criterion_takes_tuple_ = False
        if type(self.criterion_) is not type(self.task.build_criterion()):
            self.task.probe_criterion(self.criterion_, compute_loss, outputs[0], target)
