"""Identifying and converting checkpoints of format 1 (release 0.5)."""

import itertools
import random
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from leitnerskl._checks import is_auto
from leitnerskl._migrations.defaults import resolve_released_config
from leitnerskl._migrations.fingerprint import ReleasedFingerprinter, get_released_class
from leitnerskl._migrations.pickles import (
    DYNAMICS_FIELDS,
    rename_keys,
)
from leitnerskl._migrations.scaling import convert_scaling, fit_released_scaling
from leitnerskl._types import State

VERSION = "0.5"
PARAMS = (
    "activation batch_size class_weight criterion data_schedule dropout early_stopping "
    "hidden_layer_sizes lr lr_schedule max_epochs max_passes mixed_precision module_params "
    "optimizer patience random_state standardize validation_fraction warm_start weight_decay"
)
CALLBACK_ATTRIBUTES = {
    ("DivergenceGuard", "ceiling_"): ("divergence", "max_loss_"),
    ("CycleStopping", "loss_to_beat_"): ("early_stopping", "threshold_"),
    ("CycleStopping", "best_weights_"): ("early_stopping", "best_state_"),
    ("CycleStopping", "cycles_since_best_"): ("early_stopping", "cycles_since_best_"),
    ("AdaptiveDecay", "overfitting_"): ("weight_decay", "memorization_"),
    ("AdaptiveDecay", "latest_"): ("weight_decay", "previous_visits_"),
}
CALLBACK_PREFIX = "callbacks.leitnerskl_"


def is_own_file(fit: Any, path: Path) -> bool:
    with suppress(ValueError):
        return read_labels(fit, path) is not None
    return False


def read_labels(fit: Any, path: Path) -> Any:
    return fit.read(path, 1, ["record"])["record"]["y"]


def find_checkpoint(fit: Any, paths: list[Path]) -> tuple[Path | None, list[Path]]:
    """Return the fit's own file among `paths`, or else those that may be its own."""
    if _uses_newer_options(fit):
        return None, []
    fingerprint, is_sound = _compute_fingerprint(fit)
    matches = [path for path in paths if path.parent.name == f"fit-{fingerprint[:24]}"]
    return (matches[0], []) if matches and is_sound else (None, matches or paths)


def load_released_text_model(job: Any, saved: State) -> Any:
    """Return the model that release 0.5 began `saved` with, unfrozen, or None for a later one.

    That release kept the stock head and special tokens.
    """
    if saved["origin_format"] != 1 or job.history:
        return None
    estimator = job.params
    model = estimator._wrap_model(*estimator._load_model(job.task)[:2], {})
    tokenizer = model.preprocessor.processor
    tokenizer.split_special_tokens = tokenizer.init_kwargs["split_special_tokens"] = False
    return model


def _uses_newer_options(fit: Any) -> bool:
    """Tell whether `fit` uses an option that release 0.5 lacked."""
    job = fit.job
    has_custom_split = job.validation is not None and (
        job.validation.source is not job.training.source or fit.data.samples.groups is not None
    )
    is_accumulated = job.params.gradient_accumulation_steps > 1
    is_new_task = not job.task.has_classes
    return is_new_task or has_custom_split or is_accumulated or job.params.scoring != "loss"


def _compute_fingerprint(fit: Any) -> tuple[str, bool]:
    """Return the fingerprint of release 0.5, and whether it identifies the fit safely."""
    job, samples, params = fit.job, fit.data.samples, fit.job.params
    if hasattr(params, "max_length"):  # It did not cover the tokenizer.
        return "", False
    values = {name: getattr(params, name) for name in PARAMS.split() if hasattr(params, name)}
    if is_auto(values.get("mixed_precision")):
        del values["mixed_precision"]
    module, rng_state = job.model.module, torch.get_rng_state()
    if hasattr(params, "hidden_layer_sizes"):
        module, rng_state = _build_perceptron(job)
    targets = get_released_class("classifiers.targets", "Targets", object)()
    vars(targets).update(
        classes=job.task.classes,
        y=samples.y,
        index=samples.source_indices,
        weight=samples.weight,
        difficulty=samples.difficulty,
        mean_weight=fit.data.mean_weight,
    )
    values |= {f"the callback {name}": callback for name, callback in fit.callbacks.items()}
    values |= {
        "the classifier's class": type(params),
        "the module": module,
        "tied weights": [name for name, _ in module.named_parameters()],
        "the preparation of X": None,
        "y": targets,
        "device": str(job.device),
        "the seeds": (rng_state, job.continuation.split_seed),
        "X": _hash_items(X) if hasattr(X := samples.source.X, "dataset") else X,
    }
    fingerprint = ReleasedFingerprinter()
    digests = {name: fingerprint(value) for name, value in values.items()}
    is_sound = fingerprint.is_sound
    digests["the preparation of X"] = fingerprint(partial(print))  # All partials were alike.
    return fingerprint(digests | {"defaults": "0.5"}).hex(), is_sound


