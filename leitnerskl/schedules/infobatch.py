"""InfoBatch: skip a random part of the samples whose loss is low."""

import numpy as np

from leitnerskl._checks import check_number
from leitnerskl.schedules.base import Answers, BaseSchedule, Selection, TrainingSet
from leitnerskl.schedules.clock import Clock
from leitnerskl.schedules.importance import Debias, compute_importance_weight, resolve_weighting


class InfoBatchSchedule(BaseSchedule):
    """Drop a random fraction of the samples whose latest loss is below the mean.

    Its short name is ``"infobatch"`` (Qin et al., 2024).

    Parameters
    ----------
    drop_fraction : float, default=0.5
        The fraction of the low-loss samples that each epoch skips.
    full_at : float, default=0.875
        The progress from which every epoch has all samples.
    debias : bool, "late" or "always", default=True
        Give the remaining low-loss samples importance weights. True fades the weights
        in late, as ``"late"`` does in `LeitnerSchedule`. ``"always"`` is the published rule.

    Attributes
    ----------
    loss_ : ndarray of shape (n_training_samples,)
        Each sample's latest loss.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from leitnerskl import InfoBatchSchedule, ScheduledMLPClassifier
    >>> clf = ScheduledMLPClassifier(data_schedule=InfoBatchSchedule(), max_epochs=10)
    >>> clf.fit(*load_digits(return_X_y=True)).n_passes_ < 9
    True
    """

    needs_classes = False

    def __init__(
        self, drop_fraction: float = 0.5, *, full_at: float = 0.875, debias: Debias = True
    ) -> None:
        self.drop_fraction = drop_fraction
        self.full_at = full_at
        self.debias = debias

    def start(self, data: TrainingSet, rng: np.random.Generator) -> None:
        check_number(self.drop_fraction, "drop_fraction", 0, 1, "left")
        check_number(self.full_at, "full_at", 0, 1)
        self.weighting_ = resolve_weighting(self.debias, data)
        self.loss_ = np.zeros(data.n_rows, dtype=np.float32)

    def select(self, clock: Clock, rng: np.random.Generator) -> Selection:
        if clock.progress >= self.full_at:
            return np.arange(clock.n_rows), None
        has_low_loss = self.loss_ < self.loss_.mean()
        low_loss = np.flatnonzero(has_low_loss)
        is_due = np.ones(clock.n_rows, dtype=bool)
        is_due[rng.choice(low_loss, int(self.drop_fraction * len(low_loss)), replace=False)] = False
        interval = np.where(has_low_loss[is_due], 1 / (1 - self.drop_fraction), 1)
        return np.flatnonzero(is_due), compute_importance_weight(interval, clock, self.weighting_)

    def update(self, answers: Answers) -> None:
        self.loss_[answers.rows] = answers.loss
