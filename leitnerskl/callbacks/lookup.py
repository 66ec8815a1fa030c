"""Training the MLP's embedding table, at a cost that does not depend on its size."""

import math
from typing import Any

import torch
from skorch import NeuralNet
from skorch.callbacks import Callback
from torch import Tensor

from leitnerskl._types import State

# A row moves only while its mean gradient exceeds about this many standard errors.
SIGNIFICANCE = 3
# The mean of fewer normalized gradients cannot reach `SIGNIFICANCE`.
MIN_TRAINED_COUNT = SIGNIFICANCE**2
# The steps are normalized like Adam's, whereas another optimizer's learning rate may be far higher.
MAX_LR = 0.03
SQUARE_DECAY = 0.9
# An update has a fixed cost, so one serves several steps where a pass has many.
MIN_UPDATES_PER_PASS, MAX_STEPS_PER_UPDATE = 32, 8


class LookupTraining(Callback):
    """Updates the rows of a batch's levels: a row-wise RMSprop step, then a group lasso's."""

    def on_batch_begin(self, net: NeuralNet, training: bool = False, **kwargs: Any) -> None:
        if training and net.module_.weight_0.requires_grad:
            self.gradients_: list[tuple[Tensor, Tensor]] = getattr(self, "gradients_", [])
            self.hook_ = net.module_.lookup.register_forward_hook(self._record_gradient)

    def on_batch_end(self, net: NeuralNet, **kwargs: Any) -> None:
        if not hasattr(self, "hook_"):
            return
        self.hook_.remove()
        del self.hook_
        sampler = net.training_state_
        n_steps = sampler.data.n_rows / sampler.data.batch_size
        interval = min(MAX_STEPS_PER_UPDATE, max(1, int(n_steps // MIN_UPDATES_PER_PASS)))
        if (sampler.epoch.step + 1) % interval and not sampler.epoch.is_last_step:
            return
        rows, gradients = map(torch.cat, zip(*self.gradients_, strict=True))
        del self.gradients_
        if sampler.group.size > 1:
            parts = zip(*sampler.group.gather((rows.cpu(), gradients.cpu())), strict=True)
            rows, gradients = (torch.cat(each).to(torch.device(net.device)) for each in parts)
        lr = min(MAX_LR, float(net.optimizer_.param_groups[0]["lr"]))
        n_updates = (
            math.inf if net.is_partial_fit else max(n_steps / interval, MIN_UPDATES_PER_PASS)
        )
        _update_rows(net.module_.lookup, rows, gradients, lr, n_updates)

    def __getstate__(self) -> State:
        return {}

    def _record_gradient(self, lookup: Any, inputs: tuple[Tensor], output: Tensor) -> None:
        if lookup.training and torch.is_grad_enabled():
            record = self.gradients_.append
            output.requires_grad_().register_hook(lambda gradient: record((*inputs, gradient)))


@torch.no_grad()
def _update_rows(lookup: Any, rows: Tensor, gradients: Tensor, lr: float, n_updates: float) -> None:
    """Step each sample's `rows` along its gradient. A pass has `n_updates` such calls."""
    samples, slots = rows.nonzero(as_tuple=True)
    used, positions = rows[samples, slots].unique(return_inverse=True)
    gradient = gradients.new_zeros(len(used), width := gradients.shape[1])
    gradient.index_add_(0, positions, gradients.index_select(0, samples))
    square, previous = torch.linalg.vector_norm(gradient, dim=1).square_(), lookup.squares[used]
    square = torch.where(previous > 0, square.lerp(previous, SQUARE_DECAY), square)
    step_size = lookup.rates[used] * (lr * math.sqrt(width))
    values = lookup.table.index_select(0, used)
    values.addcmul_(gradient, (step_size / (square.sqrt() + 1e-20))[:, None], value=-1)
    # The standard error of a row's step falls with the root of its updates in a pass.
    threshold = step_size * SIGNIFICANCE / lookup.counts[used].clamp(max=n_updates).sqrt()
    shrinkage = (1 - threshold / (torch.linalg.vector_norm(values, dim=1) + 1e-12)).clamp_(min=0)
    lookup.table.index_copy_(0, used, values.mul_(shrinkage[:, None]))
    lookup.squares.index_copy_(0, used, square)
