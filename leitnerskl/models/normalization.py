"""What a module's normalization layers tell about it, and keeping frozen ones constant."""

from collections.abc import Iterable

from torch import nn

# A smaller backbone is trained at the usual learning rate, which relearns it in a few epochs.
MIN_BACKBONE_WEIGHTS = 10**6


def is_pretrained(module: nn.Module) -> bool:
    """Tell whether any normalization layer of `module` has been trained."""
    return any(map(_is_trained_normalization, module.modules()))


def find_head_parameters(module: nn.Module) -> tuple[str, ...] | None:
    """Return the names of the parameters outside a pretrained backbone, or None if there is none.

    The backbone is the smallest submodule with most of the weights and all trained normalization
    layers, up to the last such layer. It must have `MIN_BACKBONE_WEIGHTS` trainable weights.
    """
    if not (layers := list(filter(_is_trained_normalization, module.modules()))):
        return None
    half = _count_weights(module.parameters()) / 2
    containers = (each for each in module.modules() if set(layers) <= set(each.modules()))
    *_, container = (each for each in containers if _count_weights(each.parameters()) > half)
    parameters, last = list(container.parameters()), set(layers[-1].parameters())
    backbone = set(parameters[: 1 + max(i for i, each in enumerate(parameters) if each in last)])
    if _count_weights(each for each in backbone if each.requires_grad) < MIN_BACKBONE_WEIGHTS:
        return None
    return tuple(name for name, each in module.named_parameters() if each not in backbone)


def freeze_statistics(module: nn.Module, is_frozen: bool = False) -> None:
    """Put the frozen layers that have running statistics into eval mode.

    A layer without parameters takes `is_frozen` from its parent.
    """
    if parameters := list(module.parameters()):
        is_frozen = not any(each.requires_grad for each in parameters)
    if is_frozen and getattr(module, "track_running_stats", False):
        module.training = False
    for child in module.children():
        freeze_statistics(child, is_frozen)


def _count_weights(parameters: Iterable[nn.Parameter]) -> int:
    return sum(each.numel() for each in parameters if not nn.parameter.is_lazy(each))


def _is_trained_normalization(layer: nn.Module) -> bool:
    """A new normalization layer has a constant scale and shift, and a trained one does not."""
    if not any("Norm" in cls.__name__ for cls in type(layer).__mro__):
        return False
    parameters = list(layer.parameters(recurse=False))
    return bool(parameters) and all(
        not nn.parameter.is_lazy(each) and bool((each != each.flatten()[0]).any())
        for each in parameters
    )
