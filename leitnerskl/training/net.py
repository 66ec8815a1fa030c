"""The training loop of the skorch net inside the estimators."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from skorch.callbacks import Callback, EarlyStopping
from skorch.history import History

from leitnerskl._types import State
from leitnerskl.data.batch import Batch
from leitnerskl.data.samples import SampleSet
from leitnerskl.models.normalization import freeze_statistics
from leitnerskl.sampling.sampler import ScheduledBatchSampler
from leitnerskl.training.accumulation import accumulate_gradients
from leitnerskl.training.data_parallel import DataParallelNet
from leitnerskl.training.loader import BatchLoader, ResidentLoader, can_be_resident
from leitnerskl.training.sampler_net import CALLBACK_NAME, PlannedBatches
from leitnerskl.training.step_records import PendingRecord, get_batch_records, read_losses

# Losses are read from the device this often, and at the end of an epoch.
STEPS_PER_READ = 256


class ScheduledNet(DataParallelNet):
    """A scheduled skorch net that loads whole batches, and reads its losses in bulk."""

    history: History
    gradient_accumulation_steps = 1
    freezes_statistics = True
    # Whether further calls follow, which the sampler's clock does not cover.
    is_partial_fit = False
    # The training losses that were read from the device in the current step. Usually none are.
    new_losses_: Sequence[float] = ()

    def run_training(
        self, samples: SampleSet, sampler: ScheduledBatchSampler, schedule_callback: Callback
    ) -> None:
        """Run skorch's loop. Unlike ``partial_fit``, this lets Ctrl-C reach the caller."""
        self.training_state_ = sampler
        self._install_schedule_callback(CALLBACK_NAME, schedule_callback)
        try:
            self.cast_criterion()
            self._broadcast_model()
            self.notify("on_train_begin", X=samples, y=None)
            try:
                self.fit_loop(samples)
            except KeyboardInterrupt as interrupt:
                if _is_ctrl_c(interrupt):
                    raise
            # skorch's Checkpoint rolls the history back with the parameters, which hides the cost.
            history = self.history
            self.notify("on_train_end", X=samples, y=None)
            self.history = history
        finally:
            self.batch_ = None
            self._release_data()

    def get_default_callbacks(self) -> list[tuple[str, Callback]]:
        return []

    def check_data(self, X: object, y: object) -> None:
        """Do nothing: the estimator has validated the data."""

    def initialize_optimizer(self, *args: Any, **kwargs: Any) -> Self:
        # A net that was unpickled to predict has none.
        return self if self.optimizer is None else super().initialize_optimizer(*args, **kwargs)

    def notify(self, method_name: str, **kwargs: Any) -> None:
        getattr(self, method_name)(self, **kwargs)
        for _, callback in self.callbacks_:
            try:
                getattr(callback, method_name)(self, **kwargs)
            except KeyboardInterrupt as interrupt:
                if method_name != "on_epoch_end" or _is_ctrl_c(interrupt, callback):
                    raise
                self.training_state_.stop_requested = True  # Later callbacks still see this epoch.

    def get_iterator(self, dataset: SampleSet, training: bool = False) -> BatchLoader:
        device, planned = torch.device(self.device), PlannedBatches(self, as_lists=False)
        if training and can_be_resident(dataset, device):
            return ResidentLoader(dataset, planned, device)
        batches = planned if training else list(self._iter_prediction_batches(dataset))
        return BatchLoader(dataset, batches, device, training, self.num_workers)

    def on_batch_begin(self, net: Any, **kwargs: Any) -> None:
        get_batch_records(self.history).append(PendingRecord())

    def run_single_epoch(
        self, iterator: Any, training: bool, prefix: str, step_fn: Callable[..., Any], **_: Any
    ) -> None:
        """Run skorch's epoch, but without reading each loss, which would wait for the device."""
        if iterator is None:
            return
        epoch, records = self.training_state_.epoch, get_batch_records(self.history)
        key, n_batches, losses = f"{prefix}_loss", len(iterator), []
        for count, batch in enumerate(iterator, start=1):
            self.batch_ = batch
            self.notify("on_batch_begin", batch=batch, training=training)
            step = step_fn(batch)
            losses.append(step["loss"].detach())
            size = epoch.batch_size if training else len(batch.sample_indices)
            records[-1].update({key: losses[-1], f"{prefix}_batch_size": size})
            is_due = count == n_batches or len(losses) == STEPS_PER_READ
            self.new_losses_ = read_losses(records, key, losses) if is_due else []
            self.notify("on_batch_end", batch=batch, training=training, **step)
        self.batch_ = None
        self.history.record(f"{prefix}_batch_count", n_batches)
        if training:  # Batch normalization has seen other samples on each rank.
            epoch.group.broadcast_tensors(self.module_.buffers())

    def train_step_single(self, batch: Batch, **fit_params: Any) -> dict[str, Any]:
        epoch = self.training_state_.epoch
        # skorch would set the mode of every submodule at every step.
        if not self.module_.training or not epoch.step:
            self.module_.train()
            self.criterion_.train()
            if self.freezes_statistics:
                freeze_statistics(self.module_)
        if (n_parts := self.gradient_accumulation_steps) > 1:
            loss, y_pred = accumulate_gradients(self, batch, n_parts)
        else:
            y_pred = self.infer(batch.inputs)
            self.weight_outputs(y_pred)
            outputs = self.select_criterion_inputs(y_pred, batch.target)
            loss = self.compute_loss(*self._gather_batch(outputs, batch.target))
            loss.backward()
        if epoch.group.size > 1:
            epoch.group.average_gradients(each for _, each in self.get_all_learnable_params())
        return {"loss": loss, "y_pred": y_pred}

    def __getstate__(self) -> State:
        # The split holds the data while skorch's Checkpoint pickles the net.
        return {**super().__getstate__(), "train_split": None}


def _is_ctrl_c(interrupt: KeyboardInterrupt, source: Callback | None = None) -> bool:
    """Tell Ctrl-C from a callback's request to stop, which is the same exception."""
    has_stopped = isinstance(source, EarlyStopping) and source.misses_ >= source.patience
    return type(interrupt) is KeyboardInterrupt and not has_stopped
