"""Per-sample difficulty from the out-of-fold margins or errors of a teacher model."""

from typing import Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler

from leitnerskl._types import Floats, Indices
from leitnerskl.schedules.base import TrainingSet

FOLD_COUNT = 2
# The built-in teacher only has to rank the samples, so it is fitted on a subset.
MAX_TRAINING_SAMPLES = 4000
MAX_FEATURE_VALUES = 2**24
# Per prediction call: samples times classes.
MAX_SCORE_VALUES = 2**23
# Per prediction call, for objects and sparse rows, whose size the first sample does not tell.
MAX_VARIABLE_SIZE_SAMPLES = 2**14
# Up to this width sparse input is densified, so that it gets the same ranks as dense input.
MAX_DENSE_FEATURES = 2048


def rank_within_class(y: Indices, key: Floats, rng: np.random.Generator) -> Indices:
    """Return each sample's rank by `key` in its class, from 0; ties are broken at random."""
    order = np.lexsort((rng.random(len(y)), key, y))
    counts = np.bincount(y)
    rank = np.empty(len(y), dtype=np.intp)
    rank[order] = np.arange(len(y)) - np.repeat(np.cumsum(counts) - counts, counts)
    return rank


def compute_teacher_difficulty(
    teacher: BaseEstimator | None, data: TrainingSet, rng: np.random.Generator
) -> tuple[Floats, int]:
    """Return each sample's out-of-fold difficulty, and the number of samples fitted or scored."""
    first_sample = _load_features(data, np.arange(1))
    is_sparse = sparse.issparse(first_sample)
    width = first_sample.nnz if is_sparse else first_sample.size
    chunk_size = max(2 * len(data.classes), MAX_FEATURE_VALUES // max(width, 1))
    batch_size = max(1, MAX_SCORE_VALUES // len(data.classes))
    if is_sparse or first_sample.dtype == object:
        batch_size = min(batch_size, MAX_VARIABLE_SIZE_SAMPLES)
    train_size = data.n_rows
    if teacher is None:
        linear = RidgeClassifier() if data.has_classes else Ridge()
        teacher = make_pipeline(data.teacher_transformer or MaxAbsScaler(), linear)
        train_size = min(MAX_TRAINING_SAMPLES, chunk_size)

    folds = rank_within_class(data.y, np.zeros(data.n_rows), rng) % FOLD_COUNT
    compute_difficulty = _compute_margins if data.has_classes else _compute_errors
    difficulty, processed_count = np.zeros(data.n_rows), 0
    for fold in range(FOLD_COUNT):
        train_indices = np.sort(rng.permutation(np.flatnonzero(folds != fold))[:train_size])
        test_indices = np.flatnonzero(folds == fold)
        if len(np.unique(data.y[train_indices]) if data.has_classes else train_indices) < 2:
            continue
        fitted = _clone_with_seeds(teacher, rng).fit(
            _load_features(data, train_indices), data.get_labels(train_indices)
        )
        for chunk in _split_indices(test_indices, chunk_size):
            difficulty[chunk] = compute_difficulty(fitted, data, chunk, batch_size)
        processed_count += len(train_indices) + len(test_indices)
    return difficulty, processed_count


def _clone_with_seeds(teacher: BaseEstimator, rng: np.random.Generator) -> Any:
    seeds = {
        name: int(rng.integers(2**31))
        for name, value in teacher.get_params().items()
        if name.split("__")[-1] == "random_state" and value is None
    }
    return clone(teacher).set_params(**seeds)


def _split_indices(indices: Indices, size: int) -> list[Indices]:
    return [indices[start : start + size] for start in range(0, len(indices), size)]


def _load_features(data: TrainingSet, sample_indices: Indices) -> Any:
    X = data.features(sample_indices)
    if sparse.issparse(X):
        if X.shape[1] > MAX_DENSE_FEATURES:
            return X.astype(np.float32)
        X = X.toarray()
    X = np.asarray(X)
    if X.dtype.names:
        X = structured_to_unstructured(X)
    return X if X.dtype == object else X.reshape(len(X), -1).astype(np.float32, copy=False)


def _compute_errors(
    teacher: Any, data: TrainingSet, sample_indices: Indices, batch_size: int
) -> Floats:
    """Return the distance of each prediction from the targets, in their standard deviations."""
    scale = data.get_labels(slice(None)).std(axis=0)
    errors = []
    for batch in _split_indices(sample_indices, batch_size):
        targets = data.get_labels(batch).astype(float)
        predicted = np.reshape(teacher.predict(_load_features(data, batch)), targets.shape)
        residuals = (predicted - targets) / np.where(scale > 0, scale, 1)
        errors.append(np.linalg.norm(residuals.reshape(len(batch), -1), axis=1))
    return np.concatenate(errors)


def _compute_margins(
    teacher: Any, data: TrainingSet, sample_indices: Indices, batch_size: int
) -> Floats:
    """Return the score of each sample's top other class minus that of its label."""
    batches = [_score_batch(teacher, data, b) for b in _split_indices(sample_indices, batch_size)]
    label_scores, other_scores, min_scores = map(np.concatenate, zip(*batches, strict=True))
    # A class absent from the teacher's training set gets the minimum over all batches, so that
    # `batch_size` does not affect the ranks within that class.
    return other_scores - np.where(np.isnan(label_scores), min_scores.min(), label_scores)


def _score_batch(
    teacher: Any, data: TrainingSet, sample_indices: Indices
) -> tuple[Floats, Floats, Floats]:
    """Return each sample's label score (NaN if unknown to `teacher`), top other and minimum."""
    method = "predict_proba" if hasattr(teacher, "predict_proba") else "decision_function"
    scores = np.array(getattr(teacher, method)(_load_features(data, sample_indices)), dtype=float)
    if scores.ndim == 1:
        scores = np.column_stack([-scores, scores])
    class_columns = np.full(len(data.classes), -1)
    class_columns[np.searchsorted(data.classes, teacher.classes_)] = np.arange(scores.shape[1])
    columns = class_columns[data.y[sample_indices]]
    rows = np.flatnonzero(columns >= 0)
    label_scores, min_scores = np.full(len(scores), np.nan), scores.min(axis=1)
    label_scores[rows] = scores[rows, columns[rows]]
    scores[rows, columns[rows]] = -np.inf
    return label_scores, scores.max(axis=1), min_scores
