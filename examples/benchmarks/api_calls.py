"""Time common API calls against MLPClassifier with the same layers and epochs."""

import pickle
import subprocess
import sys
import timeit
import warnings

import numpy as np
import pandas as pd
from benchmark_data import build_synthetic_parser
from scipy import sparse
from sklearn.datasets import load_digits, load_iris, make_classification
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier

from leitnerskl import ScheduledMLPClassifier

X, y = make_classification(50_000, 50, n_informative=20, n_classes=5, random_state=0)
X_SPARSE = sparse.random_array((20_000, 20_000), density=0.002, format="csr", rng=0)


def time_call(function, *args):
    return min(timeit.repeat(lambda: function(*args), number=1, repeat=3))


def run_in_subprocess(code):
    subprocess.run([sys.executable, "-W", "ignore", "-c", code], check=True)


def time_api_calls(build_classifier, lr_name, module_name):
    clf = build_classifier(5).fit(X, y)
    statement = f"from {module_name} import {type(clf).__name__} as Classifier"
    grid = {lr_name: np.geomspace(1e-3, 3e-2, 10)}
    search = GridSearchCV(build_classifier(20), grid, refit=False)
    first_fit = f"{statement}; Classifier().fit([[0], [1]], [0, 1])"
    return {
        "import": time_call(run_in_subprocess, statement),
        "import and a first fit": time_call(run_in_subprocess, first_fit),
        "fit, 150 samples": time_call(build_classifier(60).fit, *load_iris(return_X_y=True)),
        "search of 50 fits on digits": time_call(search.fit, *load_digits(return_X_y=True)),
        "fit, array of 50,000 samples": time_call(build_classifier(5).fit, X, y),
        "fit, the same as a DataFrame": time_call(build_classifier(5).fit, pd.DataFrame(X), y),
        "fit, sparse, 20,000 by 20,000": time_call(build_classifier(2).fit, X_SPARSE, y[:20_000]),
        "pickle and unpickle": time_call(lambda: pickle.loads(pickle.dumps(clf))),
        "sample_report": time_call(clf.sample_report) if module_name == "leitnerskl" else np.nan,
    }


if __name__ == "__main__":
    build_synthetic_parser(__doc__).parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    table = {
        "leitnerskl": time_api_calls(
            lambda n: ScheduledMLPClassifier(100, max_epochs=n), "lr", "leitnerskl"
        ),
        "MLPClassifier": time_api_calls(
            lambda n: MLPClassifier(100, max_iter=n), "learning_rate_init", "sklearn.neural_network"
        ),
    }
    print(pd.DataFrame(table).round(3).to_string())
    seconds = time_call(run_in_subprocess, "import torch, sklearn.neural_network")
    print(f"Importing torch and scikit-learn: {seconds:.3f}")
