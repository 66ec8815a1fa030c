"""Building the optimizer of a fit."""

from collections.abc import Callable, Collection, Mapping
from inspect import signature
from typing import Any

import torch

from leitnerskl.optim.whitened_adamw import WhitenedAdamW

type OptimizerFactory = Callable[..., torch.optim.Optimizer]

WHITENED = "whitened_adamw"
OPTIMIZERS: dict[str, OptimizerFactory] = {
    "adamw": torch.optim.AdamW,
    "adam": torch.optim.Adam,
    "sgd": torch.optim.SGD,
    WHITENED: WhitenedAdamW,
}
# SGD is not fused, as its fused kernel fails on a parameter that is unfrozen later.
FUSED_OPTIMIZERS = (torch.optim.Adam, torch.optim.AdamW)


def build_optimizer(
    groups: list[dict[str, Any]],
    lr: float,
    factory: OptimizerFactory,
    options: Mapping[str, object],
    weight_decay: float | None,
    head_parameters: Collection[torch.Tensor],
    head_lr_multiplier: float,
) -> torch.optim.Optimizer:
    """Build an optimizer over skorch's `groups`. A `weight_decay` of None keeps its default."""
    # Frozen parameters are included: torch skips them until a callback unfreezes them.
    parameters = groups[0]["params"] if groups else []
    if not any(parameter.requires_grad for parameter in parameters):
        raise ValueError("The module has no trainable parameters.")
    head_ids, multiplier = set(map(id, head_parameters)), head_lr_multiplier
    groups = [{"params": [each for each in parameters if id(each) not in head_ids], "lr": lr}]
    if head := [each for each in parameters if id(each) in head_ids]:
        groups.append({"params": head, "lr": lr * multiplier, "lr_multiplier": multiplier})
    if "lr" in getattr(factory, "keywords", ()):
        raise ValueError("optimizer must not fix lr: pass that to the estimator.")
    options = {**options, "fused": True} if factory in FUSED_OPTIMIZERS else dict(options)
    # 0 is also valid for an optimizer that has no weight decay.
    if weight_decay or (weight_decay == 0 and "weight_decay" in signature(factory).parameters):
        options["weight_decay"] = weight_decay
    try:
        optimizer = factory(groups, lr=lr, **options)
    except TypeError as error:
        raise TypeError(f"optimizer={factory!r} cannot be built: {error}") from error
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise TypeError(f"optimizer must return a torch optimizer; got {optimizer!r}.")
    return optimizer
