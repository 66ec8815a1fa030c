"""What a warm start or partial_fit takes over from the call before, besides the model."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from skorch import NeuralNet
from skorch.callbacks import LRScheduler

from leitnerskl._types import State
from leitnerskl.data.samples import SampleSet


@dataclass(frozen=True)
class Continuation:
    """Holds only builtins and NumPy arrays, so that a pickle stores its fields as they are."""

    # A warm start must not be validated on samples that it has trained on.
    split_seed: int
    # See `adapt_callbacks`.
    callback_first_epochs: dict[str, int] = field(default_factory=dict)
    criterion_name: str = ""
    criterion_state: State = field(default_factory=dict)
    # The fields below accumulate over consecutive calls of partial_fit.
    n_samples: int = 0
    total_weight: float = 0.0
    optimizer_name: str = ""
    optimizer_state: State = field(default_factory=dict)

    def normalize_chunk_weights(
        self, samples: SampleSet, mean_weight: float
    ) -> tuple[Self, SampleSet]:
        """Normalize a chunk's weights by those of all chunks, as it may hold a single class."""
        n_samples = self.n_samples + len(samples)
        total_weight = self.total_weight + len(samples) * mean_weight
        if (factor := mean_weight * n_samples / total_weight) != 1:
            weight = np.ones(len(samples)) if samples.weight is None else samples.weight
            samples = replace(samples, weight=(factor * weight).astype(np.float32))
        return replace(self, n_samples=n_samples, total_weight=total_weight), samples

    def restore_criterion(self, criterion: torch.nn.Module) -> None:
        """Give `criterion` its trained parameters, if it is of the same kind as before."""
        if self.criterion_name == _describe_criterion(criterion):
            state = _convert(self.criterion_state, np.ndarray, torch.tensor)
            criterion.load_state_dict(state, strict=False)

    def restore_optimizer(self, net: NeuralNet) -> None:
        """Restore the moments, and the learning rate too if a scheduler sets it."""
        if self.optimizer_name != type(net.optimizer_).__name__:
            return
        saved = _convert(self.optimizer_state, np.ndarray, torch.tensor)
        state = net.optimizer_.state_dict() | {"state": saved["state"]}
        if _has_lr_scheduler(net) and saved.get("lr") == net.lr:
            state["param_groups"] = saved["param_groups"]
        net.optimizer_.load_state_dict(state)

    def capture(self, net: NeuralNet, is_partial_fit: bool) -> Continuation:
        """Return the continuation for the call after the one that has trained `net`."""
        parameters = dict(net.criterion_.named_parameters())
        result = replace(
            self if is_partial_fit else Continuation(self.split_seed, self.callback_first_epochs),
            criterion_name=_describe_criterion(net.criterion_),
            criterion_state=_convert(parameters, torch.Tensor, _to_array),
        )
        if not is_partial_fit:
            return result
        state = _convert(net.optimizer_.state_dict(), torch.Tensor, _to_array)
        state["lr"] = net.lr if _has_lr_scheduler(net) else None
        return replace(result, optimizer_name=type(net.optimizer_).__name__, optimizer_state=state)


def _describe_criterion(criterion: torch.nn.Module) -> str:
    shapes = {name: tuple(parameter.shape) for name, parameter in criterion.named_parameters()}
    return f"{type(criterion).__name__} {shapes}"


def _has_lr_scheduler(net: NeuralNet) -> bool:
    return any(isinstance(callback, LRScheduler) for _, callback in net.callbacks_)


def _to_array(tensor: torch.Tensor) -> object:
    return tensor.to_dense().numpy(force=True)


def _convert(value: Any, cls: type, convert: Callable[[Any], object]) -> Any:
    """Copy nested dicts and lists, converting each leaf of type `cls`."""
    if isinstance(value, dict):
        return {key: _convert(item, cls, convert) for key, item in value.items()}
    if isinstance(value, list):
        return [_convert(item, cls, convert) for item in value]
    return convert(value) if isinstance(value, cls) else value
