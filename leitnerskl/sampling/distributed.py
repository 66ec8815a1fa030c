"""The processes of a data-parallel fit, which communicate through torch.distributed."""

import atexit
import multiprocessing
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import distributed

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

    def get_loss_factor(self, n_samples: int) -> float:
        """Return this rank's fraction of a batch. The fractions of all ranks add up to 1."""
        shard = self.get_shard(n_samples)
        shard_size = shard.stop - shard.start
        return 1 / self.size if shard_size == n_samples else shard_size / n_samples

    def gather[T](self, value: T) -> list[T]:
        """Return every rank's `value`, which must hold no tensor on a GPU."""
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value, _get_subgroup("cpu"))
        return values

    def broadcast[T](self, value: T) -> T:
        """Return the main process's `value`."""
        values = [value]
        if self.size > 1:
            distributed.broadcast_object_list(values, 0, _get_subgroup("cpu"))
        return values[0]

    def wait_for_all(self) -> None:
        self.gather(None)

    @contextmanager
    def share_errors(self) -> Iterator[None]:
        """Raise on every rank if the block raises on any, so that no rank waits for another."""
        try:
            yield
        except Exception as error:
            self.gather(f"Process {self.rank} of {self.size} failed: {error}")
            raise
        for message in filter(None, self.gather("")):
            raise ValueError(message)

    def sum_tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        """Replace `tensor` by its sum over the ranks, and return it."""
        if self.size > 1:
            distributed.all_reduce(tensor, group=_get_subgroup(tensor.device.type))
        return tensor

    def gather_rows(self, values: torch.Tensor, n_samples: int) -> torch.Tensor:
        """Return the rows of a whole batch, given those of this rank's shard, without gradients."""
        rows = values.new_zeros(n_samples, *values.shape[1:])
        if self.is_main or len(values) < n_samples:  # All ranks repeat a very small batch.
            rows[self.get_shard(n_samples)] = values
        return self.sum_tensor(rows)

    def broadcast_tensors(self, tensors: Iterable[torch.Tensor]) -> None:
        """Overwrite `tensors` with those of the main process."""
        for tensor in tensors if self.size > 1 else ():
            if not torch.nn.parameter.is_lazy(tensor):
                values = tensor.detach().contiguous()
                distributed.broadcast(values, 0, _get_subgroup(tensor.device.type))
                tensor.detach().copy_(values)

    def average_gradients(self, parameters: Iterable[torch.Tensor]) -> None:
        """Replace each gradient by its mean over the ranks.

        DistributedDataParallel would miss parameters that a callback unfreezes later.
        """
        is_lazy = torch.nn.parameter.is_lazy
        if not (trained := [p for p in parameters if p.requires_grad and not is_lazy(p)]):
            return
        has_gradient = [each.grad is not None for each in trained]
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in trained]
        counts = torch.tensor(has_gradient).to(trained[0].device, non_blocking=True)
        parts = [each.to_dense().flatten() for each in (counts, *gradients)]
        counts, *means = self.sum_tensor(torch.cat(parts) / self.size).split(list(map(len, parts)))
        is_used = has_gradient if all(has_gradient) else counts.tolist()
        for parameter, gradient, mean, used in zip(trained, gradients, means, is_used, strict=True):
            if used and gradient.is_sparse:
                parameter.grad = mean.view_as(parameter).to_sparse(gradient.sparse_dim())
            elif used:
                parameter.grad = gradient.copy_(mean.view_as(gradient))


def join_process_group() -> ProcessGroup:
    """Connect to the other ranks, if ``torchrun`` or ``accelerate launch`` has started any."""
    # A search's workers inherit the variables, but are no ranks.
    is_worker = multiprocessing.current_process().name.startswith("LokyProcess")
    if int(os.environ.get("WORLD_SIZE", 1)) < 2 or "LOCAL_RANK" not in os.environ or is_worker:
        return ProcessGroup()
    if not distributed.is_initialized():
        distributed.init_process_group()
        atexit.register(_leave_process_group)
    return get_default_group()


def get_default_group() -> ProcessGroup:
    """Return the ranks of torch's default process group, or this process alone."""
    if not distributed.is_available() or not distributed.is_initialized():
        return ProcessGroup()
    return ProcessGroup(distributed.get_rank(), distributed.get_world_size())


def select_local_device(device: torch.device) -> torch.device:
    """Return this rank's device of the type of `device`, and make it the current one."""
    if device.type == "cpu":
        return device
    index = int(os.environ["LOCAL_RANK"]) % torch.accelerator.device_count()
    torch.accelerator.set_device_index(index)
    return torch.device(device.type, index)


def _leave_process_group() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()


def _get_subgroup(device_type: str) -> Any:
    """Return all ranks with a backend for `device_type`, which the default group may lack."""
    return _create_subgroup(distributed.group.WORLD, device_type)


@cache
def _create_subgroup(world: object, device_type: str) -> Any:
    n_local_ranks = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    # NCCL refuses ranks that share a GPU.
    if device_type == "cpu" or n_local_ranks > torch.accelerator.device_count():
        return distributed.new_group(backend="gloo")
    return distributed.new_group(backend=distributed.get_default_backend_for_device(device_type))
