"""The background after an update."""

from dataclasses import replace
from typing import Any

import numpy as np

from tabmkit.runtime.background import Embedded
from tabmkit.runtime.pipeline import Points


def updated(model: Any, old: Any, left_out: float) -> Any:
    """`left_out` is the share of the `old` predictor's rows that the update lacked. If that is
    most of them, the centres stay theirs, and move to where the new networks read them."""
    if old.background is None:  # Who removed it from the file wants none in it.
        return model.with_background(None)
    if left_out <= 0.5:
        return model
    squares = np.square([old.background.importances, model.background.importances])
    importances = np.sqrt(np.average(squares, 0, [left_out, 1 - left_out]))
    parts = tuple(
        replace(part, centres=_moved(Embedded(old, before), Embedded(model, part)))
        for before, part in zip(old.parts, model.parts, strict=True)
    )
    return replace(model, parts=parts, background=old.background._replace(importances=importances))


def _moved(old: Embedded, new: Embedded) -> Points:
    """The old rows are taken to have zeros in whatever input is new."""
    assert old.part.centres is not None
    inputs, terms, numeric = old.part.centres
    n, spec = len(inputs), old.part.network.spec

    def placed(values: np.ndarray, what: str) -> np.ndarray:
        known = {key: at for at, key in enumerate(_keys(old, what))}
        padded = np.concatenate([values, np.zeros((n, 1, *values.shape[2:]), values.dtype)], 1)
        return padded[:, [known.get(key, -1) for key in _keys(new, what)]]

    # A centre keeps its distance from the embedding of its mean input, which training has moved.
    embedded, one_hot = np.split(inputs, [spec.d_embedded], axis=1)
    of_means = old.forward.embed(numeric)
    distances = embedded.reshape(of_means.shape) - of_means
    numeric = placed(numeric, "numeric")
    embedded = new.forward.embed(numeric) + placed(distances, "numeric")
    inputs = np.hstack([embedded.reshape(n, -1), placed(one_hot, "one_hot")])
    return Points(inputs, np.hstack([placed(terms[:, :-2], "ramps"), terms[:, -2:]]), numeric)


def _keys(view: Embedded, what: str) -> list[tuple[Any, ...]]:
    """What identifies each input. Ramps have their first lines, and then the second ones."""
    return [
        (feature.name, feature.columns, line, at)
        for line in range(2 if what == "ramps" else 1)
        for feature in view.part.encoder.giving(what)
        for at in range(feature.width if line < len(feature.columns) else 0)
    ]
