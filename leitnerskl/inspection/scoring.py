"""A scorer for the cost of a fit."""

from typing import Any

from sklearn.pipeline import Pipeline


def get_n_passes(estimator: Any, X: object = None, y: object = None) -> float:
    """Return the passes that `estimator` trained for. As a scorer, it reports each fit's cost.

    Parameters
    ----------
    estimator : estimator
        A fitted estimator of this package, a net with `DataScheduleMixin`, or a pipeline that
        ends in one.
    X, y : object, default=None
        Ignored.

    Returns
    -------
    float
        Its ``n_passes_``. Lower is better, unlike other scores, so do not refit by it.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.model_selection import cross_validate
    >>> from leitnerskl import ScheduledMLPClassifier, get_n_passes
    >>> clf, scoring = ScheduledMLPClassifier(max_passes=2), {"passes": get_n_passes}
    >>> cross_validate(clf, *load_iris(return_X_y=True), cv=2, scoring=scoring)["test_passes"]
    array([2., 2.])
    """
    while isinstance(estimator, Pipeline):
        estimator = estimator[-1]
    if not hasattr(estimator, "n_passes_"):
        raise TypeError(
            f"get_n_passes needs a fitted estimator with a data schedule; got {estimator!r:.80}."
        )
    return float(estimator.n_passes_)
