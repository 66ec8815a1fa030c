"""The tables and outcomes of a comparison."""

from typing import Any

import numpy as np
lazy import pandas as pd
lazy from matplotlib.axes import Axes

from leitnerskl.inspection.display import ScheduleDisplay
from leitnerskl.inspection.speedup import (
    CONFIDENCE,
    BudgetGrid,
    Estimate,
    Outcome,
    compare_costs,
    estimate_score_change,
)

BASELINE = "none"
COSTS = ("rows", "seconds")
KEYS = ["schedule", "budget", "fold", "repeat"]
COLUMNS = [*KEYS, "score", *COSTS, "n_train", "n_test"]


class ScheduleComparison:
    """What `compare_schedules` found. It prints as a table, also in a notebook.

    Parameters
    ----------
    table : DataFrame
        A row for each fit. It may be a saved table, or a part of one that keeps
        ``"none"`` and the same budgets and runs for every schedule.
    score_name : str, default="score"
        What to call the score in plots.

    Attributes
    ----------
    table : DataFrame
        A row for each fit: ``schedule``, ``budget``, ``fold``, ``repeat``, ``score``,
        ``rows`` and ``passes`` (teachers' included), ``seconds``, ``epochs``, ``lr``,
        ``seed``, ``n_train`` and ``n_test``.
    curves : DataFrame
        A row for each schedule and budget: the mean score, its standard ``error``, and the
        mean costs.
    summary : DataFrame
        A row for each schedule, by its label. Each estimate has the ends of its 95%
        interval beside it, under its name with ``_low`` and ``_high``.

        - ``best_score``: the mean score at the schedule's best budget.
        - ``score_change``: that score less the best of ``"none"``.
        - ``rows_speedup``, ``seconds_speedup``: how many times more ``"none"`` needs for
          the same score. They are NaN where the curves do not allow an estimate.
        - ``rows_verdict``, ``seconds_verdict``: ``"gain"``, ``"no gain"``,
          ``"cannot tell"``, or ``"mixed"`` for a schedule that is faster but ends lower.
        - ``rows_note``, ``seconds_note``: the reason, where the figures do not show it.

    Examples
    --------
    >>> import pandas as pd
    >>> from leitnerskl import ScheduleComparison
    >>> fits = [
    ...     {"schedule": name, "budget": budget, "fold": 0, "repeat": repeat, "score": score,
    ...      "rows": 100 * budget, "seconds": budget, "n_train": 100, "n_test": 50}
    ...     for name, scores in {"none": [0.6, 0.7, 0.8], "mine": [0.7, 0.8, 0.9]}.items()
    ...     for budget, score in zip([1, 2, 4], scores)
    ...     for repeat in range(3)
    ... ]
    >>> row = ScheduleComparison(pd.DataFrame(fits)).summary.loc["mine"]
    >>> print(row["rows_verdict"], round(row["rows_speedup"], 2))
    gain 2.0
    """

    def __init__(self, table: pd.DataFrame, score_name: str = "score") -> None:
        _check_table(table)
        self.table = table
        self.score_name = score_name
        self.curves = self._compute_curves()
        labels = pd.Index(table["schedule"].unique(), name="schedule")
        self.summary = pd.DataFrame(map(self._summarize, labels), index=labels)

    def plot(self, x: str = "rows", *, ax: Axes | None = None) -> ScheduleDisplay:
        """Plot each schedule's score against its cost.

        Parameters
        ----------
        x : {"rows", "passes", "seconds", "epochs"}, default="rows"
            The cost.
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        ScheduleDisplay
        """
        return ScheduleDisplay.from_comparison(self, x=x, ax=ax)

    def __repr__(self) -> str:
        return f"{self._format_summary().to_string()}\n{self._format_caption()}"

    def _repr_html_(self) -> str:
        with pd.option_context("display.max_colwidth", None):
            return f"{self._format_summary().to_html()}<p>{self._format_caption()}</p>"

    @property
    def _run_column(self) -> str:
        """Repeats of a fold share its test samples, so they count as one run if folds vary."""
        return "fold" if self.table["fold"].nunique() > 1 else "repeat"

    def _compute_curves(self) -> pd.DataFrame:
        columns = self.table.columns.intersection(["score", *COSTS, "passes", "epochs"])
        runs = self.table.groupby(["schedule", "budget", self._run_column])[columns].mean()
        points = runs.groupby(["schedule", "budget"])
        curves = points.mean().assign(error=points["score"].sem())
        return curves.loc[self.table["schedule"].unique()]

    def _get_grid(self, label: str, cost: str) -> BudgetGrid:
        fits = self.table[self.table["schedule"] == label]
        grid = fits.pivot_table(["score", cost], self._run_column, "budget")
        return BudgetGrid(grid["score"].to_numpy(float), grid[cost].to_numpy(float))

    def _summarize(self, label: str) -> dict[str, Any]:
        overlap = 0.0
        if self._run_column == "fold":
            overlap = self.table["n_test"].mean() / self.table["n_train"].mean()
        grid, baseline = self._get_grid(label, "rows"), self._get_grid(BASELINE, "rows")
        row = {
            "best_score": grid.score.mean(axis=0).max(),
            **_to_columns(
                "score_change", estimate_score_change(grid.score, baseline.score, overlap)
            ),
        }
        for cost in COSTS:
            if np.array_equal(grid, baseline):
                note = "the baseline" if label == BASELINE else 'the same scores as "none"'
                outcome = Outcome("no gain", note, Estimate(1.0, 1.0, 1.0))
            else:
                outcome = compare_costs(
                    self._get_grid(label, cost), self._get_grid(BASELINE, cost), overlap
                )
            row |= _to_columns(f"{cost}_speedup", outcome.speedup)
            row |= {f"{cost}_verdict": outcome.label, f"{cost}_note": outcome.note}
        return row

    def _format_summary(self) -> pd.DataFrame:
        rows = [
            {
                "best score": f"{row['best_score']:.4f}",
                **{f"speed-up in {cost}": _format_speedup(row, cost) for cost in COSTS},
                "note": "; ".join(dict.fromkeys(filter(None, (row[f"{c}_note"] for c in COSTS)))),
            }
            for _, row in self.summary.iterrows()
        ]
        return pd.DataFrame(rows, index=self.summary.index)

    def _format_caption(self) -> str:
        n_runs = self.table[self._run_column].nunique()
        runs = "folds" if self._run_column == "fold" else "seeds on one split"
        spread = f"{CONFIDENCE:.0%} intervals over {n_runs} {runs}" if n_runs > 1 else "one run"
        return f"Speed-ups are at equal score; {spread}."


