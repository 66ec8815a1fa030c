"""The baseline: no schedule at all."""

import numpy as np

from leitnerskl.schedules.base import BaseSchedule, Selection
from leitnerskl.schedules.clock import Clock


class FullSchedule(BaseSchedule):
    """Every sample, every epoch. Its short name is ``"none"``.

    Examples
    --------
    >>> from leitnerskl import FullSchedule, ScheduledMLPClassifier
    >>> clf = ScheduledMLPClassifier(data_schedule=FullSchedule(), max_epochs=3)
    >>> clf.fit([[0], [1]], ["a", "b"]).n_passes_
    3.0
    """

    needs_classes = False

    def select(self, clock: Clock, rng: np.random.Generator) -> Selection:
        return np.arange(clock.n_rows), None
