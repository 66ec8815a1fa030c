"""Converting an MLP's tables as release 0.6 did, to identify and resume its checkpoints."""

from dataclasses import replace
from typing import Any, cast

from leitnerskl._migrations.columns import infer_released_columns, migrate_columns
from leitnerskl._types import State
from leitnerskl.data.schema.frames import to_frame
from leitnerskl.data.schema.table import convert_frame
from leitnerskl.data.sources import ArraySource
from leitnerskl.data.tables import resolve_categorical_features
from leitnerskl.fitting.fit_data import FitData
from leitnerskl.fitting.job import TrainingJob


def describe_released_tables(job: TrainingJob, data: FitData) -> State:
    """Return the entries of the fingerprint that release 0.6 computed differently."""
    columns, matrices = _convert_tables(job, data)
    kinds = {index: column["kind"] for index, column in columns.items()}
    tables = dict(zip(("X", "X_val"), matrices, strict=False))
    return tables | ({"the columns": kinds} if kinds else {})


def restore_released_tables(job: TrainingJob, data: FitData) -> TrainingJob:
    """Return `job` with the samples of release 0.6, and give its estimator their columns."""
    columns, matrices = _convert_tables(job, data)
    if columns:
        cast(Any, job.params)._columns = migrate_columns(columns)
    training, validation = replace(job.training, source=ArraySource(matrices[0])), job.validation
    if validation is not None:
        source = training.source if len(matrices) == 1 else ArraySource(matrices[1])
        validation = replace(validation, source=source)
    return replace(job, training=training, validation=validation)


def _convert_tables(job: TrainingJob, data: FitData) -> tuple[dict[int, State], list[Any]]:
    """Return the columns that release 0.6 inferred, and X and any X_val as numbers."""
    estimator: Any = job.params
    frames = list(map(to_frame, data.tables))
    matrices = [each.source.X for each in (data.samples, data.validation) if each is not None]
    if frames[0] is None or job.history:
        return {}, matrices
    mask = resolve_categorical_features(estimator, estimator.categorical_features)
    released = infer_released_columns(frames[0], mask)
    columns: Any = migrate_columns(released)
    pairs = zip(frames, matrices, strict=True)
    return released, [X if frame is None else convert_frame(frame, columns) for frame, X in pairs]
