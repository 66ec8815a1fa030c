"""The training loader of ScheduledTrainer, and the labels that its sampler needs in advance."""

import math
from collections.abc import Iterator, Sized
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset
from transformers import TrainingArguments

from leitnerskl._types import State
from leitnerskl.data.sources import TARGET_KEYS, is_hugging_face_dataset
from leitnerskl.sampling.sampler import ScheduledBatchSampler
from leitnerskl.schedules.base import BaseSchedule
from leitnerskl.training.rng import seed_global_rngs

# The options of the Trainer's own loader that the scheduled one takes over.
LOADER_OPTIONS = (
    "collate_fn num_workers pin_memory persistent_workers multiprocessing_context prefetch_factor "
    "worker_init_fn"
)


class ScheduledLoader(DataLoader[Any]):
    """Checks that each batch holds the `labels` of the samples that were selected for it."""

    batch_sampler: Any
    label_key: str
    labels: torch.Tensor

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        # Drawing the workers' seed from the global generator would change the first batch.
        step, self.generator = None, torch.Generator().manual_seed(torch.initial_seed())
        for batch in super().__iter__():
            epoch = self.batch_sampler.epoch
            step = epoch.n_steps_done if step is None else step + 1
            actual = batch[self.label_key]
            expected = self.labels[epoch.plan.get_batch_indices(step)]
            if not torch.equal(actual.ravel().float().cpu(), expected.ravel().float()):
                raise ValueError(
                    "A batch's labels are not those of the selected samples in train_dataset. "
                    "Transforms and data_collator must not mix, reorder, drop or relabel samples."
                )
            yield batch


def build_loader(
    loader: Any, dataset: Any, args: TrainingArguments, batch_size: int, schedule: BaseSchedule
) -> ScheduledLoader:
    """Return a loader like the Trainer's own `loader` of `dataset`, with a scheduled sampler."""
    _check_arguments(dataset, args)
    options = {name: getattr(loader, name) for name in LOADER_OPTIONS.split()}
    with seed_global_rngs(args.seed, torch.device("cpu")):
        key = _find_label_key(loader, args)
        labels = _read_labels(loader, key, batch_size, options)
        is_grouped = args.train_sampling_strategy == "group_by_length"
        lengths = _read_lengths(dataset, args.length_column_name) if is_grouped else None
    limits: State = {"max_epochs": math.ceil(args.num_train_epochs)}
    if args.max_steps > 0:
        n_samples = args.max_steps * args.gradient_accumulation_steps * batch_size
        limits = {"max_passes": n_samples / len(labels)}
    seed = args.seed if args.data_seed is None else args.data_seed
    sampler = ScheduledBatchSampler(
        labels, batch_size, schedule, **limits, lengths=lengths, random_state=seed
    )
    result = ScheduledLoader(loader.dataset, batch_sampler=sampler, **options)
    result.label_key, result.labels = key, labels
    return result


def _check_arguments(dataset: object, args: TrainingArguments) -> None:
    if isinstance(dataset, IterableDataset) or not isinstance(dataset, Sized):
        raise TypeError("A data schedule needs a map-style train_dataset, to select samples from.")
    if args.train_sampling_strategy not in ("random", "group_by_length"):
        raise ValueError(
            "A data schedule needs train_sampling_strategy='random' or 'group_by_length'; got "
            f"{args.train_sampling_strategy!r}."
        )
    # A resumed Trainer restores the random generators only when it skips data.
    for name, expected in (("dataloader_in_order", True), ("ignore_data_skip", False)):
        if getattr(args, name) != expected:
            raise ValueError(f"A data schedule needs {name}={expected}.")


def _find_label_key(loader: Any, args: TrainingArguments) -> str:
    batch = loader.collate_fn([loader.dataset[0]])
    if not (keys := [key for key in (*(args.label_names or ()), *TARGET_KEYS) if key in batch]):
        raise ValueError(f"A data schedule needs labels, but a batch has only {list(batch)}.")
    return keys[0]


def _read_labels(loader: Any, key: str, batch_size: int, options: State) -> torch.Tensor:
    """Return each sample's label, if possible without loading its inputs."""
    dataset = loader.dataset
    if is_hugging_face_dataset(dataset):
        for name in filter(dataset.column_names.__contains__, (key, *TARGET_KEYS)):
            column = dataset.select_columns(name).with_format("numpy")[:][name]
            if np.asarray(column).dtype.kind in "biuf":
                return torch.tensor(column)
    labels = [batch[key] for batch in DataLoader(dataset, batch_size, **options)]
    if len({each.shape[1:] for each in labels}) > 1:
        raise ValueError("A data schedule needs a label for each sample, not for each token.")
    return torch.cat(labels).cpu()


def _read_lengths(dataset: Any, column: str) -> list[int]:
    if is_hugging_face_dataset(dataset) and column in dataset.column_names:
        return list(dataset.with_format(None)[column])
    return [len(dataset[index]["input_ids"]) for index in range(len(dataset))]
