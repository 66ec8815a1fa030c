"""Time predict on a few raw rows against LightGBM, and fit on tables with many levels."""

import pickle
import time
import timeit
from functools import partial

import numpy as np
import pandas as pd
from benchmark_data import build_parser
from lightgbm import LGBMClassifier
from table_datasets import load_table

from leitnerskl import ScheduledMLPClassifier

N_TRAINING_SAMPLES, BATCH_SIZES, N_ROUNDS, N_CALLS = 20_000, (1, 100, 10_000), 7, 10
# Rows, columns and levels. Each multiplies one of the first's by 4 or by 100.
SHAPES = (100_000, 2, 100), (400_000, 2, 100), (100_000, 8, 100), (100_000, 2, 10_000)


def print_prediction_times(data_directory):
    """LightGBM's strings are made categories outside its time, as in tables.py."""
    X, X_test, y, _ = load_table(data_directory, "diabetes130", 0)
    X, y = X[:N_TRAINING_SAMPLES], y[:N_TRAINING_SAMPLES].to_numpy(object)
    categories = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
    ours = ScheduledMLPClassifier(random_state=0).fit(X, y)
    theirs = LGBMClassifier(random_state=0, verbose=-1).fit(categories, y)
    levels = {
        name: each.cat.categories for name, each in categories.select_dtypes("category").items()
    }
    known = {name: X_test[name].where(X_test[name].isin(each)) for name, each in levels.items()}
    test_categories, rows = X_test.assign(**known).astype(categories.dtypes), {}
    for size in BATCH_SIZES:
        calls = (
            partial(ours.predict, X_test[:size]),
            partial(theirs.predict, test_categories[:size]),
        )
        rounds = [[timeit.timeit(call, number=N_CALLS) for call in calls] for _ in range(N_ROUNDS)]
        rows[size] = 1000 * np.min(rounds, axis=0) / N_CALLS
    table = pd.DataFrame(rows, ["ours, ms", "LightGBM, ms"]).T.rename_axis("rows")
    print(table.assign(speedup=table["LightGBM, ms"] / table["ours, ms"]).round(2))


def print_fit_times():
    rng, rows = np.random.default_rng(0), {}
    for n_rows, n_columns, n_levels in SHAPES:
        codes = rng.integers(n_levels, size=(n_rows, n_columns))
        X = "level " + pd.DataFrame(codes).astype(str)
        clf = ScheduledMLPClassifier(
            data_schedule="none", max_epochs=2, batch_size=512, random_state=0
        )
        started = time.perf_counter()
        clf.fit(X, codes[:, 0] % 2)
        rows[n_rows, n_columns, n_levels] = (
            time.perf_counter() - started,
            len(pickle.dumps(clf)) / 1e6,
        )
    print(
        pd.DataFrame(rows, ["seconds", "MB"]).T.rename_axis(["rows", "columns", "levels"]).round(1)
    )


if __name__ == "__main__":
    print_prediction_times(build_parser(__doc__).parse_args().data)
    print_fit_times()
