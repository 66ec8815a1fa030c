"""What the net inside the estimators does differently in a fit of several processes."""

import copy
from typing import Any

import torch

from leitnerskl.data.batch import Batch
from leitnerskl.training.distributed import ProcessGroup
from leitnerskl.training.feedback import get_predictions
from leitnerskl.training.mixin import DataScheduleMixin
from leitnerskl.training.rng import set_global_seed


class DataParallelMixin(DataScheduleMixin):
    """Keeps the ranks' models equal. Each computes the gradients of its shard of a batch."""

    def on_epoch_begin(self, net: Any, dataset_train: Any = None, **kwargs: Any) -> None:
        super().on_epoch_begin(net, dataset_train, **kwargs)
        if (state := self.training_state_).group.size > 1:
            # Each rank gets its own dropout masks, from a state that a checkpoint holds.
            seeds = copy.deepcopy(state.rng).integers(2**31, size=state.group.size)
            set_global_seed(int(seeds[state.group.rank]), state.device)

    def validation_step(self, batch: Batch, **fit_params: Any) -> dict[str, Any]:
        group, size = self.training_state_.group, len(batch.sample_indices)
        if group.size == 1:
            return super().validation_step(batch)
        step = super().validation_step(batch.select(torch.arange(size)[group.get_shard(size)]))
        loss = step["loss"] * group.get_loss_factor(size, self.criterion_)
        parts = group.gather((loss.cpu(), get_predictions(step["y_pred"]).cpu()))
        losses, outputs = zip(*parts, strict=True)
        return {"loss": sum(losses), "y_pred": torch.cat(outputs)[:size].to(self.device)}

    def save_params(self, *args: Any, **kwargs: Any) -> None:
        group = self.training_state_.group if self.training_state_ else ProcessGroup()
        if group.is_main:
            super().save_params(*args, **kwargs)

    def load_params(self, *args: Any, **kwargs: Any) -> None:
        if self.training_state_:  # The main process may still be writing the file.
            self.training_state_.group.wait_for_all()
        super().load_params(*args, **kwargs)

    def _broadcast_model(self) -> None:
        group = self.training_state_.group
        group.broadcast_tensors(self.module_.buffers())
        group.broadcast_tensors(each for _, each in self.get_all_learnable_params())

    def _sum_gradients(self, loss: torch.Tensor) -> torch.Tensor:
        """Sum the ranks' gradients, and return the loss of the whole batch."""
        state = self.training_state_
        if (group := state.group).size == 1:
            return loss
        factor = group.get_loss_factor(state.plan.get_batch_size(state.step), self.criterion_)
        parameters = (each for _, each in self.get_all_learnable_params())
        return group.sum_gradients(parameters, loss, factor)
