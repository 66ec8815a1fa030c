"""Regression and multilabel classification against scikit-learn, and the schedule's own gain."""

import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
from benchmark_data import build_parser, read_tables
from benchmark_suite import format_mean_std
from sklearn.compose import (
    TransformedTargetRegressor,
    make_column_selector,
    make_column_transformer,
)
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.metrics import get_scorer
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

from leitnerskl import (
    ScheduledMLPClassifier,
    ScheduledMLPRegressor,
    ScheduledTransformerClassifier,
    compare_schedules,
)

SCORING = {"houses": "r2", "flights": "r2", "goemotions": "f1_micro"}
BUDGETS = {"houses": (2, 4, 8, 16), "flights": (1, 2, 4), "goemotions": (1, 2, 4)}
LEARNING_RATES = 0.008, 0.025
N_TRANSFORMER_SAMPLES = 3000
MAX_BOOSTING_LEVELS, MIN_LEVEL_FREQUENCY = 254, 0.001
NUMBERS = make_column_selector(dtype_include="number")


def load_split(data_directory, name, vectorize=True):
    train, test = read_tables(data_directory, name)
    if name != "goemotions":
        y, y_test = train.pop("target"), test.pop("target")
        return train, y, test, y_test
    y, y_test = (each["label"].str.get_dummies("|") for each in (train, test))
    X, X_test = train["text"], test["text"]
    if vectorize:
        vectorizer = TfidfVectorizer(min_df=2, sublinear_tf=True, dtype=np.float32).fit(X)
        X, X_test = vectorizer.transform(X), vectorizer.transform(X_test)
    return X, y, X_test, y_test[y.columns]


def build_mlp_regressor(**params):
    """Add the scaling of X and y without which MLPRegressor does not learn."""
    encoder = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), NUMBERS),
        remainder=OneHotEncoder(
            handle_unknown="ignore", min_frequency=MIN_LEVEL_FREQUENCY, sparse_output=False
        ),
    )
    regressor = TransformedTargetRegressor(MLPRegressor(**params), transformer=StandardScaler())
    return make_pipeline(encoder, regressor)


def build_boosting(X, **params):
    n_numbers = len(NUMBERS(X))
    levels = OrdinalEncoder(
        handle_unknown="use_encoded_value", unknown_value=np.nan, max_categories=MAX_BOOSTING_LEVELS
    )
    is_categorical = np.arange(X.shape[1]) >= n_numbers
    return make_pipeline(
        make_column_transformer(("passthrough", NUMBERS), remainder=levels),
        HistGradientBoostingRegressor(categorical_features=is_categorical, **params),
    )


def get_methods(name, X):
    if name == "goemotions":
        ours = ScheduledMLPClassifier
        others = {"MLPClassifier": MLPClassifier}
        others["MLPClassifier-early"] = partial(MLPClassifier, early_stopping=True)
    else:
        ours = ScheduledMLPRegressor
        others = {"MLPRegressor": build_mlp_regressor, "boosting": partial(build_boosting, X)}
        others["MLPRegressor-early"] = partial(build_mlp_regressor, early_stopping=True)
    return {"leitner": ours, "none": partial(ours, data_schedule="none"), **others}


def measure_fit(estimator, name, split):
    X, y, X_test, y_test = split
    started = time.perf_counter()
    estimator.fit(X, y)
    return {
        "seconds": time.perf_counter() - started,
        "passes": getattr(estimator, "n_passes_", np.nan),
        "score in percent": 100 * get_scorer(SCORING[name])(estimator, X_test, y_test),
    }


def print_defaults(args, name):
    split, records = load_split(args.data, name), []
    for method, build in get_methods(name, split[0]).items():
        if not args.methods or method in args.methods:
            for seed in range(1 if method.startswith("MLP") else args.seeds):  # Those take minutes.
                records.append(
                    {"method": method, **measure_fit(build(random_state=seed), name, split)}
                )
    print(pd.DataFrame(records).groupby("method", sort=False).agg(format_mean_std).to_string())


def print_gain(args, name):
    X, y, _, _ = load_split(args.data, name)
    indices = np.random.default_rng(0).permutation(len(y))
    result = compare_schedules(
        get_methods(name, X)["leitner"](),
        X,
        y,
        schedules=["leitner"],
        budgets=BUDGETS[name],
        rates=LEARNING_RATES,
        cv=[np.split(indices, [len(y) * 4 // 5])],
        n_repeats=args.seeds,
        scoring=SCORING[name],
        verbose=False,
    )
    print(result, result.curves.round(4).to_string(), sep="\n")


def print_transformer(args, name):
    X, y, *test = load_split(args.data, name, vectorize=False)
    split = X[:N_TRANSFORMER_SAMPLES], y[:N_TRANSFORMER_SAMPLES], *test
    print(measure_fit(ScheduledTransformerClassifier(args.model, random_state=0), name, split))


PARTS = {"defaults": print_defaults, "gain": print_gain, "transformer": print_transformer}

if __name__ == "__main__":
    parser = build_parser(__doc__)
    parser.add_argument("--sets", nargs="+", choices=SCORING, default=list(SCORING))
    parser.add_argument("--part", choices=PARTS, default="defaults")
    parser.add_argument("--methods", nargs="+", help="those of the part 'defaults' to run")
    parser.add_argument("--model", default=ScheduledTransformerClassifier().model)
    args = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    ScheduledMLPRegressor(max_epochs=1).fit([[0], [1]], [0, 1])  # Warm-up: triggers lazy imports.
    for name in args.sets:
        print(name)
        PARTS[args.part](args, name)
