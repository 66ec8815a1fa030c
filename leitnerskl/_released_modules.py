"""The module paths that pickles of earlier releases name, as aliases of today's objects."""

import sys
from functools import partial
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

lazy from leitnerskl.integrations.masking import DataScheduleCallback

# A private class, which occurs only in a net that skorch's Checkpoint pickled during a fit.
REMOVED = "leitnerskl._migrations.pickles:ReleasedObject"
# By module and name, where each object is today.
ALIASES: dict[str, dict[str, str]] = {
    # Release 0.5.
    "classifiers": {},
    "classifiers.mlp": {"ScheduledMLPClassifier": "leitnerskl:ScheduledMLPClassifier"},
    "classifiers.net": {"ScheduledNetClassifier": "leitnerskl:ScheduledNetClassifier"},
    "classifiers.perceptron": {"Perceptron": "leitnerskl.models.mlp:MLP", "TableRows": REMOVED},
    "classifiers.text_rows": {"TextRows": REMOVED},
    "classifiers.transformer": {
        "ScheduledTransformerClassifier": "leitnerskl:ScheduledTransformerClassifier"
    },
    "schedules.record": {"RowRecord": REMOVED},
    "training.callback": {"DataScheduleCallback": f"{__name__}:ReleasedCallback"},
    "training.checkpoint_folder": {"CheckpointFolder": REMOVED},
    "training.checkpointer": {"Checkpointer": REMOVED},
    "training.consolidation": {
        "ElasticWeightConsolidation": "leitnerskl:ElasticWeightConsolidation"
    },
    "training.guards": {"DivergenceGuard": REMOVED},
    "training.mixin": {"DataScheduleMixin": "leitnerskl:DataScheduleMixin"},
    "training.optimizers": {"new_optimizer": REMOVED},
    "training.paced_scheduler": {"PacedScheduler": REMOVED},
    "training.progress_bar": {"ProgressBar": REMOVED},
    "training.rate": {"RateDecay": REMOVED},
    "training.rows": {"Rows": REMOVED},
    "training.scores": {"EpochScores": REMOVED},
    "training.stopping": {"CycleStopping": REMOVED},
    "training.weight_decay": {"AdaptiveDecay": REMOVED},
    "training.whitening": {"WhitenedAdamW": "leitnerskl:WhitenedAdamW"},
    # Release 0.6.
    "training.lr_scheduler": {"PacedScheduler": REMOVED},
}


class ReleasedCallback:
    """Unpickles as a DataScheduleCallback with the method that an LRScheduler referenced."""

    def __new__(cls) -> Any:
        callback = DataScheduleCallback()
        callback._progress = None
        return callback


def register_released_modules() -> None:
    for path, aliases in ALIASES.items():
        module = sys.modules[f"leitnerskl.{path}"] = ModuleType(f"leitnerskl.{path}")
        vars(module)["__getattr__"] = partial(_resolve_alias, aliases)


def _resolve_alias(aliases: dict[str, str], name: str) -> object:
    if name not in aliases:
        raise AttributeError(name)
    return resolve_name(aliases[name])
