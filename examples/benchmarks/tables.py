"""The MLP against gradient boosting and other methods on raw DataFrames, with all defaults.

Each result is cached, and the tables show every method that has results. CatBoost has no build
for Python 3.15: run ``--methods CatBoost`` under Python 3.14 first, to include it.
"""

import argparse
import json
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from table_datasets import DEVELOPMENT, HELD_OUT, REGRESSION, load_table

# "release" is the copy of this package in --release-directory, and "none" has no schedule.
OWN_METHODS = "leitnerskl", "none", "release"
METHODS = {
    "classification": [*OWN_METHODS, "HistGradientBoosting", "LightGBM", "CatBoost", "RealMLP"],
    "regression": [*OWN_METHODS, "HistGradientBoosting"],
    "small": [*OWN_METHODS, "HistGradientBoosting", "logistic", "prior"],
}
OPTIONAL_METHODS = "release", "CatBoost", "RealMLP"
# These take minutes for a fit on a larger table.
MAX_SAMPLES = {"RealMLP": 6000}
MAX_BOOSTING_LEVELS = 254


def build_model(method, seed, is_regression):
    if method in OWN_METHODS:
        from leitnerskl import ScheduledMLPClassifier, ScheduledMLPRegressor

        cls = ScheduledMLPRegressor if is_regression else ScheduledMLPClassifier
        return cls(data_schedule="none" if method == "none" else "leitner", random_state=seed)
    if is_regression:
        return HistGradientBoostingRegressor(random_state=seed)
    if method == "prior":
        return DummyClassifier()
    if method == "logistic":
        numbers = make_column_selector(dtype_include="number")
        encoder = make_column_transformer(
            (make_pipeline(SimpleImputer(), StandardScaler()), numbers),
            remainder=OneHotEncoder(handle_unknown="ignore"),
        )
        options = {"l1_ratios": (0,), "scoring": "neg_log_loss", "max_iter": 1000}
        return make_pipeline(encoder, LogisticRegressionCV(alphas=np.logspace(-3, 1, 9), **options))
    if method == "LightGBM":
        from lightgbm import LGBMClassifier

        return LGBMClassifier(random_state=seed, verbose=-1)
    if method == "CatBoost":
        from catboost import CatBoostClassifier

        return CatBoostClassifier(random_seed=seed, verbose=0, allow_writing_files=False)
    if method == "RealMLP":
        with mock.patch("torch.jit.script", lambda function: function, create=True):
            from pytabkit import RealMLP_TD_Classifier
            from pytabkit.models.alg_interfaces import nn_interfaces  # noqa: F401

        return RealMLP_TD_Classifier(random_state=seed, device="cpu")
    return HistGradientBoostingClassifier(random_state=seed)


def prepare_frames(method, train, test):
    """Make the least change with which `method` takes the frames. It is not timed."""
    if method in OWN_METHODS:
        return train, test
    frame = pd.concat([train, test], ignore_index=True)
    for name, column in frame.items():
        known = column[: len(train)]
        if column.dtype.kind == "M":
            frame[name] = (column - known.min()).dt.total_seconds()
        elif column.dtype.kind in "biuf":
            frame[name] = column.fillna(known.median()) if method == "RealMLP" else column
        elif method == "HistGradientBoosting":
            levels = known.value_counts().index[:MAX_BOOSTING_LEVELS]
            frame[name] = column.where(column.isin(levels)).astype("category")
        else:
            strings = column if method == "LightGBM" else column.astype(object).fillna("missing")
            frame[name] = strings.astype("str").astype("category")
    return frame[: len(train)], frame[len(train) :]


def measure_fit(method, seed, is_regression, X_train, X_test, y_train, y_test):
    warnings.simplefilter("ignore")
    X_train, X_test = prepare_frames(method, X_train, X_test)
    model, options = build_model(method, seed, is_regression), {}
    if method == "CatBoost":
        options["cat_features"] = list(X_train.select_dtypes("category"))
    start = time.perf_counter()
    model.fit(X_train, y_train.to_numpy(float if is_regression else object), **options)
    seconds = time.perf_counter() - start
    if is_regression:
        loss = root_mean_squared_error(y_test, model.predict(X_test)) / y_test.std()
        return {"accuracy": np.nan, "loss": loss, "seconds": seconds}
    proba = model.predict_proba(X_test).astype(float)
    # log_loss expects sorted classes, which CatBoost's need not be.
    order = np.argsort(model.classes_)
    classes, proba = model.classes_[order], proba[:, order] / proba.sum(axis=1, keepdims=True)
    return {
        "accuracy": 100 * np.mean(classes[proba.argmax(axis=1)] == y_test.to_numpy()),
        "loss": log_loss(y_test, proba, labels=classes),
        "seconds": seconds,
    }


