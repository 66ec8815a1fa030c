"""Where a fit runs: on which device, and with which other processes."""

import math
from typing import NamedTuple

import torch

from leitnerskl._checks import is_auto
from leitnerskl.data.samples import SampleSet
from leitnerskl.data.sources import DatasetArray
from leitnerskl.models.inputs import has_embedding
from leitnerskl.sampling.distributed import ProcessGroup, join_process_group, select_local_device

# A step of fewer multiplications takes a CPU less time than a GPU needs to launch its kernels.
MIN_GPU_MULTIPLICATIONS, TYPICAL_BATCH_SIZE = 2**26, 512


class Placement(NamedTuple):
    device: torch.device
    group: ProcessGroup


def resolve_placement(device: object, is_small: bool = False) -> Placement:
    """Return this process's device, and its group if a launcher has started several."""
    if (group := join_process_group()).size == 1:
        return Placement(resolve_device(device, is_small), group)
    return Placement(select_local_device(resolve_device(device)), group)


def resolve_device(device: object, is_small: bool = False) -> torch.device:
    """Return the device that the `device` parameter means, if this machine has it."""
    if is_auto(device):
        device = "cuda" if not is_small and torch.cuda.is_available() else "cpu"
    if not isinstance(device, str | torch.device):
        raise TypeError(f"device must be 'auto', a name or a torch.device; got {device!r}.")
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).splitlines()[0]
        raise ValueError(f"device={device!r} cannot be used here: {reason}") from error


def is_small_fit(module: torch.nn.Module, samples: SampleSet) -> bool:
    """Tell whether an upper estimate of a step's multiplications is too low for a GPU to gain."""
    X = samples.source.X
    if isinstance(X, DatasetArray) or X.dtype.kind not in "biuf":
        return False
    n_weights = sum(p.numel() for p in module.parameters() if not torch.nn.parameter.is_lazy(p))
    # Convolutions and sequence models apply each weight at every position.
    n_positions = math.prod(X.shape[1:]) if X.ndim > 2 or has_embedding(module) else 1
    return n_weights * n_positions * min(len(samples), TYPICAL_BATCH_SIZE) < MIN_GPU_MULTIPLICATIONS
