"""Validating the arguments of a ScheduledBatchSampler."""

from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from leitnerskl._checks import check_integer, check_number, check_per_sample
from leitnerskl._types import Indices
from leitnerskl.sampling.agreement import check_agreement
from leitnerskl.sampling.distributed import ProcessGroup, get_default_group
from leitnerskl.sampling.targets import infer_task
from leitnerskl.schedules.base import BaseSchedule, TrainingSet
from leitnerskl.schedules.clock import Clock
from leitnerskl.schedules.curriculum import CurriculumSchedule
from leitnerskl.schedules.registry import ScheduleSpec, build_schedule
from leitnerskl.tasks.base import Task


@dataclass(frozen=True)
class SamplerSpec:
    """The validated arguments of a sampler."""

    task: Task
    # The targets as the model learns them.
    y: NDArray[Any]
    data: TrainingSet
    schedule: BaseSchedule
    clock: Clock
    seed: int
    group: ProcessGroup = field(default_factory=ProcessGroup)
    lengths: Indices | None = None


class UnlimitedClock(Clock):
    """The clock of a sampler without a limit, whose progress would otherwise stay at 0."""

    def progress_after(self, rows: float, epochs: float = 1) -> NoReturn:
        raise ValueError(
            "The progress of training is unknown, and this call or data_schedule needs it: give "
            "ScheduledBatchSampler max_epochs or max_passes."
        )

    @property
    def finished(self) -> bool:
        return False


def validate_arguments(
    y: ArrayLike,
    batch_size: int,
    data_schedule: ScheduleSpec,
    max_epochs: int | None,
    max_passes: float | None,
    lengths: Any,
    difficulty: Any,
    random_state: int | np.random.RandomState | None,
) -> SamplerSpec:
    """Check the arguments, and that all processes have the same."""
    group = get_default_group()
    with group.share_errors():
        check_integer(batch_size, "batch_size", 1)
        task, targets = infer_task(y)
        clock = build_clock(len(targets), max_epochs, max_passes)
        schedule, seed = build_schedule(data_schedule), draw_seed(random_state)
        if lengths is not None:
            lengths = check_per_sample(lengths, "lengths", len(targets)).copy()
        if difficulty is not None:
            difficulty = check_per_sample(difficulty, "difficulty", len(targets)).copy()
    if group.size > 1:
        limits = {"batch_size": batch_size, "max_epochs": max_epochs, "max_passes": max_passes}
        columns = {"y": targets, "lengths": lengths, "difficulty": difficulty}
        check_agreement(group, limits | columns | {"data_schedule": schedule})
    # The sampler never sees X, so a curriculum has no teacher.
    if isinstance(schedule, CurriculumSchedule) and difficulty is None:
        if schedule.scorer == "length":
            difficulty = lengths
        schedule.scorer = "self_paced" if schedule.scorer is None else schedule.scorer
    data = task.describe_samples(targets, _refuse_features, int(batch_size), difficulty=difficulty)
    return SamplerSpec(task, targets, data, schedule, clock, group.broadcast(seed), group, lengths)


def build_clock(n_samples: int, max_epochs: int | None, max_passes: float | None) -> Clock:
    if max_epochs is not None:
        check_integer(max_epochs, "max_epochs", 1)
    if max_passes is not None:
        check_number(max_passes, "max_passes", 0, closed="neither")
    cls = Clock if max_epochs or max_passes else UnlimitedClock
    return cls(n_samples, max_epochs, max_passes)


def draw_seed(random_state: int | np.random.RandomState | None) -> int:
    if random_state is None:  # Users of torch seed with torch.manual_seed.
        return int(torch.randint(2**31, (), device="cpu"))
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    check_integer(random_state, "random_state", 0)
    return int(random_state)


def check_step_arguments(losses: object, outputs: object, n_samples: int) -> None:
    """Check the arguments of ``reduce_loss`` for a batch of `n_samples`, without reading them."""
    for name, values in (("losses", losses), ("outputs", outputs)):
        if not isinstance(values, torch.Tensor):
            raise TypeError(f"reduce_loss needs {name} as a tensor; got {type(values).__name__}.")
        if name == "losses" and not values.ndim:
            raise ValueError(
                "reduce_loss needs a loss for each sample, but losses is already reduced to a "
                "scalar: give the criterion reduction='none'."
            )
        if values.shape[:1] != (n_samples,):
            raise ValueError(
                f"The batch size is {n_samples}, but {name} has shape {tuple(values.shape)}. "
                "reduce_loss must get every batch of the sampler whole, once and in order."
            )


def _refuse_features(indices: Indices) -> NoReturn:
    raise ValueError(
        "data_schedule reads the samples' features, which ScheduledBatchSampler does not have. "
        "For a curriculum, pass difficulty, or lengths with scorer='length'."
    )
