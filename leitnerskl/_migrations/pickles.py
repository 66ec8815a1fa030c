"""Converting the state in pickles of releases 0.5 and 0.6. Current state passes unchanged."""

from typing import Any

from leitnerskl._migrations.columns import migrate_columns
from leitnerskl._migrations.scaling import convert_scaling
from leitnerskl._types import State

SCHEDULE_ATTRIBUTES = {
    "LeitnerSchedule": {
        "timing_": "weighting_",
        "favourite_": "predicted_class_",
        "min_rows_": "min_epoch_size_",
        "guessing_doubt_": "prior_error_",
        "day_": "tick_",
        "doubt_": "relative_error_",
        "missed_": "was_wrong_",
        "seed_box_": "initial_box_",  # Of release 0.6.
    },
    "CurriculumSchedule": {"arrived_": "pace_", "place_": "quantile_"},
    "InfoBatchSchedule": {"timing_": "weighting_"},
    "RbFSchedule": {
        "timing_": "weighting_",
        "has_held_out_rows_": "has_validation_set_",
        "day_": "tick_",
        "counted_from_": "start_tick_",
    },
}
DYNAMICS_FIELDS = {
    "n_reviews": "n_visits",
    "n_lapses": "n_errors",
    "rival": "top_other_class",
    "rival_lead": "top_other_votes",
    "rival_confidence": "top_other_confidence",
    "rival_confidence_sum": "top_other_confidence_sum",
}
# Release 0.6 read all 16 bits of a pixel, and dropped the alpha channel.
RELEASED_IMAGE_DECODER: State = {"bit_depth": 16, "has_background": False}
REMOVED_CALLBACK_ATTRIBUTES = (
    "stop_requested_ in_fit_ resumed_schedule_ rng_ record_ rows_at_cycle_end_"
)


class ReleasedObject:
    """Stands in for a private class, in a net that skorch's Checkpoint pickled during a fit."""


def rename_keys(state: State, new_names: dict[str, str]) -> State:
    return {new_names.get(name, name): value for name, value in state.items()}


def migrate_schedule_state(cls: type, state: State) -> State:
    for base in cls.__mro__:
        if base.__module__.startswith("leitnerskl."):
            state = rename_keys(state, SCHEDULE_ATTRIBUTES.get(base.__name__, {}))
    return state


def migrate_checkpointed_schedule(spec: object, state: State) -> State:
    """Convert the state of the schedule that `spec`, an object or a short name, stands for."""
    for class_name, new_names in SCHEDULE_ATTRIBUTES.items():
        if spec == class_name.removesuffix("Schedule").lower():
            state = rename_keys(state, new_names)
    return migrate_schedule_state(type(spec), state)


def migrate_estimator_state(state: State) -> State:
    if state["format"] == 1 and "module" in state:
        return _migrate_format_1(state)
    if state["format"] == 2 and "model" in state:
        return _migrate_format_2(state)
    return state


def _migrate_format_2(state: State) -> State:
    attributes = state["attributes"]
    if "_columns" in attributes:
        attributes["_columns"] = migrate_columns(attributes["_columns"])
    if "freeze_layers" in attributes:
        freezing: tuple[object, ...] = ()
        if config := attributes["config_"]:
            attributes["_is_pretrained"] = bool(config["freeze_layers"])
            freezing = config["freeze_embeddings"], config["freeze_layers"]
        state["model"]["module"]["adaptation"] = {"freezing": freezing}
    if "augment" not in attributes:
        return state
    preprocessing = {"resize_mode": None, **RELEASED_IMAGE_DECODER}
    return state | {"model": state["model"] | {"preprocessing": preprocessing}}


def _migrate_format_1(state: State) -> State:
    attributes = dict(state["attributes"])
    module, preprocessing = state["module"], {}
    if "_scaling" in attributes:
        weights, (shift, scale) = module["weights"], attributes.pop("_scaling")
        buffers = convert_scaling(shift, scale, [each.shape for each in weights.values()])
        module, attributes["_columns"] = module | {"weights": weights | buffers}, {}
    elif "_input_dtype" in attributes:
        preprocessing = {"dtype": attributes.pop("_input_dtype")}
    else:
        module = module | {"adaptation": {"freezing": ()}}
    rows = attributes.pop("_rows")
    attributes["_report_state"] = {
        "dynamics": rename_keys(rows["record"], DYNAMICS_FIELDS),
        "training_indices": rows["trained"],
        "n_samples": rows["n_given"],
        "pandas_index": rows["index"],
    }
    attributes["_continuation"] = {"split_seed": attributes.pop("_split_seed")}
    if stream := attributes.pop("_stream"):
        attributes["_continuation"] |= {
            "n_samples": stream["n_rows"],
            "total_weight": stream["total_weight"],
            "optimizer_name": stream["optimizer"],
            "optimizer_state": {"state": stream["optimizer_state"]},
        }
    return {
        "attributes": attributes | {"config_": None},
        "model": {"module": module, "preprocessing": preprocessing},
        "frozen": [],
        "history": attributes["history_"],
    }


def migrate_callback_state(callback: object, state: State) -> State:
    """Convert the state of a DataScheduleCallback."""
    if "record_" not in state:  # Otherwise it is in a fit, and `migrate_net_state` follows.
        vars(callback).pop("_progress", None)
    removed = REMOVED_CALLBACK_ATTRIBUTES.split()
    return {name: value for name, value in state.items() if name not in removed}


def migrate_net_state(state: State) -> State:
    """Convert a net with DataScheduleMixin, or the net inside a classifier."""
    state = {name: value for name, value in state.items() if name != "to_schedule_"}
    for _, callback in state.get("callbacks_", []):
        if isinstance(scheduler := getattr(callback, "lr_scheduler_", None), ReleasedObject):
            callback.lr_scheduler_ = vars(scheduler)["scheduler"]
    if "training_state_" in state:
        return state
    for _, callback in state.get("callbacks_", []):
        vars(callback).pop("_progress", None)
    if "amp_dtype" not in state:
        return state
    return state | {
        **dict.fromkeys(["dataset", "callbacks", "optimizer"]),
        "callbacks_": [p for p in state["callbacks_"] if not isinstance(p[1], ReleasedObject)],
        # The net builds its preprocessor and task from these, once its module is unpickled.
        "released_inputs": rename_keys(state["dataset"].keywords, {"tokenizer": "processor"}),
    }


def migrate_perceptron(module: Any, shift: Any = None, scale: Any = None) -> None:
    """Initialize an MLP that was unpickled with the attributes of release 0.5's Perceptron."""
    vars(module).pop("layers", None)
    weights = {name: each.numpy(force=True) for name, each in module.named_parameters()}
    shapes, is_training = [each.shape for each in weights.values()], module.training
    weights |= convert_scaling(shift, scale, shapes)
    type(module).__init__(module, weights, shapes[0][0], module.activation, module.dropout)
    module.train(is_training)
