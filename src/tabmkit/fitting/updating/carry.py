"""The summaries of the old rows, for a model whose update was not given them again."""

from dataclasses import replace
from typing import Any

import numpy as np

from tabmkit.fitting.dataset import Dataset
from tabmkit.runtime import Predictor
from tabmkit.runtime.background import Embedded
from tabmkit.runtime.pipeline import Points
from tabmkit.tables.new_levels import without_new_levels
from tabmkit.tables.profile import fit_profile, sampled


def with_old_background(model: Predictor, old: Predictor, left_out: float) -> Predictor:
    """`left_out` is the share of the `old` predictor's rows that the update lacked. If that is
    most of them, the centres stay theirs, and move to where the new networks read them."""
    if old.background is None:  # Who removed it from the file wants none in it.
        return model.with_background(None)
    if left_out <= 0.5:
        return model
    assert model.background is not None
    squares = np.square([old.background.importances, model.background.importances])
    importances = np.sqrt(np.average(squares, 0, [left_out, 1 - left_out]))
    parts = tuple(
        replace(part, centres=_moved(Embedded(old, before), Embedded(model, part)))
        for before, part in zip(old.parts, model.parts, strict=True)
    )
    return replace(model, parts=parts, background=old.background._replace(importances=importances))


def with_old_profile(
    model: Predictor, old: Predictor, dataset: Dataset, left_out: float
) -> Predictor:
    """`left_out` is the share of all rows, old and new, that the update lacked."""
    if not left_out:
        return model
    if old.profile is None:
        return replace(model, profile=None)
    rows = sampled(table := dataset.sample.table)
    before = old.explained_output(without_new_levels(rows, old.schema))
    y_pred = model.explained_output(rows)
    profile = old.profile.carried(before, y_pred)
    # A column that the old model ignored is known by the new rows alone.
    own = fit_profile(model.schema.used, table, y_pred, dataset.sample.groups, model.min_support)
    is_old = np.isin([c.name for c in model.schema.used], [c.name for c in old.schema.used])
    own.centres[is_old], own.shares[is_old] = profile.centres, profile.shares
    profile = replace(profile, centres=own.centres, shares=own.shares)
    if len(rows) >= model.min_support:
        absent = replace(profile, n_rows=round(len(table) * left_out / (1 - left_out)))
        profile = absent.followed_by(model.schema.used, table, y_pred)
    return replace(model, profile=profile)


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
