"""Fitting a `FeatureEncoder` to the training samples, in bounded memory."""

from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse

from leitnerskl._types import Floats, Indices, Mask
from leitnerskl.data.encoding.bins import fit_bins
from leitnerskl.data.encoding.layer import Buffers, FeatureEncoder
from leitnerskl.data.encoding.levels import Field, fit_indicators
from leitnerskl.data.encoding.means import fit_means
from leitnerskl.data.encoding.scaling import Scaling, fit_rare_scaling, fit_scaling, merge_scaling
from leitnerskl.data.encoding.trend import LinearTrend, fit_trend
from leitnerskl.data.samples import SampleSet
from leitnerskl.data.schema.inference import MAX_INDICATORS
from leitnerskl.data.sources import to_dense
from leitnerskl.schedules.teacher import MAX_DENSE_FEATURES

# The statistics come from a subsample of about `MAX_CHUNK_VALUES` values, within these sizes.
SUBSAMPLE_SIZES = 500, 50_000
MAX_CHUNK_VALUES = 2**20
CENTERING_SAMPLES = 2000
# Until it rests on this many samples, partial_fit revises the scaling.
MIN_SCALING_SAMPLES = 50
# Over `MAX_DENSE_FEATURES` features stay sparse if at most this fraction of them is nonzero.
MAX_SPARSE_DENSITY = 0.25
# float32 keeps under four digits of a deviation that is this many times smaller than the shift.
MAX_FLOAT32_SHIFT, FLOAT32_SCALES = 1000, (1e-30, 1e30)
# A day, a week and a year, in seconds.
PERIODS = 86400, 7 * 86400, 365.2425 * 86400


class EncodingSpec(NamedTuple):
    # By column of the converted table. A text and its words count as categorical.
    is_categorical: Mask
    is_datetime: Mask
    standardize: bool
    numeric_encoding: str
    n_effective_samples: int
    fields: list[Field]
    n_features: int


