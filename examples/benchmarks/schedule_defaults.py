"""Leitner and the curriculum against "none" on raw tables, with all defaults."""

import time

import numpy as np
import pandas as pd
from benchmark_data import build_parser
from sklearn.metrics import log_loss
from table_datasets import HELD_OUT, load_table

from leitnerskl import ScheduledMLPClassifier

# Smaller tables have too few test samples, and too few steps to skip any.
MIN_SAMPLES, MAX_SAMPLES, LETTER_SAMPLES = 1500, 20_000, 3000


def measure_fit(schedule, seed, X, X_test, y, y_test):
    started = time.perf_counter()
    clf = ScheduledMLPClassifier(data_schedule=schedule, random_state=seed).fit(X, y)
    return {
        "seconds": time.perf_counter() - started,
        "passes": clf.n_passes_,
        "accuracy": 100 * clf.score(X_test, y_test),
        "log loss": log_loss(y_test, clf.predict_proba(X_test), labels=clf.classes_),
    }


def iter_records(args):
    for name in ("letter", *HELD_OUT["classification"]):
        for seed in range(args.seeds):
            X, X_test, y, y_test = load_table(args.data, name, seed)
            if name == "letter":
                X, y = X[:LETTER_SAMPLES], y[:LETTER_SAMPLES]
            if not MIN_SAMPLES <= len(y) <= MAX_SAMPLES:
                break
            for schedule in ("none", "leitner", "curriculum"):
                key = {"schedule": schedule, "table": name}
                yield key | measure_fit(schedule, seed, X, X_test, y, y_test)


if __name__ == "__main__":
    args = build_parser(__doc__).parse_args()
    ScheduledMLPClassifier(max_epochs=1).fit(np.eye(2), [0, 1])  # Warm-up: triggers lazy imports.
    means = pd.DataFrame(iter_records(args)).groupby(["schedule", "table"]).mean()
    for schedule in ("leitner", "curriculum"):
        ours, none = means.loc[schedule], means.loc["none"]
        table = (ours / none).assign(accuracy=ours["accuracy"] - none["accuracy"])
        table = pd.concat([table, table.agg(["mean", "min", "max"])])
        print(f'{schedule} over "none"; accuracy is the lead', table.round(3), sep="\n")
