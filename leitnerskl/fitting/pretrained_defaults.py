"""The ``"auto"`` rules for fine-tuning a pretrained model."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from leitnerskl._checks import is_auto
from leitnerskl._types import State
from leitnerskl.fitting.config import TrainingConfig
from leitnerskl.fitting.defaults import FitContext, apply_params, has_bfloat16, resolve_auto
from leitnerskl.models.inputs import has_embedding
from leitnerskl.models.pretrained.adaptation import (
    Freezing,
    get_adaptation,
)
from leitnerskl.models.pretrained.freezing import find_layers, shares_parameters
from leitnerskl.models.pretrained.layers import compute_head_inputs, find_head_layers

# Without a decay, `lr="auto"` is multiplied by this.
CONSTANT_LR_FACTOR = 0.5
# A text model's `lr = TEXT_LR * (TEXT_HIDDEN_SIZE / hidden_size) ** 1.5`.
TEXT_LR, TEXT_HIDDEN_SIZE, MAX_TEXT_LR = 2e-4, 384, 1e-3
# Under batch normalization, `lr = RELATIVE_BACKBONE_LR * std(weights)` replaces `BACKBONE_LR`.
BACKBONE_LR, RELATIVE_BACKBONE_LR = 3e-5, 0.012
# A vision transformer whose lowest layers train too is unstable at `BACKBONE_LR`.
UNFROZEN_BACKBONE_LR = 1e-5
ADAPTER_LR_MULTIPLIER, FROZEN_FRACTION = 5, 1 / 3
# An Adam step changes a logit by up to the head's learning rate times the L1 norm of its input.
LOGIT_STEP, MAX_HEAD_LR = 1.0, 0.03
# On standardized features, the head's `lr = STANDARDIZED_HEAD_LR / hidden_size`.
STANDARDIZED_HEAD_LR = 1.6
# The learning rate of a head of several layers.
HEAD_LR = 0.002
# In fewer epochs, dropout only costs time.
MIN_EPOCHS_FOR_DROPOUT = 4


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
    return Freezing(bool(resolve_auto(embeddings, n_layers)), int(n_layers))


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


def resolve_pretrained_net_config(
    context: FitContext, module: torch.nn.Module, head_names: tuple[str, ...]
) -> TrainingConfig:
    """Resolve the parameters of a user's module that holds a pretrained backbone."""
    lr = BACKBONE_LR if has_embedding(module) else UNFROZEN_BACKBONE_LR
    config = _resolve_backbone_config(context, module, lr, HEAD_LR)
    return replace(config, head_parameter_names=head_names)


def _resolve_backbone_config(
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
    config = _resolve_backbone_config(context, model, BACKBONE_LR, _get_head_lr(model, inputs))
    params = context.params
    is_probe = get_adaptation(model).has_probe_head and not (params.max_epochs or params.max_passes)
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
        batch_size=int(np.clip(len(context.samples) // 48, 16, 32)),
        max_epochs=min(12, max(min_epochs, round(math.sqrt(12_000 / len(context.samples))))),
        lr_schedule="linear_by_rows",
        warmup_fraction=0.05,
        weight_decay=0.01,
        max_gradient_norm=1.0,
        mixed_precision=context.device.type != "cpu" and has_bfloat16(context.device),
        min_batches=8,  # Fine-tuning has few epochs, so each one's steps count for more.
    )
    return apply_params(config, context, CONSTANT_LR_FACTOR)
