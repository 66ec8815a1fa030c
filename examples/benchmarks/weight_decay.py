"""Adaptive weight decay on noisy data, against constant weight decay and MLPClassifier."""

import warnings

import numpy as np
import pandas as pd
from benchmark_data import add_label_noise, build_parser, load_dataset
from benchmark_suite import SUITE
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.neural_network import MLPClassifier

from leitnerskl import ScheduledMLPClassifier


def generate_datasets(data_directory):
    X, y, X_test, y_test = adult = load_dataset(data_directory, "adult")
    yield "adult", adult
    rng = np.random.default_rng(0)
    is_kept, is_kept_test = ((v == v.min()) | (rng.random(len(v)) < 0.1) for v in (y, y_test))
    yield "adult, rare class", (X[is_kept], y[is_kept], X_test[is_kept_test], y_test[is_kept_test])
    X, y = make_classification(15_000, 40, n_informative=8, n_classes=3, flip_y=0.2, random_state=1)
    yield "synthetic", (X[:5000], y[:5000], X[5000:], y[5000:])
    for name in ("letter", "banking77"):
        X, y, *test = SUITE[name].load_split(data_directory)
        yield f"{name}, 20% label noise", (X, add_label_noise(y, 0.2, 0), *test)
    yield "covertype", load_dataset(data_directory, "covertype_15k")


def fit_and_score(clf, X, y, X_test, y_test):
    loss = log_loss(y_test, clf.fit(X, y).predict_proba(X_test))
    return {"accuracy": 100 * clf.score(X_test, y_test), "log loss": loss}


def generate_records(data_directory, seed_count):
    for name, split in generate_datasets(data_directory):
        for seed in range(seed_count):
            adaptive = ScheduledMLPClassifier(max_epochs=20, device="cpu", random_state=seed)
            yield {"data": name, "configuration": "auto", **fit_and_score(adaptive, *split)}
            initial_weight_decay = adaptive.history_[0, "weight_decay"]
            constant = clone(adaptive).set_params(weight_decay=initial_weight_decay)
            yield {"data": name, "configuration": "constant", **fit_and_score(constant, *split)}
            baseline = MLPClassifier(early_stopping=True, random_state=seed)
            yield {
                "data": name,
                "configuration": "MLPClassifier",
                **fit_and_score(baseline, *split),
            }


if __name__ == "__main__":
    args = build_parser(__doc__).parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    fits = pd.DataFrame(generate_records(args.data, args.seeds)).groupby(
        ["data", "configuration"], sort=False
    )
    print(fits.agg(["mean", "std"]).round(3).to_string())
