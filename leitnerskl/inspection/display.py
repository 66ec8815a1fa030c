"""Plots of what a schedule did, in scikit-learn's Display convention."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, Protocol, Self

from sklearn.base import is_regressor
from sklearn.utils.validation import check_is_fitted
lazy import pandas as pd
lazy from matplotlib.axes import Axes

from leitnerskl._checks import check_option
from leitnerskl.inspection.costs import compute_cumulative_costs, get_final_estimator
from leitnerskl.integrations.mixin import DataScheduleMixin
from leitnerskl.schedules.registry import SCHEDULES
lazy from leitnerskl.inspection import drawing

KINDS = ("rows", "boxes", "score", "map")
COSTS = ("rows", "passes", "seconds", "epochs")
SCORE_NAMES = {
    "valid_acc": "Validation accuracy",
    "valid_loss": "Validation loss",
    "valid_r2": "Validation R²",
    "train_acc": "Accuracy on the selected samples",
    "train_loss": "Loss on the selected samples",
}


class Comparison(Protocol):
    """What is drawn of a `ScheduleComparison`."""

    curves: Any
    score_name: str


class ScheduleDisplay:
    """A plot of what a schedule did. Make one with `from_estimator` or `from_comparison`.

    Parameters
    ----------
    data : DataFrame
        What is drawn, with the columns that `kind` needs:

        - ``"rows"``: ``name``, ``epochs`` and ``share``.
        - ``"boxes"``: ``epochs``, ``box`` and ``share``.
        - ``"score"``: ``name``, the cost `x` and ``score``. With ``error`` too, it is drawn
          as a band, and the cost on a log scale.
        - ``"map"``: ``variability``, ``confidence`` and ``is_label_issue``.
    kind : {"rows", "boxes", "score", "map"}, default="rows"
        The plot; see `from_estimator`.
    x : {"rows", "passes", "seconds", "epochs"}, default="rows"
        The cost that a score is drawn against.
    score_name : str, default="Score"
        The label of the score's axis.

    Attributes
    ----------
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    artists_ : list of matplotlib Artist
        A line for each fit, an area for each box, or the unflagged and the flagged points.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> from sklearn.datasets import load_digits
    >>> from leitnerskl import ScheduleDisplay, ScheduledMLPClassifier
    >>> clf = ScheduledMLPClassifier(max_epochs=10).fit(*load_digits(return_X_y=True))
    >>> display = ScheduleDisplay.from_estimator(clf, kind="boxes")
    >>> display.ax_.get_xlabel()
    'Epoch'
    >>> plt.close(display.figure_)
    """

    def __init__(
        self, data: pd.DataFrame, *, kind: str = "rows", x: str = "rows", score_name: str = "Score"
    ) -> None:
        self.data = data
        self.kind = kind
        self.x = x
        self.score_name = score_name

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        *,
        kind: str = "rows",
        x: str = "rows",
        score: str | None = None,
        ax: Axes | None = None,
    ) -> Self:
        """Plot what happened during one or several fits.

        Parameters
        ----------
        estimator : fitted estimator, or a list or dict of them
            One of our estimators, or a pipeline or search that ends in one, or (but for
            the map) a skorch net with `DataScheduleMixin`. A dict's keys name the curves.
        kind : {"rows", "boxes", "score", "map"}, default="rows"
            - ``"rows"``: the fraction of the training samples in each epoch.
            - ``"boxes"``: the fraction in each Leitner box after each epoch, for one fit.
            - ``"score"``: `score` after each epoch, against the cost `x` so far.
            - ``"map"``: each sample's confidence against its variability, for one fit.
        x : {"rows", "passes", "seconds", "epochs"}, default="rows"
            The cost, teachers' samples and time included.
        score : str or None, default=None
            A column of the history. None is ``"valid_acc"``, or for a regressor ``"valid_r2"``.
            Validation scores need ``validation_fraction``.
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        ScheduleDisplay
        """
        check_option(kind, "kind", KINDS)
        fits = _name_fits(estimator)
        if score is None:
            score = "valid_r2" if all(map(is_regressor, fits.values())) else "valid_acc"
        if kind in ("rows", "score"):
            column = score if kind == "score" else None
            curves = [_get_curve(fit, column).assign(name=name) for name, fit in fits.items()]
            data = pd.concat(curves, ignore_index=True)
        elif len(fits) > 1:
            raise ValueError(f"kind={kind!r} shows one fit, but estimator holds {len(fits)}.")
        else:
            data = (_get_box_fractions if kind == "boxes" else _get_data_map)(*fits.values())
        return cls(data, kind=kind, x=x, score_name=SCORE_NAMES.get(score, score)).plot(ax)

    @classmethod
    def from_comparison(
        cls, comparison: Comparison, *, x: str = "rows", ax: Axes | None = None
    ) -> Self:
        """Plot each schedule's mean score against its mean cost, with a point for each budget.

        Parameters
        ----------
        comparison : ScheduleComparison
            The result of `compare_schedules`.
        x : {"rows", "passes", "seconds", "epochs"}, default="rows"
            The cost.
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        ScheduleDisplay
        """
        if not isinstance(getattr(comparison, "curves", None), pd.DataFrame):
            raise TypeError(f"comparison must be a ScheduleComparison; got {comparison!r}.")
        data = comparison.curves.reset_index().rename(columns={"schedule": "name"})
        name = comparison.score_name
        return cls(data, kind="score", x=x, score_name=name[:1].upper() + name[1:]).plot(ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw the plot.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        self
        """
        check_option(self.kind, "kind", KINDS)
        check_option(self.x, "x", COSTS)
        try:
            from matplotlib import pyplot
        except ImportError as error:
            raise ImportError("Plots need matplotlib: pip install 'leitnerskl[plot]'") from error

        if ax is None:
            _, ax = pyplot.subplots(figsize=(6, 4), layout="constrained")
        elif not isinstance(ax, pyplot.Axes):
            raise TypeError(f"ax must be one matplotlib Axes or None; got {type(ax).__name__}.")
        if self.kind == "score":
            self.artists_ = drawing.draw_scores(ax, self.data, self.x, self.score_name)
        else:
            draw = {"rows": drawing.draw_rows, "boxes": drawing.draw_boxes, "map": drawing.draw_map}
            self.artists_ = draw[self.kind](ax, self.data)
        self.ax_, self.figure_ = ax, ax.figure
        return self


