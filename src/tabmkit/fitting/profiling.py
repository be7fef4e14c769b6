"""Gives a model its summaries of the training rows, and keeps them true through an update."""

from dataclasses import replace

import numpy as np

from tabmkit.fitting.dataset import Dataset
from tabmkit.runtime import Predictor
from tabmkit.tables.new_levels import without_new_levels
from tabmkit.tables.profile import fit_profile, sampled


def with_profile(model: Predictor, dataset: Dataset) -> Predictor:
    rows, floor = dataset.sample, model.min_support
    if len(rows) < floor:
        return replace(model, profile=None)
    y_pred = model.explained_output(sampled(rows.table))
    profile = fit_profile(model.schema, rows.table, y_pred, rows.groups, floor)
    return replace(model, profile=replace(profile, n_rows=dataset.n_rows))


def updated_profile(
    model: Predictor, old: Predictor, dataset: Dataset, left_out: float
) -> Predictor:
    """`left_out` is the share of all rows, old and new, that the update lacked."""
    if not left_out:
        return with_profile(model, dataset)
    if old.profile is None:
        return replace(model, profile=None)
    rows = sampled(table := dataset.sample.table)
    before, y_pred = (
        old.explained_output(without_new_levels(rows, old.schema)),
        model.explained_output(rows),
    )
    profile = old.profile.carried(before, y_pred)
    # A column that the old model ignored is known by the new rows alone.
    own = fit_profile(model.schema, table, y_pred, dataset.sample.groups, model.min_support)
    is_old = np.isin([c.name for c in model.schema.used], [c.name for c in old.schema.used])
    own.centres[is_old], own.shares[is_old] = profile.centres, profile.shares
    profile = replace(profile, centres=own.centres, shares=own.shares)
    if len(rows) >= model.min_support:
        absent = replace(profile, n_rows=round(len(table) * left_out / (1 - left_out)))
        profile = absent.followed_by(model.schema, table, y_pred)
    return replace(model, profile=profile)
