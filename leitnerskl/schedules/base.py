"""The interface between a data schedule and the training loop."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator

from leitnerskl._migrations.pickles import migrate_schedule_state
from leitnerskl._types import Floats, Indices, Mask, State
from leitnerskl.schedules.clock import Clock

type Selection = tuple[Indices, Floats | None]


@dataclass(frozen=True)
class TrainingSet:
    """The training samples of one fit, indexed from 0. Validation samples are not among them.

    Attributes
    ----------
    y : ndarray of int
        Each sample's class, as an index into `classes`. All are 0 unless `has_classes`.
    classes : ndarray
        The labels as the user gave them.
    features : callable
        ``features(sample_indices)`` returns a copy of those rows of X.
    batch_size : int
        The largest number of samples in a training step.
    difficulty : ndarray or None
        What was passed as ``fit(difficulty=...)``.
    may_stop_early : bool
        Whether training may end at, or roll back to, any epoch.
    weight : ndarray or None
        Each sample's weight from ``sample_weight`` and ``class_weight``.
    is_text : bool
        Whether the samples are texts for a pretrained model.
    min_batches : int
        The estimator's default for the fewest steps that an epoch should have.
    teacher_transformer : transformer or None
        What makes numbers of the features for a curriculum's linear teacher. None scales them.
    targets : ndarray or None
        In regression and multilabel classification, y as the user gave it. Otherwise None.
    leniency : float or None
        The estimator's default for `LeitnerSchedule`'s ``leniency``, if it has one.
    """

    y: Indices
    classes: NDArray[Any]
    features: Callable[[Indices], Any]
    batch_size: int
    difficulty: Floats | None = None
    may_stop_early: bool = False
    weight: Floats | None = None
    is_text: bool = False
    min_batches: int = 4
    teacher_transformer: BaseEstimator | None = None
    targets: NDArray[Any] | None = None
    leniency: float | None = None

    @property
    def has_classes(self) -> bool:
        """Whether each sample has exactly one class."""
        return self.targets is None

    def get_labels(self, sample_indices: Indices | slice) -> NDArray[Any]:
        """Return the y of these samples as the user gave it."""
        if self.targets is None:
            return self.classes[self.y[sample_indices]]
        return self.targets[sample_indices]

    def require_classes(self, subject: str) -> None:
        """Raise a ValueError that names the option `subject`, unless `has_classes`."""
        if not self.has_classes:
            raise ValueError(
                f"{subject} needs one class for each sample, so it cannot be used in regression "
                "or multilabel classification."
            )

    @property
    def n_rows(self) -> int:
        """The number of training samples."""
        return len(self.y)

    @property
    def compact_y(self) -> NDArray[Any]:
        """A copy of `y` in the smallest integer type, for a schedule to keep."""
        return self.y.astype(np.min_scalar_type(len(self.classes)))

    @property
    def class_shares(self) -> Floats:
        """The class prior: each class's fraction of the total sample weight."""
        totals = np.bincount(self.y, self.weight, len(self.classes))
        return totals / totals.sum()


class Answers(NamedTuple):
    """The feedback of one epoch: the model's predictions in the steps that trained on each sample.

    Without classes, `confidence` is ``1 / (1 + r)`` and `rival_confidence` the rest, where r is the
    sample's error relative to the mean error of a constant prediction.

    Attributes
    ----------
    rows : ndarray of int
        The indices of the samples that were visited.
    confidence : ndarray of float
        The probability of each sample's label.
    rival : ndarray of int
        The most probable class other than the sample's label.
    rival_confidence : ndarray of float
        The probability of that class.
    """

    rows: Indices
    confidence: Floats
    rival: Indices
    rival_confidence: Floats

    @property
    def correct(self) -> Mask:
        """Whether each sample's label was the most probable class."""
        return self.confidence > self.rival_confidence

    @property
    def loss(self) -> Floats:
        """Each sample's log loss."""
        return -np.log(np.maximum(self.confidence, np.finfo(np.float32).tiny))


