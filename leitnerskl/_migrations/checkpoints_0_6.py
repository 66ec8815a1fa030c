"""Identifying and converting checkpoints of format 2 (release 0.6)."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from leitnerskl._migrations.pickles import RELEASED_IMAGE_DECODER
from leitnerskl._migrations.pretrained import convert_to_flags
from leitnerskl._types import State

VERSION = "0.6"
NEWER_IDENTITY_KEYS = "resize_mode", "the format", "the samples' groups"


def read_labels(fit: Any, path: Path) -> Any:
    return fit.read(path, 2, ["training_state"])["training_state"]["dynamics"]["y"]


def find_checkpoint(fit: Any, paths: list[Path]) -> tuple[Path | None, list[Path]]:
    """Return the fit's own file among `paths`, or else those that may be its own."""
    params = fit.job.params
    if getattr(params, "resize_mode", None) == "pad":
        return None, []
    has_adapters = getattr(params, "peft_config", None) is not None

    @cache
    def compute_directory_name(*freezing: object) -> str:
        return f"fit-{fit.compute_fingerprint(_describe_fit(fit, freezing))[:32]}"

    for path in paths:
        config = fit.read(path, 2, ["config"])["config"] if has_adapters else {}
        freezing = (config[key] for key in ("freeze_embeddings", "freeze_layers") if config)
        if path.parent.name == compute_directory_name(*freezing):
            return path, []
    # A pretrained model may be prepared in another way today.
    return None, paths if hasattr(params, "peft_config") else []


def convert_checkpoint(fit: Any, saved: State) -> State:
    if not hasattr(fit.job.params, "resize_mode"):
        return saved
    return saved | {"preprocessing": {"resize_mode": None, **RELEASED_IMAGE_DECODER}}


def _describe_fit(fit: Any, freezing: tuple[object, ...]) -> State:
    """Return what release 0.6 fingerprinted. `freezing` is what it froze beside adapters."""
    identity = {k: v for k, v in fit.identity.items() if k not in NEWER_IDENTITY_KEYS}
    job, params = fit.job, fit.job.params
    if hasattr(params, "hidden_layer_sizes"):
        return identity | params._describe_released_data(job, fit.data)
    if not hasattr(params, "peft_config"):
        return identity
    estimator = object.__new__(type(params))
    vars(estimator).update(vars(params))
    if freezing:
        estimator.freeze_embeddings, estimator.freeze_layers = freezing
    if hasattr(params, "resize_mode"):
        decoder = replace(job.model.preprocessor.decoder, **RELEASED_IMAGE_DECODER)
        estimator.resize_mode, estimator._fit_decoder = None, lambda _: decoder
        for key, samples in (("X", fit.data.samples), ("X_val", fit.data.validation)):
            if samples is not None:
                identity[key] = _hash_images(fit, samples.source.X, decoder)
    if job.history:
        model = estimator._copy_model(job.training)
    else:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(torch.initial_seed())
            model = estimator._build_model(job.task, job.training)
    convert_to_flags(model.module, estimator._get_unset_layer(model))
    return identity | estimator._describe_model(job.with_model(model))


def _hash_images(fit: Any, images: Any, decoder: Any) -> bytes | None:
    def load_pixels(indices: Any) -> object:
        return [np.asarray(decoder.decode(item)) for item in images[indices]]

    return fit.hash_items(load_pixels, images.shape[0], fit.job.device)
