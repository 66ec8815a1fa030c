"""The ``"auto"`` rules for a model that trains from scratch, and applying the user's parameters."""

import math
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from skorch.callbacks import Callback, GradientNormClipping, LRScheduler

from leitnerskl._checks import is_auto
from leitnerskl.data.samples import SampleSet
from leitnerskl.fitting.config import CUSTOM, TrainingConfig
from leitnerskl.fitting.noise import estimate_noise
from leitnerskl.fitting.params import FitParams
from leitnerskl.fitting.user_callbacks import needs_validation_set
from leitnerskl.models.inputs import has_embedding
from leitnerskl.models.mlp import MIN_BFLOAT16_INPUTS, MLP
from leitnerskl.optim.factory import OPTIMIZERS, WHITENED
from leitnerskl.optim.whitened_adamw import DEFAULT_RANK
from leitnerskl.schedules.leitner import LeitnerSchedule, get_default_leniency
from leitnerskl.tasks.base import Task
from leitnerskl.training.callback_support import to_builtin


class PowerLaw(NamedTuple):
    """``coefficient * x ** exponent``, up to `maximum`."""

    coefficient: float
    exponent: float
    maximum: float = math.inf

    def __call__(self, x: float) -> float:
        return min(self.maximum, self.coefficient * x**self.exponent)


# `max_passes = PASSES(n_samples)`, and `batch_size = BATCH_SIZE(n_samples)`.
MLP_PASSES, MLP_BATCH_SIZE = PowerLaw(35, -0.25), PowerLaw(6.5, 0.4)
NET_PASSES, NET_BATCH_SIZE = PowerLaw(70, -0.25), PowerLaw(3, 0.4, 128)
# Leitner skips most of a dominant class, so those two rules count at most
# `max(MAX_SAMPLES_PER_EFFECTIVE_SAMPLE * n_effective_samples, MIN_UNDERSAMPLED_SIZE)` samples.
MAX_SAMPLES_PER_EFFECTIVE_SAMPLE, MIN_UNDERSAMPLED_SIZE = 20, 100_000
# `lr = MLP_LR(n_hidden_units)`, or `lr = max(MIN_NET_LR, NET_LR(n_weights))`.
MLP_LR, NET_LR, MIN_NET_LR = PowerLaw(0.4, -0.5, 0.025), PowerLaw(0.8, -0.5, 0.08), 0.003
# Adam's decay rates. A fit of a few dozen steps needs short averages.
MLP_BETAS = 0.5, 0.9
# `weight_decay = max(WIDTH_DECAY(n_inputs / m), NOISE_DECAY(noise**2 / m))`.
# m is `n_effective_samples`.
WIDTH_DECAY, NOISE_DECAY = PowerLaw(2, 0.5, 8), PowerLaw(250, 1)
# `weight_decay = NET_DECAY(m) * min(1, n_weights / n_samples)`.
NET_DECAY = PowerLaw(7, -0.5, 1)
# Memorization raises the weight decay up to this.
MAX_WEIGHT_DECAY = 2.0
# `input_shrinkage = SHRINKAGE(noise / sqrt(n_outputs / 2)) * sqrt(batch_size / n_samples)`.
SHRINKAGE = PowerLaw(0.75, 0.5)
# `rank = m // SAMPLES_PER_RANK`: with few samples, the gradient's leading directions are signal.
SAMPLES_PER_RANK = 16
# Under a budget of passes skipping saves no time, so Leitner skips only where that gains accuracy.
BUDGET_LENIENCY = 0.25
# Without a decay, `lr="auto"` is multiplied by this, or the fit would end in its noise.
CONSTANT_LR_FACTOR = 0.15
# A small chunk of a stream is not a small data set, and must not be regularized like one.
PARTIAL_FIT_WEIGHT_DECAY = 0.01
# Below this ratio of class sizes, each batch holds enough of all classes to fit the intercept.
MIN_CALIBRATED_IMBALANCE = 10
# Under this many multiplications, a GPU's step is all kernel launches, to which casts add.
MIN_GPU_BFLOAT16_MULTIPLICATIONS = 2**33
VALIDATION_FRACTION = 0.1
ADAMS = "adam", "adamw", WHITENED


class FitContext(NamedTuple):
    """What the rules depend on, besides the model."""

    params: FitParams
    callbacks: list[Callback]
    task: Task
    samples: SampleSet
    device: torch.device
    is_partial_fit: bool
    is_continued: bool


