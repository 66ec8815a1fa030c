"""Leitner spaced repetition: the better a sample is predicted, the less often it is visited."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from leitnerskl._checks import check_flag, check_integer, check_number, check_option, is_auto
from leitnerskl._types import Floats, Indices, Mask
from leitnerskl.schedules.base import Answers, BaseSchedule, Favourites, Selection, TrainingSet
from leitnerskl.schedules.clock import MIN_EPOCH_SIZE, Clock
from leitnerskl.schedules.importance import Debias, compute_importance_weight, resolve_weighting
from leitnerskl.schedules.label_noise import LEECH_BOX, LEECH_WEIGHT, detect_leeches
from leitnerskl.schedules.undersampling import (
    compute_initial_boxes,
    compute_min_epoch_size,
    is_imbalanced,
)

MAX_BOXES = 16
NO_INITIAL_BOXES = np.zeros(1, dtype=np.uint8)
# Temporary arrays of this size stay in the CPU cache.
CHUNK_SIZE = 2**15
# `relative_error_` falls by at most this factor per visit.
ERROR_DECAY = 0.5
# Without classes the weights are not damped, so each skipped sample adds more variance.
LENIENCY_WITHOUT_CLASSES = 0.25


def get_default_leniency(has_classes: bool) -> float:
    return 1.0 if has_classes else LENIENCY_WITHOUT_CLASSES


class LeitnerSchedule(BaseSchedule):
    """Spaced repetition: visit the samples of box k once in ``2**k`` epochs.

    Its short name is ``"leitner"``. Samples start in box 0, and a misclassified sample returns
    there. On imbalanced data, frequent classes start higher, as far as the budget allows.
    `classic` builds the textbook rule.

    Parameters
    ----------
    n_boxes : int, default=5
        The number of boxes, from 1 to 16.
    grading : {"confidence", "binary"}, default="confidence"
        The box of a correctly classified sample. ``"confidence"`` is
        ``floor(log2(leniency / relative_error))``, where
        ``relative_error = (1 - probability) / (1 - class_prior)``, or without classes the error
        relative to that of a constant prediction. ``"binary"`` is the next box.
    stagger : bool, default=True
        Give each sample a random phase, so that every epoch holds half of box 1, a quarter of
        box 2, and so on. If False, whole boxes are due at once.
    debias : bool, "late" or "always", default=True
        Weight a sample by its interval, so that probabilities are unbiased. True damps these
        importance weights, so that no sample counts for more than one error. ``"always"`` does
        not. ``"late"`` fades them in late instead, unless training may stop early; that is what
        True means for binary grading. Without classes, True is ``"always"``.
    leniency : float or "auto", default="auto"
        Higher values skip more samples; see `grading`. ``"auto"`` is 1, and 0.25 without classes.
        For an MLP or a module with only a budget of passes, it is 0.25, and 0 without classes.
    min_batches : int or "auto", default="auto"
        The top boxes are not used while an epoch would have fewer batches than this. On tiny
        data the schedule is then the same as ``"none"``. ``"auto"`` is 4, and 8 in fine-tuning.
    rest_leeches : bool, default=False
        Downweight the samples that are repeatedly misclassified by far, as they are likely
        mislabeled. It helps under heavy label noise, and makes probabilities overconfident.
    first_epoch : {1, 0}, default=1
        The number of the first epoch; box k is due when ``epoch % 2**k == 0``. With 1 the
        second epoch is a full one, with 0 it has only the errors. It matters only
        without `stagger`.

    Attributes
    ----------
    box_ : ndarray of shape (n_training_samples,)
        Each sample's box.
    is_leech_ : ndarray of shape (n_training_samples,)
        Whether `rest_leeches` downweights each sample.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from leitnerskl import LeitnerSchedule, ScheduledMLPClassifier
    >>> clf = ScheduledMLPClassifier(data_schedule=LeitnerSchedule(n_boxes=4), max_epochs=20)
    >>> clf.fit(*load_digits(return_X_y=True)).n_passes_ < 15
    True
    """

    # By class: the box of its samples until each has been visited once.
    initial_box_ = NO_INITIAL_BOXES
    has_classes_ = True

    needs_classes = False

    def __init__(
        self,
        n_boxes: int = 5,
        grading: str = "confidence",
        stagger: bool = True,
        debias: Debias = True,
        *,
        leniency: float | str = "auto",
        min_batches: int | str = "auto",
        rest_leeches: bool = False,
        first_epoch: int = 1,
    ) -> None:
        self.n_boxes = n_boxes
        self.grading = grading
        self.stagger = stagger
        self.debias = debias
        self.leniency = leniency
        self.min_batches = min_batches
        self.rest_leeches = rest_leeches
        self.first_epoch = first_epoch

    @classmethod
    def classic(cls, n_boxes: int = 5, *, first_epoch: int = 1) -> Self:
        """Build the textbook rule of Amiri, Miller and Savova (2017).

        Parameters
        ----------
        n_boxes : int, default=5
            The number of boxes.
        first_epoch : {1, 0}, default=1
            1 is the paper's numbering, and 0 that of Karakuri's replication.

        Returns
        -------
        LeitnerSchedule
            A schedule with binary grading, and without staggering or importance weights.
        """
        return cls(n_boxes, "binary", False, False, min_batches=0, first_epoch=first_epoch)

    def start(self, data: TrainingSet, rng: np.random.Generator) -> None:
        self._check_params()
        if self.rest_leeches or self.grading == "binary":
            data.require_classes("rest_leeches=True" if self.rest_leeches else "grading='binary'")
        self.has_classes_ = data.has_classes
        self.weighting_ = resolve_weighting(self.debias, data, self.grading == "confidence")
        leniency = (
            get_default_leniency(data.has_classes) if data.leniency is None else data.leniency
        )
        self.leniency_ = leniency if is_auto(self.leniency) else float(self.leniency)
        min_batches = data.min_batches if is_auto(self.min_batches) else self.min_batches
        self.min_epoch_size_ = int(min_batches) * data.batch_size
        self.y_, self.batch_size_ = data.compact_y, data.batch_size
        # The last entry is for any outputs of the module whose classes have no samples.
        self.prior_error_ = np.maximum(1 - np.append(data.class_shares, 0), 1e-6)
        self.tick_ = self.first_epoch - 1
        self.box_ = np.zeros(data.n_rows, dtype=np.uint8)
        # A residual can be near zero by chance, so without classes it starts at a constant's.
        self.relative_error_ = np.full(data.n_rows, not data.has_classes, dtype=np.float32)
        self.is_leech_ = np.zeros(data.n_rows, dtype=bool)
        self.phase_ = np.zeros(data.n_rows, dtype=np.uint16)
        if self.stagger:
            self.phase_ = rng.integers(2**MAX_BOXES, size=data.n_rows, dtype=np.uint16)
        if self.weighting_ == "damped":
            self.predicted_class_ = np.zeros(data.n_rows, dtype=np.int32)
        if self.rest_leeches:
            self.confidence_ = np.zeros(data.n_rows, dtype=np.float32)
            self.was_wrong_ = np.zeros(data.n_rows, dtype=bool)

    def select(self, clock: Clock, rng: np.random.Generator) -> Selection:
        if not clock.epochs_done and self.weighting_ == "damped" and self.stagger:
            self._set_initial_boxes(clock)
        if clock.epochs_done < 2 ** int(self.initial_box_.max()) and self.initial_box_.any():
            box = self.initial_box_[self.y_]
        else:
            box = np.minimum(np.where(self.is_leech_, LEECH_BOX, self.box_), self._find_top_box())
            self.initial_box_ = NO_INITIAL_BOXES
        interval = np.uint16(1) << box
        is_due = np.zeros(clock.n_rows, dtype=bool)
        # A tick with too few samples to train on is merged into the next.
        while np.count_nonzero(is_due) < min(MIN_EPOCH_SIZE, clock.n_rows):
            self.tick_ += 1
            time = self.phase_ + np.uint16(self.tick_ % 2**MAX_BOXES)
            is_due |= time & (interval - 1) == 0  # A fast `time % interval == 0`.
        due = np.flatnonzero(is_due)
        self.all_were_due_ = len(due) == clock.n_rows
        weight = compute_importance_weight(interval[due].astype(float), clock, self.weighting_)
        if self.is_leech_.any():
            weight = np.where(self.is_leech_[due], LEECH_WEIGHT, 1 if weight is None else weight)
        return due, weight

    def update(self, answers: Answers) -> None:
        for start in range(0, len(answers.rows), CHUNK_SIZE):
            chunk = Answers._make(column[start : start + CHUNK_SIZE] for column in answers)
            if self.grading == "binary":
                box: NDArray[Any] = self.box_[chunk.rows] + 1
            else:
                box = self._compute_box(self._update_relative_error(chunk))
            self.box_[chunk.rows] = np.where(chunk.correct, box.clip(0, self.n_boxes - 1), 0)
        if self.rest_leeches:
            is_leech = detect_leeches(answers, self.y_, self.confidence_, self.was_wrong_)
            self.is_leech_[answers.rows] = is_leech

    def _compute_box(self, relative_error: Floats) -> Floats:
        with np.errstate(divide="ignore"):  # At a leniency of 0, every sample stays in box 0.
            return np.floor(np.log2(self.leniency_ / np.maximum(relative_error, 1e-12)))

    def _update_relative_error(self, answers: Answers) -> Floats:
        indices, probability = answers.rows, answers.confidence
        graded_class, previous = self.y_[indices], self.relative_error_[indices]
        has_changed: Mask | bool = False
        if self.weighting_ == "damped":
            # Damping is unbiased only if it ignores the label, so grade the predicted class.
            graded_class = np.where(answers.correct, graded_class, answers.rival)
            probability = np.maximum(probability, answers.rival_confidence)
            has_changed = (graded_class != self.predicted_class_[indices]) & (previous > 0)
            self.predicted_class_[indices] = graded_class
        prior_error = self.prior_error_.take(graded_class, mode="clip")
        previous = np.where(has_changed, 1 / prior_error, previous)
        if self.has_classes_:
            error = (1 - probability) / prior_error
        else:
            error = answers.rival_confidence / answers.confidence
        error = np.maximum(error, ERROR_DECAY * previous)
        self.relative_error_[indices] = error
        return error

    def favourites(self, rows: Indices) -> Favourites | None:
        # While only the rare classes have all been visited, damping would depend on the label.
        if self.weighting_ != "damped" or self.initial_box_.any():
            return None
        box = self._compute_box(self.relative_error_[rows]).clip(0, self._find_top_box())
        return Favourites(self.predicted_class_[rows].astype(np.intp), np.exp2(box))

    def completes_cycle(self) -> bool:
        return self.stagger or self.all_were_due_

    def summary(self) -> dict[str, Any]:
        return {"boxes": self._count_boxes()}

    def row_report(self) -> dict[str, NDArray[Any]]:
        return {"box": self.box_, **({"is_leech": self.is_leech_} if self.rest_leeches else {})}

    def _set_initial_boxes(self, clock: Clock) -> None:
        counts = np.bincount(self.y_)
        if self.n_boxes > 1 and is_imbalanced(counts):
            self.initial_box_ = compute_initial_boxes(
                counts, clock, self.min_epoch_size_, self.batch_size_
            )
            self.min_epoch_size_ = max(self.min_epoch_size_, compute_min_epoch_size(clock))

    def _count_boxes(self) -> list[int]:
        # bincount would first widen each byte to eight.
        return [int(np.count_nonzero(self.box_ == box)) for box in range(self.n_boxes)]

    def _find_top_box(self) -> int:
        """Return the highest box that leaves an epoch `min_epoch_size_` samples."""
        counts = np.array(self._count_boxes())
        for top in range(self.n_boxes - 1, 0, -1):
            if counts @ 0.5 ** np.arange(self.n_boxes).clip(0, top) >= self.min_epoch_size_:
                return top
        return 0

    def _check_params(self) -> None:
        check_integer(self.n_boxes, "n_boxes", 1, MAX_BOXES)
        check_option(self.grading, "grading", ("confidence", "binary"))
        check_flag(self.stagger, "stagger")
        if not is_auto(self.leniency):
            check_number(self.leniency, "leniency", 0)
        if not is_auto(self.min_batches):
            check_integer(self.min_batches, "min_batches", 0)
        check_flag(self.rest_leeches, "rest_leeches")
        check_integer(self.first_epoch, "first_epoch", 0, 1)
