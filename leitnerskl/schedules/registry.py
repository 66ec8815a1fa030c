"""Schedules by their short names."""

from typing import Any

from sklearn.base import clone

from leitnerskl._checks import check_option
from leitnerskl.schedules.base import BaseSchedule
from leitnerskl.schedules.curriculum import CurriculumSchedule
from leitnerskl.schedules.full import FullSchedule
from leitnerskl.schedules.infobatch import InfoBatchSchedule
from leitnerskl.schedules.leitner import LeitnerSchedule
from leitnerskl.schedules.random import RandomSchedule
from leitnerskl.schedules.rbf import RbFSchedule

type ScheduleSpec = str | BaseSchedule | None

SCHEDULES: dict[str, type[BaseSchedule]] = {
    "leitner": LeitnerSchedule,
    "curriculum": CurriculumSchedule,
    "rbf": RbFSchedule,
    "infobatch": InfoBatchSchedule,
    "random": RandomSchedule,
    "none": FullSchedule,
}
PREFIX = "data_schedule__"


def build_schedule(spec: ScheduleSpec) -> BaseSchedule:
    """Return a new, unstarted schedule; the caller's object is not modified."""
    if isinstance(spec, BaseSchedule):
        return clone(spec)
    name = "none" if spec is None else spec
    check_option(name, "data_schedule", SCHEDULES, "None, or an instance of BaseSchedule")
    return SCHEDULES[name]()


def merge_schedule_params(current: ScheduleSpec, params: dict[str, Any]) -> dict[str, Any]:
    """Replace the ``data_schedule__*`` entries of `params` by one schedule object."""
    nested = {k.removeprefix(PREFIX): v for k, v in params.items() if k.startswith(PREFIX)}
    others = {k: v for k, v in params.items() if not k.startswith(PREFIX)}
    if nested:
        schedule = build_schedule(params.get("data_schedule", current))
        valid = schedule.get_params(deep=False)
        if unknown := [name for name in nested if name.partition("__")[0] not in valid]:
            raise ValueError(_describe_unknown_parameter(schedule, unknown[0], nested[unknown[0]]))
        others["data_schedule"] = schedule.set_params(**nested)
    return others


def _describe_unknown_parameter(schedule: BaseSchedule, name: str, value: object) -> str:
    """Show the list of grids that gives the parameter `name` only to the schedules that have it."""
    current = next((key for key, cls in SCHEDULES.items() if type(schedule) is cls), schedule)
    message = f"Invalid parameter {PREFIX + name!r} for data_schedule={current!r}."
    if not (owners := [key for key, cls in SCHEDULES.items() if name in cls().get_params()]):
        return f"{message} Valid parameters are {list(schedule.get_params(deep=False))}."
    grids = [{"data_schedule": [current]}, {"data_schedule": owners, PREFIX + name: [value]}]
    return f"{message} In a search, give each schedule its own grid: param_grid={grids}"
