"""A data schedule for any skorch classifier or regressor."""

from typing import Any, Self

import torch
from skorch import NeuralNet
from skorch.callbacks import Callback, PrintLog
from skorch.utils import to_tensor

from leitnerskl._checks import check_integer
from leitnerskl._types import State
from leitnerskl.integrations.accelerate_support import (
    UnshardedLoader,
    describe_net,
    get_process_group,
    has_several_processes,
    merge_train_losses,
)
from leitnerskl.integrations.masking import DataScheduleCallback
from leitnerskl.integrations.skorch_data import describe_dataset
from leitnerskl.sampling.agreement import check_agreement
from leitnerskl.sampling.arguments import SamplerSpec, build_clock, draw_seed
from leitnerskl.sampling.sampler import ScheduledBatchSampler
from leitnerskl.schedules.base import BaseSchedule
from leitnerskl.schedules.registry import build_schedule, merge_schedule_params
from leitnerskl.training.sampler_net import CALLBACK_NAME, PlannedBatches, SamplerNet

UNPRINTED_KEYS = ("ends_cycle", "n_steps", "seconds", "train_acc")


class DataScheduleMixin(SamplerNet):
    """Add a data schedule to a skorch classifier or regressor. List it before the net's class.

    The net's criterion, ``get_loss`` and data loader stay as they are. The schedule
    takes over shuffling and batching, and each call of ``fit`` or ``partial_fit`` restarts it.

    Parameters
    ----------
    *args, **kwargs
        The net's own parameters.
    data_schedule : str, BaseSchedule or None, default="leitner"
        The schedule, or its short name. Nested names such as ``data_schedule__n_boxes``
        work on both.
    max_passes : float or None, default=None
        A budget of samples, in passes. Training ends there or at ``max_epochs``.

    Attributes
    ----------
    data_schedule_ : BaseSchedule
        The schedule of the latest fit, with its state.
    n_passes_ : float
        The samples that the latest fit trained on, in passes over the training set.

    Examples
    --------
    >>> import torch
    >>> from skorch import NeuralNetClassifier
    >>> from leitnerskl import DataScheduleMixin
    >>> class ScheduledNet(DataScheduleMixin, NeuralNetClassifier): pass
    >>> net = ScheduledNet(
    ...     torch.nn.Linear(4, 2), criterion=torch.nn.CrossEntropyLoss, max_passes=2, verbose=0
    ... )
    >>> net.fit(torch.randn(100, 4), torch.arange(100) % 2).n_passes_
    2.0
    """

    # X, y and the epochs of a fit, until its sampler is built.
    fit_arguments_: tuple[object, object, int] | None = None

    def __init__(
        self,
        *args: Any,
        data_schedule: str | BaseSchedule | None = "leitner",
        max_passes: float | None = None,
        **kwargs: Any,
    ) -> None:
        kwargs = merge_schedule_params(data_schedule, kwargs)
        self.data_schedule = kwargs.pop("data_schedule", data_schedule)
        self.max_passes = max_passes
        super().__init__(*args, **kwargs)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if NeuralNet in cls.__mro__[: cls.__mro__.index(DataScheduleMixin)]:
            raise TypeError(f"{cls.__name__} must list DataScheduleMixin before the net's class.")

    def set_params(self, **params: Any) -> Self:
        super().set_params(**merge_schedule_params(self.data_schedule, params))
        return self

    def get_default_callbacks(self) -> list[tuple[str, Callback]]:
        callbacks = super().get_default_callbacks()
        for _, callback in callbacks:
            if isinstance(callback, PrintLog):
                callback.keys_ignored = list(UNPRINTED_KEYS)
        return callbacks

    def get_params_for(self, prefix: str) -> dict[str, Any]:
        params = super().get_params_for(prefix)
        # After the fit has built its loader, only ``forward(training=True)`` asks for another.
        if prefix != "iterator_train" or self.fit_arguments_ is None:
            return params
        if params.get("sampler") is not None or params.get("batch_sampler") is not None:
            raise ValueError("The schedule selects the samples: remove iterator_train's sampler.")
        if params.get("num_workers") and not params.get("in_order", True):
            raise ValueError("A data schedule needs its batches in order: remove in_order=False.")
        params = {k: v for k, v in params.items() if k not in ("shuffle", "drop_last")}
        # 1 is the only batch_size that DataLoader accepts with a batch_sampler.
        return params | {"batch_size": 1, "batch_sampler": PlannedBatches(self)}

    def initialize_criterion(self) -> Self:
        super().initialize_criterion()
        criterion = self.criterion_
        # On CPUs, accelerate would give it to DistributedDataParallel, which needs parameters.
        is_module = isinstance(criterion, torch.nn.Module)
        if has_several_processes(self) and is_module and not list(criterion.parameters()):
            self.accelerator.prepare_model(criterion, evaluation_mode=True)
        return self

    def get_iterator(self, dataset: Any, training: bool = False) -> Any:
        if self.fit_arguments_ is None or not has_several_processes(self):
            return super().get_iterator(dataset, training)
        # The epoch plan shards the training set, and all ranks need the same validation scores.
        loader = NeuralNet.get_iterator(self, dataset, training)
        return UnshardedLoader(loader, self.accelerator.device)

    def partial_fit(self, X: Any, y: Any = None, classes: Any = None, **fit_params: Any) -> Self:
        epochs = fit_params.get("epochs")
        self.fit_arguments_ = X, y, self.max_epochs if epochs is None else epochs
        try:
            with torch.inference_mode(False), torch.enable_grad():
                super().partial_fit(X, y, classes, **fit_params)
        finally:
            if self.training_state_ is not None:  # The net keeps neither samples nor labels.
                for name in ("y_", "predicted_class_"):
                    self.training_state_.data_schedule_.__dict__.pop(name, None)
            self.fit_arguments_ = None
            self._release_data()
        return self

    def on_train_begin(self, net: NeuralNet, X: Any = None, y: Any = None, **kwargs: Any) -> None:
        super().on_train_begin(net, X=X, y=y, **kwargs)
        # Built here, not in initialize, so that a warm start obeys a later set_params.
        others = [pair for pair in self.callbacks_ if pair[0] != CALLBACK_NAME]
        listed = (pair for pair in others if isinstance(pair[1], DataScheduleCallback))
        default = CALLBACK_NAME, DataScheduleCallback(self.data_schedule, self.max_passes)
        self._install_schedule_callback(*next(listed, default))

    def on_epoch_begin(self, net: NeuralNet, dataset_train: Any = None, **kwargs: Any) -> None:
        if self.fit_arguments_ is not None:  # skorch passes the training split to no earlier hook.
            arguments, self.fit_arguments_ = self.fit_arguments_, None
            self.training_state_ = self._build_sampler(dataset_train, *arguments)
        super().on_epoch_begin(net, dataset_train=dataset_train, **kwargs)

    def on_epoch_end(self, net: NeuralNet, **kwargs: Any) -> None:
        if self.training_state_.group.size > 1:
            merge_train_losses(self, self.training_state_.epoch)
        super().on_epoch_end(net, **kwargs)

    # A user's net may replace infer or get_loss, so either of them can apply the weights.
    def infer(self, x: Any, **fit_params: Any) -> Any:
        y_pred = super().infer(x, **fit_params)
        if self.training_state_ is not None:
            self._weight_gradient(y_pred)
        return y_pred

    def get_loss(self, y_pred: Any, y_true: Any, *args: Any, **kwargs: Any) -> torch.Tensor:
        sampler = self.training_state_
        if sampler is not None and not sampler.epoch.has_gradient_hook:
            self._weight_gradient(y_pred)
        loss = super().get_loss(y_pred, y_true, *args, **kwargs)
        if sampler is None or sampler.group.size == 1 or not loss.requires_grad:
            return loss
        if loss.ndim or getattr(self.criterion_, "reduction", None) == "none":
            factor = sampler.epoch.shard_factor
            loss.register_hook(lambda gradient: factor * gradient)
            return loss
        is_tuple, y_true = isinstance(y_pred, tuple), to_tensor(y_true, self.device)
        outputs, y_true = self._gather_batch(y_pred if is_tuple else (y_pred,), y_true)
        return super().get_loss(outputs if is_tuple else outputs[0], y_true, *args, **kwargs)

    def __getstate__(self) -> State:
        return {**super().__getstate__(), "fit_arguments_": None}

    def _weight_gradient(self, y_pred: object) -> None:
        if isinstance(outputs := y_pred[0] if isinstance(y_pred, tuple) else y_pred, torch.Tensor):
            self.training_state_.epoch.weight_gradient(outputs)

    def _build_sampler(
        self, dataset: Any, X: object, y: object, epochs: int
    ) -> ScheduledBatchSampler:
        callback = self.schedule_callback_
        options = self.get_params_for("iterator_train")
        batch_size: Any = options.get("batch_size", self.batch_size)
        batch_size = len(dataset) if batch_size == -1 else batch_size
        check_integer(batch_size, "batch_size", 1)
        seed = draw_seed(callback.random_state)
        task, targets, data = describe_dataset(self, dataset, X, y, batch_size)
        clock = build_clock(data.n_rows, epochs, callback.max_passes)
        group = get_process_group(self)
        if group.size > 1:
            check_agreement(group, describe_net(self, X) | {"y": targets, "epochs": epochs})
        schedule = build_schedule(callback.data_schedule)
        spec = SamplerSpec(task, targets, data, schedule, clock, group.broadcast(seed), group)
        sampler = ScheduledBatchSampler.from_spec(spec)
        sampler.start_schedule()
        return sampler
