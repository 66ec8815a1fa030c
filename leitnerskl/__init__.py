"""scikit-learn estimators that stop spending training time on samples the model already knows."""

from leitnerskl import datasets
from leitnerskl._migrations.modules import register_released_modules
from leitnerskl.callbacks.ewc import ElasticWeightConsolidation
from leitnerskl.estimators.image import ScheduledImageClassifier
from leitnerskl.estimators.mlp import ScheduledMLPClassifier, ScheduledMLPRegressor
from leitnerskl.estimators.net import ScheduledNetClassifier, ScheduledNetRegressor
from leitnerskl.estimators.text import ScheduledTransformerClassifier
from leitnerskl.inspection.comparison import compare_schedules
from leitnerskl.inspection.display import ScheduleDisplay
from leitnerskl.inspection.result import ScheduleComparison
from leitnerskl.inspection.scoring import get_n_passes
from leitnerskl.optim.whitened_adamw import WhitenedAdamW
from leitnerskl.schedules.base import Answers, BaseSchedule, Favourites, TrainingSet
from leitnerskl.schedules.clock import Clock
from leitnerskl.schedules.curriculum import CurriculumSchedule
from leitnerskl.schedules.full import FullSchedule
from leitnerskl.schedules.infobatch import InfoBatchSchedule
from leitnerskl.schedules.leitner import LeitnerSchedule
from leitnerskl.schedules.random import RandomSchedule
from leitnerskl.schedules.rbf import RbFSchedule
from leitnerskl.training.masking import DataScheduleCallback
from leitnerskl.training.mixin import DataScheduleMixin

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

register_released_modules()
