"""Splitting and joining the outputs that a criterion takes.

The first output has a row for each sample. Any other has such rows too, or is a statistic of the
whole batch, such as an auxiliary loss.
"""

from collections.abc import Sequence
from typing import Any

import torch

from leitnerskl.sampling.distributed import ProcessGroup

type Outputs = tuple[Any, ...]


def get_predictions(y_pred: object) -> torch.Tensor:
    """Of several outputs, the first is the prediction."""
    outputs = y_pred[0] if isinstance(y_pred, tuple) else y_pred
    if not isinstance(outputs, torch.Tensor):
        raise TypeError(
            "The module must return a tensor, or a tuple that starts with one; "
            f"got {type(outputs).__name__}."
        )
    return outputs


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
        return _GatherRows.apply(values, group, n_samples)

    return tuple(map(gather_output, outputs))


class _GatherRows(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: torch.Tensor, group: ProcessGroup, n_samples: int) -> Any:
        context.n_ranks, context.shard = group.size, group.get_shard(n_samples)
        return group.gather_rows(values, n_samples)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return context.n_ranks * gradient[context.shard], None, None


class _SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: torch.Tensor, group: ProcessGroup) -> torch.Tensor:
        context.n_ranks = group.size
        return group.sum_tensor(values.clone())

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        # Every rank computes the same loss of the sum, so the ranks' gradients are equal.
        return context.n_ranks * gradient, None
