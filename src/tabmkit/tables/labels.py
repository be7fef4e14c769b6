"""Class labels in a model file: stored as text with their type, so they come back as given."""

import math
import warnings
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np

from tabmkit.io.spelling import as_python


def plain_labels(classes: np.ndarray) -> list[Any]:
    """The labels as JSON can hold them: numbers, booleans, and text for the rest."""
    if classes.dtype.kind == "M":
        return classes.astype(str).tolist()
    return [_plain(as_python(label)) for label in classes]


def stored_classes(classes: np.ndarray) -> dict[str, Any]:
    kind = classes.dtype.kind
    stored = {
        "classes": classes.view(np.int64).tolist() if kind == "m" else plain_labels(classes),
        "class_type": "str" if kind == "U" else classes.dtype.name,
    }
    if kind != "O" or all(type(label) in (str, int, float, bool) for label in classes):
        return stored
    types, values = map(list, zip(*map(_stored_label, classes), strict=True))
    return stored | {"classes": values, "label_types": types}


def loaded_classes(stored: Mapping[str, Any]) -> np.ndarray:
    if "label_types" not in stored:
        return np.array(stored["classes"], stored["class_type"])
    pairs = zip(stored["label_types"], stored["classes"], strict=True)
    return np.fromiter((_LOADERS[kind](value) for kind, value in pairs), object)


def _pandas() -> Any:
    import pandas as pd

    return pd


# By the name of the type that each makes.
_LOADERS: dict[str, Callable[[Any], Any]] = {
    "plain": lambda value: value,
    "bytes": bytes.fromhex,
    "Decimal": Decimal,
    "UUID": UUID,
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
    "time": time.fromisoformat,
    "timedelta": lambda value: timedelta(microseconds=value),
    "Timestamp": lambda value: _timestamp(*value),
    "Timedelta": lambda value: _pandas().Timedelta(microseconds=value),
    "Period": lambda value: _pandas().Period(ordinal=value[0], freq=value[1]),
    "Interval": lambda value: _interval(*value),
}


def _timestamp(text: str, zone: str | None) -> Any:
    moment = _pandas().Timestamp(text)
    return moment.tz_convert(zone) if zone else moment


def _interval(left: Any, right: Any, closed: str) -> Any:
    ends = (float(end) if isinstance(end, str) else end for end in (left, right))
    return _pandas().Interval(*ends, closed)


def _stored_label(label: Any) -> tuple[str, Any]:
    kind = type(label).__name__
    if kind == "bytes":
        return kind, label.hex()
    if kind in ("timedelta", "Timedelta"):
        return kind, label // timedelta(microseconds=1)
    if kind == "Timestamp":
        return kind, [str(label), getattr(label.tzinfo, "key", None)]
    if kind == "Period":
        return kind, [label.ordinal, label.freqstr]
    if kind == "Interval" and isinstance(label.left, int | float | np.number):
        ends = [as_python(end) for end in (label.left, label.right)]
        # JSON has no infinity, and pd.cut's outer bins often end there.
        return kind, [*(end if math.isfinite(end) else str(end) for end in ends), label.closed]
    if kind in _LOADERS and kind != "Interval":
        return kind, str(label)
    if not isinstance(label, str | int | float):
        warnings.warn(
            f"A model file cannot hold labels of type {kind}, so it gives {label!r} back as the "
            f"text {str(label)!r}.",
            stacklevel=2,
        )
    return "plain", _plain(label)


def _plain(label: Any) -> Any:
    if isinstance(label, bytes):
        return label.decode(errors="backslashreplace")
    return label if isinstance(label, str | int | float) else str(label)
