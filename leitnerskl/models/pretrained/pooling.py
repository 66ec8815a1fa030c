"""Mean pooling and standardized features for a new head, within the stock architecture.

A stock head reads the first token. One more layer, whose attention is uniform, writes the mean of
all tokens there. So the saved model needs no code of this package.
"""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from leitnerskl.models.pretrained.adaptation import (
    update_adaptation,
)
from leitnerskl.models.pretrained.layers import LAYOUTS, Layout

# The mean outweighs the residual connection by this factor, which float16 can still hold.
POOLING_GAIN = 64.0
# The root mean square of the inputs to the head's tanh or ReLU.
FEATURE_RMS = 0.5


def add_mean_pooling(model: Any, layout: Layout) -> None:
    """Append the pooling layer."""
    layers = model.get_submodule(layout.layers)
    layer = copy.deepcopy(layers[-1], {id(model.config): model.config}).requires_grad_(False)
    for module in layer.modules():
        for parameter in module.parameters(recurse=False):
            parameter.zero_()
        if isinstance(module, nn.LayerNorm):
            module.weight.fill_(1)
    layer.get_submodule(layout.value).weight.fill_diagonal_(POOLING_GAIN)
    layer.get_submodule(layout.attention_output).weight.fill_diagonal_(1)
    layers.append(layer)
    model.config.num_hidden_layers += 1
    update_adaptation(model, has_pooling_layer=True)


@torch.no_grad()
def standardize_features(model: Any, inputs: Mapping[str, torch.Tensor]) -> None:
    """Make the head's dense layer center the features of `inputs`, and scale them."""
    dense, captured = get_dense_layer(model), []
    with dense.register_forward_pre_hook(lambda _, args: captured.extend(args)):
        model.eval()(**inputs)
    # One pseudo-sample at zero keeps the scale finite.
    features = torch.cat([captured[0], torch.zeros_like(captured[0][:1])])
    mean = features.mean(dim=0)
    gain = FEATURE_RMS / (captured[0] - mean).square().mean().sqrt().clamp(min=0.1)
    dense.weight.zero_().fill_diagonal_(float(gain))
    dense.bias.copy_(-gain * mean)
    update_adaptation(model, needs_standardization=False)


def get_dense_layer(model: Any) -> Any:
    return model.get_submodule(LAYOUTS[type(model).__name__].dense)