def _name_fits(fits: Any) -> dict[str, Any]:
    if isinstance(fits, Mapping):
        named = {str(name): _unwrap_fit(estimator) for name, estimator in fits.items()}
    else:
        short_names = {kind: name for name, kind in SCHEDULES.items()}
        named, counts = {}, Counter[str]()
        for fit in map(_unwrap_fit, fits if isinstance(fits, list | tuple) else [fits]):
            kind = type(fit.data_schedule_)
            name = short_names.get(kind, kind.__name__)
            counts[name] += 1
            named[name if counts[name] == 1 else f"{name} ({counts[name]})"] = fit
    if not named:
        raise ValueError("estimator must hold at least one fit.")
    return named


def _unwrap_fit(estimator: Any) -> Any:
    estimator = getattr(estimator, "best_estimator_", estimator)
    if not isinstance(estimator, DataScheduleMixin):
        estimator = get_final_estimator(estimator)
    check_is_fitted(estimator)
    return estimator


def _get_curve(fit: Any, score: str | None) -> pd.DataFrame:
    curve = compute_cumulative_costs(fit)
    if score is None:
        return curve
    history = pd.DataFrame(fit.history_.to_list())
    columns = list(history.select_dtypes("number"))
    check_option(score, "score", columns, "a validation score of a fit with validation_fraction")
    return curve.assign(score=history[score])


def _get_box_fractions(fit: Any) -> pd.DataFrame:
    records = [
        (record["epoch"], box, count / sum(record["boxes"]))
        for record in fit.history_
        for box, count in enumerate(record.get("boxes", []))
    ]
    if not records:
        raise ValueError(f"{fit.data_schedule_} has no boxes: use kind='rows'.")
    return pd.DataFrame(records, columns=["epochs", "box", "share"])


def _get_data_map(fit: Any) -> pd.DataFrame:
    report = get_final_estimator(fit).sample_report()
    if "relative_error" in report:  # Without classes, no sample is flagged.
        confidence, has_evidence = report["label_quality"], report["n_reviews"] > 1
        report = report.assign(
            confidence=confidence, has_evidence=has_evidence, is_label_issue=False
        )
    if not report["has_evidence"].any():
        raise ValueError("The fit saw too little of each sample for kind='map': train for longer.")
    return report.loc[report["has_evidence"], ["variability", "confidence", "is_label_issue"]]
