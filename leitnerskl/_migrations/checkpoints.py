"""Finding the checkpoint that an earlier release left for a fit. Its files are never changed."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from leitnerskl._migrations import checkpoints_0_5, checkpoints_0_6
from leitnerskl._migrations.embeddings import expand_embeddings
from leitnerskl._migrations.pickles import migrate_checkpointed_schedule
from leitnerskl._types import State

FILE_PATTERN = f"epoch-{'[0-9]' * 7}.npz"
# By format: the module that converts it, and the hexadecimal digits in its directories' names.
FORMATS: dict[int, tuple[Any, int]] = {2: (checkpoints_0_6, 32), 1: (checkpoints_0_5, 24)}
# How both releases behaved, in fields of `TrainingConfig` that they lacked.
RELEASED_CONFIG = {
    "calibrates_intercept": False,
    "freezes_statistics": False,
    "validates_with_criterion": False,
    "shrinkage_follows_epochs": True,
    "constant_decay_passes": 0.0,
}


class ReleasedFit(NamedTuple):
    """A fit that has no checkpoint in its own `directory`."""

    job: Any
    data: Any
    callbacks: dict[str, Any]
    directory: Path
    # What today's fingerprint covers, by name, and the functions that compute one.
    identity: State
    compute_fingerprint: Callable[[State], str]
    hash_items: Callable[..., bytes | None]
    # The function `read_checkpoint`.
    read: Callable[..., State]


def load_released_checkpoint(fit: ReleasedFit) -> State | None:
    """Return the converted checkpoint of `fit`, or warn of those that may be its own."""
    root = fit.directory.parent
    if files := sorted(root.glob(FILE_PATTERN)):  # The user has named the directory.
        number = 1 if checkpoints_0_5.is_own_file(fit, files[-1]) else 2
        if any(root.glob(f"*/{FILE_PATTERN}")):
            raise ValueError(f"Another fit has resumed from {root}: use another checkpoint_dir.")
        if not _has_same_labels(fit, files[-1], number):
            raise ValueError(f"The checkpoint {files[-1]} belongs to a fit on other labels.")
        return _convert_checkpoint(fit, files[-1], number)

    for number, (release, n_digits) in FORMATS.items():
        paths = sorted(root.glob(f"fit-{'[0-9a-f]' * n_digits}/{FILE_PATTERN}"))
        latest = {path.parent: path for path in paths}.values()
        if not (paths := [path for path in latest if _has_same_labels(fit, path, number)]):
            continue
        own, candidates = release.find_checkpoint(fit, paths)
        if own:
            return _convert_checkpoint(fit, own, number)
        if candidates:
            warnings.warn(
                f"This fit starts from epoch 0, but release {release.VERSION} left a checkpoint "
                f"for the same labels in {', '.join(str(each.parent) for each in candidates)}. Its "
                "format cannot prove that it is this fit's. To resume from it, repeat the call "
                "with that directory as checkpoint_dir.",
                stacklevel=2,
            )
    return None


def _has_same_labels(fit: ReleasedFit, path: Path, number: int) -> bool:
    job = fit.job
    expected = job.training.y if job.task.has_classes else np.zeros(len(job.training))
    with suppress(ValueError):
        return np.array_equal(FORMATS[number][0].read_labels(fit, path), expected)
    return True  # A damaged file may be any fit's.


def _convert_checkpoint(fit: ReleasedFit, path: Path, number: int) -> State:
    saved = FORMATS[number][0].convert_checkpoint(fit, fit.read(path, number))
    config = saved["config"] | RELEASED_CONFIG
    if hasattr(fit.job.params, "peft_config"):  # These releases missed the head of some models.
        has_head = len((saved["optimizer"] or {}).get("param_groups", ())) > 1
        config["head_parameter_names"] = fit.job.config.head_parameter_names if has_head else ()
    state = saved["training_state"]
    state["schedule"] = migrate_checkpointed_schedule(
        fit.job.params.data_schedule, state["schedule"]
    )
    return expand_embeddings(saved) | {"config": config, "origin_format": number}
