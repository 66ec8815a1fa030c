"""Parameter-efficient fine-tuning, such as LoRA. Importing this imports peft."""

import copy
from typing import Any

from leitnerskl._types import State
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
    if not isinstance(config.exclude_modules, str):
        config.exclude_modules = sorted({*excluded, *(config.exclude_modules or ())})
    else:
        config.exclude_modules = "|".join([config.exclude_modules, *sorted(excluded)])
    model.config.fully_trained_modules = list(config.modules_to_save or ())
    config.modules_to_save = config.task_type = None
    peft.inject_adapter_in_model(config, model)


def pack_adapters(model: Any) -> State:
    """Return the adapters' configuration as builtins."""
    state = model.peft_config["default"].to_dict()
    return state | {"peft_type": state["peft_type"].value}


def unpack_adapters(model: Any, state: State) -> None:
    """Undo `pack_adapters`, with initial weights."""
    peft.inject_adapter_in_model(peft.get_peft_config(state), model)


def merge_adapters(model: Any) -> Any:
    """Return a copy of `model` without adapters, whose weights include them."""
    model = copy.deepcopy(model)
    if isinstance(model, peft.PeftModel):
        model = model.merge_and_unload()
    for name, layer in list(model.named_modules()):
        if isinstance(layer, BaseTunerLayer):
            layer.merge()
            model.set_submodule(name, layer.get_base_layer())
    vars(model).pop("peft_config", None)
    return model.requires_grad_(True)


def load_adapters(source: str, auto_class: Any, **options: Any) -> Any:
    """Return the base model that the adapter directory `source` names, with that adapter."""
    config: Any = peft.PeftConfig.from_pretrained(source)
    weights = peft.load_peft_weights(source, device="cpu")
    head = [each for name, each in weights.items() if "lora_" not in name and each.ndim == 2]
    if head and config.modules_to_save:
        options |= {"num_labels": min(map(len, head)), "ignore_mismatched_sizes": True}
    if config.task_type == "FEATURE_EXTRACTION":
        from transformers import AutoModel as auto_class
    base = auto_class.from_pretrained(config.base_model_name_or_path, **options)
    return peft.PeftModel.from_pretrained(base, source)
