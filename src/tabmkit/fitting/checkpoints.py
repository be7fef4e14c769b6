"""A checkpoint folder, and the record that ties it to one fit's data and settings."""

import hashlib
import json
from collections.abc import Callable
from functools import partial
from os import PathLike
from pathlib import Path
from types import CodeType
from typing import Any

import numpy as np

from tabmkit._version import __version__
from tabmkit.atomic import atomic_path
from tabmkit.backends.interface import ProcessGroup
from tabmkit.fitting.dataset import Dataset
from tabmkit.fitting.plan import FitOptions, Plan
from tabmkit.fitting.presets import describable

RECORD = "tabmkit-checkpoint.json"
_KEYS = ("release", "purpose", "seed", "data", "settings", "functions")

# As JSON: the release, "fit" or "search", the seed, the data's digest, the arguments, and the code
# of the loss and the metric if they are functions. Also whether the preset was sized for a GPU.
Identity = dict[str, Any]
_ROWS_HASHED_AT_ONCE = 16_384
# Arguments that may differ when a fit goes on, perhaps on another machine.
_FREE_TO_CHANGE = ("time_limit", "device", "n_jobs", "verbose")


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


def identify(purpose: str, seed: int, plan: Plan, options: FitOptions) -> Identity:
    dataset = plan.dataset
    # `params` leaves out functions, which must at least keep their names.
    given = options.params | {name: describable(v) for name, v in options.overrides.items()}
    settings = {name: value for name, value in given.items() if name not in _FREE_TO_CHANGE}
    identity = {"release": __version__, "purpose": purpose, "seed": seed, "data": _digest(dataset)}
    functions = {n: _code_digest(f) for n, f in options.overrides.items() if callable(f)}
    identity |= {"settings": settings, "functions": functions, "is_for_gpu": plan.is_for_gpu}
    return json.loads(json.dumps(identity, default=str))


def _code_digest(function: Callable[..., Any]) -> str:
    """Of its code, and of the numbers and strings that it holds or is bound to."""

    def plain(values: Any) -> list[Any]:
        return [value for value in values if isinstance(value, int | float | str | bytes)]

    found: list[Any] = []
    while isinstance(function, partial):
        found += [plain(function.args), plain(function.keywords.values())]
        function = function.func
    for each in (function, getattr(function, "forward", None), type(function).__call__):
        if isinstance(code := getattr(each, "__code__", None), CodeType):
            found += [
                code.co_code,
                plain(cell.cell_contents for cell in getattr(each, "__closure__", None) or ()),
                code.co_names,
                plain(code.co_consts),
                plain(getattr(each, "__defaults__", None) or ()),
            ]
    return hashlib.sha256(ascii(found).encode()).hexdigest()


def _digest(dataset: Dataset) -> str:
    stored = dataset.schema.columns, dataset.target.to_stored()[0]
    digest = hashlib.sha256(ascii(stored).encode())
    for sample in filter(None, (dataset.sample, dataset.validation)):
        table = sample.table
        for array in (table.numbers, table.codes, table.text_checksums(), sample.y, sample.weights):
            for start in range(0, 0 if array is None else len(array), _ROWS_HASHED_AT_ONCE):
                assert array is not None
                digest.update(array[start : start + _ROWS_HASHED_AT_ONCE].tobytes())
    for split_by in (dataset.sample.groups, dataset.sample.times):
        digest.update(ascii(None if split_by is None else np.asarray(split_by).tolist()).encode())
    if dataset.unsampled is not None:
        digest.update(dataset.unsampled.checksum())
    return digest.hexdigest()
