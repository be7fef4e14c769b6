"""What makes a fit the same as another: its data, its settings and its functions."""

import hashlib
import json
from collections.abc import Callable
from functools import partial
from types import CodeType
from typing import Any

import numpy as np

from tabmkit._version import __version__
from tabmkit.fitting.checkpoints import Identity
from tabmkit.fitting.config import describable
from tabmkit.fitting.dataset import Dataset
from tabmkit.fitting.options import FitOptions
from tabmkit.fitting.plan import Plan

_ROWS_HASHED_AT_ONCE = 16_384
# Arguments that may differ when a fit goes on, perhaps on another machine.
_FREE_TO_CHANGE = ("time_limit", "device", "n_jobs", "verbose")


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
    for split_by in (dataset.groups, dataset.times):
        digest.update(ascii(None if split_by is None else np.asarray(split_by).tolist()).encode())
    if dataset.unsampled is not None:
        digest.update(dataset.unsampled.checksum())
    return digest.hexdigest()
