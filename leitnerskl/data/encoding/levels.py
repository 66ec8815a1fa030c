"""Encoding categorical columns: indicators of frequent levels, and mean targets of all."""

from typing import Any, NamedTuple

import numpy as np
lazy import pandas as pd

from leitnerskl._types import Floats, Indices
from leitnerskl.data.encoding.layer import Buffers

MAX_INDICATORS, MIN_INDICATOR_COUNT = 32, 3
N_FOLDS = 5
TARGET_GAIN = 2


class Levels(NamedTuple):
    """A column's sorted distinct values, and each sample's index among them, or -1."""

    values: Floats
    codes: Indices
    counts: Indices


def count_levels(column: Floats) -> Levels:
    codes, values = pd.factorize(column, sort=True)
    return Levels(values, codes, np.bincount(codes + 1)[1:])


def assign_folds(n_samples: int) -> Indices:
    """Return a fold for each row of X. They are the same in a resumed fit and a warm start."""
    return np.random.default_rng(0).integers(N_FOLDS, size=n_samples, dtype=np.int8)


def fit_levels(
    columns: dict[int, Levels], targets: Floats, weight: Floats, folds: Indices
) -> Buffers:
    """Return the buffers that encode `columns`. `targets` has a row for each sample."""
    indicators, tables = {}, {}
    for index, levels in columns.items():
        order = np.argsort(-levels.counts, kind="stable")[:MAX_INDICATORS]
        indicators[index] = levels.values[order[levels.counts[order] >= MIN_INDICATOR_COUNT]]
        has_many = len(levels.values) > MAX_INDICATORS
        if has_many and (table := _fit_target_table(levels, targets, weight, folds)).any():
            tables[index] = levels.values[levels.counts > 1], table
    # With float32 where it suffices, 0.1 is the same level in either precision.
    is_exact = all(np.diff(each.values.astype(np.float32)).all() for each in columns.values())
    dtype = np.float32 if is_exact else np.float64

    buffers: Buffers = {}
    if any(sizes := list(map(len, indicators.values()))):
        buffers["level_columns"] = np.repeat(list(indicators), sizes)
        buffers["level_values"] = np.concatenate(list(indicators.values())).astype(dtype)
    if tables:
        size = 1 + max(len(values) for values, _ in tables.values())
        all_levels = np.full((len(tables), size), np.inf, dtype)
        all_tables = np.zeros((len(tables), N_FOLDS + 1, size, targets.shape[1]), np.float32)
        for i, (values, table) in enumerate(tables.values()):
            all_levels[i, : len(values)], all_tables[i, :, : len(values)] = values, table
        buffers["target_columns"] = np.array(list(tables))
        buffers |= {"target_levels": all_levels, "target_table": all_tables}
    return buffers


def _fit_target_table(levels: Levels, targets: Floats, weight: Floats, folds: Indices) -> Floats:
    """Return the mean targets of the repeated levels without each fold, and then with all.

    They are shrunk by empirical Bayes, to zero if the levels differ no more than by chance.
    """
    is_repeated = levels.counts > 1
    n_levels = int(is_repeated.sum())
    codes = np.append(np.where(is_repeated, is_repeated.cumsum() - 1, n_levels), n_levels)
    cells = folds.astype(np.intp) * (n_levels + 1) + codes[levels.codes]

    def sum_by_level(values: Any) -> Floats:
        sums = np.bincount(cells, values, N_FOLDS * (n_levels + 1)).reshape(N_FOLDS, -1)[:, :-1]
        return np.vstack([sums.sum(axis=0) - sums, sums.sum(axis=0)])

    totals, squares = sum_by_level(weight), sum_by_level(weight**2)[-1]
    table = np.zeros((N_FOLDS + 1, n_levels, targets.shape[1]))
    for i, target in enumerate(targets.T if n_levels else ()):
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
