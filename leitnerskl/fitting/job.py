"""One call of fit or partial_fit: building its skorch net, and running it."""

import sys
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import torch
from skorch.callbacks import Callback, GradientNormClipping, PrintLog
from skorch.helper import predefined_split

from leitnerskl._types import State
from leitnerskl.callbacks.calibration import InterceptCalibration
from leitnerskl.callbacks.divergence import DivergenceCheck
from leitnerskl.callbacks.early_stopping import CycleEarlyStopping
from leitnerskl.callbacks.gradients import FusedAdamCheck, GradientMaskCheck
from leitnerskl.callbacks.lookup import LookupTraining
from leitnerskl.callbacks.lr_schedule import LRSchedule
from leitnerskl.callbacks.metrics import EpochMetrics, ValidationScore
from leitnerskl.callbacks.progress_bar import ProgressBar
from leitnerskl.callbacks.shrinkage import InputShrinkage
from leitnerskl.callbacks.weight_decay import AdaptiveWeightDecay
from leitnerskl.checkpoint.callback import CheckpointCallback
from leitnerskl.data.samples import SampleSet
from leitnerskl.data.sources import Preprocessor
from leitnerskl.fitting.config import CUSTOM, TrainingConfig
from leitnerskl.fitting.continuation import Continuation
from leitnerskl.fitting.params import FitParams
from leitnerskl.fitting.user_callbacks import silence_callbacks
from leitnerskl.integrations.masking import DataScheduleCallback
from leitnerskl.models.mlp import MLP
from leitnerskl.models.module_copy import copy_modules
from leitnerskl.optim.factory import FUSED_OPTIMIZERS, OPTIMIZERS, build_optimizer
from leitnerskl.sampling.arguments import SamplerSpec
from leitnerskl.sampling.distributed import ProcessGroup
from leitnerskl.sampling.sampler import ScheduledBatchSampler
from leitnerskl.schedules.clock import Clock
from leitnerskl.schedules.registry import build_schedule
from leitnerskl.tasks.base import Task
from leitnerskl.training.callback_support import may_stop_early, to_builtin
from leitnerskl.training.devices import explain_out_of_memory
from leitnerskl.training.net import ScheduledNet


class Model(NamedTuple):
    module: torch.nn.Module
    preprocessor: Preprocessor


