"""Matching the batches that a loader requests with the steps that a loop reports.

A loader may prefetch, so its requests lead the steps. That lead is constant unless the loop skips
a batch, as a DataLoader makes one request for each batch that it returns, even past the last.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from leitnerskl.sampling.epoch import Epoch

SKIPPED_BATCH = (
    "A batch of the sampler was not passed to reduce_loss, so the schedule cannot tell which "
    "samples the outputs belong to. Call reduce_loss once for every batch, in order. To evaluate "
    "or inspect the data, use another DataLoader."
)


@dataclass
class Iteration:
    """One loop over the steps of `epoch` from `first_step` on."""

    epoch: Epoch
    first_step: int
    n_batches: int
    n_requests: int = 0
    # Whether the loader has released its iterator.
    is_closed: bool = False

    @property
    def n_steps_done(self) -> int:
        return self.epoch.n_steps_done - self.first_step


class BatchTracker:
    """Tells a loop that skips a batch from one that prefetches, or that ends early."""

    def __init__(self) -> None:
        self.iteration: Iteration | None = None
        # The requests that the loader had made ahead of an iteration's first step.
        self.n_prefetched = 0
        # Whether an iteration has requested all batches since the latest step.
        self.was_idle = False

    def track(self, get_epoch: Callable[[], Epoch]) -> Iterator[list[int]]:
        return _BatchIterator(self, get_epoch)

    def get_open_length(self) -> int | None:
        """Return the number of batches of the iteration that a loop is in, if any."""
        if (iteration := self.iteration) is None or iteration.is_closed:
            return None
        is_over = iteration.epoch.is_complete and iteration.n_requests > iteration.n_batches
        return None if is_over else iteration.n_batches

    def check_next_batch(self) -> None:
        """Raise unless the loop holds the batch of the epoch's next step."""
        iteration = self.iteration
        if not iteration or iteration.n_steps_done >= min(
            iteration.n_requests, iteration.n_batches
        ):
            raise RuntimeError(
                "reduce_loss was called without a new batch of the sampler. Call it once for each "
                "batch of a DataLoader with batch_sampler=sampler, and not in validation."
            )
        lead, self.was_idle = iteration.n_requests - iteration.n_steps_done - 1, False
        if not iteration.n_steps_done:
            self.n_prefetched = lead
        elif lead > self.n_prefetched:
            self.iteration = None
            raise RuntimeError(SKIPPED_BATCH)

    def close_iteration(self) -> None:
        """Raise if the latest loop ran to its end, but did not report all of its batches."""
        iteration, self.iteration = self.iteration, None
        if not iteration or iteration.epoch.is_complete:
            return
        if iteration.n_requests <= iteration.n_batches:
            return
        n_received, n_done = iteration.n_requests - self.n_prefetched, iteration.n_steps_done
        if n_done:
            # A loop may break between receiving a batch and its step. But a lead of one is what
            # a loop without workers shows after it has skipped its first batch.
            has_skipped = n_received - n_done > (self.n_prefetched != 1)
        else:  # Lightning discards one iterator, whose workers may have prefetched every batch.
            has_skipped = n_received >= iteration.n_batches or self.was_idle
        self.was_idle = not n_done
        if has_skipped:
            raise RuntimeError(SKIPPED_BATCH)


class _BatchIterator(Iterator[list[int]]):
    """Starts at its first request, as a DataLoader with workers discards one iterator."""

    def __init__(self, tracker: BatchTracker, get_epoch: Callable[[], Epoch]) -> None:
        self.tracker, self.get_epoch = tracker, get_epoch
        self.iteration: Iteration | None = None

    def __next__(self) -> list[int]:
        if (iteration := self.iteration) is None:
            self.tracker.close_iteration()
            epoch = self.get_epoch()
            n_batches = epoch.plan.n_steps - epoch.n_steps_done
            iteration = self.iteration = Iteration(epoch, epoch.n_steps_done, n_batches)
        self.tracker.iteration = iteration
        iteration.n_requests += 1
        if iteration.n_requests > iteration.n_batches:
            raise StopIteration
        step = iteration.first_step + iteration.n_requests - 1
        return iteration.epoch.plan.get_batch_indices(step).tolist()  # Datasets expect builtins.

    def __del__(self) -> None:
        if self.iteration is not None:
            self.iteration.is_closed = True