def _hash_items(dataset: Any) -> bytes:
    states = random.getstate(), np.random.get_state()
    digest, indices = b"", np.arange(dataset.shape[0])
    with torch.random.fork_rng(devices=[]):
        for start in range(0, len(indices), 16):
            digest = ReleasedFingerprinter()((digest, dataset[indices[start : start + 16]]))
    random.setstate(states[0])
    np.random.set_state(states[1])
    return digest


def _build_perceptron(job: Any) -> tuple[torch.nn.Module, torch.Tensor]:
    """Return the MLP that release 0.5 started from, and the state of torch's generator then."""
    current, generator = job.model.module, torch.Generator().manual_seed(torch.initial_seed())
    layers = [[parameter.detach() for parameter in layer] for layer in current.layers]
    if not job.history:
        totals = np.bincount(job.training.y, job.training.weight, len(job.task.classes))
        prior = totals / totals.sum()
        log_prior = np.log(np.maximum(prior, max(float(prior[prior > 0].min()), 1e-6)))
        sizes = [job.params.n_features_in_, *(len(bias) for _, bias in layers)]
        initialize = partial(torch.nn.init.xavier_uniform_, generator=generator)
        layers = [
            [initialize(torch.empty(shape)), torch.zeros(shape[1])]
            for shape in itertools.pairwise(sizes)
        ]
        layers[-1][1] = torch.tensor((log_prior - log_prior.mean()).astype(np.float32))
    module = get_released_class("classifiers.perceptron", "Perceptron", torch.nn.Module)()
    module.activation, module.dropout = current.activation, current.dropout
    module.layers = [tuple(map(torch.nn.Parameter, layer)) for layer in layers]
    for i, (weight, bias) in enumerate(module.layers):
        module.register_parameter(f"weight_{i}", weight)
        module.register_parameter(f"bias_{i}", bias)
    return module, generator.get_state()


def _get_mlp_buffers(job: Any, saved: State) -> State:
    if job.history:
        return dict(job.model.module.named_buffers())
    shapes = [each.shape for name, each in saved["weights"].items() if name.startswith("module.")]
    dtype = np.float32 if np.can_cast(job.training.source.X.dtype, np.float32) else np.float64
    buffers = convert_scaling(**fit_released_scaling(job), shapes=shapes, dtype=dtype)
    return {name: torch.from_numpy(values) for name, values in buffers.items()}


def convert_checkpoint(fit: Any, saved: State) -> State:
    job, clock, generators = fit.job, saved["clock"], saved["generators"]
    buffers = saved["buffers"]
    if hasattr(job.params, "hidden_layer_sizes"):
        buffers = {
            f"module.{name}": each for name, each in _get_mlp_buffers(job, saved).items()
        } | buffers
    config = resolve_released_config(job, saved, "module.encoder.dense_columns" in buffers)
    for group in saved["optimizer"]["param_groups"][1:] if saved["optimizer"] else ():
        group["lr_multiplier"] = config["head_lr_multiplier"]

    attributes = {}
    for (owner, name), value in saved["attributes"].items():
        if not owner.startswith(CALLBACK_PREFIX):
            attributes[owner, name] = value
        elif key := CALLBACK_ATTRIBUTES.get((owner.removeprefix(CALLBACK_PREFIX), name)):
            attributes[CALLBACK_PREFIX + key[0], key[1]] = value
    if job.params.early_stopping:
        best_loss = min(record["valid_loss"] for record in saved["history"])
        attributes[CALLBACK_PREFIX + "early_stopping", "best_loss_"] = "value", best_loss

    return {
        "config": config,
        "preprocessing": job.model.preprocessor.get_state(),
        "buffers": buffers,
        "parameters": saved["weights"],
        **{key: saved[key] for key in ("frozen", "optimizer", "history")},
        "attributes": attributes,
        "training_state": {
            "epochs_done": clock["epochs_done"],
            "samples_done": clock["rows_done"],
            "samples_at_cycle_end": clock["rows_at_cycle_end"],
            "stop_requested": clock["stop_requested"],
            "schedule": saved["schedule"],
            "dynamics": rename_keys(saved["record"], DYNAMICS_FIELDS),
            "rng": generators["schedule"],
            "global_rngs": generators,
        },
    }
