"""What any skorch net does to train with a sampler: the estimators' net, and the mixin."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import torch
from skorch import NeuralNet

from leitnerskl._migrations.pickles import migrate_net_state
from leitnerskl._types import State
from leitnerskl.sampling.outputs import Outputs
from leitnerskl.sampling.sampler import ScheduledBatchSampler
from leitnerskl.schedules.base import BaseSchedule

_Net = NeuralNet if TYPE_CHECKING else object

CALLBACK_NAME = "data_schedule_"


class StopTraining(KeyboardInterrupt):
    """Ends skorch's loop, which has no other exit, and can be told from Ctrl-C."""


class SamplerNet(_Net):  # type: ignore[misc,valid-type]
    """Holds the sampler of a running fit, and the `DataScheduleCallback` that drives it."""

    # The sampler, under the name by which users' callbacks read it. None outside a fit.
    training_state_: ScheduledBatchSampler = None  # type: ignore[assignment]
    schedule_callback_: Any
    callbacks_: list[tuple[str, Any]]

    @property
    def data_schedule_(self) -> BaseSchedule:
        return self.schedule_callback_.schedule_

    @property
    def n_passes_(self) -> float:
        clock = self.schedule_callback_.clock_
        return clock.rows_done / clock.n_rows

    def initialize(self) -> Self:
        with torch.inference_mode(False):  # Parameters from inference mode cannot be trained.
            return super().initialize()

    def on_epoch_begin(self, net: NeuralNet, **kwargs: Any) -> None:
        sampler = self.training_state_
        if any(sampler.group.gather(sampler.should_stop)):
            raise StopTraining
        super().on_epoch_begin(net, **kwargs)

    def __getstate__(self) -> State:
        # skorch's Checkpoint can pickle the net during a fit, whose sampler holds the data.
        return {**super().__getstate__(), "training_state_": None}

    def __setstate__(self, state: State) -> None:
        # skorch asks torch for weights only, which torch refuses for tensors inside a pickle.
        # A pickle can run any code as it is. `load_params` keeps its own setting.
        load_kwargs = state.get("torch_load_kwargs")
        state = migrate_net_state(state)
        super().__setstate__({**state, "torch_load_kwargs": load_kwargs or {"weights_only": False}})
        self.torch_load_kwargs = load_kwargs

    def _gather_batch(self, outputs: Outputs, target: torch.Tensor) -> tuple[Outputs, torch.Tensor]:
        """Return those of all ranks, so that a criterion reduces the batch as in one process."""
        *gathered, target = self.training_state_.epoch.gather_batch((*outputs, target))
        return tuple(gathered), target

    def _install_schedule_callback(self, name: str, callback: Any) -> None:
        """Put `callback` first, so that all other callbacks see the epoch that it has planned."""
        others = (p for p in self.callbacks_ if p[0] != CALLBACK_NAME and p[1] is not callback)
        self.schedule_callback_, self.callbacks_ = callback, [(name, callback), *others]

    def _release_data(self) -> None:
        self.training_state_ = None  # type: ignore[assignment]
        if hasattr(self, "schedule_callback_"):
            self.schedule_callback_.release_data(self)


@dataclass
class PlannedBatches:
    """The batches of the net's current epoch. skorch builds its loader before there is one."""

    net: NeuralNet
    # Users' datasets expect Python integers.
    as_lists: bool = True

    def __iter__(self) -> Iterator[Any]:
        plan = self.net.training_state_.epoch.plan
        batches = map(plan.get_batch_indices, range(plan.n_steps))
        return (batch.tolist() for batch in batches) if self.as_lists else batches

    def __len__(self) -> int:
        return self.net.training_state_.epoch.plan.n_steps
