"""Benchmarking schedules against "none", over a grid of budgets."""

import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import joblib
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import GroupShuffleSplit, check_cv
from sklearn.preprocessing import LabelEncoder
from sklearn.utils import check_random_state, indexable
from sklearn.utils.parallel import Parallel, delayed
from torch.utils.data import Dataset, Subset
lazy import pandas as pd
lazy from tqdm.auto import tqdm

from leitnerskl._checks import check_integer, check_number
from leitnerskl._types import Indices
from leitnerskl.data.sources import DatasetArray, to_dense
from leitnerskl.data.splitting import split_stratified
from leitnerskl.estimators.params import MAX_EPOCHS, MAX_LR
from leitnerskl.inspection.costs import get_final_estimator
from leitnerskl.inspection.result import BASELINE, ScheduleComparison
from leitnerskl.inspection.trial import Run, Split, Trial, TrialSetup
from leitnerskl.schedules.base import BaseSchedule
from leitnerskl.schedules.full import FullSchedule
from leitnerskl.schedules.registry import SCHEDULES, ScheduleSpec, build_schedule
from leitnerskl.tasks.multilabel import is_multilabel

TUNING_FRACTION = 0.2
MAX_REPEATS = 1000
MAX_THREADS = 1024


def compare_schedules(
    estimator: Any,
    X: Any,
    y: ArrayLike,
    *,
    schedules: ScheduleSpec | Iterable[ScheduleSpec] | Mapping[str, ScheduleSpec] = None,
    budgets: Sequence[float] = (1, 2, 4, 8, 16),
    rates: Sequence[float] | None = None,
    cv: Any = None,
    n_repeats: int = 1,
    groups: ArrayLike | None = None,
    scoring: Any = None,
    params: Mapping[str, Any] | None = None,
    n_jobs: int | None = None,
    n_threads: int = 1,
    random_state: int | np.random.RandomState | None = 0,
    verbose: bool | int = True,
) -> ScheduleComparison:
    """Measure whether schedules reach the score of ``"none"`` in fewer samples or seconds.

    Every schedule and ``"none"`` get a fit of their own for each budget, fold and repeat,
    on the same samples and with the same seed.

    Parameters
    ----------
    estimator : estimator or Pipeline
        One of our estimators, or a pipeline that ends in one. It is left as it is. In its
        clones the budget replaces ``max_passes`` and ``max_epochs``.
    X : array-like
        The samples.
    y : array-like of shape (n_samples,) or (n_samples, n_targets)
        Their targets.
    schedules : list, dict, str, BaseSchedule or None, default=None
        Names or objects, or a dict of them by label. ``"none"`` is always among them. None
        is the estimator's own schedule and every one that has a name and suits y.
    budgets : sequence of float, default=(1, 2, 4, 8, 16)
        Two or more values of ``max_passes``. They should span the scores that you care
        about, and start where more samples still help.
    rates : sequence of float or None, default=None
        Learning rates to choose from, separately for every fit, by the score on a fifth of its
        training samples. Tuning is charged to no schedule. None keeps the estimator's `lr`.
    cv : int, splitter, iterable or None, default=None
        As in scikit-learn: None is five folds, stratified by class. ``[(train, test)]`` is one
        fixed split, which needs `n_repeats` for an outcome.
    n_repeats : int, default=1
        The number of seeds for each fold.
    groups : array-like of shape (n_samples,), default=None
        For a `cv` that keeps groups together. The samples for tuning are then whole groups too.
    scoring : str, callable or None, default=None
        One metric, as in scikit-learn, where higher is better. None is accuracy, or R².
    params : dict or None, default=None
        Arguments for `fit`, such as ``sample_weight`` and ``difficulty``, named as for
        ``sklearn.model_selection.cross_validate``.
    n_jobs : int or None, default=None
        The number of fits at a time, as in scikit-learn. Samples and scores do not depend on it.
    n_threads : int, default=1
        The threads that each fit computes with.
    random_state : int, RandomState or None, default=0
        The source of the fits' seeds, in place of the estimator's own.
    verbose : bool or int, default=True
        Show a progress bar.

    Returns
    -------
    ScheduleComparison
        The fits as ``table``, and an outcome for each schedule as ``summary``.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from leitnerskl import ScheduledMLPClassifier, compare_schedules
    >>> result = compare_schedules(
    ...     ScheduledMLPClassifier(), *load_digits(return_X_y=True),
    ...     schedules=["leitner"], budgets=[1, 2], cv=2, verbose=False,
    ... )
    >>> len(result.table), list(result.summary.index)
    (8, ['none', 'leitner'])
    """
    final = get_final_estimator(estimator)
    has_classes = is_classifier(final) and not is_multilabel(y)
    candidates = _build_schedules(schedules, final.data_schedule, has_classes)
    budgets = _validate_grid(budgets, "budgets", 2, MAX_EPOCHS)
    rates = [] if rates is None else _validate_grid(rates, "rates", 1, MAX_LR)
    _check_options(n_repeats, n_jobs, n_threads, verbose, scoring, params, random_state)
    params = dict(params or {})
    groups = params.pop("groups", groups)
    y = to_dense(y) if sparse.issparse(y) else y
    X, y, groups = indexable(_LazyFolds(X) if isinstance(X, Dataset) else X, y, groups)
    splits = check_cv(cv, y, classifier=has_classes).split(X, y, groups)
    strata = np.asarray(y).ravel() if has_classes else np.zeros(np.shape(y)[0])
    runs = list(_iter_runs(splits, strata, groups, n_repeats, len(rates) > 1, random_state))
    if not runs:
        raise ValueError("cv must give at least one split.")

    scorer = check_scoring(estimator, scoring)
    setup = TrialSetup(uuid.uuid4().hex, estimator, scorer, params, rates, n_threads)
    # Schedules alternate, so that a machine which slows down slows them all.
    trials = [
        Trial(setup, run, label, schedule, budget)
        for run in runs
        for budget in budgets
        for label, schedule in candidates.items()
    ]
    with tqdm(total=len(trials), unit="fit", disable=not verbose) as bar:
        records = _ParallelWithBar(bar, n_jobs)(delayed(Trial.run_trial)(t, X, y) for t in trials)
    default = "accuracy" if is_classifier(final) else "r2"
    name = default if scoring is None else scoring if isinstance(scoring, str) else "score"
    return ScheduleComparison(pd.DataFrame(records), name)


