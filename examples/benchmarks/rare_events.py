"""The samples that "none" needs for Leitner's average precision, where positives are rare."""

import itertools
import time

import numpy as np
import pandas as pd
from benchmark_data import build_parser, load_dataset, read_tables
from sklearn.metrics import average_precision_score, log_loss
from sklearn.model_selection import train_test_split

from leitnerskl import ScheduledMLPClassifier

BUDGETS = {"leitner": (1 / 8, 1 / 4, 1 / 2), "none": (1 / 8, 1 / 4, 1 / 2, 1, 2, 4)}
SHORT_BUDGET, LONG_BUDGETS = 1 / 2, (2, 4)
# Every short fit, and the first longer one, is tuned. The longer ones keep that one's choice.
LEARNING_RATES, BATCH_SIZES = (0.01, 0.03), (128, 512)
SANDAL, IMAGE_POSITIVE_RATE = 5, 0.02


def make_synthetic(n_samples, n_test_samples=100_000):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_samples + n_test_samples, 20)).astype("float32")
    score = np.maximum(X @ rng.normal(size=(20, 16)) / 4.5, 0) @ rng.normal(size=16)
    y = 4 * (score - score.mean()) / score.std() + rng.logistic(size=len(X)) > 10.5
    return X[:n_samples], y[:n_samples], X[n_samples:], y[n_samples:]


def load_split(data_directory, name):
    if name == "synthetic":
        return make_synthetic(300_000)
    if name == "flights":
        train, test = read_tables(data_directory, name)
        y, y_test = (table.pop("target").to_numpy() > 120 for table in (train, test))
        return train, y, test, y_test
    X, y, X_test, y_test = load_dataset(data_directory, "fashion")
    rng, split = np.random.default_rng(0), []
    for features, labels in ((X, y == SANDAL), (X_test, y_test == SANDAL)):
        is_kept = ~labels | (rng.random(len(labels)) < 9 * IMAGE_POSITIVE_RATE)
        split += [features[is_kept], labels[is_kept]]
    return split


def measure_fit(split, **params):
    X, y, X_test, y_test = split
    started = time.perf_counter()
    clf = ScheduledMLPClassifier(**params).fit(X, y)
    seconds = time.perf_counter() - started
    proba = clf.predict_proba(X_test)[:, 1]
    return {
        "average precision": average_precision_score(y_test, proba),
        "log loss": log_loss(y_test, proba),
        "predicted / true rate": proba.mean() / y_test.mean(),
        "passes": clf.n_passes_,
        "seconds": seconds,
    }


def measure_budgets(split, n_seeds):
    X, X_valid, y, y_valid = train_test_split(*split[:2], test_size=0.2, random_state=0)
    grid = [{"lr": a, "batch_size": b} for a, b in itertools.product(LEARNING_RATES, BATCH_SIZES)]
    for schedule, budgets in BUDGETS.items():
        for previous, budget in itertools.pairwise((0, *budgets)):
            params = {"data_schedule": schedule, "max_passes": budget}
            if previous <= SHORT_BUDGET:
                fits = [
                    measure_fit((X, y, X_valid, y_valid), random_state=0, **params, **each)
                    for each in grid
                ]
                best = grid[np.argmax([fit["average precision"] for fit in fits])]
            for seed in range(n_seeds):
                yield params | measure_fit(split, random_state=seed, **params, **best)


def measure_long_budgets(split, n_seeds):
    for schedule, budget, seed in itertools.product(BUDGETS, LONG_BUDGETS, range(n_seeds)):
        params = {"data_schedule": schedule, "max_passes": budget}
        yield params | measure_fit(split, random_state=seed, **params)


def print_budgets(name, records):
    groups = pd.DataFrame(records).groupby(["data_schedule", "max_passes"])
    table = groups.mean().assign(std=groups["average precision"].std())
    curve = table.loc["none", "average precision"].cummax()
    # It saturates at the ends of the budgets of "none".
    needed = 2 ** np.interp(table["average precision"], curve, np.log2(curve.index))
    table["none's passes / these"] = needed / table["passes"]
    print(name, table.round(4).to_string(), sep="\n", flush=True)


def main():
    parser = build_parser(__doc__)
    names = ["synthetic", "flights", "fashion", "large"]
    parser.add_argument("--sets", nargs="+", choices=names, default=names)
    parser.add_argument("--long", action="store_true", help="long budgets, with no tuning")
    args = parser.parse_args()
    ScheduledMLPClassifier(max_epochs=1).fit(np.eye(2), [0, 1])  # Warm-up: triggers lazy imports.
    for name in args.sets:
        if name != "large":
            measure = measure_long_budgets if args.long else measure_budgets
            print_budgets(name, measure(load_split(args.data, name), args.seeds))
            continue
        split, records = make_synthetic(5_000_000, 500_000), []
        for seed, schedule in itertools.product(range(args.seeds), BUDGETS):
            params = {"data_schedule": schedule, "random_state": seed}
            records.append({"schedule": schedule} | measure_fit(split, **params))
            if schedule == "none":
                long = measure_fit(split, max_passes=1, **params)
                records.append({"schedule": "none, one pass"} | long)
        table = pd.DataFrame(records).groupby("schedule").mean()
        print("5 million samples, all defaults", table.round(4).to_string(), sep="\n")


if __name__ == "__main__":
    main()
