"""What a device's memory allows."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import torch

# Training samples may take this fraction of a GPU's free memory, or these bytes on another device.
RESIDENT_FRACTION, MAX_RESIDENT_BYTES = 0.25, 2**22
# A prediction batch is this many times the CPU's on a GPU with that many times these bytes.
MAX_BATCH_FACTOR, BYTES_PER_BATCH_FACTOR = 16, 2**31


def get_resident_budget(device: torch.device) -> int:
    """Return the most bytes of training samples to keep on `device` for the length of a fit."""
    if device.type != "cuda":
        return MAX_RESIDENT_BYTES
    return int(RESIDENT_FRACTION * torch.cuda.mem_get_info(device)[0])


def get_batch_factor(device: torch.device) -> int:
    """Return how many times larger than on the CPU a prediction batch is on `device`."""
    if device.type != "cuda":
        return 1
    n_bytes = torch.cuda.get_device_properties(device).total_memory
    return max(1, min(MAX_BATCH_FACTOR, n_bytes // BYTES_PER_BATCH_FACTOR))


@contextmanager
def explain_out_of_memory(batch_size: int, n_micro_batches: int) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        # The CPU's allocator raises a plain RuntimeError.
        if not isinstance(error, torch.OutOfMemoryError) and "CPUAllocator" not in str(error):
            raise
        traceback.clear_frames(error.__traceback__)  # A notebook would keep their tensors alive.
        raise torch.OutOfMemoryError(
            f"Out of memory in a step of {batch_size} samples with gradient_accumulation_steps="
            f"{n_micro_batches}. Lower batch_size, or raise gradient_accumulation_steps with "
            f"batch_size='auto'. {error}"
        ) from None
