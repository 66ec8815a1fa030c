"""The target encoding in MLPs of release 0.6, which they keep using."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from leitnerskl._types import Indices

N_FOLDS = 5


def assign_folds(n_samples: int) -> Indices:
    """Return a fold for each row of X. In training, a row sees the means of the other folds."""
    return np.random.default_rng(0).integers(N_FOLDS, size=n_samples, dtype=np.int8)


def look_up_targets(encoder: Any, x: Tensor) -> Tensor:
    """Return the levels' mean targets, from ``target_table[column, fold, level]``."""
    levels = encoder.target_levels
    values = x.index_select(1, encoder.target_columns).T.to(levels.dtype).contiguous()
    # Each row of `levels` ends in padding, whose mean targets are zero.
    indices = torch.searchsorted(levels, values).clamp_(max=levels.shape[1] - 1)
    indices = torch.where(levels.gather(1, indices) == values, indices, -1)
    # A training batch has its folds as a last column.
    fold = x[:, -1].long() if x.shape[1] > encoder.n_features else -1
    tables = torch.arange(len(levels), device=x.device)[:, None]
    return encoder.target_table[tables, fold, indices].transpose(0, 1).flatten(1)
