"""The torch module of the MLP estimators."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from leitnerskl._migrations.pickles import migrate_perceptron
from leitnerskl._types import Floats, State
from leitnerskl.data.encoding.layer import FeatureEncoder, select_prefix
from leitnerskl.data.encoding.lookup import LevelLookup
from leitnerskl.data.encoding.trend import LinearTrend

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
    target_scaling: torch.Tensor | None

    def __init__(
        self, weights: Mapping[str, Floats], n_features: int, activation: str, dropout: float
    ) -> None:
        """Build the module whose ``state_dict`` is `weights`."""
        super().__init__()
        self.activation, self.dropout = activation, dropout
        self.encoder = FeatureEncoder(n_features, select_prefix(weights, "encoder."))
        lookup, trend = select_prefix(weights, "lookup."), select_prefix(weights, "trend.")
        self.lookup: LevelLookup | None = LevelLookup(lookup) if lookup else None
        self.trend: LinearTrend | None = LinearTrend(trend) if trend else None
        # A regressor's rows are the shift and the scale of its targets.
        scaling = weights.get("target_scaling")
        self.register_buffer("target_scaling", None if scaling is None else torch.tensor(scaling))
        # `output_offset` is not decayed, so the outputs shrink to the prior and not to zero.
        self.register_buffer("output_offset", torch.tensor(weights["output_offset"]))
        self.n_layers = sum(name.startswith("weight_") for name in weights)
        for i, kind in itertools.product(range(self.n_layers), ("weight", "bias")):
            name = f"{kind}_{i}"
            self.register_parameter(name, torch.nn.Parameter(torch.tensor(weights[name])))

    def __setstate__(self, state: State) -> None:
        super().__setstate__(state)
        if "layers" in state:
            migrate_perceptron(self)
        for name in ("lookup", "trend", "target_scaling"):  # Release 0.6 had none.
            if not hasattr(self, name):
                setattr(self, name, None)

    @property
    def layers(self) -> list[tuple[torch.Tensor, torch.Tensor]]:
        return [
            (getattr(self, f"weight_{i}"), getattr(self, f"bias_{i}")) for i in range(self.n_layers)
        ]

    def forward(self, x: torch.Tensor, is_encoded: bool = False) -> torch.Tensor:
        """Return logits, or a regressor's predictions, which `is_encoded` leaves standardized."""
        if not torch.is_autocast_enabled(x.device.type):
            outputs = self._apply_layers(x, torch.addmm)
        else:
            with torch.autocast(x.device.type, enabled=False):  # Only large hidden layers gain.
                outputs = self._apply_layers(x, _mixed_addmm)
        if is_encoded or (scaling := self.target_scaling) is None:
            return outputs
        return scaling[0] + scaling[1] * outputs

    def _apply_layers(self, x: torch.Tensor, hidden_addmm: Callable[..., Any]) -> torch.Tensor:
        layers, offset = self.layers, self.output_offset
        if (lookup := self.lookup) is not None:  # It adds to the first layer, as indicators do.
            layers[0] = (
                layers[0][0],
                layers[0][1] + lookup(lookup.find_rows(x.to_dense() if x.is_sparse else x)),
            )
        if (trend := self.trend) is not None:
            offset = offset + trend(self.encoder.scale_numeric(x.to_dense() if x.is_sparse else x))
        x = self.encoder(x)
        *hidden, (output_weight, output_bias) = layers
        for weight, bias in hidden:
            x = (_sparse_addmm if x.is_sparse else hidden_addmm)(bias, x, weight)
            x = ACTIVATIONS[self.activation](x)
            if self.dropout and self.training:
                x = functional.dropout(x, self.dropout)
        output_bias = output_bias + offset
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
