"""Combining the mixin with skorch's AccelerateMixin in several processes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, cast

from skorch import NeuralNet
from skorch.utils import to_device
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import Dataset

from leitnerskl._types import State
from leitnerskl.sampling.distributed import ProcessGroup
from leitnerskl.sampling.epoch import Epoch
from leitnerskl.training.agreement import describe_callbacks, describe_items
from leitnerskl.training.step_records import get_batch_records

SHARED_PARAMS = {"batch_size", "criterion", "lr", "module", "optimizer"}


@dataclass
class UnshardedLoader:
    """Hides a DataLoader from accelerate, which would shard it in its own way."""

    loader: Any
    device: Any

    def __iter__(self) -> Iterator[Any]:
        return (to_device(batch, self.device) for batch in self.loader)

    def __len__(self) -> int:
        return len(self.loader)


def has_several_processes(net: NeuralNet) -> bool:
    return getattr(getattr(net, "accelerator", None), "num_processes", 1) > 1


def get_process_group(net: NeuralNet) -> ProcessGroup:
    """Return the ranks that share the gradients of `net`. skorch unwraps it after a fit."""
    if has_several_processes(net) and isinstance(net.module_, DistributedDataParallel):
        return ProcessGroup(net.accelerator.process_index, net.accelerator.num_processes)
    return ProcessGroup()


def describe_net(net: NeuralNet, X: Any) -> State:
    """Return the parameters and the samples that all ranks must agree on, by name."""
    params = {k: v for k, v in vars(net).items() if k.partition("__")[0] in SHARED_PARAMS}
    items = X
    if isinstance(X, Dataset):
        items = describe_items(lambda indices: [X[i] for i in indices.tolist()], len(cast(Any, X)))
    callbacks = describe_callbacks(dict(net.callbacks_))
    return params | callbacks | {"the criterion": list(net.criterion_.buffers()), "X": items}


def merge_train_losses(net: NeuralNet, epoch: Epoch) -> None:
    """Record the losses of whole batches, so that callbacks act alike on all ranks."""
    records = get_batch_records(net.history)[: epoch.plan.n_steps]
    sizes = list(map(epoch.plan.get_batch_size, range(len(records))))
    shards = [
        record["train_loss"] * epoch.group.get_loss_factor(size)
        for record, size in zip(records, sizes, strict=True)
    ]
    for record, size, *losses in zip(records, sizes, *epoch.group.gather(shards), strict=True):
        record.update(train_loss=sum(losses), train_batch_size=size)
