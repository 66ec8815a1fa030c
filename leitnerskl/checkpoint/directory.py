"""The checkpoints of one fit. Identical fits can share them, so nothing is locked."""

import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from leitnerskl._types import State
from leitnerskl.checkpoint.file_format import read_checkpoint, write_checkpoint

N_RETAINED = 2
COMPLETE_FILE = re.compile(r"epoch-(\d{7})\.npz")
PARTIAL_FILE = re.compile(r"epoch-(\d{7})\.[0-9a-f]{32}\.partial")


class CheckpointDirectory:
    """The subdirectory of `root` that is named after the fit's fingerprint."""

    def __init__(self, root: Path, fingerprint: str) -> None:
        self.path = root / f"fit-{fingerprint[:40]}"
        self.fingerprint = fingerprint

    def load(self) -> State | None:
        """Return the latest state, if there is one."""
        with self._explain_os_error():
            self.path.mkdir(parents=True, exist_ok=True)
        while files := self._list_files(COMPLETE_FILE):
            try:
                state = read_checkpoint(path := files[-1][1])
            except FileNotFoundError:
                continue  # An identical fit has saved a later epoch and pruned this one.
            if state.get("fingerprint") != self.fingerprint:
                raise ValueError(f"The checkpoint {path} belongs to another fit: remove it.")
            self._prune()
            return state
        return None

    def save(self, epoch: int, state: State) -> None:
        """Write the state after `epoch` atomically."""
        partial = self.path / f"epoch-{epoch:07d}.{uuid.uuid4().hex}.partial"
        try:
            with self._explain_os_error():
                with partial.open("xb") as file:
                    write_checkpoint(file, {**state, "fingerprint": self.fingerprint})
                    file.flush()
                    os.fsync(file.fileno())
                # An identical fit may have saved this epoch, and pruned the partial file.
                with suppress(FileNotFoundError):
                    partial.replace(self.path / f"epoch-{epoch:07d}.npz")
        finally:
            with suppress(OSError):
                partial.unlink()
        self._prune()

    def _prune(self) -> None:
        complete = self._list_files(COMPLETE_FILE)
        stale = [file for file in self._list_files(PARTIAL_FILE) if file[0] <= complete[-1][0]]
        for _, path in complete[:-N_RETAINED] + stale:
            with suppress(OSError):
                path.unlink()

    def _list_files(self, pattern: re.Pattern[str]) -> list[tuple[int, Path]]:
        matches = ((pattern.fullmatch(path.name), path) for path in self.path.iterdir())
        return sorted((int(match[1]), path) for match, path in matches if match and path.is_file())

    @contextmanager
    def _explain_os_error(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OSError(
                error.errno,
                f"Cannot write to checkpoint_dir ({self.path}): {error.strerror}. "
                "Earlier checkpoints are intact; the same call of fit resumes from them.",
            ) from error
