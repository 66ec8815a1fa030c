"""The batch sampler that owns a schedule's state and the progress of training."""

import copy
import logging
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch.optim.lr_scheduler import LRScheduler
from torch.utils.data import Sampler
lazy import pandas as pd

from leitnerskl._checks import check_integer
from leitnerskl._types import State
from leitnerskl.diagnostics.dynamics import TrainingDynamics
from leitnerskl.diagnostics.report import build_sample_report, get_pandas_index
from leitnerskl.sampling.arguments import SamplerSpec, check_step_arguments, validate_arguments
from leitnerskl.sampling.distributed import get_default_group
from leitnerskl.sampling.epoch import Epoch
from leitnerskl.sampling.epoch_plan import plan_epoch
from leitnerskl.sampling.iteration import BatchTracker
from leitnerskl.sampling.lr_scheduler import ProgressLRScheduler
from leitnerskl.sampling.serialization import decode_arrays, encode_arrays
from leitnerskl.schedules.registry import ScheduleSpec

logger = logging.getLogger(__name__)


class ScheduledBatchSampler(Sampler[list[int]]):
    """A ``batch_sampler`` that applies a data schedule in your own training loop.

    One iteration is one epoch, over the samples that the schedule selects. Pass each batch's
    losses through `reduce_loss`, once and in order. After a ``break``, the next iteration
    continues the epoch. ``len`` is the number of batches of the coming iteration.

    Parameters
    ----------
    y : array-like of shape (n_samples,) or (n_samples, n_targets)
        The targets, in the order of the dataset. Integers are class indices, and so are floats
        that are all 0 or 1. Several columns of 0 and 1 are multilabel, unless they are one-hot.
        Other floats are regression targets, in the units of the model's outputs.
    batch_size : int
        The most samples in a batch. Under ``torch.distributed`` that is over all processes, each
        of which gets a shard. An epoch's batches are of even size.
    data_schedule : str, BaseSchedule or None, default="leitner"
        The schedule, or its short name.
    max_epochs : int or None, default=None
        A limit on epochs.
    max_passes : float or None, default=None
        A budget of samples, in passes. Training ends at whichever limit comes first. With
        neither, there is no `progress`, which some schedules and `wrap_lr_scheduler` need.
    lengths : array-like of shape (n_samples,), default=None
        Samples of similar length then share a batch, which saves padding.
    difficulty : array-like of shape (n_samples,), default=None
        Higher for harder samples. Only a curriculum reads it, and is self-paced without it.
    random_state : int, RandomState or None, default=None
        Seeds the schedule and the shuffling. None draws a seed from torch's generator.

    Examples
    --------
    >>> import torch
    >>> from sklearn.datasets import load_digits
    >>> from torch.nn.functional import cross_entropy
    >>> from torch.utils.data import DataLoader, TensorDataset
    >>> from leitnerskl import ScheduledBatchSampler
    >>> X, y = map(torch.tensor, load_digits(return_X_y=True))
    >>> sampler = ScheduledBatchSampler(y, batch_size=32, max_epochs=20)
    >>> loader = DataLoader(TensorDataset(X.float() / 16, y), batch_sampler=sampler)
    >>> model = torch.nn.Linear(64, 10)
    >>> optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
    >>> while sampler.progress < 1:
    ...     for inputs, target in loader:
    ...         outputs = model(inputs)
    ...         losses = cross_entropy(outputs, target, reduction="none")
    ...         loss = sampler.reduce_loss(losses, outputs)
    ...         optimizer.zero_grad()
    ...         loss.backward()
    ...         optimizer.step()
    >>> sampler.n_passes_ < 10
    True
    """

    def __init__(
        self,
        y: ArrayLike,
        batch_size: int,
        data_schedule: ScheduleSpec = "leitner",
        *,
        max_epochs: int | None = None,
        max_passes: float | None = None,
        lengths: ArrayLike | None = None,
        difficulty: ArrayLike | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        limits = max_epochs, max_passes
        self._initialize(
            validate_arguments(
                y, batch_size, data_schedule, *limits, lengths, difficulty, random_state
            )
        )
        self._pandas_index = get_pandas_index(None, y)
        self.start_schedule()

    @classmethod
    def from_spec(cls, spec: SamplerSpec) -> Self:
        """Return a sampler that still needs `start_schedule` or `set_state`."""
        sampler = cls.__new__(cls)
        sampler._initialize(spec)
        return sampler

    def _initialize(self, spec: SamplerSpec) -> None:
        self.task, self.y, self.data, self.lengths = spec.task, spec.y, spec.data, spec.lengths
        self.data_schedule_, self.clock, self.group = spec.schedule, spec.clock, spec.group
        self.rng = np.random.default_rng(spec.seed)
        self.dynamics = TrainingDynamics.initialize(spec.data)
        # A callback sets this to end training after the current epoch.
        self.stop_requested = False
        self._samples_at_cycle_end = 0
        self._epoch_start_time = time.perf_counter()
        self._tracker = BatchTracker()
        self._pandas_index = None
        self.epoch = Epoch.build_ended(spec.task, spec.y, spec.group)

    @property
    def progress(self) -> float:
        """The fraction of training that is done, from 0 to 1, by the nearer of the two limits."""
        epoch, clock = self.epoch, self.clock
        if epoch.is_complete and not epoch.has_ended:
            n_samples = clock.rows_done + epoch.n_samples_done
            clock = replace(clock, epochs_done=clock.epochs_done + 1, rows_done=n_samples)
        if epoch.is_complete:
            return max(clock.progress, float(clock.finished))
        fraction = epoch.n_steps_done / epoch.plan.n_steps
        return clock.progress_after(round(fraction * epoch.plan.n_samples), fraction)

    @property
    def n_passes_(self) -> float:
        """The samples trained on so far, in passes over the dataset."""
        n_pending = 0 if self.epoch.has_ended else self.epoch.n_samples_done
        return (self.clock.rows_done + n_pending) / self.clock.n_rows

    def __iter__(self) -> Iterator[list[int]]:
        return self._tracker.track(self._start_iteration)

    def __len__(self) -> int:
        if (n_batches := self._tracker.get_open_length()) is not None:
            return n_batches
        self._advance_epoch()
        # A loop may divide by its loader's length after the last epoch too.
        return self.epoch.plan.n_steps - self.epoch.n_steps_done or self.epoch.plan.n_steps

    def __bool__(self) -> bool:
        return True  # Python would call ``len``, which can plan the next epoch.

    def reduce_loss(self, losses: torch.Tensor, outputs: torch.Tensor) -> torch.Tensor:
        """Record a batch's feedback, and return the importance-weighted mean of its losses.

        Parameters
        ----------
        losses : Tensor of shape (batch_size, ...)
            Each sample's loss, as a criterion with ``reduction="none"`` returns it.
        outputs : Tensor of shape (batch_size, n_outputs) or (batch_size,)
            The model's logits, or in regression its predictions.

        Returns
        -------
        Tensor
            The scalar to call ``backward`` on. Its mean over the processes is the whole batch's.
        """
        self._tracker.check_next_batch()
        epoch = self.epoch
        check_step_arguments(losses, outputs, len(epoch.plan.get_batch_indices(epoch.n_steps_done)))
        epoch.begin_step()
        weight = epoch.compute_weight(outputs)
        epoch.end_step(outputs)
        if weight is not None:
            losses = losses.reshape(len(losses), -1) * weight
        return losses.mean() if self.group.size == 1 else losses.mean() * epoch.shard_factor

    def wrap_lr_scheduler(self, scheduler: LRScheduler, total_steps: int) -> LRScheduler:
        """Spread a learning rate scheduler's steps over `progress`, as epochs vary in size.

        Parameters
        ----------
        scheduler : torch.optim.lr_scheduler.LRScheduler
            A scheduler that has not been stepped.
        total_steps : int
            The number of steps for which `scheduler` is configured. It need not be the number
            of batches or epochs.

        Returns
        -------
        LRScheduler
            Each call of its ``step`` advances `scheduler` to ``progress * total_steps``. Save and
            load its ``state_dict`` in place of the one of `scheduler`.
        """
        check_integer(total_steps, "total_steps", 1)
        wrapped = ProgressLRScheduler(scheduler, lambda: self.progress * total_steps)
        if getattr(scheduler, "total_steps", total_steps) != total_steps:
            raise ValueError(
                f"total_steps={total_steps}, but the scheduler has total_steps="
                f"{vars(scheduler)['total_steps']}."
            )
        wrapped.count_due_steps()  # A sampler without a limit raises here, before any training.
        return wrapped

    def sample_report(self) -> pd.DataFrame:
        """Report each sample's difficulty, and flag suspected label noise.

        Returns
        -------
        DataFrame
            One row per sample, with the columns of `ScheduledMLPClassifier.sample_report`, or
            without classes those of `ScheduledMLPRegressor.sample_report`.
        """
        self._end_complete_epoch()
        dynamics = self.dynamics
        if self.epoch.n_steps_done and not self.epoch.has_ended:
            dynamics = copy.deepcopy(dynamics)
            dynamics.update(self.epoch.feedback.collect())
        if not dynamics.n_visits.any():
            raise ValueError("sample_report needs at least one call of reduce_loss.")
        classes = self.data.classes if self.data.has_classes else None
        if classes is not None and (highest := int(dynamics.top_other_class.max())) >= len(classes):
            classes = np.arange(highest + 1)  # The model has outputs for classes that y lacks.
        columns = self.data_schedule_.row_report()
        return build_sample_report(
            classes, columns, vars(dynamics), None, self.data.n_rows, self._pandas_index
        )

    def state_dict(self) -> State:
        """Return a copy of all that training depends on, at any step.

        Returns
        -------
        dict
            Tensors and builtins, which ``torch.load`` reads with ``weights_only=True``. Every
            process has the same state, so one of them can save it alone.
        """
        return encode_arrays(self.get_state() | {"arguments": self._describe_arguments()})

    def load_state_dict(self, state_dict: State) -> None:
        """Continue from the batch after the last one that `state_dict` had seen in `reduce_loss`.

        Parameters
        ----------
        state_dict : dict
            The result of `state_dict`, from a sampler with the same y and kind of schedule.
        """
        state, arguments = decode_arrays(state_dict), self._describe_arguments()
        if "arguments" not in state:
            raise ValueError("state_dict is not the state of a ScheduledBatchSampler.")
        for name, value in arguments.items():
            if not np.array_equal(state["arguments"][name], value):
                raise ValueError(f"state_dict belongs to a sampler with another {name}.")
        self.set_state(state)

    # The estimators and the integrations drive the sampler through the methods below.

    @property
    def should_stop(self) -> bool:
        """Whether training ends before the next epoch."""
        return self.stop_requested or self.clock.finished

    def start_schedule(self) -> None:
        schedule = self.data_schedule_
        if schedule.needs_classes:
            self.data.require_classes(f"data_schedule={type(schedule).__name__}()")
        schedule.start(self.data, self.rng)
        # A teacher may round differently on another machine.
        schedule.__dict__.update(self.group.broadcast(self.get_schedule_state()))

    def begin_epoch(self) -> None:
        plan = plan_epoch(
            self.data_schedule_, self.clock, self.data, self.lengths, self.rng, self.group
        )
        self.epoch = Epoch(plan, self.task, self.y, self.group)

    def end_epoch(self) -> State:
        """Update the schedule and the clock, and return the epoch's entries for a history."""
        answers, clock = self.epoch.end(), self.clock
        self.data_schedule_.update(answers)
        self.dynamics.update(answers)
        clock.epochs_done += 1
        clock.rows_done += len(answers.rows)
        # A cycle is at least a pass, so that `patience` costs the same under any schedule.
        ends_cycle = clock.rows_done - self._samples_at_cycle_end >= clock.n_rows
        if ends_cycle := ends_cycle and bool(self.data_schedule_.completes_cycle()):
            self._samples_at_cycle_end = clock.rows_done
        start_time, self._epoch_start_time = self._epoch_start_time, time.perf_counter()
        return {
            "n_rows": len(answers.rows),
            "n_steps": self.epoch.n_steps_done,
            "passes": self.n_passes_,
            "seconds": self._epoch_start_time - start_time,
            "ends_cycle": ends_cycle,
        } | ({"train_acc": float(answers.correct.mean())} if self.data.has_classes else {})

    def compute_progress(self, step_fraction: float) -> float:
        """Return the progress, counted in samples, at `step_fraction` of the current step."""
        n_samples = self.epoch.count_samples(step_fraction)
        return self.clock.progress_after(n_samples, n_samples / self.epoch.plan.n_samples)

    def get_schedule_state(self) -> State:
        params = self.data_schedule_.get_params(deep=False)
        return {k: v for k, v in vars(self.data_schedule_).items() if k not in params}

    def get_state(self) -> State:
        """Return the state as builtins and arrays, which are not copied."""
        return {
            "epochs_done": self.clock.epochs_done,
            "samples_done": self.clock.rows_done,
            "samples_at_cycle_end": self._samples_at_cycle_end,
            "stop_requested": self.stop_requested,
            "schedule": self.get_schedule_state(),
            "dynamics": dict(vars(self.dynamics)),
            "rng": self.rng.bit_generator.state,
        } | ({} if self.epoch.has_ended else {"epoch": self.epoch.get_state()})

    def set_state(self, state: State) -> None:
        self.clock.epochs_done, self.clock.rows_done = state["epochs_done"], state["samples_done"]
        self._samples_at_cycle_end = state["samples_at_cycle_end"]
        self.stop_requested = state["stop_requested"]
        self.data_schedule_.__dict__.update(state["schedule"])
        self.dynamics = TrainingDynamics(**state["dynamics"])
        self.rng.bit_generator.state = state["rng"]
        self._tracker = BatchTracker()
        self.epoch = Epoch.build_ended(self.task, self.y, self.group)
        if "epoch" in state:
            self.epoch = Epoch.from_state(state["epoch"], self.task, self.y, self.group)

    def _start_iteration(self) -> Epoch:
        if (size := get_default_group().size) != self.group.size:
            raise RuntimeError(
                f"The sampler was created for {self.group.size} of the {size} processes: create it "
                "after torch.distributed.init_process_group."
            )
        self._advance_epoch()
        if self.epoch.has_ended and self.clock.epochs_done == self.clock.max_epochs:
            logger.warning("No batches remain after max_epochs=%d.", self.clock.max_epochs)
        return self.epoch

    def _advance_epoch(self) -> None:
        """Plan the next epoch, unless the current one has batches left or training is over."""
        self._end_complete_epoch()
        if self.epoch.has_ended and not self.should_stop:
            self.begin_epoch()

    def _end_complete_epoch(self) -> None:
        # Reading the feedback waits for the device, so the epoch's last step leaves it to this.
        if self.epoch.is_complete and not self.epoch.has_ended:
            self.end_epoch()

    def _describe_arguments(self) -> State:
        return {"y": self.y, "data_schedule": type(self.data_schedule_).__name__}