def _to_columns(name: str, estimate: Estimate) -> dict[str, Any]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), estimate, strict=True))


def _format_speedup(row: pd.Series, cost: str) -> str:
    if row.name == BASELINE:
        return ""
    value, low, high = (row[f"{cost}_speedup{end}"] for end in ("", "_low", "_high"))
    figure = "" if np.isnan(value) else f": {value:.2f}x"
    interval = f" ({low:.2f} to {high:.2f})" if low < high else ""
    return row[f"{cost}_verdict"] + figure + interval


def _check_table(table: pd.DataFrame) -> None:
    if not isinstance(table, pd.DataFrame) or not set(COLUMNS) <= set(table.columns):
        raise ValueError(f"table must be a DataFrame with the columns {COLUMNS}.")
    if BASELINE not in set(table["schedule"]):
        raise ValueError(f"table must hold the fits of {BASELINE!r}.")
    n_runs = len(table[["fold", "repeat"]].drop_duplicates())
    n_expected = table["schedule"].nunique() * table["budget"].nunique() * n_runs
    if len(table) != n_expected or table.duplicated(KEYS).any():
        raise ValueError("table must hold one fit for each schedule, budget, fold and repeat.")
    if table[COLUMNS].isna().any(axis=None):
        raise ValueError("table must have no empty cells.")
