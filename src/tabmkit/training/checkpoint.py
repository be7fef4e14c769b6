"""One network's training state in a file, saved often enough and never at much cost."""

import json
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np

from tabmkit.atomic import atomic_path
from tabmkit.backends.interface import ProcessGroup
from tabmkit.network.parameters import Weights

LONGEST_WAIT_SECONDS = 60
# A kill loses about this share of the training so far, or the longest wait.
SHARE_AT_RISK = 0.1
SHARE_SPENT_SAVING = 0.05


class State(NamedTuple):
    progress: dict[str, Any]  # JSON
    arrays: dict[str, Weights]


class Checkpoint:
    """Only a group's first process touches the file, so the others need not see it."""

    def __init__(self, path: Path, group: ProcessGroup) -> None:
        self.path, self.group = path, group
        self.started = self.due = time.monotonic()
        self.has_warned = False

    def load(self) -> State | None:
        return self.group.broadcast(self._read)

    def save_if_due(self, state: Callable[[], State]) -> None:
        if time.monotonic() >= self.due:
            self.save(state)

    def save(self, state: Callable[[], State]) -> None:
        if self.group.rank:
            return
        before = time.monotonic()
        self._write(state())
        now = time.monotonic()
        wait = min(SHARE_AT_RISK * (now - self.started), LONGEST_WAIT_SECONDS)
        self.due = now + max(wait, (now - before) / SHARE_SPENT_SAVING)

    def _read(self) -> State | None:
        if not self.path.exists():
            return None
        try:
            # Reading checks each array's checksum, and the index shows that none has been lost.
            with self.path.open("rb") as file, np.load(file) as stored:
                progress, index = json.loads(stored["index"].tobytes())
                arrays = {
                    kind: {name: stored[f"{kind}/{name}"] for name in names}
                    for kind, names in index.items()
                }
                return State(progress, arrays)
        except (BadZipFile, EOFError, ValueError, KeyError, NotImplementedError) as error:
            raise ValueError(
                f"The checkpoint {self.path} is damaged. Delete it to train that network anew."
            ) from error

    def _write(self, state: State) -> None:
        index = {kind: list(arrays) for kind, arrays in state.arrays.items()}
        stored: dict[str, Any] = {
            f"{kind}/{name}": state.arrays[kind][name] for kind in index for name in index[kind]
        }
        stored["index"] = np.frombuffer(json.dumps([state.progress, index]).encode(), np.uint8)
        try:
            with atomic_path(self.path) as temporary, temporary.open("wb") as file:
                np.savez(file, **stored)
        except OSError as error:
            # Stopping here would lose the very work that checkpoints are there to keep.
            if not self.has_warned:
                warnings.warn(
                    f"A checkpoint could not be written to {self.path.parent} "
                    f"({error.strerror or error}). Training goes on, and the last one stays.",
                    stacklevel=2,
                )
            self.has_warned = True
