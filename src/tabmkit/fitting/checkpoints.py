"""A checkpoint folder, and the record that ties it to one fit's data and settings."""

import hashlib
import json
from os import PathLike
from pathlib import Path
from typing import Any

from tabmkit.atomic import atomic_path
from tabmkit.backends.process_group import ProcessGroup

RECORD = "tabmkit-checkpoint.json"
_KEYS = ("release", "purpose", "seed", "data", "settings", "functions")

# As JSON: the release, "fit" or "search", the seed, the data's digest, the arguments, and the code
# of the loss and the metric if they are functions. Also whether the preset was sized for a GPU.
Identity = dict[str, Any]


class CheckpointFolder:
    def __init__(self, path: str | PathLike[str], group: ProcessGroup) -> None:
        self.path, self.group = Path(path).expanduser().absolute(), group
        self.identity: Identity | None = group.broadcast(self._read)

    def claim(self, identity: Identity) -> None:
        """Refuses a folder that another fit or search has used."""
        if self.identity is None:
            self.group.broadcast(lambda: self._write(identity))
        elif reason := difference(self.identity, identity):
            raise ValueError(
                f"The checkpoint folder {self.path} was made {reason}. Use an empty folder, or "
                "repeat the call that began it."
            )
        self.identity = self.identity or identity
        for killed_while_written in [] if self.group.rank else self.path.glob(".*.partial.npz"):
            killed_while_written.unlink(missing_ok=True)

    def path_for(self, seed: int) -> Path:
        # With the digest in its name, a file that outlived its record is never taken up.
        digest = hashlib.sha256(json.dumps(self.identity, sort_keys=True).encode()).hexdigest()
        return self.path / f"network-{digest[:12]}-{seed}.npz"

    def _read(self) -> Identity | None:
        if self.path.is_file():
            raise NotADirectoryError(f"{self.path} is a file. Give a folder for the checkpoints.")
        if not (self.path / RECORD).exists():
            return None
        try:
            record = json.loads((self.path / RECORD).read_bytes())
            return {key: record[key] for key in _KEYS} | {"is_for_gpu": record.get("is_for_gpu")}
        except (ValueError, KeyError, TypeError):
            raise ValueError(f"{self.path / RECORD} is damaged. Use an empty folder.") from None

    def _write(self, identity: Identity) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        with atomic_path(self.path / RECORD) as temporary:
            temporary.write_text(json.dumps(identity, indent=1))


def difference(first: Identity, second: Identity) -> str | None:
    """How `first` was made, as far as `second` was not."""
    if first["release"] != second["release"]:
        return f"by tabmkit {first['release']}, not {second['release']}"
    if first["purpose"] != second["purpose"]:
        return f"for a {first['purpose']}, not a {second['purpose']}"
    changes = [
        f"{name}={first['settings'].get(name)!r}, not {second['settings'].get(name)!r}"
        for name in first["settings"] | second["settings"]
        if first["settings"].get(name) != second["settings"].get(name)
    ]
    if changes:
        return f"with other settings ({'; '.join(changes)})"
    if first["data"] != second["data"]:
        return "from other data"
    for name, function in first["functions"].items():
        if function != second["functions"][name]:
            return f"with another function as the {name}"
    return None
