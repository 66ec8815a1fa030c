"""Identifying a fit's checkpoints."""

import inspect
from numbers import Integral
from pathlib import Path

import numpy as np
import torch
from skorch.callbacks import LoadInitState

from leitnerskl._checks import is_auto
from leitnerskl._migrations.checkpoints import ReleasedFit, load_released_checkpoint
from leitnerskl._types import Indices, State
from leitnerskl.checkpoint.attributes import refuse_checkpointing
from leitnerskl.checkpoint.directory import CheckpointDirectory
from leitnerskl.checkpoint.file_format import read_checkpoint
from leitnerskl.checkpoint.fingerprint import Fingerprinter
from leitnerskl.data.samples import SampleSet
from leitnerskl.data.sources import DatasetArray
from leitnerskl.estimators.fit_data import FitData
from leitnerskl.estimators.job import TrainingJob
from leitnerskl.estimators.user_callbacks import copy_named_callbacks
from leitnerskl.training.rng import preserve_global_rngs

# These change no result, or are identified by the device, model and callbacks that they give.
EXCLUDED_PARAMS = {
    "checkpoint_dir",
    "verbose",
    "callbacks",
    "module",
    "model",
    "tokenizer",
    "device",
    "num_workers",
}
N_ITEMS_LOADED_TWICE = 256
ITEMS_PER_CHUNK = 16


def open_checkpoint(
    job: TrainingJob, model_identity: State, data: FitData
) -> tuple[CheckpointDirectory, State | None]:
    """Return the directory of `job`, and its latest checkpoint."""
    params, samples = job.params, data.samples
    assert params.checkpoint_dir is not None
    if not isinstance(params.random_state, Integral):
        raise ValueError(
            "checkpoint_dir needs an integer random_state, or a fit could not be told from "
            f"another; got {params.random_state!r}."
        )
    if any(isinstance(callback, LoadInitState) for callback in job.callbacks.values()):
        raise ValueError("checkpoint_dir cannot be used with LoadInitState, whose files change.")
    callbacks = copy_named_callbacks(params.callbacks)
    identity = {
        **_get_explicit_params(params),
        **{f"the callback {name}": callback for name, callback in callbacks.items()},
        **model_identity,
        "the estimator's class": type(params),
        "the previous calls": job.history and (len(job.history), vars(job.continuation), job.seed),
        "device": job.device.type,
        "y": (job.task.describe_encoding(), samples.y, samples.source_indices, samples.weight),
        "difficulty": samples.difficulty,
        "X": _describe_features(samples, job.device),
    }
    if (validation := data.validation) is not None:
        identity["X_val"] = _describe_features(validation, job.device)
        identity["y_val"] = validation.y, validation.source_indices, validation.weight
    elif job.validation is not None and samples.groups is not None:
        identity["groups"] = samples.groups
    fingerprint = Fingerprinter()
    for name, value in identity.items():
        with refuse_checkpointing(name):
            identity[name] = fingerprint(value)
    root = Path(params.checkpoint_dir).expanduser().absolute()
    directory = CheckpointDirectory(root, fingerprint(identity).hex())
    saved = None
    if job.group.is_main and (saved := directory.load()) is None:
        released_fit = ReleasedFit(job, samples, data.mean_weight, callbacks, directory.path)
        saved = load_released_checkpoint(released_fit, read_checkpoint)
    return directory, job.group.broadcast(saved)


def describe_module(module: torch.nn.Module) -> State:
    """Return what identifies a module that a fit starts from."""
    # Tied layers, parameters and buffers are listed once.
    named = module.named_modules(), module.named_parameters(), module.named_buffers()
    return {"the module": (module, [[name for name, _ in pairs] for pairs in named])}


def _get_explicit_params(estimator: object) -> State:
    """Omit what is left at ``"auto"`` or None, so that a new parameter orphans no checkpoint."""
    explicit = {}
    for name, parameter in sorted(inspect.signature(type(estimator)).parameters.items()):
        value, default = getattr(estimator, name, None), parameter.default
        is_unset = (value is None and default is None) or (is_auto(value) and is_auto(default))
        if not is_unset and name not in EXCLUDED_PARAMS:
            explicit[name] = value
    return explicit


def _describe_features(samples: SampleSet, device: torch.device) -> object:
    return _hash_dataset(X, device) if isinstance(X := samples.source.X, DatasetArray) else X


def _hash_dataset(dataset: DatasetArray, device: torch.device) -> bytes:
    """Hash the items of a Dataset, since its files can change while the object does not."""

    def hash_items(indices: Indices) -> bytes:
        digest = b""
        with preserve_global_rngs(device):
            for chunk in np.split(indices, range(ITEMS_PER_CHUNK, len(indices), ITEMS_PER_CHUNK)):
                digest = Fingerprinter()((digest, dataset.load_contents(chunk)))
        return digest

    probe = np.linspace(0, dataset.shape[0] - 1, N_ITEMS_LOADED_TWICE).astype(np.intp)
    if hash_items(probe) != hash_items(probe):
        raise ValueError(
            "checkpoint_dir cannot be used with this Dataset: its items differ under the same "
            "seed. Let it draw from the global generators of torch, NumPy or Python."
        )
    return hash_items(np.arange(dataset.shape[0]))
