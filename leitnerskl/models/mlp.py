"""The torch module of the MLP estimators."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from leitnerskl._migrations.pickles import migrate_perceptron
from leitnerskl._types import Floats, State
from leitnerskl.data.encoding.layer import FeatureEncoder

ACTIVATIONS = {"relu": torch.relu_, "tanh": torch.tanh_, "gelu": functional.gelu}
# bfloat16's rounding averages out over many inputs. Among few, each may need all its digits.
MIN_BFLOAT16_INPUTS = 256
# In a smaller product, the conversion costs what it saves.
MIN_BFLOAT16_MULTIPLICATIONS = 2**23
# A CPU kernel is compiled for each shape, so batches are padded to a multiple of this.
BFLOAT16_BLOCK_SIZE = 32


class MLP(torch.nn.Module):
    """An encoder of raw features, and dense layers whose weights have shape (inputs, outputs).

    That is scikit-learn's shape, and lets the first layer look up the rows of a sparse batch.
    """

    output_offset: torch.Tensor

    def __init__(
        self, weights: Mapping[str, Floats], n_features: int, activation: str, dropout: float
    ) -> None:
        """Build the module whose ``state_dict`` is `weights`."""
        super().__init__()
        self.activation, self.dropout = activation, dropout
        buffers = {name.removeprefix("encoder."): values for name, values in weights.items()}
        self.encoder = FeatureEncoder(n_features, buffers)
        # It is no parameter, so that weight decay shrinks the outputs to the prior, not to zero.
        self.register_buffer("output_offset", torch.tensor(weights["output_offset"]))
        self.n_layers = sum(name.startswith("weight_") for name in weights)
        for i, kind in itertools.product(range(self.n_layers), ("weight", "bias")):
            name = f"{kind}_{i}"
            self.register_parameter(name, torch.nn.Parameter(torch.tensor(weights[name])))

    def __setstate__(self, state: State) -> None:
        super().__setstate__(state)
        if "layers" in state:
            migrate_perceptron(self)

    @property
    def layers(self) -> list[tuple[torch.Tensor, torch.Tensor]]:
        return [
            (getattr(self, f"weight_{i}"), getattr(self, f"bias_{i}")) for i in range(self.n_layers)
        ]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if not torch.is_autocast_enabled(x.device.type):
            return self._apply_layers(x, torch.addmm)
        with torch.autocast(x.device.type, enabled=False):  # Only large hidden layers gain.
            return self._apply_layers(x, _mixed_addmm)

    def _apply_layers(self, x: torch.Tensor, hidden_addmm: Callable[..., Any]) -> torch.Tensor:
        x = self.encoder(x)
        *hidden, (output_weight, output_bias) = self.layers
        for weight, bias in hidden:
            x = (_sparse_addmm if x.is_sparse else hidden_addmm)(bias, x, weight)
            x = ACTIVATIONS[self.activation](x)
            if self.dropout and self.training:
                x = functional.dropout(x, self.dropout)
        output_bias = output_bias + self.output_offset
        return (_sparse_addmm if x.is_sparse else torch.addmm)(output_bias, x, output_weight)


def initialize_weights(sizes: list[int], output_offset: Floats) -> dict[str, Floats]:
    """Return Glorot's weights and zero biases for layers of `sizes`, the input included."""
    weights: dict[str, Floats] = {"output_offset": output_offset.astype(np.float32)}
    for i, shape in enumerate(itertools.pairwise(sizes)):
        empty = torch.empty(shape, dtype=torch.float32)
        weights[f"weight_{i}"] = torch.nn.init.xavier_uniform_(empty).numpy()
        weights[f"bias_{i}"] = np.zeros(shape[1], dtype=np.float32)
    return weights


def _sparse_addmm(bias: torch.Tensor, x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    rows, columns = x.indices()
    offsets = torch.searchsorted(rows, torch.arange(len(x), device=x.device))
    return bias + functional.embedding_bag(
        columns, weight, offsets, mode="sum", per_sample_weights=x.values()
    )


def _mixed_addmm(bias: torch.Tensor, x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """Compute `torch.addmm`, with the product in bfloat16 if it is large."""
    n_samples, n_inputs = x.shape
    if n_inputs < MIN_BFLOAT16_INPUTS or n_samples * weight.numel() < MIN_BFLOAT16_MULTIPLICATIONS:
        return torch.addmm(bias, x, weight)
    if x.is_cpu:
        x = functional.pad(x, (0, 0, 0, -n_samples % BFLOAT16_BLOCK_SIZE))
    with torch.autocast(x.device.type, torch.bfloat16):
        return bias + torch.mm(x, weight)[:n_samples]
