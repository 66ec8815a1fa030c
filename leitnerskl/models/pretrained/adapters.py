"""Parameter-efficient fine-tuning, such as LoRA. Importing this imports peft."""

import copy
from typing import Any

from leitnerskl._types import State
from leitnerskl.models.pretrained.adaptation import (
    update_adaptation,
)
from leitnerskl.models.pretrained.layers import get_head_parameters, get_pooling_layer

try:
    import peft
    from peft.tuners.tuners_utils import BaseTunerLayer
except ModuleNotFoundError as error:
    raise ImportError("Adapters need peft: pip install 'leitnerskl[peft]'") from error


def add_adapters(model: Any, peft_config: object) -> None:
    """Inject adapters into the backbone, not the head. The model keeps its class."""
    if not isinstance(peft_config, peft.PeftConfig) or peft_config.is_prompt_learning:
        raise TypeError(
            f"peft_config must adapt weights, as a LoraConfig does; got {peft_config!r:.60}."
        )
    config: Any = copy.deepcopy(peft_config)
    pooling = get_pooling_layer(model)
    excluded = {name.rpartition(".")[0] for name in get_head_parameters(model)}
    excluded |= {n for n, each in model.named_modules() if pooling and each in pooling.modules()}
    if isinstance(given := getattr(config, "exclude_modules", None), str):
        config.exclude_modules = "|".join([given, *sorted(excluded)])
    else:
        config.exclude_modules = sorted({*excluded, *(given or ())})
    modules = tuple(getattr(config, "modules_to_save", None) or ())
    update_adaptation(model, fully_trained_modules=modules)
    config.modules_to_save = config.task_type = None
    try:
        _inject_adapters(config, model)
    except ValueError as error:
        raise ValueError(f"peft_config={type(config).__name__} cannot be used: {error}") from error


def pack_adapters(model: Any) -> State:
    """Return the adapters' configuration as builtins."""
    state = model.peft_config["default"].to_dict()
    return state | {"peft_type": state["peft_type"].value}


def unpack_adapters(model: Any, state: State) -> None:
    """Undo `pack_adapters`, with initial weights."""
    _inject_adapters(peft.get_peft_config(state), model)
    model.requires_grad_(True)  # peft has frozen the head too. The pickle lists what is frozen.


def merge_adapters(model: Any) -> Any:
    """Return a copy of `model` without adapters, whose weights include them."""
    model = copy.deepcopy(model)
    if isinstance(model, peft.PeftModel):
        if model.active_peft_config.is_prompt_learning:
            raise TypeError("model has a prompt-learning adapter, which cannot be merged.")
        model = model.merge_and_unload()
    _merge_layers(model)
    vars(model).pop("peft_config", None)
    return model.requires_grad_(True)


def load_adapters(source: str, auto_class: Any, **options: Any) -> Any:
    """Return the base model that the adapter directory `source` names, with that adapter."""
    config: Any = peft.PeftConfig.from_pretrained(source)
    saved_modules = [f".{name}." for name in getattr(config, "modules_to_save", None) or ()]
    head_sizes = [
        len(values)
        for name, values in peft.load_peft_weights(source, device="cpu").items()
        if values.ndim == 2 and any(each in name for each in saved_modules)
    ]
    if head_sizes and "config" not in options:
        options["num_labels"] = min(head_sizes)
    if config.task_type == "FEATURE_EXTRACTION":
        from transformers import AutoModel as auto_class
    name = config.base_model_name_or_path
    base = auto_class.from_pretrained(name, ignore_mismatched_sizes=True, **options)
    return peft.PeftModel.from_pretrained(base, source)


def _inject_adapters(config: Any, model: Any) -> None:
    """Inject the adapters, and record which parameters peft would train."""
    peft.inject_adapter_in_model(config, model.requires_grad_(True))
    names = tuple(name for name, each in model.named_parameters() if each.requires_grad)
    update_adaptation(model, adapter_parameter_names=names)


def _merge_layers(module: Any) -> None:
    """Merge the adapters below `module` in place, as peft's ``merge_and_unload`` does."""
    for name, layer in list(module.named_children()):
        if hasattr(layer, "unload_and_optionally_merge_module"):
            layer = layer.unload_and_optionally_merge_module(
                merge=True, safe_merge=False, adapter_names=None
            )
        elif isinstance(layer, BaseTunerLayer):
            layer.merge()
            layer = layer.get_base_layer()
        setattr(module, name, layer)
        _merge_layers(layer)
