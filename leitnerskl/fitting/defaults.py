"""Every ``"auto"`` rule. They resolve an estimator's parameters to a `TrainingConfig`."""

import math
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from skorch.callbacks import Callback, GradientNormClipping, LRScheduler

from leitnerskl._checks import is_auto
from leitnerskl._types import State
from leitnerskl.fitting.config import CUSTOM, TrainingConfig
from leitnerskl.fitting.params import FitParams
from leitnerskl.fitting.user_callbacks import needs_validation_set
from leitnerskl.models.inputs import has_embedding
from leitnerskl.models.mlp import MIN_BFLOAT16_INPUTS
from leitnerskl.models.pretrained.adaptation import (
    Freezing,
    get_adaptation,
)
from leitnerskl.models.pretrained.freezing import find_layers, shares_parameters
from leitnerskl.models.pretrained.layers import compute_head_inputs, find_head_layers
from leitnerskl.optim.whitened_adamw import DEFAULT_RANK, WhitenedAdamW
from leitnerskl.training.callback_support import may_stop_early

VALIDATION_FRACTION = 0.1
# Under this many multiplications, a GPU's step is all kernel launches, to which casts add.
MIN_GPU_BFLOAT16_MULTIPLICATIONS = 2**33
# A learning rate that may not decay to zero must be lower, or the fit ends in its noise.
CONSTANT_LR_FACTOR, FINE_TUNING_CONSTANT_LR_FACTOR = 0.15, 0.5
# A small chunk of a stream is not a small data set, and must not be regularized like one.
PARTIAL_FIT_WEIGHT_DECAY = 0.01
# The initial weight decay is the first of these over the root of the effective sample count.
WEIGHT_DECAY, MAX_WEIGHT_DECAY = 7, 2.0
SHRINKAGE_STANDARD_ERRORS, MAX_SHRINKAGE = 0.5, 0.125
SMALL_FIT_BATCH_SIZE, SMALL_FIT_STEPS, SMALL_FIT_EPOCHS, EPOCHS_PER_ROOT_SAMPLE = 64, 32, 14, 0.45
# A fit of the default length is short, so a schedule must leave each epoch this many steps.
MIN_BATCHES = 8
# Below this ratio of class sizes, each batch holds enough of all classes to fit the intercept.
MIN_CALIBRATED_IMBALANCE = 10
NET_LRS = 0.003, 0.05
WHITENED_LR_FACTOR, SAMPLES_PER_RANK = 5 / 3, 16
# Whitening was measured on no larger modules, and did nothing for those that read tokens.
MAX_WHITENED_MATRICES, MAX_WHITENED_WEIGHTS = 8, 10**6
# Fine-tuning. The text model's learning rate is for this hidden size: wider ones need a lower one.
TEXT_LR, TEXT_HIDDEN_SIZE, MAX_TEXT_LR = 2e-4, 384, 1e-3
# That of other backbones; under batch normalization, relative to the weights' standard deviation.
BACKBONE_LR, RELATIVE_BACKBONE_LR = 3e-5, 0.012
# A vision transformer whose lowest layers train too is unstable at `BACKBONE_LR`.
UNFROZEN_BACKBONE_LR = 1e-5
ADAPTER_LR_MULTIPLIER, FROZEN_FRACTION = 5, 1 / 3
# An Adam step changes a logit by up to the head's learning rate times the L1 norm of its input.
LOGIT_STEP, MAX_HEAD_LR = 1.0, 0.03
# Centered features all move the logits, so this over their number suffices.
STANDARDIZED_HEAD_LR = 1.6
# For a head of several layers.
HEAD_LR = 0.002
# In fewer epochs, dropout only costs time.
MIN_EPOCHS_FOR_DROPOUT = 4


class FitContext(NamedTuple):
    """What the rules depend on, besides the model."""

    params: FitParams
    callbacks: list[Callback]
    n_samples: int
    n_effective_samples: int
    device: torch.device
    is_partial_fit: bool
    is_continued: bool
    # The largest class's total weight over the smallest's, or 1 without classes.
    imbalance_ratio: float


