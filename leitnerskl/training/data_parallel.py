"""What the net inside the estimators does differently in a fit of several processes."""

import copy
from typing import Any

import torch

from leitnerskl.data.batch import Batch
from leitnerskl.sampling.distributed import ProcessGroup
from leitnerskl.sampling.outputs import gather_outputs
from leitnerskl.training.criterion import CriterionNet
from leitnerskl.training.rng import set_global_seed


class DataParallelNet(CriterionNet):
    """Keeps the ranks' models equal. Each computes the gradients of its shard of a batch."""

    def on_epoch_begin(self, net: Any, **kwargs: Any) -> None:
        super().on_epoch_begin(net, **kwargs)
        if (sampler := self.training_state_).group.size > 1:
            # Each rank gets its own dropout masks, from a state that a checkpoint holds.
            seeds = copy.deepcopy(sampler.rng).integers(2**31, size=sampler.group.size)
            set_global_seed(int(seeds[sampler.group.rank]), torch.device(self.device))

    def validation_step(self, batch: Batch, **fit_params: Any) -> dict[str, Any]:
        group, size = self.training_state_.group, len(batch.sample_indices)
        if group.size == 1:
            return super().validation_step(batch)
        self.module_.eval()
        self.criterion_.eval()
        shard = batch.select(group.get_shard(size))
        with torch.no_grad():
            outputs = self.select_criterion_inputs(self.infer(shard.inputs), shard.target)
            outputs = gather_outputs(group, outputs, size)
            loss = self.compute_loss(outputs, batch.target)
        return {"loss": loss, "y_pred": outputs if self.criterion_takes_tuple_ else outputs[0]}

    def save_params(self, *args: Any, **kwargs: Any) -> None:
        group = ProcessGroup() if self.training_state_ is None else self.training_state_.group
        if group.is_main:
            super().save_params(*args, **kwargs)

    def load_params(self, *args: Any, **kwargs: Any) -> None:
        if self.training_state_ is not None:  # The main process may still be writing the file.
            self.training_state_.group.wait_for_all()
        super().load_params(*args, **kwargs)

    def _broadcast_model(self) -> None:
        group = self.training_state_.group
        group.broadcast_tensors(self.module_.buffers())
        group.broadcast_tensors(each for _, each in self.get_all_learnable_params())
