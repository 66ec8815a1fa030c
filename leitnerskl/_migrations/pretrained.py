"""Release 0.6 described a pretrained model by flags on its Hugging Face config."""

from typing import Any

import torch

from leitnerskl._types import State

# Each flag's field of `Adaptation`, in the order in which that release set them.
FLAGS = {
    "has_mean_pooling_layer": "has_pooling_layer",
    "has_standardized_features": "standardizes_features",
    "has_probe_head": "has_probe_head",
    "fully_trained_modules": "fully_trained_modules",
}


def pop_released_flags(config: Any) -> State:
    """Remove the flags from `config`, and return them as fields of `Adaptation`."""
    fields = {
        field: vars(config).pop(flag) for flag, field in FLAGS.items() if flag in vars(config)
    }
    return {name: tuple(each) if isinstance(each, list) else each for name, each in fields.items()}


def convert_to_flags(model: Any, dense_layer: Any) -> None:
    """Make `model` what release 0.6 fingerprinted. It zeroed a `dense_layer` until it was set."""
    adaptation = vars(model).pop("adaptation")
    is_set = {
        "has_probe_head": model.main_input_name == "pixel_values",
        "fully_trained_modules": hasattr(model, "peft_config"),
    }
    for flag, field in FLAGS.items():
        if is_set.get(flag, value := getattr(adaptation, field)):
            setattr(model.config, flag, list(value) if isinstance(value, tuple) else value)
    if dense_layer is not None:
        torch.nn.init.zeros_(dense_layer.weight)
