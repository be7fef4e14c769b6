"""What a model has learnt from so far, and which rows are therefore new to it."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from tabmkit.fitting.dataset import Dataset, Fold, Sample
from tabmkit.fitting.plan import holdout
from tabmkit.runtime import Predictor
from tabmkit.tables import Schema
from tabmkit.tables.leaks import Sketch, hash_rows
from tabmkit.tables.new_levels import without_new_levels

HELD_OUT_SHARE_OF_NEW, HELD_OUT_SHARE_OF_ALL = 0.4, 0.05
LEAST_HELD_OUT, MOST_HELD_OUT = 20, 2000


@dataclass(frozen=True)
class Lineage:
    """An updated model stores this as "lineage", as its report no longer describes the fit."""

    n_rows: int  # that the model stands for
    is_sketched: bool  # whether the sketches cover every row that the model has seen

    @classmethod
    def of(cls, predictor: Predictor) -> Self:
        metadata, report = predictor.metadata, predictor.metadata["fit_report"]
        if stored := metadata.get("lineage"):
            return cls(stored["n_rows"], stored["is_sketched"])
        is_sketched = "training" in metadata.get("sketches", {}) and not report.get("streamed")
        return cls(report.get("n_refit_rows") or report["n_train_rows"], is_sketched)


def count_absent(old: Predictor, sample: Sample) -> float:
    """About how many of the rows that the model stands for are not among these."""
    n_old = Lineage.of(old).n_rows
    if (stored := old.metadata.get("sketches", {}).get("training")) is None:
        return n_old * (len(sample) < n_old)
    sketch = Sketch.from_stored(stored)
    places = sketch.places_of(hashes_under(old.schema, sample))
    # Rows also meet the old rows' places by chance, as often as they meet the free ones.
    missed, by_chance = (1 - places[bits].mean() for bits in (sketch.bits, ~sketch.bits))
    return n_old * (1.0 if missed >= by_chance and missed else missed / max(by_chance, 1e-9))


def certainly_new(old: Predictor, sample: Sample) -> np.ndarray:
    """Whether each row is certainly none that the model has seen."""
    # A model does not record its groups, so a new row may still belong to an old one.
    if sample.groups is not None or not Lineage.of(old).is_sketched:
        return np.zeros(len(sample), bool)
    hashes, sketches = hashes_under(old.schema, sample), old.metadata["sketches"].values()
    return np.all([Sketch.from_stored(each).rules_out(hashes) for each in sketches], axis=0)


def hashes_under(schema: Schema, rows: Sample) -> np.ndarray:
    return hash_rows(without_new_levels(rows.table, schema), rows.y)


def hold_out(dataset: Dataset, is_new: np.ndarray, seed: int) -> Fold:
    """Rows to validate on: those that were given, or new ones if there are enough."""
    sample = dataset.sample
    if dataset.validation is None and (fold := _among(np.flatnonzero(is_new), sample, seed)):
        return fold
    share = min(HELD_OUT_SHARE_OF_ALL, MOST_HELD_OUT / len(sample))
    if dataset.validation is None and len(sample) * share < LEAST_HELD_OUT:
        return Fold(None, np.arange(len(sample)))
    return holdout(dataset, share, seed)


def _among(new: np.ndarray, sample: Sample, seed: int) -> Fold | None:
    n_held = min(round(HELD_OUT_SHARE_OF_NEW * len(new)), MOST_HELD_OUT)
    if n_held < LEAST_HELD_OUT:
        return None
    if sample.times is None:
        held = np.sort(np.random.default_rng(seed).choice(new, n_held, replace=False))
        return Fold(np.setdiff1d(np.arange(len(sample)), held), held)
    is_late = sample.times >= np.sort(sample.times[new])[-n_held]
    return None if is_late.all() else Fold(np.flatnonzero(~is_late), new[is_late[new]])


def joined_sketches(predictor: Predictor, dataset: Dataset) -> dict[str, Any]:
    """Of the old rows and these together, so that the next update knows them all."""
    sketches = predictor.metadata.get("sketches", {}) | dataset.sketches
    for purpose, rows in (("training", dataset.sample), ("validation", dataset.validation)):
        stored = predictor.metadata.get("sketches", {}).get(purpose)
        if stored is None or rows is None:
            continue
        old = Sketch.from_stored(stored)
        again = old.places_of(hash_rows(rows.table, rows.y))
        if (old.bits & ~again).any():  # Otherwise the old rows are among these.
            sketches[purpose] = replace(old, bits=old.bits | again).to_stored()
    return sketches
