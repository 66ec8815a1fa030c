"""Splitting and joining the outputs that a criterion takes.

The first output has a row for each sample. Any other has such rows too, or is a statistic of the
whole batch, such as an auxiliary loss.
"""

from collections.abc import Sequence
from typing import Any

import torch

from leitnerskl.training.distributed import ProcessGroup

type Outputs = tuple[Any, ...]


def has_sample_rows(value: object, outputs: Outputs) -> bool:
    return isinstance(value, torch.Tensor) and value.shape[:1] == outputs[0].shape[:1]


def select_outputs(outputs: Outputs, rows: slice | torch.Tensor) -> Outputs:
    return tuple(each[rows] if has_sample_rows(each, outputs) else each for each in outputs)


def concatenate_outputs(parts: Sequence[Outputs]) -> Outputs:
    """Return the outputs of all `parts` together. A statistic becomes its mean over the samples."""
    sizes, joined = [len(part[0]) for part in parts], []
    for values in zip(*parts, strict=True):
        if all(map(has_sample_rows, values, parts, strict=True)):
            joined.append(torch.cat(values))
        elif isinstance(values[0], torch.Tensor):
            total: Any = sum(map(torch.mul, values, sizes, strict=True))
            joined.append(total / sum(sizes))
        else:
            joined.append(values[-1])
    return tuple(joined)


def gather_outputs(group: ProcessGroup, outputs: Outputs, n_samples: int) -> Outputs:
    """Return the outputs of a whole batch, given those of this rank's shard.

    Gradients reach this rank's `outputs`, scaled so that their mean over the ranks is the batch's.
    """
    shard = group.get_shard(n_samples)
    if (size := shard.stop - shard.start) == n_samples:
        return outputs

    def gather_output(values: Any) -> Any:
        if not isinstance(values, torch.Tensor):
            return values
        if not has_sample_rows(values, outputs):
            return _SumOverRanks.apply(values * (size / n_samples), group)
        padded = values.new_zeros(n_samples, *values.shape[1:])
        padded[shard] = values
        return _SumOverRanks.apply(padded, group)

    return tuple(map(gather_output, outputs))


class _SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: torch.Tensor, group: ProcessGroup) -> torch.Tensor:
        context.n_ranks = group.size
        return group.sum_tensor(values.clone())

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        # Every rank computes the same loss of the sum, so the ranks' gradients are equal.
        return context.n_ranks * gradient, None
