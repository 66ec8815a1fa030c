"""The sample visits that each schedule needs for equal accuracy, with tuned learning rates."""

from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from benchmark_suite import SUITE, build_suite_parser, collect_tables, compute_geometric_mean
from scipy import sparse

from leitnerskl import LeitnerSchedule, ScheduleComparison, compare_schedules

SCHEDULES = {name: name for name in ("leitner", "infobatch", "rbf", "random")}
SCHEDULES["classic"] = LeitnerSchedule.classic()


def compare_on_test_set(clf, split, **options):
    """Run compare_schedules on the data set's own train/test split."""
    X, y, X_test, y_test = split
    X_all = sparse.vstack([X, X_test], "csr") if sparse.issparse(X) else np.concatenate([X, X_test])
    y_all = np.concatenate([y, y_test])
    fold = np.split(np.arange(len(y_all)), [len(y)])
    return compare_schedules(clf, X_all, y_all, cv=[fold], verbose=False, **options)


def measure_dataset(data_directory, name, seed_count, schedules, n_jobs, **params):
    benchmark = SUITE[name]
    return compare_on_test_set(
        benchmark.build_classifier(**params),
        benchmark.load_split(data_directory),
        schedules=schedules,
        budgets=benchmark.budgets,
        rates=benchmark.learning_rates,
        n_repeats=seed_count,
        n_jobs=n_jobs,
    ).table


def print_report(tables):
    summaries = {name: ScheduleComparison(table).summary for name, table in tables.items()}
    summary = pd.concat(summaries, names=["data"])
    columns = ["best_score", "rows_speedup", "rows_speedup_low", "rows_speedup_high"]
    print(summary[[*columns, "rows_verdict", "rows_note"]].round(4).to_string())
    speedups = summary.groupby("schedule", sort=False)["rows_speedup"]
    print(speedups.agg(geometric_mean=compute_geometric_mean, count="count"))


def plot_curves(tables, path):
    """Plot the first four data sets."""
    figure, axes = plt.subplots(2, 2, figsize=(9, 6.5), layout="constrained")
    for ax, (name, table) in zip(axes.flat, tables.items(), strict=False):
        ScheduleComparison(table, "test accuracy").plot("passes", ax=ax)
        ax.set_title(name)
        if ax is not axes[0, 0]:
            ax.get_legend().remove()
    figure.savefig(path, dpi=100)


def main():
    parser = build_suite_parser(__doc__)
    parser.add_argument(
        "--optimizer", choices=["adamw"], help='compare only "leitner", with this optimizer'
    )
    parser.add_argument("--schedules", nargs="+", choices=SCHEDULES, default=list(SCHEDULES))
    parser.add_argument("--jobs", type=int, default=-1, help="n_jobs of compare_schedules")
    args = parser.parse_args()
    prefix, options = (
        "samples_to_accuracy",
        {"schedules": {k: SCHEDULES[k] for k in args.schedules}},
    )
    if args.optimizer:
        prefix += f"_{args.optimizer}"
        options = {"schedules": ["leitner"], "optimizer": args.optimizer}
    tables = collect_tables(args, prefix, partial(measure_dataset, n_jobs=args.jobs, **options))
    print_report(tables)
    plot_curves(tables, args.output_directory / f"{prefix}.png")


if __name__ == "__main__":
    main()
