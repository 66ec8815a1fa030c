"""Importance weighting: undoing the bias of selecting some samples more often than others."""

from typing import Literal

import numpy as np

from leitnerskl._types import Floats
from leitnerskl.schedules.base import TrainingSet
from leitnerskl.schedules.clock import Clock

type Debias = bool | Literal["late", "always"]
type Weighting = Literal["never", "late", "always", "damped"]

# Late weights fade in over this range of progress. Before it, hard samples count for more.
LATE_RAMP = (0.7, 0.8)


def resolve_weighting(debias: Debias, data: TrainingSet, can_damp: bool = False) -> Weighting:
    """Check a schedule's `debias`, and return how its importance weights apply."""
    if isinstance(debias, bool | np.bool_):
        if not debias:
            return "never"
        if not data.has_classes:  # Selecting by the residual would otherwise chase outliers.
            return "always"
        if can_damp:
            return "damped"
    elif not isinstance(debias, str) or debias not in ("late", "always"):
        raise ValueError(f"debias must be True, False, 'late' or 'always'; got {debias!r}.")
    return "always" if debias == "always" or data.may_stop_early else "late"


def compute_importance_weight(
    interval: Floats, clock: Clock, weighting: Weighting
) -> Floats | None:
    """Return the weights of samples that are selected once in `interval` epochs."""
    exponent: float = weighting != "never"
    if weighting == "late":
        # Read at the epoch's end, so that even the shortest fit ends with full weights.
        exponent = np.interp(clock.progress_after(len(interval)), LATE_RAMP, (0, 1))
    return interval**exponent if exponent and (interval > 1).any() else None
