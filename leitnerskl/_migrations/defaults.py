"""What ``"auto"`` meant in release 0.5, frozen. Its checkpoints store no resolved config."""

import math
from typing import Any

import numpy as np
import torch

from leitnerskl._checks import is_auto
from leitnerskl._types import State


def resolve_released_config(job: Any, saved: State, is_wide_sparse: bool) -> State:
    """Return the config with which release 0.5 began `job`, whose checkpoint is `saved`."""
    params, n, module = job.params, len(job.training), job.model.module
    config = vars(job.config) | {
        "max_weight_decay": None,
        "input_shrinkage": 0.0,
        "head_parameter_names": None,
        "optimizer_options": {},
        "max_passes": params.max_passes and float(params.max_passes),
    }
    batch_size = int(min(512, max(32, 2 ** round(math.log2(1.4 * math.sqrt(n))))))
    length = min(60, 5000 / math.sqrt(n))
    epochs, lr_factor, lr_schedule = round(max(2, length)), 0.15, "linear"
    is_adaptive = is_whitened = False
    feature_factor = None

    if hasattr(params, "hidden_layer_sizes"):
        biases = [values for name, values in saved["weights"].items() if "module.bias_" in name]
        lr = 0.015 * min(1, math.sqrt(256 / max(sum(map(len, biases[:-1])), 1)))
        is_adaptive = is_auto(params.optimizer)
        if is_whitened := is_adaptive and not is_wide_sparse:
            if is_auto(params.lr) or float(params.lr) >= lr / 2:
                batch_size = 32 * min(16, max(1, round(n**0.6 / 42)))
            lr *= float(np.interp(n, (3000, 10_000), (1, 5 / 3)))
            min_factor = np.interp(n, (500, 1500), (1, 0.6))
            feature_factor = float(np.clip((params.n_features_in_ / 50) ** 0.25, min_factor, 2))
    elif hasattr(params, "module"):
        sizes = [parameter.numel() for parameter in module.parameters() if parameter.ndim > 1]
        embeddings = torch.nn.Embedding, torch.nn.EmbeddingBag
        has_embedding = any(isinstance(layer, embeddings) for layer in module.modules())
        is_small = len(sizes) <= 8 and sum(sizes) <= 10**6 and not has_embedding
        is_adaptive = is_whitened = is_auto(params.optimizer) and is_small
        lr, batch_size = 0.003 * (2 if is_whitened else 1), min(128, batch_size)
    else:
        lr = min(1e-3, 1e-4 * (384 / module.config.get_text_config().hidden_size) ** 1.5)
        batch_size, epochs = 32 if n >= 1000 else 16, min(12, max(4, round(2000 / n)))
        lr_factor, lr_schedule = 0.5, "linear_by_rows"
        freezing = {
            "freeze_embeddings": params.freeze_embeddings,
            "freeze_layers": params.freeze_layers,
        }
        config |= {name: 0 if is_auto(value) else value for name, value in freezing.items()}
        groups = saved["optimizer"]["param_groups"] if saved["optimizer"] else [{"lr": 0}]
        config["head_lr_multiplier"] = groups[-1]["lr"] / groups[0]["lr"] if groups[0]["lr"] else 50
        config |= {"skip_unused_tokens": True, "uses_dropout": True, "min_batches": 16}

    # A constant weight decay, like the optimizer's other options, is in the saved groups.
    if is_adaptive:
        is_few = is_whitened and n < 1000
        epochs = 22 if is_few else round(max(2, 0.6 * length))
        ratio = 1 if is_auto(params.batch_size) else min(1, int(params.batch_size) / batch_size)
        fraction = min(epochs, params.max_epochs or epochs, params.max_passes or epochs) / epochs
        limit = float(np.interp(n, (250, 750, 3000), (1, 0.45, 0.2)))
        weight_decay = min(limit, 25 * batch_size / n) * math.sqrt(ratio * max(fraction, 0.25))
        weight_decay = min(1.0, feature_factor * weight_decay) if feature_factor else weight_decay
        lr *= math.sqrt(ratio)
        if is_auto(params.weight_decay):
            config |= {"weight_decay": weight_decay, "max_weight_decay": 2.0 if is_few else 1.2}
    if is_auto(params.optimizer):
        config["optimizer"] = "whitened_adamw" if is_whitened else "adamw"
    if is_auto(params.lr_schedule) and config["lr_schedule"]:
        config["lr_schedule"] = lr_schedule
    if is_auto(params.lr):
        may_stop = params.early_stopping or any(
            hasattr(callback, "misses_") or getattr(callback, "load_best", False)
            for callback in job.callbacks.values()
        )
        config["lr"] = lr * (1 if config["lr_schedule"] and not may_stop else lr_factor)
    if is_auto(params.batch_size):
        config["batch_size"] = batch_size
    if params.max_epochs is None and params.max_passes is None:
        config["max_epochs"] = epochs
    return config