def resolve_validation_fraction(params: FitParams, callbacks: list[Callback]) -> float:
    """Return 0 unless the user asked for a validation set, or for something that needs one."""
    is_needed = params.early_stopping or any(map(needs_validation_set, callbacks))
    return params.validation_fraction or (VALIDATION_FRACTION if is_needed else 0)


def resolve_mlp_config(context: FitContext, sizes: list[int], is_sparse: bool) -> TrainingConfig:
    """Resolve the parameters of an MLP whose input, hidden and output layers have `sizes`."""
    params, n_samples = context.params, context.n_samples
    _, *hidden_sizes, n_outputs = sizes
    # Sparse features are looked up, not multiplied, and dense ones must give the same model.
    is_mixed = not is_sparse and not context.is_partial_fit and _gains_from_bfloat16(context, sizes)
    config = TrainingConfig(
        # Adam moves every weight alike, so a larger network moves more per step.
        lr=0.015 * min(1, math.sqrt(256 / max(sum(hidden_sizes), 1))),
        batch_size=_get_batch_size(n_samples),
        max_epochs=_get_max_epochs(n_samples, 36),
        weight_decay=PARTIAL_FIT_WEIGHT_DECAY,
        mixed_precision=is_mixed,
    )
    if context.is_partial_fit:
        return _apply_params(config, context)
    is_imbalanced = context.imbalance_ratio >= MIN_CALIBRATED_IMBALANCE
    config = replace(config, calibrates_intercept=is_imbalanced and params.criterion is None)
    # Words are hardly correlated, and rare ones need Adam's long averages.
    if is_auto(params.optimizer) and not is_sparse:
        # The first layer gains nothing from a higher rank, nor an output layer of few classes
        # from any.
        rank = _get_rank(context)
        output_rank = rank if n_outputs > DEFAULT_RANK // 2 else 0
        ranks = (rank // 2, *[rank] * (len(hidden_sizes) - 1), output_rank)[: len(sizes) - 1]
        # Whitened steps make use of larger batches, unless a low learning rate needs every step.
        if _resolve_auto(params.lr, config.lr) >= config.lr / 2:
            n_seen = n_samples * min(1, params.max_passes or 1)
            config = replace(config, batch_size=32 * min(16, max(1, round(n_seen**0.6 / 26))))
        config = _add_whitening(config, context, {"ranks": ranks, "masked": False})
    config = _apply_params(_add_adaptive_weight_decay(config, context), context)
    if config.optimizer == "whitened_adamw" and _has_default_length(params):
        config = _shorten_small_fit(config, context)
    if config.max_weight_decay is None:
        return config
    # In units of Adam's step, this is the standard error of a gradient over all samples.
    standard_error = math.sqrt(config.batch_size / n_samples)
    shrinkage = min(MAX_SHRINKAGE, SHRINKAGE_STANDARD_ERRORS * standard_error)
    return replace(config, input_shrinkage=shrinkage)


def resolve_net_config(
    context: FitContext, module: torch.nn.Module, head_names: tuple[str, ...] | None
) -> TrainingConfig:
    """Resolve the parameters of a user's module. `head_names` is None unless it is pretrained."""
    if head_names is not None and is_auto(context.params.lr):
        lr = BACKBONE_LR if has_embedding(module) else UNFROZEN_BACKBONE_LR
        config = resolve_backbone_config(context, module, lr, HEAD_LR)
        return replace(config, head_parameter_names=head_names)
    parameters = (each for each in module.parameters() if not torch.nn.parameter.is_lazy(each))
    sizes = [parameter.numel() for parameter in parameters if parameter.ndim > 1]
    config = TrainingConfig(
        # Few weights must each move far.
        lr=float(np.clip(0.5 / math.sqrt(sum(sizes) or 1), *NET_LRS)),
        batch_size=min(128, _get_batch_size(context.n_samples)),
        max_epochs=_get_max_epochs(context.n_samples, 60, 5000),
        weight_decay=0.01,
    )
    is_small = len(sizes) <= MAX_WHITENED_MATRICES and sum(sizes) <= MAX_WHITENED_WEIGHTS
    is_whitened = is_auto(context.params.optimizer) and is_small and not has_embedding(module)
    if is_whitened and not context.is_partial_fit:
        config = _add_whitening(config, context, {"ranks": (_get_rank(context),) * len(sizes)})
        config = _add_adaptive_weight_decay(config, context)
        # With fewer weights than samples, a module cannot memorize them.
        capacity = min(1, sum(sizes) / context.n_samples)
        config = replace(config, weight_decay=capacity * (config.weight_decay or 0))
    return _apply_params(config, context)


def resolve_freezing(
    model: Any,
    embeddings: object,
    n_layers: Any,
    is_pretrained: bool,
    has_new_embeddings: bool = False,
) -> Freezing:
    """Resolve `freeze_embeddings` and `freeze_layers`. Only a pretrained model is frozen."""
    if is_auto(n_layers):
        layers = torch.nn.ModuleList(find_layers(model))
        n_layers = round(FROZEN_FRACTION * len(layers))
        trains_embeddings = has_new_embeddings if is_auto(embeddings) else not embeddings
        can_freeze = is_pretrained and not shares_parameters(layers, n_layers)
        # An adapter's config says which layers it trains.
        n_layers *= can_freeze and not trains_embeddings and not hasattr(model, "peft_config")
    return Freezing(bool(_resolve_auto(embeddings, n_layers)), int(n_layers))


def resolve_text_config(context: FitContext, model: Any, inputs: State) -> TrainingConfig:
    """Resolve the parameters of a text model. `inputs` is any batch for it."""
    hidden_size = model.config.get_text_config().hidden_size
    lr = min(MAX_TEXT_LR, TEXT_LR * (TEXT_HIDDEN_SIZE / hidden_size) ** 1.5)
    if get_adaptation(model).standardizes_features:
        head_lr, min_epochs = STANDARDIZED_HEAD_LR / hidden_size, 2
    else:
        lr, head_lr, min_epochs = lr / 2, _get_head_lr(model, inputs), 4
    config = _resolve_fine_tuning(context, model, lr, head_lr, min_epochs)
    n_epochs = min(config.max_epochs or math.inf, config.max_passes or math.inf)
    return replace(
        config,
        uses_dropout=n_epochs >= MIN_EPOCHS_FOR_DROPOUT,
        # Any callback but skorch's might read a parameter or hook a layer that is skipped.
        skip_unused_tokens=all(type(c).__module__.startswith("skorch.") for c in context.callbacks),
    )


def resolve_backbone_config(
    context: FitContext, module: Any, lr: float, head_lr: float
) -> TrainingConfig:
    """Resolve the parameters of a pretrained image model, or of a pretrained module.

    `lr` applies unless it has batch normalization.
    """
    if not any(isinstance(layer, torch.nn.BatchNorm2d) for layer in module.modules()):
        return _resolve_fine_tuning(context, module, lr, head_lr, min_epochs=3)
    # Batch normalization makes the weights' scale arbitrary, and large steps safe.
    scales = [float(each.detach().std()) for each in module.parameters() if each.ndim > 1]
    lr = RELATIVE_BACKBONE_LR * float(np.nanmedian(scales))
    return _resolve_fine_tuning(context, module, lr, head_lr, min_epochs=4)


def resolve_image_config(context: FitContext, model: Any, inputs: State) -> TrainingConfig:
    """Resolve the parameters of an image model. `inputs` is any batch for it."""
    config = resolve_backbone_config(context, model, BACKBONE_LR, _get_head_lr(model, inputs))
    is_probe = get_adaptation(model).has_probe_head and _has_default_length(context.params)
    return replace(config, max_epochs=1) if is_probe else config


def _get_head_lr(model: Any, inputs: State) -> float:
    if len(find_head_layers(model)) != 1:
        return HEAD_LR
    input_norm = float(compute_head_inputs(model, inputs).abs().sum(dim=-1).mean())
    return min(MAX_HEAD_LR, LOGIT_STEP / input_norm) if input_norm else HEAD_LR


def _resolve_fine_tuning(
    context: FitContext, module: Any, lr: float, head_lr: float, min_epochs: int
) -> TrainingConfig:
    lr *= ADAPTER_LR_MULTIPLIER if hasattr(module, "peft_config") else 1
    config = TrainingConfig(
        lr=lr,
        head_lr_multiplier=head_lr / lr,
        batch_size=int(np.clip(context.n_samples // 48, 16, 32)),
        max_epochs=min(12, max(min_epochs, round(math.sqrt(12_000 / context.n_samples)))),
        lr_schedule="linear_by_rows",
        warmup_fraction=0.05,
        weight_decay=0.01,
        max_gradient_norm=1.0,
        mixed_precision=context.device.type != "cpu" and has_bfloat16(context.device),
        min_batches=8,  # Fine-tuning has few epochs, so each one's steps count for more.
    )
    return _apply_params(config, context, FINE_TUNING_CONSTANT_LR_FACTOR)


def has_bfloat16(device: torch.device) -> bool:
    """Tell whether `device` has bfloat16 instructions."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def _gains_from_bfloat16(context: FitContext, sizes: list[int]) -> bool:
    layers = [shape for shape in pairwise(sizes[:-1]) if shape[0] >= MIN_BFLOAT16_INPUTS]
    batch_size = _get_step_size(context.params) or _get_batch_size(context.n_samples)
    minimum = 0 if context.device.type == "cpu" else MIN_GPU_BFLOAT16_MULTIPLICATIONS
    return batch_size * sum(map(math.prod, layers)) > minimum and has_bfloat16(context.device)


def _apply_params(
    defaults: TrainingConfig, context: FitContext, constant_lr_factor: float = CONSTANT_LR_FACTOR
) -> TrainingConfig:
    """Replace each of `defaults` that the user set, or that one of their callbacks takes over."""
    params, callbacks, is_partial_fit = context.params, context.callbacks, context.is_partial_fit
    lr_schedule = _resolve_auto(params.lr_schedule, defaults.lr_schedule)
    has_scheduler = any(isinstance(callback, LRScheduler) for callback in callbacks)
    if is_partial_fit or has_scheduler or lr_schedule == "constant":
        lr_schedule = None
    max_epochs = params.max_epochs or (None if params.max_passes else defaults.max_epochs)
    # The most that can remain of the decay when the fit ends.
    remaining = 1.0 if not lr_schedule or may_stop_early(callbacks) else 0.0
    if params.early_stopping and not remaining:
        remaining = 1 - (params.patience + 1) / min(
            max_epochs or math.inf, params.max_passes or math.inf
        )
    lr = defaults.lr * constant_lr_factor / max(remaining, constant_lr_factor)

    is_adamw = params.optimizer in ("auto", "adamw", torch.optim.AdamW, WhitenedAdamW)
    weight_decay = defaults.weight_decay if is_adamw else None
    has_clipping = any(isinstance(callback, GradientNormClipping) for callback in callbacks)
    optimizer = _resolve_auto(params.optimizer, defaults.optimizer)
    config = replace(
        defaults,
        lr=float(_resolve_auto(params.lr, lr)),
        batch_size=_get_step_size(params) or defaults.batch_size,
        max_epochs=max_epochs and int(max_epochs),
        max_passes=params.max_passes and float(params.max_passes),
        lr_schedule=CUSTOM if callable(lr_schedule) else lr_schedule,
        optimizer=CUSTOM if callable(optimizer) else optimizer,
        optimizer_options={"momentum": 0.9} if optimizer == "sgd" else defaults.optimizer_options,
        weight_decay=weight_decay if is_auto(params.weight_decay) else float(params.weight_decay),
        max_weight_decay=defaults.max_weight_decay
        if is_adamw and is_auto(params.weight_decay)
        else None,
        max_gradient_norm=None if has_clipping else defaults.max_gradient_norm,
        mixed_precision=bool(_resolve_auto(params.mixed_precision, defaults.mixed_precision)),
        min_batches=MIN_BATCHES if _has_default_length(params) else defaults.min_batches,
        validates_with_criterion=params.criterion is not None,
        freezes_statistics=True,
        patience=int(params.patience) if params.early_stopping and not is_partial_fit else None,
    )
    return replace(config, max_epochs=1, max_passes=None) if is_partial_fit else config


def _add_whitening(
    config: TrainingConfig, context: FitContext, options: dict[str, Any]
) -> TrainingConfig:
    """Switch to `WhitenedAdamW`, which takes a higher learning rate and needs fewer epochs."""
    return replace(
        config,
        optimizer="whitened_adamw",
        optimizer_options=options,
        lr=WHITENED_LR_FACTOR * config.lr,
        max_epochs=_get_max_epochs(context.n_samples, 22),
    )


def _add_adaptive_weight_decay(config: TrainingConfig, context: FitContext) -> TrainingConfig:
    """Switch to a weight decay that follows the memorization."""
    params, epochs = context.params, config.max_epochs or 1
    # Smaller batches mean more steps, so each must do less.
    batch_ratio = min(1, (_get_step_size(params) or math.inf) / config.batch_size)
    # A shorter fit has less time to overfit.
    length_ratio = min(epochs, params.max_epochs or epochs, params.max_passes or epochs) / epochs
    # Weight decay acts at each step, and large data has more steps and less need of it.
    weight_decay = min(1, WEIGHT_DECAY / math.sqrt(context.n_effective_samples or 1))
    return replace(
        config,
        lr=math.sqrt(batch_ratio) * config.lr,
        weight_decay=weight_decay * math.sqrt(batch_ratio * max(length_ratio, 1 / 4)),
        max_weight_decay=MAX_WEIGHT_DECAY,
    )


def _shorten_small_fit(config: TrainingConfig, context: FitContext) -> TrainingConfig:
    """On a few hundred samples, time is the number of steps, and further ones only memorize."""
    params, n_samples = context.params, context.n_samples
    if not is_auto(params.batch_size) or not config.lr_schedule or params.early_stopping:
        return config
    batch_size = min(max(config.batch_size, SMALL_FIT_BATCH_SIZE), max(2, math.ceil(n_samples / 2)))
    n_epochs = SMALL_FIT_STEPS / math.ceil(n_samples / batch_size)
    limit = round(max(n_epochs, SMALL_FIT_EPOCHS, EPOCHS_PER_ROOT_SAMPLE * math.sqrt(n_samples)))
    return replace(
        config,
        batch_size=batch_size,
        max_epochs=min(limit, config.max_epochs or limit),
    )


def _has_default_length(params: FitParams) -> bool:
    return params.max_epochs is None and params.max_passes is None


def _get_step_size(params: FitParams) -> int:
    """Return the samples in a step that the user asked for, or 0."""
    return int(_resolve_auto(params.batch_size, 0)) * int(params.gradient_accumulation_steps)


def _get_batch_size(n_samples: int) -> int:
    return int(min(512, max(32, 2 ** round(math.log2(1.4 * math.sqrt(n_samples))))))


def _get_max_epochs(n_samples: int, limit: int, factor: float = 3000) -> int:
    return round(max(2, min(limit, factor / math.sqrt(n_samples))))


def _get_rank(context: FitContext) -> int:
    """With few samples, the leading directions are the signal, and the others are noise."""
    return min(DEFAULT_RANK, context.n_effective_samples // SAMPLES_PER_RANK)


def _resolve_auto(value: Any, default: Any) -> Any:
    return default if is_auto(value) else value
