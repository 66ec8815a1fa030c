"""scikit-learn estimators that stop spending training time on samples the model already knows."""

from importlib.util import find_spec

from leitnerskl import datasets
from leitnerskl._released_modules import register_released_modules
from leitnerskl.optim.whitened_adamw import WhitenedAdamW
from leitnerskl.sampling.sampler import ScheduledBatchSampler
from leitnerskl.schedules.base import Answers, BaseSchedule, Favourites, TrainingSet
from leitnerskl.schedules.clock import Clock
from leitnerskl.schedules.curriculum import CurriculumSchedule
from leitnerskl.schedules.full import FullSchedule
from leitnerskl.schedules.infobatch import InfoBatchSchedule
from leitnerskl.schedules.leitner import LeitnerSchedule
from leitnerskl.schedules.random import RandomSchedule
from leitnerskl.schedules.rbf import RbFSchedule
lazy from leitnerskl.callbacks.ewc import ElasticWeightConsolidation
lazy from leitnerskl.estimators.image import ScheduledImageClassifier
lazy from leitnerskl.estimators.mlp import ScheduledMLPClassifier, ScheduledMLPRegressor
lazy from leitnerskl.estimators.net import ScheduledNetClassifier, ScheduledNetRegressor
lazy from leitnerskl.estimators.text import ScheduledTransformerClassifier
lazy from leitnerskl.inspection.comparison import compare_schedules
lazy from leitnerskl.inspection.display import ScheduleDisplay
lazy from leitnerskl.inspection.result import ScheduleComparison
lazy from leitnerskl.inspection.scoring import get_n_passes
lazy from leitnerskl.integrations.masking import DataScheduleCallback
lazy from leitnerskl.integrations.mixin import DataScheduleMixin

__version__ = "0.6.0"

__all__ = [
    "Answers",
    "BaseSchedule",
    "Clock",
    "CurriculumSchedule",
    "DataScheduleCallback",
    "DataScheduleMixin",
    "ElasticWeightConsolidation",
    "Favourites",
    "FullSchedule",
    "InfoBatchSchedule",
    "LeitnerSchedule",
    "RandomSchedule",
    "RbFSchedule",
    "ScheduleComparison",
    "ScheduleDisplay",
    "ScheduledBatchSampler",
    "ScheduledImageClassifier",
    "ScheduledMLPClassifier",
    "ScheduledMLPRegressor",
    "ScheduledNetClassifier",
    "ScheduledNetRegressor",
    "ScheduledTransformerClassifier",
    "TrainingSet",
    "WhitenedAdamW",
    "compare_schedules",
    "datasets",
    "get_n_passes",
]
# A star import must work without the optional transformers.
if find_spec("transformers"):
    __all__ += ["ScheduledTrainer"]

register_released_modules()


def __getattr__(name: str) -> type:
    # A lazy import would be resolved by whatever lists this module's members, as ``help`` does.
    if name == "ScheduledTrainer":
        from leitnerskl.integrations.trainer import ScheduledTrainer

        return ScheduledTrainer
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
