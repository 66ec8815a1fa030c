"""What the net inside the estimators does differently in a fit of several processes."""

import copy
from typing import Any

import torch

from leitnerskl.data.batch import Batch
from leitnerskl.training.criterion import CriterionNet
from leitnerskl.training.devices import move_to_device
from leitnerskl.training.distributed import ProcessGroup
from leitnerskl.training.outputs import gather_outputs
from leitnerskl.training.rng import set_global_seed


class DataParallelNet(CriterionNet):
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
        self.module_.eval()
        self.criterion_.eval()
        shard = batch.select(torch.arange(size)[group.get_shard(size)])
        with torch.no_grad():
            outputs = self.prepare_outputs(self.infer(shard.inputs), shard.target, training=False)
            outputs = gather_outputs(group, outputs, size)
            loss = self.compute_loss(outputs, batch.target)
        return {"loss": loss, "y_pred": outputs if self.criterion_takes_tuple_ else outputs[0]}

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

    def _get_whole_target(self, batch: Batch) -> torch.Tensor:
        """Return the targets of all ranks in the current step."""
        state = self.training_state_
        if state.group.size == 1:
            return batch.target
        start, stop = state.plan.offsets[state.step : state.step + 2]
        target = torch.from_numpy(state.y[state.plan.sample_indices[start:stop]])
        return move_to_device(target, state.device)
