"""The cost of a search, its grids, and scikit-learn's callbacks."""

import ast
import pickle

import pytest
from helpers import build_mlp, make_blobs, parametrize_estimators
from sklearn.callback import FitCallback, ScoringMonitor
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from leitnerskl import get_n_passes

X, y = make_blobs()


def test_get_n_passes_looks_inside_nested_pipelines():
    pipeline = make_pipeline(StandardScaler(), make_pipeline(build_mlp(max_epochs=None)))
    grid = {"pipeline__scheduledmlpclassifier__max_passes": [0.5, 2]}
    scoring = {"accuracy": "accuracy", "passes": get_n_passes}
    search = GridSearchCV(pipeline, grid, scoring=scoring, refit=False, cv=2).fit(X, y)
    assert search.cv_results_["mean_test_passes"].tolist() == [0.5, 2]
    with pytest.raises(TypeError, match="LogisticRegression"):
        get_n_passes(LogisticRegression().fit(X, y))


def test_flat_grid_error_shows_a_list_of_grids_that_works():
    grid = {"data_schedule": ["leitner", "none"], "data_schedule__n_boxes": [3]}
    with pytest.raises(ValueError, match="data_schedule__n_boxes") as caught:
        GridSearchCV(build_mlp(), grid, cv=2).fit(X, y)
    grids = ast.literal_eval(str(caught.value).partition("param_grid=")[2])
    assert len(GridSearchCV(build_mlp(), grids, cv=2).fit(X, y).cv_results_["params"]) == 2


class StopAfterEpochs(FitCallback):
    def __init__(self, n_epochs):
        self.n_epochs, self.scores = n_epochs, []

    def on_fit_task_end(self, estimator, context, *, X=None, y=None, fitted_estimator=None):
        if context.task_name == "epoch":
            self.scores.append(fitted_estimator.score(X, y))
        return len(self.scores) == self.n_epochs


@parametrize_estimators
def test_sklearn_callback_scores_each_epoch_and_stops_the_fit(build_estimator, tmp_path):
    callback = StopAfterEpochs(2)
    clf = build_estimator(max_epochs=9, checkpoint_dir=tmp_path).set_callbacks(callback).fit(X, y)
    assert clf.n_iter_ == 2 and callback.scores[-1] == clf.score(X, y)
    clf.partial_fit(X, y)
    assert len(callback.scores) == 3 and callback.scores[-1] == clf.score(X, y)


def test_scoring_monitor_changes_no_result_and_survives_a_search_and_a_pickle():
    monitor = ScoringMonitor(scoring_train="accuracy")
    clf = build_mlp(dropout=0.2).set_callbacks(monitor).fit(X, y)
    expected = build_mlp(dropout=0.2).fit(X, y).predict_proba(X)
    assert (pickle.loads(pickle.dumps(clf)).predict_proba(X) == expected).all()
    GridSearchCV(clf, {"lr": [0.01]}, cv=2).fit(X, y)
    single, search = (log.train_scores for log in monitor.get_logs(select="all"))
    assert len(search) >= 3 * len(single) > 0  # Two folds and the refit.
