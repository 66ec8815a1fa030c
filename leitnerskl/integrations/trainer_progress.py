"""Keeping a Trainer's epoch, step total and intervals right while its epochs vary in size."""

import math
from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from leitnerskl.sampling.sampler import ScheduledBatchSampler

INTERVALS = "logging_steps", "eval_steps", "save_steps"


class ProgressTracker(TrainerCallback):
    """Rewrites the Trainer's state from the sampler after each step. It is the first callback."""

    sampler: Any = None

    def __init__(self, callback_handler: Any) -> None:
        self.callback_handler = callback_handler

    def start(self, sampler: ScheduledBatchSampler | None, args: TrainingArguments) -> None:
        self.sampler, self.args = sampler, args
        if sampler is None:
            return
        n_batches = math.ceil(sampler.clock.n_rows / sampler.data.batch_size)
        self.n_steps_per_pass = math.ceil(n_batches / args.gradient_accumulation_steps)
        # The optimizer steps that training would take without a schedule.
        self.n_planned_steps = args.max_steps
        if args.max_steps <= 0:
            self.n_planned_steps = math.ceil(args.num_train_epochs * self.n_steps_per_pass)
        self.resume(0)

    def resume(self, n_steps_done: int) -> None:
        self.n_steps_done, self.initial_passes = n_steps_done, self.sampler.n_passes_
        self.previous_progress = self.get_progress()

    def get_epoch(self) -> float:
        epoch, n_epochs = self.sampler.epoch, self.sampler.clock.epochs_done
        return n_epochs + (0 if epoch.has_ended else epoch.n_steps_done / epoch.plan.n_steps)

    def get_progress(self) -> float:
        if self.args.max_steps > 0:
            return max(self.n_steps_done / self.args.max_steps, float(self.sampler.progress == 1))
        return min(1.0, self.get_epoch() / self.args.num_train_epochs)

    def count_trained_samples(self) -> float:
        """Return the samples of this call of ``train``."""
        return (self.sampler.n_passes_ - self.initial_passes) * self.sampler.clock.n_rows

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if self.sampler is None:
            return
        self.n_steps_done, state.epoch = state.global_step, self.get_epoch()
        progress = self.get_progress()
        control.should_epoch_stop |= self.sampler.epoch.is_complete
        state.max_steps = state.global_step + (self._forecast_steps() if progress < 1 else 0)
        for name in INTERVALS:
            if 0 < (fraction := getattr(args, name) or 0) < 1:
                before, after = (
                    int(p / fraction + 1e-9) for p in (self.previous_progress, progress)
                )
                # The Trainer acts when its step is a multiple of the interval.
                setattr(state, name, state.global_step + (after == before))
        self.previous_progress = progress
        for callback in self.callback_handler.callbacks:
            for name in ("training_bar", "training_tracker"):  # In a terminal, and in a notebook.
                if (bar := getattr(callback, name, None)) is not None:
                    bar.total = state.max_steps

    def _forecast_steps(self) -> int:
        """Return the optimizer steps that remain, if later epochs are as long as the current."""
        if self.args.max_steps > 0:
            return self.args.max_steps - self.n_steps_done
        n_steps = math.ceil(self.sampler.epoch.plan.n_steps / self.args.gradient_accumulation_steps)
        return max(1, round((self.args.num_train_epochs - self.get_epoch()) * n_steps))
