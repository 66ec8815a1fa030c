"""Target encoding: the mean targets of each level and word, which no sample sees itself in."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
lazy import pandas as pd

from leitnerskl._types import Floats, Indices
from leitnerskl.data.batching import iter_prediction_batches
from leitnerskl.data.encoding.index import LevelIndex, build_index, narrow_levels
from leitnerskl.data.samples import SampleSet
from leitnerskl.data.sources import to_dense

N_FOLDS, TARGET_GAIN = 5, 2


class TargetMeans(LevelIndex):
    """Returns the mean targets of each field: ``table[fold, row]``, summed over a text's words.

    A fold's means are those of the other folds. The last are those of all samples.
    """

    table: Tensor
    # Of shape (columns, fields).
    membership: Tensor
    # The columns that identify a sample, besides its levels and its target.
    key_columns: Tensor
    # The sorted keys of the samples in `table`, and their folds, for later calls of fit.
    sample_keys: Tensor
    sample_folds: Tensor

    def forward(self, x: Tensor, fold: Tensor | int) -> Tensor:
        means = self.table[fold, self.find_rows(x)]
        if self.membership.shape[0] > self.membership.shape[1]:
            means = self.membership.T @ means
        return means.flatten(1)

    def find_folds(self, samples: SampleSet) -> Indices:
        """Return the fold that excludes each sample, or -1 if it is in none, in any row order."""
        keys, known = _compute_keys(self, samples), self.sample_keys.numpy(force=True)
        positions = np.searchsorted(known, keys).clip(max=len(known) - 1)
        return np.where(
            known[positions] == keys, self.sample_folds.numpy(force=True)[positions], -1
        )


def fit_means(fields: Sequence[Any], samples: SampleSet, targets: Floats) -> TargetMeans | None:
    """Encode those of `fields` whose levels differ by more than chance."""
    weight = np.ones(len(samples)) if samples.weight is None else samples.weight.astype(float)
    rng = np.random.default_rng(0)
    if samples.groups is None or not np.ptp(samples.groups):
        folds = rng.integers(N_FOLDS, size=len(samples), dtype=np.int8)
    else:
        folds = (rng.permutation(samples.groups.max() + 1) % N_FOLDS).astype(np.int8)[
            samples.groups
        ]
    tables = [(field, _fit_table(field, targets, weight, folds)) for field in fields]
    if not (tables := [(field, table) for field, table in tables if table.any()]):
        return None
    fields = [field for field, _ in tables]
    starts = np.repeat([each.columns.start for each in fields], [len(f.values) for f in fields])
    values = narrow_levels(np.concatenate([field.values for field in fields]))
    buffers = build_index(
        [field.columns for field in fields], starts, values, all(field.is_coded for field in fields)
    )
    parts = [np.zeros_like(tables[0][1][:, :1]), *(field.scale * table for field, table in tables)]
    buffers["table"] = np.concatenate(parts, axis=1, dtype=np.float32)
    buffers["membership"] = (buffers["fields"][:, None] == np.unique(starts)).astype(np.float32)
    # A later call may fill an empty column, or give a code to a level that has none (-1).
    width = samples.source.X.shape[1]
    is_empty, has_unseen = np.ones(width, dtype=bool), np.zeros(width, dtype=bool)
    for x in _iter_chunks(samples):
        is_empty &= np.isnan(x).all(axis=0)
        has_unseen |= (x == -1).any(axis=0)
    buffers["key_columns"] = np.flatnonzero(~(is_empty | has_unseen))
    order = np.argsort(keys := _compute_keys(LevelIndex(buffers), samples))
    return TargetMeans(buffers | {"sample_keys": keys[order], "sample_folds": folds[order]})


def _iter_chunks(samples: SampleSet) -> Iterator[Floats]:
    return (to_dense(samples.get_features(each)) for each in iter_prediction_batches(samples))


def _compute_keys(index: Any, samples: SampleSet) -> Indices:
    """Hash each sample's features and target. Duplicate samples get consecutive keys."""
    parts, columns = [], index.key_columns.numpy(force=True)
    factors = np.random.default_rng(0).integers(2**62, size=len(index.columns) + len(columns))
    for x in _iter_chunks(samples):
        rows = index.find_rows(torch.tensor(x, device=index.keys.device)).numpy(force=True)
        with np.errstate(over="ignore"):  # As float32, a value has one key in either precision.
            values = np.nan_to_num(x[:, columns].astype(np.float32), copy=False)
        parts.append(np.hstack([rows, values.view(np.int32)]) @ factors)
    table = pd.DataFrame(samples.y.reshape(len(samples), -1)).assign(levels=np.concatenate(parts))
    keys = pd.util.hash_pandas_object(table, index=False)
    return keys.to_numpy().view(np.int64) + keys.groupby(keys, sort=False).cumcount().to_numpy()


def _fit_table(field: Any, targets: Floats, weight: Floats, folds: Any) -> Floats:
    """Return the levels' mean targets without each fold, and then with all.

    They are shrunk by empirical Bayes, to zero if the levels differ no more than by chance.
    """
    n_levels, indices = len(field.values), field.sample_indices
    cells = folds[indices].astype(np.intp) * n_levels + field.codes

    def sum_by_level(values: Floats) -> Floats:
        sums = np.bincount(cells, values[indices], N_FOLDS * n_levels).reshape(N_FOLDS, -1)
        return np.vstack([sums.sum(axis=0) - sums, sums.sum(axis=0)])

    totals, squares = sum_by_level(weight), sum_by_level(weight**2)[-1]
    table = np.zeros((N_FOLDS + 1, n_levels, targets.shape[1]))
    for i, target in enumerate(targets.T):
        residual = target - np.average(target, weights=weight)
        if not (variance := np.average(residual**2, weights=weight)):
            continue
        sums = sum_by_level(weight * residual / np.sqrt(variance))
        # The variance of the levels' true means, from the products of pairs of their samples.
        self_products = sum_by_level((weight * residual) ** 2 / variance)[-1]
        pairs = ((totals[-1] ** 2 - squares) / totals[-1]).sum()
        between = ((sums[-1] ** 2 - self_products) / totals[-1]).sum() / max(pairs, 1e-12)
        if between > 0:
            table[..., i] = TARGET_GAIN * sums / (totals + max(1 / between - 1, 1))
    return table
