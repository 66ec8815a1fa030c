"""Repeat before forgetting: skip a sample for as long as it is likely to be recalled."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leitnerskl._checks import check_number, check_option
from leitnerskl.schedules.base import Answers, BaseSchedule, Selection, TrainingSet
from leitnerskl.schedules.clock import MIN_EPOCH_SIZE, Clock
from leitnerskl.schedules.importance import Debias, compute_importance_weight, resolve_weighting

# Each kernel is recall = f(tau * x**power). The table holds the inverse of f, and the power.
KERNELS: dict[str, tuple[Callable[[float], float], int]] = {
    "gaussian": (lambda recall: -np.log(recall), 2),
    "laplace": (lambda recall: -np.log(recall), 1),
    "linear": (lambda recall: 1 - recall, 1),
    "cosine": (lambda recall: np.arccos(2 * recall - 1) / np.pi, 1),
    "quadratic": (lambda recall: 1 - recall, 2),
    "secant": (lambda recall: np.arccosh(1 / recall), 1),
}
# The authors count a correct prediction as this recall, since 1 would make tau zero.
CORRECT_RECALL = 0.9
MAX_WEIGHTED_DELAY = 16
MAX_DELAY = 2**30
MIN_LOSS = 1e-9


class RbFSchedule(BaseSchedule):
    """Skip a correctly classified sample for as long as its recall stays above `eta`.

    Its short name is ``"rbf"`` (Amiri, Miller and Savova, 2017). Recall is a kernel of
    ``loss * delay / strength``. Strength and the kernel's scale come from the validation
    samples, or from the training pass where there are none. The last epoch takes all samples.

    Parameters
    ----------
    kernel : str, default="gaussian"
        ``"gaussian"``, ``"laplace"``, ``"linear"``, ``"cosine"``, ``"quadratic"`` or
        ``"secant"``.
    eta : float, default=0.5
        The recall at which a sample is due. Lower values skip more samples.
    debias : bool, "late" or "always", default=True
        Stagger the samples, cap the delay at 16 epochs and weight samples by it, as
        `LeitnerSchedule` does, but undamped: True is ``"late"``. False is the published rule.

    Attributes
    ----------
    delay_ : ndarray of shape (n_training_samples,)
        The number of epochs from each sample's latest visit to its next.
    tau_ : float
        The kernel's latest scale.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from leitnerskl import RbFSchedule, ScheduledMLPClassifier
    >>> clf = ScheduledMLPClassifier(data_schedule=RbFSchedule("cosine"), max_epochs=10)
    >>> clf.fit(*load_digits(return_X_y=True)).n_passes_ < 9
    True
    """

    def __init__(
        self, kernel: str = "gaussian", *, eta: float = 0.5, debias: Debias = True
    ) -> None:
        self.kernel = kernel
        self.eta = eta
        self.debias = debias

    def start(self, data: TrainingSet, rng: np.random.Generator) -> None:
        check_option(self.kernel, "kernel", KERNELS)
        check_number(self.eta, "eta", 0, 1, "neither")
        self.weighting_ = resolve_weighting(self.debias, data)
        self.has_validation_set_ = False
        self.tick_ = 0
        self.tau_, self.strength_ = np.inf, 0.0
        self.delay_ = np.ones(data.n_rows, dtype=np.int32)
        # Staggered samples count from a random tick, published ones from their latest visit.
        self.start_tick_ = np.zeros(data.n_rows, dtype=np.int64)
        if self.debias:
            self.start_tick_ = rng.integers(2**30, size=data.n_rows)

    def select(self, clock: Clock, rng: np.random.Generator) -> Selection:
        if clock.progress_after(clock.n_rows) >= 1:
            return np.arange(clock.n_rows), None
        wait = (self.start_tick_ - self.tick_ - 1) % self.delay_
        skipped = int(
            np.partition(wait, MIN_EPOCH_SIZE - 1)[MIN_EPOCH_SIZE - 1]
        )  # Ticks with nothing due.
        self.tick_ += skipped + 1
        due = np.flatnonzero(wait <= skipped)
        return due, compute_importance_weight(
            self.delay_[due].astype(float), clock, self.weighting_
        )

    def observe_held_out(self, answers: Answers) -> None:
        self.has_validation_set_ = True
        self._fit_kernel(answers)

    def update(self, answers: Answers) -> None:
        if not self.has_validation_set_:
            self._fit_kernel(answers)
        inverse, power = KERNELS[self.kernel]
        max_x = (inverse(self.eta) / self.tau_) ** (1 / power)
        delay = max_x * self.strength_ / np.maximum(answers.loss, MIN_LOSS)
        max_delay = MAX_WEIGHTED_DELAY if self.debias else MAX_DELAY
        self.delay_[answers.rows] = np.where(answers.correct, delay.clip(1, max_delay), 1)
        if not self.debias:
            self.start_tick_[answers.rows] = self.tick_

    def row_report(self) -> dict[str, NDArray[Any]]:
        return {"delay": self.delay_}

    def _fit_kernel(self, answers: Answers) -> None:
        if answers.correct.any():
            inverse, power = KERNELS[self.kernel]
            self.strength_ = float(answers.correct.mean())
            x = np.maximum(answers.loss[answers.correct], MIN_LOSS) / self.strength_
            self.tau_ = float(inverse(CORRECT_RECALL) / np.mean(x**power))
