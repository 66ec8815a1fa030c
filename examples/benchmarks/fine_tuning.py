"""What the text and image benchmarks share: cached fits, the baseline's tuning, and the summary."""

import json
import time
from functools import partial

import numpy as np
import pandas as pd
from benchmark_data import build_parser
from benchmark_suite import add_output_argument, format_mean_std

BASELINE_EPOCHS, BATCH_SIZE, WARMUP_FRACTION = 4, 32, 0.05


def parse_arguments(description, cases, methods):
    parser = build_parser(description)
    add_output_argument(parser)
    parser.add_argument("--cases", nargs="+", choices=cases, default=list(cases))
    parser.add_argument("--methods", nargs="+", choices=methods, default=methods)
    parser.add_argument("--device", default="cpu")
    parser.add_argument(
        "--time-baseline",
        action="store_true",
        help="fit the baseline only once, for its time, which its learning rate does not change",
    )
    args = parser.parse_args()
    args.output_directory /= f"fine-tuning-{args.device}"
    args.output_directory.mkdir(parents=True, exist_ok=True)
    return args


def run_cached(args, measure, **key):
    """Return the record that `key` names, from its file or else from ``measure()``."""
    path = args.output_directory / f"{'_'.join(map(str, key.values()))}.json"
    if not path.exists():
        path.write_text(json.dumps(key | measure()))
    return json.loads(path.read_text())


def run_baseline(args, case, measure, learning_rates):
    """Choose the learning rate by the first seed's test accuracy, which favors the baseline."""

    def run_fit(seed, lr):
        key = {"case": case, "method": "baseline", "seed": seed, "lr": lr}
        return run_cached(args, partial(measure, seed, lr), **key)

    if args.time_baseline:
        return [run_fit(0, learning_rates[len(learning_rates) // 2])]
    best_lr = max(learning_rates, key=lambda lr: run_fit(0, lr)["accuracy"])
    return [run_fit(seed, best_lr) for seed in range(args.seeds)]


def run_classifier(args, case, build_classifier, split):
    """Fit the defaults and, if requested, "none" with the same passes and learning rates."""
    records = []
    for seed in range(args.seeds):
        params = {"random_state": seed, "device": args.device}
        for method in ("leitner", "none") if "none" in args.methods else ("leitner",):
            measure = partial(measure_fit, build_classifier(data_schedule=method, **params), split)
            records.append(run_cached(args, measure, case=case, method=method, seed=seed))
            params["max_passes"] = records[-1]["passes"]
    return records


def measure_fit(estimator, split):
    X, y, X_test, y_test = split
    started = time.perf_counter()
    estimator.fit(X, y)
    return {
        "seconds": time.perf_counter() - started,
        "passes": getattr(estimator, "n_passes_", np.nan),
        "accuracy": 100 * np.mean(np.asarray(estimator.predict(X_test)) == y_test),
    }


def print_summary(records):
    """Print each method's means, and its speedup over the baseline's fastest fit."""
    groups = pd.DataFrame(records).drop(columns="seed").groupby(["case", "method"], sort=False)
    table, seconds = groups.agg(format_mean_std), groups["seconds"]
    if "lr" in table:
        table["lr"] = groups["lr"].first()
        fastest = seconds.min().xs("baseline", level="method")
        table["fastest"] = seconds.min().round(1)
        table["speedup"] = (1 / seconds.mean()).mul(fastest, level="case").round(2)
    print(table.to_string(na_rep=""))
