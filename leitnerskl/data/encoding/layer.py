"""The torch layer that scales and encodes raw features."""

from collections.abc import Mapping
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from leitnerskl._migrations.target_encoding import look_up_targets
from leitnerskl.data.encoding.means import TargetMeans

# Beyond `CLIP` scale units, a value grows at `TAIL_SLOPE`, up to `MAX_VALUE` units.
CLIP, TAIL_SLOPE, MAX_VALUE = 3.0, 0.1, 100.0
# A feature has many ramps, which together should not outweigh the others.
BIN_HEIGHT = 0.3

type Buffers = dict[str, NDArray[Any]]


class FeatureEncoder(torch.nn.Module):
    """Maps raw numeric features to the first layer's inputs. It has buffers, and no parameters.

    The buffers are listed in the order of the outputs. Those of an unused stage are None.
    """

    # The numeric columns, or None for all. A datetime repeats, modulo each of its periods.
    numeric_columns: Tensor | None
    periods: Tensor | None
    # (x - shift) / scale, with NaN as 0, and soft-clipped if those were fitted on any samples.
    shift: Tensor
    scale: Tensor
    n_scaled_samples: Tensor | None
    # One ramp for each bin of a scaled feature, which rises from 0 at `bin_start`.
    bin_features: Tensor | None
    bin_start: Tensor
    bin_slope: Tensor
    # One indicator for each column with missing values, and for each frequent level.
    missing_columns: Tensor | None
    level_columns: Tensor | None
    level_values: Tensor
    # Only models of release 0.6 have these: see `look_up_targets`.
    target_columns: Tensor | None
    target_levels: Tensor
    target_table: Tensor
    means: TargetMeans | None
    # The negative mean of each output.
    offset: Tensor | None
    # If it exists, sparse input stays sparse. These columns have a shift, so zeros are stored.
    dense_columns: Tensor | None

    def __init__(self, n_features: int, buffers: Mapping[str, NDArray[Any]]) -> None:
        super().__init__()
        self.n_features = n_features
        for name in FeatureEncoder.__annotations__:
            if name in buffers:
                self.register_buffer(name, torch.tensor(buffers[name]))
            else:  # Looking up a plain attribute is faster than looking up a buffer.
                setattr(self, name, None)
        if means := select_prefix(buffers, "means."):
            self.means = TargetMeans(means)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.means = getattr(self, "means", None)  # Release 0.6 had none.

    def forward(self, x: Tensor) -> Tensor:
        if x.is_sparse:
            return self._encode_sparse(x)
        z = self.scale_numeric(x)
        outputs = [self._clip(z)]
        if (features := self.bin_features) is not None:
            ramps = (z.index_select(1, features) - self.bin_start).mul_(self.bin_slope)
            outputs.append(ramps.clamp_(0.0, BIN_HEIGHT))
        if (columns := self.missing_columns) is not None:
            outputs.append(x.index_select(1, columns).isnan().float())
        if (columns := self.level_columns) is not None:
            values = self.level_values
            outputs.append(x.detach().to(values.dtype).index_select(1, columns).eq_(values).float())
        if self.target_columns is not None:
            outputs.append(look_up_targets(self, x))
        if (means := self.means) is not None:
            # A training batch has a last column that says which fold's means exclude each sample.
            outputs.append(means(x, x[:, -1:].long() if x.shape[1] > self.n_features else -1))
        output = torch.cat(outputs, dim=1) if len(outputs) > 1 else outputs[0]
        return output if (offset := self.offset) is None else output.add_(offset)

    def scale_numeric(self, x: Tensor) -> Tensor:
        return _scale(self.select_numeric(x), self.shift, self.scale)

    def select_numeric(self, x: Tensor) -> Tensor:
        """Return the features that are scaled."""
        if (columns := self.numeric_columns) is not None:
            x = x.index_select(1, columns)
        if (periods := self.periods) is not None:
            x = torch.where(periods > 0, x.remainder(periods.clamp(min=1)), x)
        return x

    def _clip(self, z: Tensor) -> Tensor:
        if self.n_scaled_samples is None:
            return z
        return z.clamp(-CLIP, CLIP).lerp_(z.clamp(-MAX_VALUE, MAX_VALUE), TAIL_SLOPE)

    def _encode_sparse(self, x: Tensor) -> Tensor:
        if self.dense_columns is None:
            return self(x.to_dense())
        if len(self.dense_columns):
            rows = torch.arange(len(x), device=x.device)
            indices = torch.cartesian_prod(rows, self.dense_columns).T
            zeros = torch.zeros_like(indices[0], dtype=x.dtype)
            x = x + torch.sparse_coo_tensor(indices, zeros, x.shape, check_invariants=False)
        x = x.coalesce()
        columns = x.indices()[1]
        values = self._clip(_scale(x.values(), self.shift[columns], self.scale[columns]))
        return torch.sparse_coo_tensor(
            x.indices(), values, x.shape, is_coalesced=True, check_invariants=False
        )


def select_prefix(buffers: Mapping[str, NDArray[Any]], prefix: str) -> Buffers:
    return {k.removeprefix(prefix): v for k, v in buffers.items() if k.startswith(prefix)}


def _scale(x: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    # The cast comes last, or a timestamp would lose its minutes.
    return (x - shift).div_(scale).float().nan_to_num_()