def resolve_validation_fraction(params: FitParams, callbacks: list[Callback]) -> float:
    """Return 0 unless the user asked for a validation set, or for something that needs one."""
    is_needed = params.early_stopping or any(map(needs_validation_set, callbacks))
    return params.validation_fraction or (VALIDATION_FRACTION if is_needed else 0)


def resolve_mlp_config(context: FitContext, module: MLP) -> TrainingConfig:
    """Resolve the parameters of an MLP."""
    task, samples, params = context.task, context.samples, context.params
    sizes = [len(module.layers[0][0]), *(len(bias) for _, bias in module.layers)]
    _, *hidden_sizes, n_outputs = sizes
    effective_count = task.count_effective_samples(samples.y)
    n_effective = max(1, effective_count)
    config = _resolve_size(context, n_effective, MLP_PASSES, MLP_BATCH_SIZE)
    config = replace(config, lr=MLP_LR(sum(hidden_sizes) or 1))
    if context.is_partial_fit:
        return apply_params(config, context)

    batch_size = _get_step_size(params) or config.batch_size
    # Sparse features are looked up, not multiplied. Rare words need Adam's long averages.
    if module.encoder.dense_columns is None:
        # An output layer of few classes has nothing to whiten.
        rank = _get_rank(n_effective)
        output_rank = rank if n_outputs > DEFAULT_RANK // 2 else 0
        ranks = (rank // 2, *[rank] * (len(hidden_sizes) - 1), output_rank)[: len(sizes) - 1]
        config = replace(
            config,
            optimizer=WHITENED,
            optimizer_options={"ranks": ranks, "masked": False, "betas": MLP_BETAS},
            mixed_precision=_gains_from_bfloat16(context.device, batch_size, sizes),
        )
    noise, n_inputs = estimate_noise(module.encoder, samples, task, effective_count)
    # In units of Adam's step, this is the standard error of a gradient over all samples.
    standard_error = math.sqrt(min(1, batch_size / len(samples)))
    imbalance = task.compute_imbalance_ratio(samples.y, samples.weight)
    config = replace(
        config,
        noise=noise,
        weight_decay=max(WIDTH_DECAY(n_inputs / n_effective), NOISE_DECAY(noise**2 / n_effective)),
        max_weight_decay=MAX_WEIGHT_DECAY,
        constant_decay_passes=config.max_passes or 0,
        input_shrinkage=SHRINKAGE(noise / math.sqrt(max(1, n_outputs / 2))) * standard_error,
        calibrates_intercept=imbalance >= MIN_CALIBRATED_IMBALANCE and params.criterion is None,
    )
    return apply_params(config, context)


def resolve_net_config(context: FitContext, module: torch.nn.Module) -> TrainingConfig:
    """Resolve the parameters of a user's module that is not pretrained."""
    parameters = (each for each in module.parameters() if not torch.nn.parameter.is_lazy(each))
    sizes = [parameter.numel() for parameter in parameters if parameter.ndim > 1]
    n_effective = max(1, context.task.count_effective_samples(context.samples.y))
    config = _resolve_size(context, n_effective, NET_PASSES, NET_BATCH_SIZE)
    config = replace(config, lr=max(MIN_NET_LR, NET_LR(sum(sizes) or 1)))
    # Whitening does nothing for a module that reads tokens.
    if not has_embedding(module) and not context.is_partial_fit:
        # With fewer weights than samples, a module cannot memorize them.
        capacity = min(1, sum(sizes) / len(context.samples))
        config = replace(
            config,
            optimizer=WHITENED,
            optimizer_options={"ranks": (_get_rank(n_effective),) * len(sizes)},
            weight_decay=capacity * NET_DECAY(n_effective),
            max_weight_decay=MAX_WEIGHT_DECAY,
        )
    return apply_params(config, context)


def apply_params(
    defaults: TrainingConfig, context: FitContext, constant_lr_factor: float = CONSTANT_LR_FACTOR
) -> TrainingConfig:
    """Replace each of `defaults` that the user set, or that one of their callbacks takes over."""
    params, callbacks, is_partial_fit = context.params, context.callbacks, context.is_partial_fit
    lr_schedule = resolve_auto(params.lr_schedule, defaults.lr_schedule)
    has_scheduler = any(isinstance(callback, LRScheduler) for callback in callbacks)
    if is_partial_fit or has_scheduler or lr_schedule == "constant":
        lr_schedule = None
    limits = params if params.max_epochs or params.max_passes else defaults
    optimizer = resolve_auto(params.optimizer, defaults.optimizer)
    optimizer = next((name for name in ADAMS if OPTIMIZERS[name] is optimizer), optimizer)
    options = defaults.optimizer_options if optimizer == defaults.optimizer else {}
    # Other optimizers add the decay to the gradient, which is on another scale.
    has_default_decay = is_auto(params.weight_decay) and optimizer in ("adamw", WHITENED)
    weight_decay = defaults.weight_decay if has_default_decay else None
    has_clipping = any(isinstance(callback, GradientNormClipping) for callback in callbacks)
    config = replace(
        defaults,
        lr=float(resolve_auto(params.lr, defaults.lr * (1 if lr_schedule else constant_lr_factor))),
        batch_size=_get_step_size(params) or defaults.batch_size,
        max_epochs=limits.max_epochs and int(limits.max_epochs),
        max_passes=limits.max_passes and float(limits.max_passes),
        lr_schedule=CUSTOM if callable(lr_schedule) else lr_schedule,
        optimizer=CUSTOM if callable(optimizer) else optimizer,
        optimizer_options={"momentum": 0.9} if optimizer == "sgd" else options,
        weight_decay=weight_decay if is_auto(params.weight_decay) else float(params.weight_decay),
        max_weight_decay=defaults.max_weight_decay if has_default_decay else None,
        # The lasso's threshold is in units of Adam's step.
        input_shrinkage=defaults.input_shrinkage if optimizer in ADAMS else 0.0,
        max_gradient_norm=None if has_clipping else defaults.max_gradient_norm,
        mixed_precision=bool(resolve_auto(params.mixed_precision, defaults.mixed_precision)),
        validates_with_criterion=params.criterion is not None,
        freezes_statistics=True,
        patience=int(params.patience) if params.early_stopping and not is_partial_fit else None,
    )
    if is_partial_fit:
        config = replace(config, max_epochs=1, max_passes=None)
    return _resolve_schedule(config, context)


def has_bfloat16(device: torch.device) -> bool:
    """Tell whether `device` has bfloat16 instructions."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def resolve_auto(value: Any, default: Any) -> Any:
    return default if is_auto(value) else value


def _resolve_size(
    context: FitContext, n_effective: int, passes: PowerLaw, batch_size: PowerLaw
) -> TrainingConfig:
    """Return a config with the default budget and batch size, whose `lr` is still to be set."""
    size = n_samples = len(context.samples)
    if context.task.has_classes:
        limit = max(MAX_SAMPLES_PER_EFFECTIVE_SAMPLE * n_effective, MIN_UNDERSAMPLED_SIZE)
        size = min(n_samples, limit)
    return TrainingConfig(
        lr=0.0,
        batch_size=round(batch_size(size)),
        max_epochs=None,
        max_passes=float(f"{max(1, passes(size)) * size / n_samples:.3g}"),
        weight_decay=PARTIAL_FIT_WEIGHT_DECAY,
        leniency=BUDGET_LENIENCY if context.task.has_classes else 0.0,
    )


def _resolve_schedule(config: TrainingConfig, context: FitContext) -> TrainingConfig:
    """Resolve Leitner's parameters. A `leniency` in `config` is for a budget of passes alone."""
    leniency, min_batches = config.leniency, config.min_batches
    if leniency is None or config.max_epochs:
        leniency = get_default_leniency(context.task.has_classes)
    if isinstance(schedule := context.params.data_schedule, LeitnerSchedule):
        leniency = resolve_auto(schedule.leniency, leniency)
        min_batches = resolve_auto(schedule.min_batches, min_batches)
    return replace(config, leniency=to_builtin(leniency), min_batches=to_builtin(min_batches))


def _gains_from_bfloat16(device: torch.device, batch_size: int, sizes: list[int]) -> bool:
    layers = [shape for shape in pairwise(sizes[:-1]) if shape[0] >= MIN_BFLOAT16_INPUTS]
    minimum = 0 if device.type == "cpu" else MIN_GPU_BFLOAT16_MULTIPLICATIONS
    return batch_size * sum(map(math.prod, layers)) > minimum and has_bfloat16(device)


def _get_step_size(params: FitParams) -> int:
    """Return the samples in a step that the user asked for, or 0."""
    return int(resolve_auto(params.batch_size, 0)) * int(params.gradient_accumulation_steps)


def _get_rank(n_effective_samples: int) -> int:
    return min(DEFAULT_RANK, n_effective_samples // SAMPLES_PER_RANK)
