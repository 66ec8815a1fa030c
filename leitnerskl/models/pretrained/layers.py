"""Locating the head and the last layer of a Hugging Face model of any architecture."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

import torch
from torch import nn

from leitnerskl.models.pretrained.adaptation import (
    get_adaptation,
)

HEAD_INIT_STD = 0.02


class Layout(NamedTuple):
    """Module names in a model whose head reads the first token, through a dense layer."""

    layers: str
    dense: str
    # Names relative to a layer.
    value: str = "attention.self.value"
    attention_output: str = "attention.output.dense"
    after_attention: str = "attention.output"


LAYOUTS = {
    "BertForSequenceClassification": Layout("bert.encoder.layer", "bert.pooler.dense"),
    "RobertaForSequenceClassification": Layout("roberta.encoder.layer", "classifier.dense"),
    "XLMRobertaForSequenceClassification": Layout("roberta.encoder.layer", "classifier.dense"),
    "DistilBertForSequenceClassification": Layout(
        "distilbert.transformer.layer",
        "pre_classifier",
        "attention.v_lin",
        "attention.out_lin",
        "sa_layer_norm",
    ),
}


def is_stock_model(model: Any) -> bool:
    """Return whether transformers defines the class; a subclass or remote code can differ."""
    return type(model).__module__.startswith("transformers.models.")


def get_layout(model: Any) -> Layout | None:
    return LAYOUTS.get(type(model).__name__) if is_stock_model(model) else None


def get_pooling_layer(model: Any) -> nn.Module | None:
    """Return the layer that `add_mean_pooling` appended, if any."""
    if not get_adaptation(model).has_pooling_layer or not (layout := get_layout(model)):
        return None
    return model.get_submodule(layout.layers)[-1]


def get_head_parameters(model: Any) -> dict[str, torch.Tensor]:
    """Return the named parameters outside the backbone, less a dense layer that standardizes."""
    if hasattr(model, "timm_model"):
        layers = model.timm_model.get_classifier()  # A distilled model has two.
        head = set(nn.ModuleList(layers if isinstance(layers, tuple) else [layers]).parameters())
    else:
        backbones = [model.base_model]
        if model.base_model is model:  # CLIP's classifier holds only the vision tower.
            backbones = [each for each in model.children() if hasattr(each, "config")]
        head = set(model.parameters()) - set(nn.ModuleList(backbones or [model]).parameters())
    if not head:  # Perceiver's head is within its backbone.
        head = set(nn.ModuleList(_find_label_layers(model)[-1:]).parameters())
    if get_adaptation(model).standardizes_features and (layout := get_layout(model)):
        head -= set(model.get_submodule(layout.dense).parameters())
    return {name: parameter for name, parameter in model.named_parameters() if parameter in head}


def find_head_layers(model: Any) -> list[nn.Module]:
    names = dict.fromkeys(name.rpartition(".")[0] for name in get_head_parameters(model))
    return list(map(model.get_submodule, names))


def compute_head_inputs(model: Any, inputs: Mapping[str, torch.Tensor]) -> torch.Tensor:
    """Return the features that the head's first layer gets for `inputs`, in eval mode."""
    features: list[torch.Tensor] = []
    head, was_training = find_head_layers(model)[0], model.training
    with head.register_forward_pre_hook(lambda _, args: features.extend(args)), torch.no_grad():
        model.eval()(**{name: values.to(model.device) for name, values in inputs.items()})
    model.train(was_training)
    return features[0]


def find_output_layers(model: Any) -> list[nn.Linear | nn.Conv2d]:
    """Return the layers that compute the logits: usually one, and two in a distilled model."""
    head = set(get_head_parameters(model).values())
    candidates = [layer for layer in _find_label_layers(model) if layer.weight in head]
    # A hidden layer of the head can have num_labels units too. It then feeds the last layer.
    has_hidden_layer = candidates and candidates[-1].weight.shape[1] == model.config.num_labels
    return candidates[-1:] if has_hidden_layer else candidates


def _find_label_layers(model: Any) -> list[nn.Linear | nn.Conv2d]:
    layers = (each for each in model.modules() if isinstance(each, nn.Linear | nn.Conv2d))
    return [layer for layer in layers if len(layer.weight) == model.config.num_labels]


def align_output_layer(model: Any, output_indices: list[int] | None) -> None:
    """Reorder the output layer's rows by `output_indices`, or reinitialize it for None."""
    for layer in find_output_layers(model):
        if output_indices is None:
            nn.init.normal_(layer.weight, std=HEAD_INIT_STD)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
        else:
            for parameter in layer.parameters():
                parameter.detach().copy_(parameter.detach()[output_indices])


def get_position_offset(model: Any) -> int:
    """Return the first position id: RoBERTa-style models count from ``pad_token_id + 1``."""
    for name, layer in model.named_modules():
        if name.endswith("position_embeddings") and getattr(layer, "padding_idx", None) is not None:
            return layer.padding_idx + 1
    return 0


def get_position_limit(model: Any) -> int | None:
    """Return the maximum sequence length, or None if there is none."""
    limit = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    return None if limit is None or limit < 0 else limit - get_position_offset(model)


def skip_unpooled_tokens(model: Any) -> AbstractContextManager[Any]:
    """Skip the last layer's computation for tokens that the head ignores."""
    if (layout := get_layout(model)) is None or model.config.output_hidden_states:
        return nullcontext()
    if (pooling := get_pooling_layer(model)) is not None:
        return pooling.register_forward_pre_hook(_summarize_tokens)
    module = model.get_submodule(layout.layers)[-1].get_submodule(layout.after_attention)
    return module.register_forward_pre_hook(_select_first_token)


@contextmanager
def disable_dropout(module: nn.Module) -> Iterator[None]:
    """Set the probability of every dropout layer in `module` to zero, and restore it on exit."""
    layers = {each: each.p for each in module.modules() if isinstance(each, nn.Dropout)}
    for layer in layers:
        layer.p = 0.0
    yield
    for layer, probability in layers.items():
        layer.p = probability


def _select_first_token(_: nn.Module, inputs: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
    return tuple(states[:, :1] for states in inputs)


def _summarize_tokens(_: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """Replace each sequence by two tokens that have the same first token and the same mean."""
    states, mask, *others = inputs
    if mask is None:
        mean = states.mean(dim=1, keepdim=True)
    else:  # The mask is boolean or additive, of shape (batch, 1, queries, keys).
        weight = (mask if mask.dtype == torch.bool else mask == 0)[:, 0, 0, :, None]
        mean = (states * weight).sum(dim=1, keepdim=True) / weight.sum(dim=1, keepdim=True)
    return torch.cat([states[:, :1], 2 * mean - states[:, :1]], dim=1), None, *others
