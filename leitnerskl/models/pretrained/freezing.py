"""Freezing the embeddings and lower layers of a Hugging Face model of any architecture."""

import itertools
from typing import Any

from torch import nn

from leitnerskl.models.pretrained.adaptation import (
    Freezing,
    get_adaptation,
    update_adaptation,
)
from leitnerskl.models.pretrained.layers import get_head_parameters, get_pooling_layer


def freeze_backbone(model: Any, freezing: Freezing) -> None:
    """Unfreeze all parameters but those that `freezing` names, or that adapters stand in for."""
    update_adaptation(model.requires_grad_(True), freezing=freezing)
    if hasattr(model, "peft_config"):
        head, adaptation = get_head_parameters(model), get_adaptation(model)
        for name, parameter in model.named_parameters():
            is_listed = any(f".{each}." in f".{name}" for each in adaptation.fully_trained_modules)
            is_adapted = name in adaptation.adapter_parameter_names
            parameter.requires_grad_(name in head or is_listed or is_adapted)
    if (pooling := get_pooling_layer(model)) is not None:
        pooling.requires_grad_(False)
    layers, n_layers = nn.ModuleList(find_layers(model)), freezing.n_layers
    if n_layers > len(layers):
        raise ValueError(f"freeze_layers={n_layers}, but the model has {len(layers)} layers.")
    if shares_parameters(layers, n_layers):
        raise ValueError(
            f"freeze_layers={n_layers} would also freeze higher layers, which share their "
            f"parameters. Use freeze_layers={len(layers)} or freeze_embeddings=True."
        )
    layers[:n_layers].requires_grad_(False)
    if not freezing.embeddings and not n_layers:
        return
    if _is_image_model(model):
        last = list(layers[n_layers - 1].parameters())[-1]
        for parameter in itertools.takewhile(lambda each: each is not last, model.parameters()):
            parameter.requires_grad_(False)
        return
    for name, module in model.base_model.named_modules():
        if isinstance(module, nn.Embedding) or _is_embedding_name(name):
            module.requires_grad_(False)


def find_layers(model: Any) -> list[nn.Module]:
    """Return the backbone's pretrained layers or blocks, in order of execution."""
    find = _find_blocks if _is_image_model(model) else _find_text_layers
    return [layer for layer in find(model.base_model) if not _holds_pooling(model, layer)]


def shares_parameters(layers: nn.ModuleList, n_layers: int) -> bool:
    """Tell whether the lowest `n_layers` share parameters with the others."""
    return bool(set(layers[:n_layers].parameters()) & set(layers[n_layers:].parameters()))


def _holds_pooling(model: Any, layer: nn.Module) -> bool:
    return any(each is get_pooling_layer(model) for each in layer.modules())


def _is_image_model(model: Any) -> bool:
    return model.main_input_name == "pixel_values"


def _find_blocks(module: nn.Module) -> list[nn.Module]:
    """Return the elements of the innermost stacks that have several weight matrices each."""
    blocks = []
    for child in module.children():
        inner = _find_blocks(child)
        is_in_stack = isinstance(module, nn.ModuleList | nn.Sequential)
        is_block = is_in_stack and sum(each.ndim > 1 for each in child.parameters()) > 1
        blocks += inner or ([child] if is_block else [])
    return blocks


def _is_embedding_name(name: str) -> bool:
    """Match embeddings and their normalization and projection, such as `layernorm_embedding`."""
    return "embed" in name or name.endswith("layer_norm_emb")


def _find_text_layers(module: Any) -> list[nn.Module]:
    """Return the layers that process text, in order of execution: encoder, then decoder."""
    if hasattr(module, "albert_layer_groups"):
        groups, layer_count = module.albert_layer_groups, module.config.num_hidden_layers
        return [groups[index * len(groups) // layer_count] for index in range(layer_count)]
    children = [child for name, child in module.named_children() if not _is_embedding_name(name)]
    if stacks := [_flatten_stack(child) for child in children if isinstance(child, nn.ModuleList)]:
        # XLM keeps each sublayer in a list of its own.
        parallel = [stack for stack in stacks if len(stack) == len(stacks[0])]
        return [nn.ModuleList(sublayers) for sublayers in zip(*parallel, strict=True)]
    return [layer for child in children if _reads_text(child) for layer in _find_text_layers(child)]


def _flatten_stack(module: nn.Module) -> list[nn.Module]:
    if not isinstance(module, nn.ModuleList):
        return [module]
    return [layer for child in module for layer in _flatten_stack(child)]


def _reads_text(module: Any) -> bool:
    """Return False for a vision or audio tower: a submodel with no vocabulary."""
    is_submodel = hasattr(module, "base_model")
    return not is_submodel or hasattr(module.config.get_text_config(), "vocab_size")
