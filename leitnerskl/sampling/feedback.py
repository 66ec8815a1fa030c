"""Collecting a model's outputs as the feedback that a schedule reads."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from leitnerskl._types import Indices, State
from leitnerskl.data.batch import move_to_device
from leitnerskl.schedules.base import Answers
from leitnerskl.tasks.base import Task

# Outputs are summarized in bulk, which saves several operations in each step.
MAX_BUFFERED_VALUES = 2**20


class FeedbackBuffer:
    """Collects the outputs for up to `n_samples` of the samples whose targets are `y`.

    They stay on their device: only `collect` and `get_state` wait for it.
    """

    def __init__(self, task: Task, y: NDArray[Any], n_samples: int) -> None:
        self.task, self.y, self.n_samples = task, y, n_samples
        self.clear()

    def clear(self) -> None:
        self.indices: list[Indices] = []
        # The summaries of the outputs that have left the buffer, and the batches that they cover.
        self.summaries: list[tuple[torch.Tensor, ...]] = []
        self.n_summarized_batches = self.n_buffered = 0
        # One buffer: many small tensors, kept between freed gradients, would fragment the heap.
        self.buffer = torch.empty(0)

    def add(self, outputs: torch.Tensor, sample_indices: Indices) -> None:
        size = len(sample_indices)
        if self.n_buffered + size > self.buffer.shape[0]:
            self.summaries += self._summarize_buffer()
            self.n_summarized_batches, self.n_buffered = len(self.indices), 0
            if size > len(self.buffer):
                capacity = min(self.n_samples, MAX_BUFFERED_VALUES // outputs[0].numel())
                self.buffer = outputs.new_empty((max(size, capacity), *outputs.shape[1:]))
        if self.buffer.device != outputs.device:  # It was restored on the CPU.
            self.buffer = self.buffer.to(outputs.device)
        self.buffer[self.n_buffered : self.n_buffered + size] = outputs.detach()
        self.indices.append(sample_indices)
        self.n_buffered += size

    def collect(self) -> Answers:
        """Return the feedback so far, in training order."""
        parts = zip(*self.summaries, *self._summarize_buffer(), strict=True)
        columns = (np.concatenate([each.numpy(force=True) for each in part]) for part in parts)
        return self.task.build_feedback(np.concatenate(self.indices), *columns)

    def get_state(self) -> State:
        buffer = torch.zeros_like(self.buffer, device="cpu")  # Its free rows are not initialized.
        buffer[: self.n_buffered] = self.buffer[: self.n_buffered]
        start = self.n_summarized_batches
        parts = self.indices[:start], self.indices[start:]
        return {
            "indices": [np.concatenate(each) for each in parts if each],
            "summaries": [tuple(each.cpu() for each in summary) for summary in self.summaries],
            "n_summarized_batches": int(start > 0),
            "n_buffered": self.n_buffered,
            "buffer": buffer,
        }

    def set_state(self, state: State) -> None:
        vars(self).update(state)

    def _summarize_buffer(self) -> list[tuple[torch.Tensor, ...]]:
        if not self.n_buffered:
            return []
        indices = np.concatenate(self.indices[self.n_summarized_batches :])
        target = move_to_device(torch.from_numpy(self.y[indices]), self.buffer.device)
        return [self.task.summarize_outputs(self.buffer[: self.n_buffered], target)]
