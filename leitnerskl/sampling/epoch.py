"""One epoch in progress: its current step, that step's weights, and the feedback so far."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from leitnerskl.sampling.distributed import ProcessGroup
from leitnerskl.sampling.epoch_plan import EpochPlan, split_shards
from leitnerskl.sampling.feedback import FeedbackBuffer
from leitnerskl.sampling.outputs import Outputs, gather_outputs
from leitnerskl.sampling.weights import SampleWeights
from leitnerskl.schedules.base import Answers
from leitnerskl.tasks.base import Task

ALL_ROWS = slice(None)


class Epoch:
    """A step is `begin_step`, then `compute_weight` or `weight_gradient`, then `end_step`."""

    def __init__(self, plan: EpochPlan, task: Task, y: NDArray[Any], group: ProcessGroup) -> None:
        self.plan, self.task, self.group = plan, task, group
        self.feedback = FeedbackBuffer(task, y, plan.n_samples)
        self.weights = SampleWeights(plan.weight_columns, task) if plan.weight_columns else None
        # The index of the step that began last.
        self.step = -1
        self.n_steps_done = 0
        # Whether the schedule has received the feedback.
        self.has_ended = False
        self.has_gradient_hook = self.is_gradient_weighted = False

    @classmethod
    def build_ended(cls, task: Task, y: NDArray[Any], group: ProcessGroup) -> Self:
        """Return the empty epoch that precedes the first."""
        epoch = cls(EpochPlan(np.zeros(0, np.intp), [0], [], (), 0), task, y, group)
        epoch.has_ended = True
        return epoch

    @property
    def is_complete(self) -> bool:
        return self.has_ended or self.n_steps_done == self.plan.n_steps

    @property
    def is_in_step(self) -> bool:
        return self.step == self.n_steps_done

    @property
    def is_last_step(self) -> bool:
        return self.step + 1 == self.plan.n_steps

    @property
    def n_samples_done(self) -> int:
        return self.plan.offsets[self.n_steps_done]

    @property
    def batch_size(self) -> int:
        """The current step's samples on all ranks."""
        return self.plan.get_batch_size(self.step)

    @property
    def shard_factor(self) -> float:
        """The factor on this rank's mean loss that makes the mean over the ranks the batch's."""
        return self.group.size * self.group.get_loss_factor(self.batch_size)

    def count_samples(self, step_fraction: float) -> float:
        """Return the samples of this epoch up to `step_fraction` of the current step."""
        return self.plan.offsets[self.step] + step_fraction * self.batch_size

    def begin_step(self) -> None:
        self.step = self.n_steps_done
        self.has_gradient_hook = self.is_gradient_weighted = False

    def gather_batch(self, values: Outputs) -> Outputs:
        """Return the rows of all ranks in the current step, given those of this rank."""
        if self.group.size == 1:
            return values
        return gather_outputs(self.group, values, self.batch_size)

    def check_outputs(self, outputs: Tensor, rows: slice = ALL_ROWS) -> None:
        """Check the outputs for `rows` of the shard in step 0, or if their size is wrong."""
        size = len(self._get_positions(rows))
        if not self.step or not outputs.ndim or outputs.shape[0] != size:
            self.task.check_outputs(outputs, size)

    def compute_weight(self, outputs: Tensor, rows: slice = ALL_ROWS) -> Tensor | None:
        """Return a column with the weights of `rows` of the shard, or None if there are none."""
        if self.weights is None:
            return None
        self.check_outputs(outputs, rows)
        positions = self._get_positions(rows)
        return self.weights.compute(outputs, slice(positions.start, positions.stop))

    def weight_gradient(
        self, outputs: Tensor, rows: slice = ALL_ROWS, before_cast: bool = False
    ) -> None:
        """Scale each sample's gradient by its weight, which weights any loss of `outputs`.

        With `before_cast`, that includes a loss of the tensor that `outputs` were cast from.
        """
        if self.weights is None or not self.is_in_step or not outputs.requires_grad:
            return
        if outputs.shape[:1] != (len(self._get_positions(rows)),):
            return  # `check_gradient_weighted` raises, unless the batch's own outputs follow.
        weight: Any = self.compute_weight(outputs, rows)
        if weight.dtype != outputs.dtype or outputs.ndim != 2:
            weight = weight.to(outputs).view(-1, *[1] * (outputs.ndim - 1))

        def scale_gradient(gradient: Any) -> Any:
            if gradient is None:  # The loss depends on another output of the same operation.
                return None
            self.is_gradient_weighted = True
            return (gradient * weight).to(gradient.dtype)

        self.has_gradient_hook = True
        if before_cast and outputs.grad_fn and outputs.grad_fn.name().startswith("ToCopy"):
            node: Any
            node, index = outputs.grad_fn.next_functions[0]
            node.register_prehook(
                lambda each: (*each[:index], scale_gradient(each[index]), *each[index + 1 :])
            )
        else:
            outputs.register_hook(scale_gradient)

    def check_gradient_weighted(self, remedy: str) -> None:
        """Raise if the backward pass has missed the hook of `weight_gradient`."""
        if self.weights is not None and not self.is_gradient_weighted:
            raise ValueError(f"The sample weights did not reach the gradient: {remedy}")

    def end_step(self, outputs: Tensor) -> None:
        """Record the feedback. Each rank keeps all of it, so that it can save the state alone."""
        self.check_outputs(outputs)
        start, stop = self.plan.offsets[self.step : self.step + 2]
        if self.group.size > 1:
            outputs = self.group.gather_rows(outputs.detach(), stop - start)
        self.feedback.add(outputs, self.plan.sample_indices[start:stop])
        self.n_steps_done += 1

    def end(self) -> Answers:
        """Return the feedback, and free its memory."""
        answers = self.feedback.collect()
        if np.isnan(answers.confidence).any():
            raise ValueError("The module's outputs are NaN: X has NaN, or training diverged.")
        self.feedback.clear()
        self.has_ended = True
        return answers

    def get_state(self) -> dict[str, Any]:
        plan = {name: value for name, value in vars(self.plan).items() if name != "shards"}
        feedback = self.feedback.get_state()
        return {"plan": plan, "n_steps_done": self.n_steps_done, "feedback": feedback}

    @classmethod
    def from_state(
        cls, state: dict[str, Any], task: Task, y: NDArray[Any], group: ProcessGroup
    ) -> Self:
        shards = split_shards(state["plan"]["offsets"], group)
        epoch = cls(EpochPlan(shards=shards, **state["plan"]), task, y, group)
        epoch.step, epoch.n_steps_done = state["n_steps_done"] - 1, state["n_steps_done"]
        epoch.feedback.set_state(state["feedback"])
        return epoch

    def _get_positions(self, rows: slice) -> range:
        shard = self.plan.shards[self.step]
        return range(shard.start, shard.stop)[rows]