@dataclass(frozen=True, kw_only=True)
class TrainingJob:
    """All that one call trains with. `params` supplies the objects that `config` cannot hold."""

    params: FitParams
    config: TrainingConfig
    task: Task
    model: Model
    training: SampleSet
    validation: SampleSet | None
    callbacks: dict[str, Callback]
    continuation: Continuation
    # The records of the calls that this one continues.
    history: list[State]
    device: torch.device
    group: ProcessGroup
    seed: int
    is_partial_fit: bool
    reporter: Callback | None = None
    checkpoint: CheckpointCallback | None = None

    def with_model(self, model: Model) -> Self:
        """Return this job for `model`, with the samples as its preprocessor transforms them."""
        training, validation = transform_samples(model, self.training, self.validation)
        return replace(self, model=model, training=training, validation=validation)

    def run(self) -> tuple[ScheduledNet, ScheduledBatchSampler]:
        """Train, and return the net and its sampler."""
        with ExitStack() as stack:
            n_micro_batches = self.params.gradient_accumulation_steps
            stack.enter_context(explain_out_of_memory(self.config.batch_size, n_micro_batches))
            # The caller's autocast would cache its casts of the weights for the whole fit.
            stack.enter_context(torch.autocast(self.device.type, enabled=False))
            has_bar = self.params.verbose and self.group.is_main
            bar = stack.enter_context(closing(ProgressBar())) if has_bar else None
            net = self._build_net(self._build_callbacks(bar))
            sampler = self._build_sampler()
            net.run_training(self.training, sampler, DataScheduleCallback().initialize())
        net.train_split = net.autocast_dtype = None  # A pickle predicts in full precision too.
        net.module_.eval().zero_grad()
        for record in net.history[-sampler.clock.epochs_done :]:
            del record["batches"]
            record.update(to_builtin(record))
        return net, sampler

    def _get_optimizer_factory(self) -> Any:
        name = self.config.optimizer
        return self.params.optimizer if name == CUSTOM else OPTIMIZERS[name]

    def _build_net(self, callbacks: list[tuple[str, Callback]]) -> ScheduledNet:
        config = self.config
        optimizer = partial(
            build_optimizer,
            factory=self._get_optimizer_factory(),
            options=config.optimizer_options,
            weight_decay=config.weight_decay,
            head_parameters=[
                *map(self.model.module.get_parameter, config.head_parameter_names or ())
            ],
            head_lr_multiplier=config.head_lr_multiplier,
        )
        net = build_net(
            self.model,
            self.task,
            self.device,
            criterion=copy_modules(self.params.criterion),
            optimizer=optimizer,
            callbacks=callbacks,
            lr=config.lr,
            batch_size=config.batch_size,
            max_epochs=config.max_epochs or sys.maxsize,
            train_split=None if self.validation is None else predefined_split(self.validation),
            verbose=any(isinstance(callback, PrintLog) for _, callback in callbacks),
        )
        net.autocast_dtype = torch.bfloat16 if config.mixed_precision else None
        net.freezes_statistics = config.freezes_statistics
        net.is_partial_fit = self.is_partial_fit
        net.num_workers = self.params.num_workers
        net.gradient_accumulation_steps = int(self.params.gradient_accumulation_steps)
        net.history.extend(self.history)
        self.continuation.restore_criterion(net.criterion_)
        if self.is_partial_fit:
            self.continuation.restore_optimizer(net)
        return net

    def _build_callbacks(self, bar: ProgressBar | None) -> list[tuple[str, Callback]]:
        """Return the callbacks in order. Checkpoints store their state under these names."""
        config = self.config
        metrics = EpochMetrics(config.validates_with_criterion)
        before: dict[str, Callback] = {"divergence": DivergenceCheck(), "metrics": metrics}
        after: dict[str, Callback | None] = {}
        if (name := config.lr_schedule) is not None:
            lr_schedule: Any = self.params.lr_schedule if name == CUSTOM else name
            before["lr_schedule"] = LRSchedule(lr_schedule, config.warmup_fraction)
        has_score = self.validation is not None and self.params.scoring != "loss"
        if has_score:
            before["score"] = ValidationScore(self.params.scoring)
        if config.patience is not None:
            monitor = "valid_score" if has_score else "valid_loss"
            before["early_stopping"] = CycleEarlyStopping(config.patience, monitor)
        if config.max_gradient_norm is not None:
            before["clipping"] = GradientNormClipping(config.max_gradient_norm)
        if config.max_weight_decay is not None:
            before["weight_decay"] = AdaptiveWeightDecay(
                config.max_weight_decay, config.constant_decay_passes
            )
        if isinstance(module := self.model.module, MLP) and module.lookup is not None:
            before["lookup"] = LookupTraining()
        if config.input_shrinkage:
            before["shrinkage"] = InputShrinkage(
                config.input_shrinkage, config.shrinkage_follows_epochs
            )
        packages = {type(each).__module__.partition(".")[0] for each in self.callbacks.values()}
        if config.optimizer_options.get("masked") is False and packages - {"skorch", "leitnerskl"}:
            before["unmasked_gradients"] = after["masked_gradients"] = GradientMaskCheck()
        if self._get_optimizer_factory() in FUSED_OPTIMIZERS:
            after["fused_adam"] = FusedAdamCheck()
        if config.calibrates_intercept:
            after["calibration"] = InterceptCalibration()
        after |= {"reporter": self.reporter, "checkpoint": self.checkpoint, "progress_bar": bar}
        first, last = (
            [(f"leitnerskl_{name}", each) for name, each in group.items() if each is not None]
            for group in (before, after)
        )
        listed = self.callbacks if self.group.is_main else silence_callbacks(self.callbacks)
        return [*first, *listed.items(), *last]

    def _build_sampler(self) -> ScheduledBatchSampler:
        config, samples = self.config, self.training
        data = self.task.describe_samples(
            samples.y,
            samples.get_features,
            config.batch_size,
            difficulty=samples.difficulty,
            may_stop_early=config.patience is not None or may_stop_early(self.callbacks.values()),
            weight=samples.weight,
            is_text=samples.source.is_text,
            min_batches=config.min_batches,
            leniency=config.leniency,
            teacher_transformer=samples.source.build_teacher_transformer(),
        )
        # The samples of a stream do not return, so there is nothing to schedule.
        schedule = build_schedule(None if self.is_partial_fit else self.params.data_schedule)
        clock = Clock(data.n_rows, config.max_epochs, config.max_passes)
        spec = SamplerSpec(
            self.task, samples.y, data, schedule, clock, self.seed, self.group, samples.lengths
        )
        sampler = ScheduledBatchSampler.from_spec(spec)
        # A resumed fit restores the schedule, so it skips ``start``, which may train a teacher.
        if self.checkpoint is None or self.checkpoint.saved is None:
            sampler.start_schedule()
        return sampler


def transform_samples(
    model: Model, training: SampleSet, validation: SampleSet | None
) -> tuple[SampleSet, SampleSet | None]:
    transform, source = model.preprocessor.transform, training.source
    training = replace(training, source=transform(source.X))
    if validation is None:
        return training, None
    source = training.source if validation.source is source else transform(validation.source.X)
    return training, replace(validation, source=source)


def build_net(model: Model, task: Task, device: torch.device, **options: Any) -> ScheduledNet:
    """Return an initialized net, which can only predict unless `options` give an optimizer."""
    options = {"optimizer": None, "verbose": 0, "device": device, **options}
    if options.get("criterion") is None:
        options["criterion"] = task.build_criterion()
    net = ScheduledNet(model.module, task=task, preprocessor=model.preprocessor, **options)
    return net.initialize()