def fit_encoder(samples: SampleSet, targets: Floats, spec: EncodingSpec) -> FeatureEncoder:
    """Fit an encoder. `targets` holds the numbers to predict, with a row for each sample."""
    n_features, indices = len(spec.is_categorical), _draw_subsample(samples)
    X = samples.get_features(indices)
    n_nonzero = X.count_nonzero() if sparse.issparse(X) else np.count_nonzero(X)
    buffers = _select_numeric_columns(spec)
    is_forced = spec.numeric_encoding == "piecewise_linear"
    is_sparse = n_features > MAX_DENSE_FEATURES and not is_forced and not buffers
    if sparse.issparse(X) and n_features > MAX_DENSE_FEATURES and not is_sparse:
        raise ValueError(
            "categorical_features and numeric_encoding='piecewise_linear' take a sparse X of at "
            f"most {MAX_DENSE_FEATURES} columns; got {n_features}."
        )
    is_sparse &= int(n_nonzero) <= MAX_SPARSE_DENSITY * len(indices) * n_features
    selector = FeatureEncoder(n_features, buffers)
    numeric = _select_numeric(selector, X)
    shift, scale = np.zeros(numeric.shape[1]), np.ones(numeric.shape[1])
    if spec.standardize:
        shift, scale = _fit_scaling(selector, samples, numeric)
        buffers["n_scaled_samples"] = np.array(len(samples))
    buffers |= _cast_scaling(shift, scale, needs_float64="periods" in buffers)
    if is_sparse:
        return FeatureEncoder(n_features, buffers | {"dense_columns": np.flatnonzero(shift)})

    X, numeric = to_dense(X), to_dense(numeric)
    if is_forced or (spec.numeric_encoding == "auto" and spec.standardize):
        count = spec.n_effective_samples
        buffers |= fit_bins(numeric, buffers, targets[indices], count, is_auto=not is_forced)
    if (has_missing := np.isnan(X).any(axis=0) & ~np.isnan(X).all(axis=0)).any():
        buffers["missing_columns"] = np.flatnonzero(has_missing)
    buffers |= fit_indicators(spec.fields, spec.n_features)
    large_fields = [field for field in spec.fields if len(field.values) > MAX_INDICATORS]
    if large_fields and (means := fit_means(large_fields, samples, targets)) is not None:
        buffers |= {k: v.numpy() for k, v in means.state_dict(prefix="means.").items()}
    if spec.standardize:
        inputs = torch.from_numpy(X[:: -(-len(X) // CENTERING_SAMPLES)].astype(float))
        buffers["offset"] = -FeatureEncoder(n_features, buffers)(inputs).mean(dim=0).numpy()
    return FeatureEncoder(n_features, buffers)


def fit_linear_trend(encoder: FeatureEncoder, samples: SampleSet) -> LinearTrend | None:
    """Fit the trend of a regressor, if its features have their final scaling and are dense."""
    is_scaled = encoder.n_scaled_samples is not None and len(samples) >= MIN_SCALING_SAMPLES
    if not is_scaled or encoder.dense_columns is not None or not len(encoder.shift):
        return None
    subsample = samples.select(indices := _draw_subsample(samples))
    X = torch.from_numpy(to_dense(samples.get_features(indices)).astype(float))
    return fit_trend(encoder.scale_numeric(X).numpy(), subsample.y, subsample.weight)


def update_scaling(
    encoder: FeatureEncoder, samples: SampleSet, is_categorical: Mask
) -> FeatureEncoder:
    """Return `encoder` for further training, with the scales that it had no evidence for."""
    buffers = {name: values.numpy() for name, values in encoder.state_dict().items()}
    columns = buffers.get("numeric_columns", np.arange(encoder.n_features))
    if len(is_categorical) > encoder.n_features:  # A column that was empty holds texts.
        buffers["numeric_columns"] = columns
        encoder = FeatureEncoder(len(is_categorical), buffers)
    if encoder.n_scaled_samples is None:
        return encoder
    shift, scale = buffers["shift"].astype(float), buffers["scale"].astype(float)
    n_seen, is_sparse = int(buffers["n_scaled_samples"]), "dense_columns" in buffers
    is_pooled = n_seen < MIN_SCALING_SAMPLES and not is_sparse
    if not len(
        features := np.flatnonzero((np.isinf(scale) | is_pooled) & ~is_categorical[columns])
    ):
        return encoder
    X = _select_numeric(encoder, samples.get_features(_draw_subsample(samples)), features)
    previous = shift[features].astype(buffers["shift"].dtype), scale[features]
    shift[features], scale[features] = merge_scaling(previous, X, n_seen / (n_seen + len(samples)))
    buffers |= _cast_scaling(shift, scale, needs_float64="periods" in buffers)
    buffers["n_scaled_samples"] = np.array(n_seen + len(samples))
    if is_sparse:
        buffers["dense_columns"] = np.flatnonzero(shift)
    return FeatureEncoder(encoder.n_features, buffers)


def _draw_subsample(samples: SampleSet) -> Indices:
    size = MAX_CHUNK_VALUES // samples.source.X.shape[1]
    size = min(len(samples), int(np.clip(size, *SUBSAMPLE_SIZES)))
    # The seed is fixed, so that fits on the same data have the same layers.
    return np.sort(np.random.default_rng(0).choice(len(samples), size, replace=False))


def _select_numeric_columns(spec: EncodingSpec) -> Buffers:
    if not (spec.is_categorical | spec.is_datetime).any():
        return {}
    numeric, datetime = np.flatnonzero(~spec.is_categorical), np.flatnonzero(spec.is_datetime)
    buffers = {"numeric_columns": np.append(numeric, np.repeat(datetime, len(PERIODS)))}
    if len(datetime):
        buffers["periods"] = np.append(np.zeros(len(numeric)), np.tile(PERIODS, len(datetime)))
    return buffers


def _select_numeric(encoder: FeatureEncoder, X: Any, features: Indices | None = None) -> Any:
    if encoder.numeric_columns is not None:
        X = encoder.select_numeric(torch.from_numpy(to_dense(X).astype(float))).numpy()
    X = X if features is None else X[:, features]
    return X if X.dtype in (np.float32, np.float64) else X.astype(float)


def _fit_scaling(encoder: FeatureEncoder, samples: SampleSet, numeric: Any) -> Scaling:
    shift, scale = fit_scaling(numeric)
    size, constant = numeric.shape[0], np.flatnonzero(np.isinf(scale))
    if size < len(samples) and len(constant):  # A rare feature can be constant in the subsample.
        size = SUBSAMPLE_SIZES[1] if sparse.issparse(numeric) else size
        parts = np.split(np.arange(len(samples)), range(size, len(samples), size))
        chunks = (_select_numeric(encoder, samples.get_features(each), constant) for each in parts)
        scale[constant] = fit_rare_scaling(chunks, shift[constant])
    return shift, scale


def _cast_scaling(shift: Floats, scale: Floats, needs_float64: bool) -> Buffers:
    finite = scale[np.isfinite(scale)]
    needs_float64 |= bool(
        (np.abs(shift) > np.minimum(MAX_FLOAT32_SHIFT * scale, FLOAT32_SCALES[1])).any()
    )
    needs_float64 |= bool((finite != finite.clip(*FLOAT32_SCALES)).any())
    dtype = np.float64 if needs_float64 else np.float32
    return {"shift": shift.astype(dtype), "scale": scale.astype(dtype)}
