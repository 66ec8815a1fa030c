"""The processes of a data-parallel fit, which communicate through accelerate."""

import multiprocessing
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import joblib
import torch
lazy from accelerate import PartialState
lazy from accelerate.utils import broadcast, broadcast_object_list, gather_object, reduce

from leitnerskl.schedules.clock import MIN_EPOCH_SIZE


@dataclass(frozen=True)
class ProcessGroup:
    """This process's rank among `size`. Every rank must call the methods in the same order."""

    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        return not self.rank

    def get_shard(self, n_samples: int) -> slice:
        """Return this rank's positions in a batch, or all of a batch that is too small to split."""
        if n_samples < self.size * MIN_EPOCH_SIZE:
            return slice(0, n_samples)
        return slice(n_samples * self.rank // self.size, n_samples * (self.rank + 1) // self.size)

    def get_loss_factor(self, n_samples: int, criterion: object) -> float:
        """Return the factor with which the shards' losses add up to the loss of their batch."""
        shard = self.get_shard(n_samples)
        if (shard_size := shard.stop - shard.start) == n_samples:
            return 1 / self.size
        return 1 if getattr(criterion, "reduction", None) == "sum" else shard_size / n_samples

    def gather[T](self, value: T) -> list[T]:
        """Return every rank's `value`, which must hold no tensor on a GPU."""
        return [value] if self.size == 1 else gather_object([value])

    def broadcast[T](self, value: T) -> T:
        """Return the main process's `value`."""
        return value if self.size == 1 else broadcast_object_list([value])[0]

    def wait_for_all(self) -> None:
        self.gather(None)

    def check_equal(self, name: str, value: object) -> None:
        if self.size > 1 and len(set(self.gather(joblib.hash(value)))) > 1:
            raise ValueError(
                f"The {self.size} processes train one model, so each must call fit with the same "
                f"{name}. Do not shard the data, and seed any split or shuffle before fit."
            )

    def broadcast_tensors(self, tensors: Iterable[torch.Tensor]) -> None:
        """Overwrite `tensors` with those of the main process."""
        for tensor in tensors if self.size > 1 else ():
            if not torch.nn.parameter.is_lazy(tensor):
                tensor.detach().copy_(broadcast(tensor.detach().contiguous()))

    def sum_gradients(
        self, parameters: Iterable[torch.Tensor], loss: torch.Tensor, factor: float
    ) -> torch.Tensor:
        """Replace each gradient by its sum over the ranks, times their `factor`. Return the loss.

        DistributedDataParallel would miss parameters that a callback unfreezes later.
        """
        is_lazy = torch.nn.parameter.is_lazy
        trained = [each for each in parameters if each.requires_grad and not is_lazy(each)]
        has_gradient = [each.grad is not None for each in trained]
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in trained]
        counts = loss.new_ones(len(trained)) if all(has_gradient) else loss.new_tensor(has_gradient)
        parts = [each.to_dense().flatten() for each in (loss.detach(), counts, *gradients)]
        loss, counts, *sums = reduce(torch.cat(parts).mul_(factor), "sum").split(
            list(map(len, parts))
        )
        is_used = has_gradient if all(has_gradient) else counts.tolist()
        for parameter, gradient, total, used in zip(trained, gradients, sums, is_used, strict=True):
            if used and gradient.is_sparse:
                parameter.grad = total.view_as(parameter).to_sparse(gradient.sparse_dim())
            elif used:
                parameter.grad = gradient.copy_(total.view_as(gradient))
        return loss.real[0].clone()


def is_launched() -> bool:
    """Tell whether ``torchrun`` or ``accelerate launch`` started this as one of several ranks."""
    # A search's workers inherit the variables, but are no ranks.
    is_worker = multiprocessing.current_process().name.startswith("LokyProcess")
    return int(os.environ.get("WORLD_SIZE", 1)) > 1 and "LOCAL_RANK" in os.environ and not is_worker


def join_process_group(device: torch.device) -> tuple[ProcessGroup, torch.device]:
    """Connect to the other ranks. Return their group, and this rank's device of that type."""
    try:
        state: Any = PartialState(cpu=device.type == "cpu")
    except ModuleNotFoundError as error:
        raise ImportError(
            "A fit in several processes needs accelerate: pip install 'leitnerskl[distributed]'"
        ) from error
    group = ProcessGroup(state.process_index, state.num_processes)
    return group, device if device.type == "cpu" else state.device