class Favourites(NamedTuple):
    """The classes that the model predicted at the samples' latest visits, whatever their labels.

    Attributes
    ----------
    label : ndarray of int
        Each sample's predicted class.
    interval : ndarray of float
        The importance weight that the sample would have if that class were its label; at least 1.
    """

    label: Indices
    interval: Floats


class BaseSchedule(BaseEstimator, ABC):
    """Selects the samples that each epoch trains on. Subclass it to write a schedule.

    The constructor only stores parameters, as in scikit-learn. Each fit works on a
    clone, which keeps its state in attributes whose names end in an underscore.

    Examples
    --------
    >>> import numpy as np
    >>> from leitnerskl import BaseSchedule
    >>> class ErrorsThenAll(BaseSchedule):
    ...     def start(self, data, rng):
    ...         self.is_wrong_ = np.ones(data.n_rows, dtype=bool)
    ...     def select(self, clock, rng):
    ...         return np.flatnonzero(self.is_wrong_ | (clock.epochs_done % 2 == 0)), None
    ...     def update(self, answers):
    ...         self.is_wrong_[answers.rows] = ~answers.correct
    """

    # A subclass that also works in regression and multilabel classification sets it to False.
    needs_classes: ClassVar[bool] = True

    def start(self, data: TrainingSet, rng: np.random.Generator) -> None:
        """Check the parameters and initialize the state for a new fit.

        Parameters
        ----------
        data : TrainingSet
            The training samples. Do not keep it: the schedule outlives the fit.
        rng : numpy.random.Generator
            The fit's random generator.
        """

    @abstractmethod
    def select(self, clock: Clock, rng: np.random.Generator) -> Selection:
        """Select the samples of the next epoch.

        Parameters
        ----------
        clock : Clock
            The progress of the fit.
        rng : numpy.random.Generator
            The fit's random generator.

        Returns
        -------
        sample_indices : ndarray of int
            The selected samples, each once. They are shuffled afterwards.
        importance_weight : ndarray of float or None
            Their weights in the loss, on any scale, or None for equal weights.
        """

    def favourites(self, rows: Indices) -> Favourites | None:
        """Request damping of the importance weights that `select` has just returned.

        They are then not normalized. Each is divided by ``p + interval * (1 - p)``, where p is
        the probability of the previously predicted class in the step that trains on the sample.

        Parameters
        ----------
        rows : ndarray of int
            The sample indices of the epoch.

        Returns
        -------
        Favourites or None
            The predicted classes of `rows`, or None for no damping.
        """
        return None

    def update(self, answers: Answers) -> None:
        """Update the state from the epoch that has just ended.

        Parameters
        ----------
        answers : Answers
            The feedback on each sample that was trained on.
        """

    def observe_held_out(self, answers: Answers) -> None:
        """Update the state from the validation set, if there is one. It is called before `update`.

        Parameters
        ----------
        answers : Answers
            The feedback on the validation samples. Their indices have no meaning.
        """

    def completes_cycle(self) -> bool:
        """Tell whether early stopping may evaluate the model after the epoch that has just ended.

        Returns
        -------
        bool
            False in the middle of an oscillation, or while samples are still being added.
        """
        return True

    def summary(self) -> dict[str, Any]:
        """Describe the state after an epoch, for that epoch's record in the history.

        Returns
        -------
        dict
            Builtin values by name.
        """
        return {}

    def row_report(self) -> dict[str, NDArray[Any]]:
        """Describe each training sample, for `sample_report`.

        Returns
        -------
        dict
            Columns by name, with a value for each training sample.
        """
        return {}

    def __getstate__(self) -> State:
        # The state does not depend on scikit-learn, so its version warning is not needed.
        return dict(vars(self))

    def __setstate__(self, state: State) -> None:
        self.__dict__.update(migrate_schedule_state(type(self), state))
