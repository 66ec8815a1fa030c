"""GridSearchCV on small data, against the same search over MLPClassifier, with all defaults."""

import time
import warnings

import pandas as pd
from benchmark_data import build_parser
from benchmark_suite import compute_geometric_mean
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from table_datasets import load_table

from leitnerskl import ScheduledMLPClassifier

SIZES, TABLES = (150, 600, 1800), ("optdigits", "texture", "wa_churn", "k401ksubs")
GRID = {"activation": ["relu", "tanh"]}


def measure_search(estimator, X, y, X_test, y_test):
    started = time.perf_counter()
    search = GridSearchCV(estimator, GRID, cv=3).fit(X, y)
    return {
        "seconds": time.perf_counter() - started,
        "accuracy": 100 * search.score(X_test, y_test),
    }


def iter_records(args):
    for name in TABLES:
        for seed in range(args.seeds):
            X, X_test, y, y_test = load_table(args.data, name, seed)
            # MLPClassifier needs these steps. Both sides get their output, outside the timing.
            encoder = make_column_transformer(
                (StandardScaler(), make_column_selector(dtype_include="number")),
                remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
            ).fit(X)
            X, X_test = (
                pd.DataFrame(encoder.transform(t)).fillna(0).to_numpy() for t in (X, X_test)
            )
            for size in SIZES:
                split = X[:size], y.to_numpy(str)[:size], X_test, y_test.to_numpy(str)
                for cls in (ScheduledMLPClassifier, MLPClassifier):
                    key = {"method": cls.__name__, "samples": size, "table": name}
                    yield key | measure_search(cls(random_state=seed), *split)


if __name__ == "__main__":
    args = build_parser(__doc__).parse_args()
    warnings.simplefilter("ignore")  # MLPClassifier rarely converges in its default iterations.
    ScheduledMLPClassifier(max_epochs=1).fit([[0], [1]], [0, 1])  # Warm-up: triggers lazy imports.
    means = pd.DataFrame(iter_records(args)).groupby(["method", "samples", "table"]).mean()
    ours, theirs = means.loc["ScheduledMLPClassifier"], means.loc["MLPClassifier"]
    table = ours.assign(
        speedup=theirs["seconds"] / ours["seconds"], lead=ours["accuracy"] - theirs["accuracy"]
    )
    aggregates = {"speedup": [compute_geometric_mean, "min"], "lead": ["mean", "min"]}
    print(table.round(2), table.groupby("samples").agg(aggregates).round(2), sep="\n")
    print(f"Geometric mean speedup: {compute_geometric_mean(table['speedup']):.2f}")