def use_package(directory):
    if directory is not None:
        sys.path.insert(0, str(directory))


def run_group(args, names, methods, workers):
    """Run the methods in turn on each split, so that all see the same load on the machine."""
    for name, seed in ((name, seed) for name in names for seed in range(args.seeds)):
        paths = {each: args.output_directory / f"{each}-{name}-{seed}.json" for each in methods}
        if not (missing := [method for method, path in paths.items() if not path.exists()]):
            continue
        split = load_table(args.data, name, seed)
        for method in (each for each in missing if len(split[0]) <= MAX_SAMPLES.get(each, np.inf)):
            worker = workers[method == "release"]
            measured = worker.submit(measure_fit, method, seed, name in REGRESSION, *split).result()
            result = {"method": method, "table": name, "samples": len(split[0]), "seed": seed}
            paths[method].write_text(json.dumps(result | measured))


def print_results(args, group, names):
    """Print each table's means. The loss is log loss, or RMSE over the target's deviation."""
    paths = args.output_directory.glob("*.json")
    results = pd.DataFrame([json.loads(path.read_text()) for path in paths])
    results = results[results["table"].isin(names) & (results["seed"] < args.seeds)]
    means = results.drop(columns="seed").groupby(["method", "samples", "table"]).mean()
    for metric, digits in (("accuracy", 1), ("loss", 3), ("seconds", 2)):
        if means[metric].notna().any():
            print(group, metric)
            print(means[metric].unstack("method").round(digits).to_string())
    rows = {}
    for method in means.index.unique("method").drop("leitnerskl"):
        # Only the splits that both have are compared.
        fits = results.set_index(["method", "table", "seed"]).sort_index()
        pair = fits.loc["leitnerskl"].align(fits.loc[method], join="inner")
        ours, other = (each.groupby("table").mean() for each in pair)
        lead, ratios = ours["accuracy"] - other["accuracy"], np.exp(np.log(ours / other).mean())
        rows[method] = {
            "tables": len(lead),
            "mean lead": lead.mean(),
            "worst lead": lead.min(),
            "loss ratio": ratios["loss"],
            "worst loss ratio": (ours["loss"] / other["loss"]).max(),
            "time ratio": ratios["seconds"],
            "total time ratio": ours["seconds"].sum() / other["seconds"].sum(),
        }
    print(f"{group}: leitnerskl against", pd.DataFrame(rows).T.round(3).to_string(), sep="\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the data directory")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--groups", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument(
        "--sets", nargs="+", help="tables of the groups; default: the held-out ones"
    )
    choices = sorted(set().union(*METHODS.values()))
    default = [method for method in choices if method not in OPTIONAL_METHODS]
    parser.add_argument("--methods", nargs="+", choices=choices, default=default)
    parser.add_argument("--release-directory", type=Path, help="a checkout to run as 'release'")
    parser.add_argument("--output-directory", type=Path, default=Path("benchmark-results/tables"))
    args = parser.parse_args()
    args.output_directory.mkdir(parents=True, exist_ok=True)
    selected = [each for each in args.methods if each != "release"]
    selected += ["release"] if args.release_directory else []
    # The two versions of the package need a process each.
    workers = [
        ProcessPoolExecutor(1, get_context("spawn"), use_package, (directory,))
        for directory in (None, args.release_directory)
    ]
    for method in selected:  # A method's first fit pays for imports.
        split = load_table(args.data, "german", 0)
        workers[method == "release"].submit(measure_fit, method, 0, False, *split).result()
    for group in args.groups:
        known = HELD_OUT[group] + DEVELOPMENT[group]
        names = [name for name in known if name in (args.sets or HELD_OUT[group])]
        run_group(args, names, [each for each in METHODS[group] if each in selected], workers)
        if names and "leitnerskl" in selected:
            print_results(args, group, names)


if __name__ == "__main__":
    main()
