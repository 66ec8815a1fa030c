"""Curriculum learning: easy samples first."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator

from leitnerskl._checks import check_flag, check_number, check_option, check_per_sample
from leitnerskl._types import Floats, Mask
from leitnerskl.schedules.base import Answers, BaseSchedule, Selection, TrainingSet
from leitnerskl.schedules.clock import Clock
from leitnerskl.schedules.pacing import PACINGS
from leitnerskl.schedules.teacher import compute_teacher_difficulty, rank_within_class

ORDERS = {"easy_first": 1, "hard_first": -1, "random": 0}


class CurriculumSchedule(BaseSchedule):
    """Start on the easy samples of each class, and add the harder ones over time.

    Its short name is ``"curriculum"``. Every subset is stratified by class.

    Parameters
    ----------
    scorer : None, estimator, callable, "self_paced" or "length", default=None
        Where difficulty comes from when `fit` is given no ``difficulty``. None is a
        cheap linear teacher. A scikit-learn estimator is used as a teacher in its
        place; a teacher scores only samples that it has not seen. A callable takes the
        training samples' X (as an array) and y, and returns a number for each sample, higher
        for harder. ``"self_paced"`` trains on all samples once and then ranks them by the
        model's own latest loss. ``"length"`` takes longer texts as harder.
    pacing : str or callable, default="linear"
        How fast samples are added: ``"linear"``, ``"quadratic"``, ``"root"``,
        ``"exponential"``, ``"logarithmic"`` or ``"step"``. A callable maps the progress
        relative to `full_at` to the fraction of the remaining samples to add, both 0 to 1.
    start_fraction : float, default=0.3
        The fraction of samples in the first epoch, up to `end_fraction`.
    full_at : float, default=0.3
        The progress at which all samples are in. A late value loses accuracy on clean
        data, since the hard samples then arrive after the learning rate has decayed.
    order : {"easy_first", "hard_first", "random"}, default="easy_first"
        Which samples come first. The last two are controls.
    end_fraction : float, default=1.0
        The fraction of samples in the end. Below 1, the hardest samples are never trained on.
    cumulative : bool, default=True
        If False, the first epoch's samples leave at the pace at which the others arrive.
        With ``pacing="step"`` the second stage then replaces the first.

    Attributes
    ----------
    difficulty_ : ndarray of shape (n_training_samples,)
        Each sample's difficulty.
    teacher_passes_ : float
        The samples that teachers learned from or scored, in passes.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from leitnerskl import CurriculumSchedule, ScheduledMLPClassifier
    >>> schedule = CurriculumSchedule(start_fraction=0.2, full_at=0.5)
    >>> clf = ScheduledMLPClassifier(data_schedule=schedule, max_epochs=4)
    >>> clf.fit(*load_iris(return_X_y=True)).history_[:, "n_rows"]
    [30, 90, 150, 150]
    """

    weight_: Floats | None = None

    needs_classes = False

    def __init__(
        self,
        scorer: BaseEstimator | Callable[[Any, Any], ArrayLike] | str | None = None,
        pacing: str | Callable[[float], float] = "linear",
        start_fraction: float = 0.3,
        full_at: float = 0.3,
        *,
        order: str = "easy_first",
        end_fraction: float = 1.0,
        cumulative: bool = True,
    ) -> None:
        self.scorer = scorer
        self.pacing = pacing
        self.start_fraction = start_fraction
        self.full_at = full_at
        self.order = order
        self.end_fraction = end_fraction
        self.cumulative = cumulative

    def start(self, data: TrainingSet, rng: np.random.Generator) -> None:
        self._check_params(data.has_classes)
        self.self_paced_ = (
            self.scorer == "self_paced" and data.difficulty is None and self.order != "random"
        )
        self.teacher_passes_ = 0.0
        self.pace_ = 0.0
        self.y_, self.weight_ = data.compact_y, data.weight
        self.difficulty_ = self._compute_difficulty(data, rng)
        self._rank_samples(rng)

    def select(self, clock: Clock, rng: np.random.Generator) -> Selection:
        if self.self_paced_:
            if clock.epochs_done == 0:
                return np.arange(clock.n_rows), None
            self._rank_samples(rng)
        self.pace_ = max(self.pace_, self._compute_pace(min(1, clock.progress / self.full_at)))
        if clock.progress_after(int(self._get_mask().sum())) >= 1:
            self.pace_ = 1.0  # However short the fit, it ends on the last stage.
        return np.flatnonzero(self._get_mask()), None

    def update(self, answers: Answers) -> None:
        if self.self_paced_:
            self.difficulty_[answers.rows] = answers.loss

    def completes_cycle(self) -> bool:
        return self.pace_ == 1

    def row_report(self) -> dict[str, NDArray[Any]]:
        return {"difficulty": self.difficulty_}

    def _get_mask(self) -> Mask:
        start = min(self.start_fraction, self.end_fraction)
        upper = start + (self.end_fraction - start) * self.pace_
        lower = 0 if self.cumulative else start * self.pace_
        # Rounding must not select a sample that is exactly at the upper bound.
        return (self.quantile_ >= lower - 1e-12) & (self.quantile_ < upper - 1e-12)

    def _compute_pace(self, progress: float) -> float:
        if progress == 1:
            return 1.0
        pace = (self.pacing if callable(self.pacing) else PACINGS[self.pacing])(progress)
        check_number(pace, "The result of pacing", -1e-3, 1 + 1e-3)
        return float(np.clip(pace, 0, 1))

    def _rank_samples(self, rng: np.random.Generator) -> None:
        y = self.y_.astype(np.intp)
        rank = rank_within_class(y, ORDERS[self.order] * self.difficulty_, rng)
        # The fraction of its class's weight that comes before a sample.
        weight = np.ones(len(y)) if self.weight_ is None else self.weight_.astype(float)
        order, totals = np.lexsort((rank, y)), np.bincount(y, weight)
        preceding = np.empty(len(y))
        preceding[order] = weight[order].cumsum() - weight[order]
        quantile = (preceding - (totals.cumsum() - totals)[y]) / totals[y]
        self.quantile_ = np.where(rank, quantile.clip(0, 1 - 1e-9), 0)

    def _compute_difficulty(self, data: TrainingSet, rng: np.random.Generator) -> Floats:
        if data.difficulty is not None:
            return data.difficulty
        if self.self_paced_ or self.order == "random":
            return np.zeros(data.n_rows)
        if self.scorer is None or hasattr(self.scorer, "fit"):
            difficulty, n_samples_read = compute_teacher_difficulty(self.scorer, data, rng)
            self.teacher_passes_ = n_samples_read / data.n_rows
            return difficulty
        X = data.features(np.arange(data.n_rows))
        if callable(self.scorer):
            scores = self.scorer(X, data.get_labels(slice(None)))
            return check_per_sample(scores, "The result of scorer", data.n_rows)
        if not isinstance(X[0], str):
            raise ValueError("scorer='length' is for texts, but X holds numbers.")
        return np.fromiter(map(len, X), dtype=float)

    def _check_params(self, has_classes: bool) -> None:
        methods = ("predict_proba", "decision_function") if has_classes else ("predict",)
        is_teacher = any(hasattr(self.scorer, name) for name in methods)
        is_usable = (is_teacher or callable(self.scorer)) and not isinstance(self.scorer, type)
        if self.scorer is not None and not is_usable:
            other = f"None, a callable, or an estimator with {' or '.join(methods)}"
            check_option(self.scorer, "scorer", ("self_paced", "length"), other)
        if not callable(self.pacing):
            check_option(self.pacing, "pacing", PACINGS, "a callable")
        check_option(self.order, "order", ORDERS)
        check_flag(self.cumulative, "cumulative")
        check_number(self.full_at, "full_at", 0, 1, "right")
        check_number(self.start_fraction, "start_fraction", 0, 1, "right")
        check_number(self.end_fraction, "end_fraction", 0, 1, "right")
        if not self.cumulative and self.end_fraction <= self.start_fraction:
            raise ValueError(
                f"With cumulative=False, end_fraction ({self.end_fraction}) must be above "
                f"start_fraction ({self.start_fraction})."
            )