class _ParallelWithBar(Parallel):
    """Not every backend can yield results as they come, but all report progress."""

    def __init__(self, bar: tqdm, n_jobs: int | None) -> None:
        super().__init__(n_jobs=n_jobs)
        self.bar = bar

    def print_progress(self) -> None:
        self.bar.update(self.n_completed_tasks - self.bar.n)


class _LazyFolds:
    """scikit-learn would load a Dataset's items once, into a list; this stays lazy."""

    def __init__(self, dataset: Dataset[Any]) -> None:
        self.dataset = dataset
        self.shape = DatasetArray(dataset).shape

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Subset[Any]:
        indices = key[0] if isinstance(key, tuple) else key
        return Subset(self.dataset, indices.tolist())


def _build_schedules(
    schedules: Any, default: ScheduleSpec, has_classes: bool
) -> dict[str, BaseSchedule]:
    """Return the schedules by their labels, with the baseline first."""
    if schedules is None:
        names = [name for name, cls in SCHEDULES.items() if has_classes or not cls.needs_classes]
        schedules = list(dict.fromkeys([BASELINE if default is None else default, *names]))
    elif isinstance(schedules, str) or not isinstance(schedules, Iterable):
        schedules = [schedules]
    if isinstance(schedules, Mapping):
        pairs = [(str(label), spec) for label, spec in schedules.items()]
    else:
        pairs = [(_get_label(spec), spec) for spec in schedules]
    if not pairs:
        raise ValueError("schedules must hold at least one schedule.")
    if duplicates := [label for label, n in Counter(label for label, _ in pairs).items() if n > 1]:
        raise ValueError(f"schedules holds {duplicates[0]!r} twice: label them in a dict.")
    try:
        candidates = {label: build_schedule(spec) for label, spec in [(BASELINE, None), *pairs]}
    except ValueError as error:
        raise ValueError(f"schedules holds an invalid schedule: {error}") from error
    if type(candidates[BASELINE]) is not FullSchedule:
        raise ValueError(f"In schedules, the label {BASELINE!r} is reserved for the baseline.")
    return candidates


def _get_label(spec: Any) -> str:
    return BASELINE if spec is None else " ".join(str(spec).split())


def _validate_grid(values: Any, name: str, min_size: int, high: float) -> list[float]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise TypeError(f"{name} must be a sequence of numbers; got {values!r}.")
    values = list(values)
    for value in values:
        check_number(value, name, 0, high, "right")
    if len(set(values)) < min_size:
        raise ValueError(f"{name} must hold at least {min_size} different numbers; got {values}.")
    return sorted(map(float, set(values)))


def _check_options(
    n_repeats: Any, n_jobs: Any, n_threads: Any, verbose: Any, scoring: Any, params: Any, seed: Any
) -> None:
    check_integer(n_repeats, "n_repeats", 1, MAX_REPEATS)
    check_integer(n_threads, "n_threads", 1, MAX_THREADS)
    if n_jobs is not None:
        check_integer(n_jobs, "n_jobs", -MAX_THREADS)
    if not isinstance(verbose, bool | np.bool_):
        check_integer(verbose, "verbose", 0)
    if not isinstance(seed, np.random.RandomState | None):
        check_integer(seed, "random_state", 0, 2**32 - 1)
    if not (isinstance(scoring, str | None) or callable(scoring)):
        raise TypeError(f"scoring must be one metric: a name, a callable or None; got {scoring!r}.")
    if not isinstance(params, Mapping | None):
        raise TypeError(f"params must be a dict or None; got {type(params).__name__}.")


def _iter_runs(
    splits: Iterable[Split], y: Any, groups: Any, n_repeats: int, tunes: bool, random_state: Any
) -> Iterator[Run]:
    rng, indices = check_random_state(random_state), np.arange(len(y))
    folds: dict[str, int] = {}
    repeats = Counter[int]()
    for split in splits:
        train, test = (indices[np.asarray(part)] for part in split)
        # A split that is listed again is a repeat, and no new evidence about other samples.
        fold = folds.setdefault(joblib.hash((train, test)), len(folds))
        for _ in range(n_repeats):
            seed = int(rng.randint(2**31))
            tuning = _split_for_tuning(train, y, groups, seed) if tunes else None
            yield Run(fold, repeats[fold], seed, (train, test), tuning)
            repeats[fold] += 1


def _split_for_tuning(train: Indices, y: Any, groups: Any, seed: int) -> Split:
    if groups is None:
        labels = LabelEncoder().fit_transform(y[train])
        inner, validation = split_stratified(labels, TUNING_FRACTION, np.random.default_rng(seed))
    else:
        splitter = GroupShuffleSplit(1, test_size=TUNING_FRACTION, random_state=seed)
        inner, validation = next(splitter.split(train, groups=np.asarray(groups)[train]))
    return train[inner], train[validation]
