"""A transformers Trainer with a data schedule. Importing this imports transformers."""

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel
lazy import pandas as pd

from leitnerskl.sampling.lr_scheduler import ProgressLRScheduler
from leitnerskl.sampling.sampler import ScheduledBatchSampler
from leitnerskl.schedules.full import FullSchedule
from leitnerskl.schedules.registry import ScheduleSpec, build_schedule
from leitnerskl.training.rng import seed_global_rngs

try:
    from transformers import Trainer, TrainingArguments
    from transformers.optimization import GreedyLR
    from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR, get_last_checkpoint

    from leitnerskl.integrations.trainer_data import ScheduledLoader, build_loader
    from leitnerskl.integrations.trainer_progress import ProgressTracker
except ModuleNotFoundError as error:
    raise ImportError(
        "ScheduledTrainer needs transformers and accelerate: pip install 'leitnerskl[trainer]'"
    ) from error

SAMPLER_FILE = "data_schedule.pt"
WEIGHT_REMEDY = (
    "the loss must depend on the logits that the model returns. With torch_compile, or with "
    "several GPUs in one process, pass compute_loss_func."
)


class ScheduledTrainer(Trainer):
    """A ``transformers.Trainer`` for classification that trains on the samples that need it.

    ``num_train_epochs`` keeps its meaning, and the epochs shrink. The learning rate, the progress
    bar and intervals that are given as fractions follow the epochs. ``global_step``, ``max_steps``
    and intervals that are given as integers count optimizer steps.

    Parameters
    ----------
    *args, **kwargs
        The arguments of ``transformers.Trainer``. The training set must be map-style, and have
        a label for each sample.
    data_schedule : str, BaseSchedule or None, default="leitner"
        The schedule, or its short name. With ``"none"`` this is the ``Trainer`` itself.

    Attributes
    ----------
    sampler_ : ScheduledBatchSampler or None
        The sampler of the latest call of ``train``. It is None for ``"none"``.
    n_passes_ : float
        The samples trained on, in passes over the training set. It is logged as ``passes``.
    """

    lr_scheduler: Any
    sampler_: ScheduledBatchSampler | None = None

    def __init__(self, *args: Any, data_schedule: ScheduleSpec = "leitner", **kwargs: Any) -> None:
        build_schedule(data_schedule)
        super().__init__(*args, **kwargs)
        self.data_schedule = data_schedule
        self._checkpoint: str | None = None
        self._tracker = ProgressTracker(self.callback_handler)
        # The other callbacks must see the state that it corrects.
        self.callback_handler.callbacks.insert(0, self._tracker)

    @property
    def n_passes_(self) -> float:
        return self.state.epoch if self.sampler_ is None else self.sampler_.n_passes_

    def sample_report(self) -> pd.DataFrame:
        """Report each training sample's difficulty, and flag suspected label noise.

        Returns
        -------
        DataFrame
            See `ScheduledBatchSampler.sample_report`.
        """
        if self.sampler_ is None:
            raise ValueError("sample_report needs train() with a data_schedule other than 'none'.")
        return self.sampler_.sample_report()

    def train(self, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        is_latest = resume_from_checkpoint is True
        checkpoint = get_last_checkpoint(self.args.output_dir) if is_latest else None
        self._checkpoint = checkpoint if is_latest else resume_from_checkpoint or None
        return super().train(resume_from_checkpoint, *args, **kwargs)

    def get_train_dataloader(self) -> Any:
        loader, args = super().get_train_dataloader(), self.args
        if isinstance(schedule := build_schedule(self.data_schedule), FullSchedule):
            return loader
        batch_size = self.get_total_train_batch_size(args) // args.gradient_accumulation_steps
        return build_loader(loader, self.train_dataset, args, batch_size, schedule)

    def set_initial_training_values(self, args: TrainingArguments, dataloader: Any) -> Any:
        is_scheduled = isinstance(dataloader, ScheduledLoader)
        self.sampler_ = dataloader.batch_sampler if is_scheduled else None
        self._tracker.start(self.sampler_, args)
        if self._checkpoint is not None:
            self._load_sampler(Path(self._checkpoint, SAMPLER_FILE))
        if self.sampler_ is None:
            return super().set_initial_training_values(args, dataloader)
        tracker, n_samples = self._tracker, self.sampler_.clock.n_rows
        # The Trainer derives a checkpoint's epoch from equal epochs. Told that an epoch has more
        # steps than all training, it resumes in epoch 0, and the tracker ends each epoch instead.
        n_steps = tracker.n_planned_steps + tracker.n_steps_per_pass
        n_epochs = args.max_steps if args.max_steps > 0 else math.ceil(args.num_train_epochs)
        return (
            n_epochs if tracker.get_progress() < 1 else 0,
            n_steps,
            n_samples,
            n_samples * n_epochs,
            self.get_total_train_batch_size(args),
            n_steps * args.gradient_accumulation_steps,
            tracker.n_planned_steps,
        )

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if self.sampler_ is None:
            return super().get_resumed_dataloader(dataloader, num_batches)
        return dataloader  # The sampler continues after its last batch.

    def get_batch_samples(self, epoch_iterator: Iterator[Any], *args: Any, **kwargs: Any) -> Any:
        if self.sampler_ is None:
            return super().get_batch_samples(epoch_iterator, *args, **kwargs)
        # A resumed Trainer restores the generators only after it has loaded its first batches.
        seed = hash((self.args.seed, self.args.process_index, self.state.global_step)) % 2**32
        with seed_global_rngs(seed, torch.device("cpu")):
            return super().get_batch_samples(epoch_iterator, *args, **kwargs)

    def create_scheduler(self, num_training_steps: int, *args: Any, **kwargs: Any) -> Any:
        if isinstance(self.lr_scheduler, ProgressLRScheduler):
            self.lr_scheduler = self.lr_scheduler.scheduler
        scheduler = super().create_scheduler(num_training_steps, *args, **kwargs)
        follows_metric = isinstance(
            scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau | GreedyLR
        )
        if self.sampler_ is not None and self.args.max_steps <= 0 and not follows_metric:
            self.lr_scheduler = ProgressLRScheduler(
                scheduler, lambda: self._tracker.get_progress() * num_training_steps
            )
        return self.lr_scheduler

    def training_step(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if self.sampler_ is None:
            return super().training_step(model, inputs, *args, **kwargs)
        epoch, logits = self.sampler_.epoch, []

        # A hook weights any loss: the model's own, label smoothing, or a subclass's compute_loss.
        def weight_logits(module: object, inputs: object, outputs: Any) -> None:
            logits.append(_get_logits(outputs))
            epoch.check_outputs(logits[-1])
            epoch.weight_gradient(logits[-1], before_cast=True)

        # DistributedDataParallel returns copies, on which the model's own loss does not depend.
        module = model.module if isinstance(model, DistributedDataParallel) else model
        epoch.begin_step()
        with module.register_forward_hook(weight_logits):
            loss = super().training_step(model, inputs, *args, **kwargs)
        if not logits:
            raise ValueError("compute_loss must call the model, whose logits the schedule reads.")
        epoch.check_gradient_weighted(WEIGHT_REMEDY)
        epoch.end_step(logits[0])
        return loss

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        if self.sampler_ is not None and self.is_in_train:
            logs["passes"] = self.n_passes_
            if logs.get("train_runtime"):
                n_samples = self._tracker.count_trained_samples()
                logs["train_samples_per_second"] = round(n_samples / logs["train_runtime"], 3)
        super().log(logs, *args, **kwargs)

    def save_model(self, output_dir: Any = None, *args: Any, **kwargs: Any) -> None:
        super().save_model(output_dir, *args, **kwargs)
        # The on_save event would come after the Trainer has deleted the older checkpoints.
        name = f"{PREFIX_CHECKPOINT_DIR}-{self.state.global_step}"
        is_checkpoint = output_dir is not None and os.path.basename(output_dir) == name
        if self.sampler_ is not None and is_checkpoint and self.args.should_save:
            state = {"sampler": self.sampler_.state_dict(), "step": self.state.global_step}
            torch.save(state, Path(output_dir, SAMPLER_FILE))

    def _load_sampler(self, path: Path) -> None:
        if path.exists() != (self.sampler_ is not None):
            saved = "a data schedule" if path.exists() else "the plain Trainer, or 'none'"
            raise ValueError(
                f"The checkpoint {path.parent} is from {saved}, so training cannot resume with "
                f"data_schedule={self.data_schedule!r}."
            )
        if self.sampler_ is not None:
            state = torch.load(path, map_location="cpu", weights_only=True)
            self.sampler_.load_state_dict(state["sampler"])
            self._tracker.resume(state["step"])


def _get_logits(outputs: Any) -> torch.Tensor:
    if isinstance(outputs, dict):
        logits = outputs.get("logits")
    else:  # A tuple starts with the loss, if the model got labels.
        tensors = outputs if isinstance(outputs, tuple) else (outputs,)
        logits = next((each for each in tensors if getattr(each, "ndim", 0)), None)
    if not isinstance(logits, torch.Tensor):
        raise TypeError(f"The model must return logits, but its {type(outputs).__name__} has none.")
    return logits
