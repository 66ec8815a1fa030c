"""Saving the attributes that a fit changes on modules, the optimizer and callbacks."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from skorch import callbacks

from leitnerskl.callbacks.fit_tasks import FitTaskReporter
from leitnerskl.callbacks.progress_bar import ProgressBar
from leitnerskl.checkpoint.file_format import encode_value
from leitnerskl.identity.fingerprint import Fingerprinter

# (owner, attribute name)
type Key = tuple[str, str]

# Attributes that are saved in another way, or that each epoch rebuilds.
EXCLUDED = {
    torch.nn.Module: set(vars(torch.nn.Module())),
    torch.optim.Optimizer: {"state", "param_groups"},
    callbacks.EpochScoring: {"y_trues_", "y_preds_"},
    callbacks.ProgressBar: {"pbar_"},
    ProgressBar: {"bar_"},
    FitTaskReporter: {"context", "arguments", "describe", "task"},
}


@contextmanager
def refuse_checkpointing(subject: str) -> Iterator[None]:
    """Turn a failure to save or fingerprint `subject` into an error about ``checkpoint_dir``."""
    try:
        yield
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"checkpoint_dir cannot be used with {subject}: {error}.") from error


class AttributeTracker:
    """Finds the attributes of `owners` that differ from a baseline, which a resumed fit rebuilds.

    References to the owners and to the objects in `opaque` are not state.
    """

    def __init__(self, owners: dict[str, object], opaque: Iterable[object]) -> None:
        self.owners = owners
        self.opaque = {id(item): item for item in (*owners.values(), *opaque)}
        self.baseline: dict[Key, set[bytes]] = defaultdict(set)

    def add_baseline(self) -> None:
        for key, _, digest in self._iter_attributes():
            self.baseline[key].add(digest)

    def get_changes(self) -> dict[Key, tuple[str, object]]:
        changes = {}
        for key, value, digest in self._iter_attributes():
            if digest in self.baseline.get(key, ()) or id(value) in self.opaque:
                continue
            saved = self._get_saved_form(value)
            with refuse_checkpointing(f"{key[0]}'s attribute {key[1]}, which the fit changes"):
                if saved is not value and key not in self.baseline:
                    raise TypeError("create it in initialize or on_train_begin")
                encode_value(saved, [])
            changes[key] = "value" if saved is value else "state_dict", saved
        return changes

    def apply_changes(self, changes: dict[Key, tuple[str, Any]]) -> None:
        for (owner, name), (form, value) in changes.items():
            if owner not in self.owners:  # Only the main process has the loggers.
                continue
            attributes = vars(self.owners[owner])
            if form == "state_dict":
                attributes[name].load_state_dict(value)
            elif type(attributes.get(name)) is list and type(value) is list:
                attributes[name][:] = value  # The user may hold this list, to read a log from it.
            else:
                attributes[name] = value

    def _iter_attributes(self) -> Iterator[tuple[Key, object, bytes]]:
        fingerprint = Fingerprinter(self.opaque.values(), lambda code: [id(code)])
        for label, owner in self.owners.items():
            excluded = (names for cls, names in EXCLUDED.items() if isinstance(owner, cls))
            for name in sorted(set(vars(owner)).difference(*excluded)):
                value = vars(owner)[name]
                with refuse_checkpointing(f"{label}'s attribute {name}"):
                    digest = fingerprint(self._get_saved_form(value))
                yield (label, name), value, digest

    def _get_saved_form(self, value: Any) -> object:
        has_state = hasattr(type(value), "load_state_dict") and id(value) not in self.opaque
        return value.state_dict() if has_state else value
