"""The one callback that masks the training samples, whatever the schedule."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from skorch import NeuralNet
from skorch.callbacks import Callback, LRScheduler
from skorch.utils import to_numpy

from leitnerskl._migrations.pickles import migrate_callback_state
from leitnerskl._types import State
from leitnerskl.data.batch import Batch
from leitnerskl.integrations.lr_scheduler import CallbackScheduler, wrap_lr_scheduler
from leitnerskl.sampling.outputs import get_predictions
from leitnerskl.sampling.sampler import ScheduledBatchSampler
from leitnerskl.schedules.base import BaseSchedule
from leitnerskl.schedules.full import FullSchedule
from leitnerskl.training import callback_support

WEIGHT_REMEDY = (
    "the loss must depend on the module's first output, as infer returns it or get_loss takes it, "
    "for the whole batch. Call super() in one of those methods, or use a schedule with "
    "debias=False."
)


class DataScheduleCallback(Callback):
    """Train each epoch on the samples that a schedule selects.

    `DataScheduleMixin` adds this callback to a net by itself. One that you list in
    ``callbacks`` replaces it; the net needs the mixin either way.

    Parameters
    ----------
    data_schedule : str, BaseSchedule or None, default="leitner"
        The schedule, or its short name.
    max_passes : float or None, default=None
        A budget of samples, in passes over the training set.
    random_state : int or None, default=None
        Seeds the schedule and the shuffling. None draws a seed from torch's generator.

    Attributes
    ----------
    schedule_ : BaseSchedule
        The schedule of the latest fit, with its state.
    clock_ : Clock
        The progress of that fit.

    Examples
    --------
    >>> import torch
    >>> from skorch import NeuralNetBinaryClassifier
    >>> from leitnerskl import DataScheduleCallback, DataScheduleMixin
    >>> class ScheduledNet(DataScheduleMixin, NeuralNetBinaryClassifier): pass
    >>> callback = DataScheduleCallback("leitner", max_passes=2, random_state=0)
    >>> net = ScheduledNet(torch.nn.Linear(4, 1), callbacks=[callback], verbose=0)
    >>> net = net.fit(torch.randn(100, 4), torch.arange(100.0) % 2)
    >>> callback.clock_.rows_done
    160
    """

    def __init__(
        self,
        data_schedule: str | BaseSchedule | None = "leitner",
        max_passes: float | None = None,
        random_state: int | None = None,
    ) -> None:
        self.data_schedule = data_schedule
        self.max_passes = max_passes
        self.random_state = random_state

    def initialize(self) -> Self:
        self.validation_batches_: list[tuple[torch.Tensor, torch.Tensor]] = []
        self.dataset_valid_: object = None
        return self

    @property
    def finished(self) -> bool:
        """Whether the latest fit reached its limit on epochs or passes."""
        return self.clock_.finished

    def on_train_begin(self, net: NeuralNet, **kwargs: Any) -> None:
        if not hasattr(net, "training_state_"):
            raise TypeError(
                "DataScheduleCallback needs a net with DataScheduleMixin: "
                f"class MyNet(DataScheduleMixin, {type(net).__name__}): pass"
            )
        self.initialize()
        if (sampler := net.training_state_) is not None:  # A finished checkpoint runs no epoch.
            self.schedule_, self.clock_ = sampler.data_schedule_, sampler.clock
        for name, callback in net.callbacks_:
            is_scheduler = isinstance(callback, LRScheduler)
            if is_scheduler and not callback_support.is_plateau_scheduler(callback):
                wrap_lr_scheduler(name, callback)

    def on_epoch_begin(self, net: NeuralNet, dataset_valid: object = None, **kwargs: Any) -> None:
        sampler: ScheduledBatchSampler = net.training_state_
        self.schedule_, self.clock_ = sampler.data_schedule_, sampler.clock
        if not self.clock_.epochs_done and not isinstance(self.schedule_, FullSchedule):
            callback_support.warn_of_train_loss(callback for _, callback in net.callbacks_)
        self.dataset_valid_ = dataset_valid
        for _, scheduler in _iter_schedulers(net):
            scheduler.net = net
        sampler.begin_epoch()

    def on_batch_begin(
        self, net: NeuralNet, batch: Any = None, training: bool = False, **kwargs: Any
    ) -> None:
        if not training:
            return
        sampler: ScheduledBatchSampler = net.training_state_
        epoch = sampler.epoch
        if not isinstance(batch, Batch):  # The batch is from the user's own loader.
            indices = epoch.plan.get_batch_indices(min(epoch.n_steps_done, epoch.plan.n_steps - 1))
            _check_targets(batch[1], sampler.y[indices], epoch.is_complete)
        epoch.begin_step()
        if not epoch.step:
            callback_support.resize_progress_bars(net, epoch.plan.n_steps, self.dataset_valid_)

    def on_batch_end(
        self, net: NeuralNet, batch: Any = None, training: bool = False, **kwargs: Any
    ) -> None:
        if training:
            epoch = net.training_state_.epoch
            epoch.end_step(get_predictions(kwargs["y_pred"]))
            epoch.check_gradient_weighted(WEIGHT_REMEDY)
        elif type(self.schedule_).observe_held_out is not BaseSchedule.observe_held_out:
            outputs = get_predictions(kwargs["y_pred"])
            self.validation_batches_.append((outputs, torch.as_tensor(batch[1])))

    def on_epoch_end(self, net: NeuralNet, **kwargs: Any) -> None:
        sampler: ScheduledBatchSampler = net.training_state_
        if self.validation_batches_:
            outputs, target = map(torch.cat, zip(*self.validation_batches_, strict=True))
            y = (target.long().ravel() if sampler.data.has_classes else target).numpy(force=True)
            sampler.task.check_outputs(outputs, len(y))
            feedback = sampler.task.compute_feedback(outputs, y, np.arange(len(y)))
            self.schedule_.observe_held_out(feedback)
        self.initialize()
        record = sampler.end_epoch() | callback_support.to_builtin(self.schedule_.summary())
        callback_support.hide_from_loggers(net, record)
        net.history[-1].update(record)
        for _, scheduler in _iter_schedulers(net):
            scheduler.record_step_count()

    def release_data(self, net: NeuralNet) -> None:
        self.initialize()
        for callback, scheduler in _iter_schedulers(net):
            callback.lr_scheduler_ = scheduler.scheduler

    def __setstate__(self, state: State) -> None:
        self.__dict__.update(migrate_callback_state(self, state))


def _check_targets(target: object, expected: NDArray[Any], is_surplus: bool) -> None:
    is_array = isinstance(target, torch.Tensor | np.ndarray)
    if is_surplus or not is_array or not np.array_equal(to_numpy(target).ravel(), expected.ravel()):
        raise ValueError(
            "A batch's targets are not the labels of the selected samples, in their order. y must "
            "be the Dataset's own labels, iterator_train must obey its batch_sampler, and its "
            "collate_fn must not mix, reorder, drop or relabel samples."
        )


def _iter_schedulers(net: NeuralNet) -> Iterator[tuple[LRScheduler, CallbackScheduler]]:
    for _, callback in net.callbacks_:
        if isinstance(scheduler := getattr(callback, "lr_scheduler_", None), CallbackScheduler):
            yield callback, scheduler
