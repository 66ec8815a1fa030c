"""
Grid search over schedules
==========================

``data_schedule`` is an ordinary parameter, so ``GridSearchCV`` can tune it and its nested
parameters. ``max_passes`` gives every candidate the same budget of sample visits, and the scorer
``get_n_passes`` reports what each fit used.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.datasets import load_digits, make_classification
from sklearn.model_selection import GridSearchCV, StratifiedKFold

from leitnerskl import ScheduledMLPClassifier, get_n_passes

GRID = [
    {"data_schedule": ["none", "curriculum", "random", "infobatch", "rbf"]},
    {"data_schedule": ["leitner"], "data_schedule__n_boxes": [3, 5]},
]
# Warm-up: excludes torch's lazy imports from the fit times.
ScheduledMLPClassifier(max_epochs=1).fit(np.eye(2), [0, 1])


def compare_candidates(title, X, y, metric, max_passes):
    classifier = ScheduledMLPClassifier(max_passes=max_passes, random_state=0)
    scoring = {"score": metric, "passes": get_n_passes}
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    search = GridSearchCV(classifier, GRID, scoring=scoring, refit=False, cv=folds)
    results = search.fit(X, y).cv_results_
    table = pd.DataFrame(
        {
            metric: results["mean_test_score"],
            "std": results["std_test_score"],
            "passes": results["mean_test_passes"],
            "seconds": results["mean_fit_time"],
        },
        index=[", n_boxes=".join(map(str, params.values())) for params in results["params"]],
    )
    print(f"\n{title}\n{table.round(3).to_string()}")
    lead = table[metric].max() - table.loc["none", metric]
    if lead > 2 * table["std"].mean():
        print(f'{table[metric].idxmax()} leads "none" by {lead:.3f}.')
    else:
        print('No schedule leads "none" by more than the noise between folds.')

    _, ax = plt.subplots(figsize=(7, 3), layout="constrained")
    ax.errorbar(table[metric], table.index, xerr=table["std"], fmt="o", capsize=3)
    ax.set(xlabel=f"Cross-validated {metric} (mean ± standard deviation)", title=title)
    ax.invert_yaxis()
    ax.grid(axis="x", alpha=0.25)


# %%
# With 1% positives, most samples teach little. Leitner skips them from the first epoch on.

X, y = make_classification(
    150_000, n_informative=10, n_clusters_per_class=4, weights=[0.99], flip_y=0, random_state=0
)
compare_candidates("Rare events, a quarter of a pass", X, y, "average_precision", 0.25)

# %%
# On small, clean and balanced data, expect little difference.

compare_candidates("Digits, 5 passes", *load_digits(return_X_y=True), "accuracy", 5)
plt.show()
