"""The control: fewer samples, selected uniformly at random."""

import math

import numpy as np

from leitnerskl._checks import check_number
from leitnerskl.schedules.base import BaseSchedule, Selection, TrainingSet
from leitnerskl.schedules.clock import Clock


class RandomSchedule(BaseSchedule):
    """Draw a fresh uniform subset for each epoch, which needs no weights to be unbiased.

    Its short name is ``"random"`` (RS2: Okanovic et al., 2024). A schedule that does not
    beat it gains nothing from its choice of samples.

    Parameters
    ----------
    fraction : float, default=0.5
        The fraction of samples in each epoch.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from leitnerskl import RandomSchedule, ScheduledMLPClassifier
    >>> clf = ScheduledMLPClassifier(data_schedule=RandomSchedule(0.2), max_epochs=10)
    >>> clf.fit(*load_iris(return_X_y=True)).n_passes_
    2.0
    """

    needs_classes = False

    def __init__(self, fraction: float = 0.5) -> None:
        self.fraction = fraction

    def start(self, data: TrainingSet, rng: np.random.Generator) -> None:
        check_number(self.fraction, "fraction", 0, 1, "right")

    def select(self, clock: Clock, rng: np.random.Generator) -> Selection:
        size = math.floor(self.fraction * clock.n_rows + 0.5)
        return rng.choice(clock.n_rows, size, replace=False), None
