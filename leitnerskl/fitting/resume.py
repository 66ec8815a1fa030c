"""Identifying a fit's checkpoints."""

import inspect
from numbers import Integral
from pathlib import Path

import torch
from skorch.callbacks import LoadInitState

from leitnerskl._checks import is_auto
from leitnerskl._migrations.checkpoints import ReleasedFit, load_released_checkpoint
from leitnerskl._types import State
from leitnerskl.checkpoint.attributes import refuse_checkpointing
from leitnerskl.checkpoint.directory import CheckpointDirectory
from leitnerskl.checkpoint.file_format import FORMAT, read_checkpoint
from leitnerskl.data.samples import SampleSet
from leitnerskl.data.sources import DatasetArray
from leitnerskl.fitting.fit_data import FitData
from leitnerskl.fitting.job import TrainingJob
from leitnerskl.fitting.user_callbacks import copy_named_callbacks
from leitnerskl.identity.fingerprint import Fingerprinter
from leitnerskl.training.rng import hash_items

# Parameters that change no result, or that the resolved device, model and callbacks identify.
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
        "the format": FORMAT,
        "the estimator's class": type(params),
        "the previous calls": job.history and (len(job.history), vars(job.continuation), job.seed),
        "device": job.device.type,
        "y": (job.task.describe_encoding(), samples.y, samples.source_indices, samples.weight),
        "difficulty": samples.difficulty,
        "the samples' groups": samples.groups,
        "X": _describe_features(samples, job.device),
    }
    if (validation := data.validation) is not None:
        identity["X_val"] = _describe_features(validation, job.device)
        identity["y_val"] = validation.y, validation.source_indices, validation.weight
    elif job.validation is not None and samples.groups is not None:
        identity["groups"] = samples.groups
    root = Path(params.checkpoint_dir).expanduser().absolute()
    directory = CheckpointDirectory(root, _compute_fingerprint(identity))
    saved = None
    if job.group.is_main and (saved := directory.load()) is None:
        functions = _compute_fingerprint, hash_items, read_checkpoint
        fit = ReleasedFit(job, data, callbacks, directory.path, identity, *functions)
        saved = load_released_checkpoint(fit)
    return directory, job.group.broadcast(saved)


def describe_module(module: torch.nn.Module) -> State:
    """Return what identifies a module that a fit starts from."""
    # Tied layers, parameters and buffers are listed once.
    named = module.named_modules(), module.named_parameters(), module.named_buffers()
    return {"the module": (module, [[name for name, _ in pairs] for pairs in named])}


def _compute_fingerprint(identity: State) -> str:
    fingerprint, digests = Fingerprinter(), {}
    for name, value in identity.items():
        with refuse_checkpointing(name):
            digests[name] = fingerprint(value)
    return fingerprint(digests).hex()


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
    if not isinstance(X := samples.source.X, DatasetArray):
        return X
    # A Dataset's files can change while the object does not.
    if (digest := hash_items(X.load_contents, X.shape[0], device)) is None:
        raise ValueError(
            "checkpoint_dir cannot be used with this Dataset: its items differ under the same "
            "seed. Let it draw from the global generators of torch, NumPy or Python."
        )
    return digest
