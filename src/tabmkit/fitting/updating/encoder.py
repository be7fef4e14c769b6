"""A trained network's encoder, widened to further rows without changing what its inputs mean."""

from dataclasses import replace
from itertools import groupby

import numpy as np

from tabmkit.features.encoder import ABSENT, Curve, Encoder, Levels, Lookup
from tabmkit.features.fit import FEW_LEVELS
from tabmkit.features.settings import EncoderSettings
from tabmkit.features.spikes import Values, value_statistics
from tabmkit.features.statistics import Signal, Statistics
from tabmkit.tables.typed import HUGE, TypedTable

# A curve is lengthened if this share of the rows lies beyond it, as later dates do.
LEAST_SHARE_BEYOND = 0.01


def widened(
    encoder: Encoder, table: TypedTable, n_levels: tuple[int, ...], settings: EncoderSettings
) -> Encoder:
    """With longer curves, and with one-hot columns for new levels after each feature's own."""
    plain, spikes = _split(encoder)
    curves = (_lengthened(curve, table.numbers[:, curve.column]) for curve in plain)
    levels = (
        _with_new_levels(each, table.codes[:, each.column], n_levels[each.column], settings)
        for each in encoder.levels
    )
    return replace(encoder, curves=(*curves, *spikes), levels=tuple(levels))


def _split(encoder: Encoder) -> tuple[tuple[Curve, ...], tuple[Curve, ...]]:
    return encoder.curves[: encoder.n_plain_curves], encoder.curves[encoder.n_plain_curves :]


def share_with_new_levels(old: Encoder, new: Encoder, table: TypedTable) -> float:
    """Of the rows: those that set the one-hot column of a level that `old` had never met."""
    has_one = np.zeros(len(table), bool)
    for before, after in zip(old.levels, new.levels, strict=True):
        codes = table.codes[:, after.column]
        has_one |= (codes >= len(before.codes) - 1) & (after.codes[codes] != ABSENT)
    return float(has_one.mean())


def _lengthened(curve: Curve, numbers: np.ndarray) -> Curve:
    """It goes on at its mean slope, but rises by no more than it has so far."""
    numbers, knots, values = numbers[np.abs(numbers) < HUGE], curve.knots, curve.values
    span, rise = knots[-1] - knots[0], values[-1] - values[0]
    least = max(LEAST_SHARE_BEYOND * len(numbers), 1)
    if len(above := numbers[numbers > knots[-1]]) >= least:
        end = values[-1] + rise * min((above.max() - knots[-1]) / span, 1)
        knots, values = np.append(knots, above.max()), np.append(values, end)
    if len(below := numbers[numbers < knots[0]]) >= least:
        start = values[0] - rise * min((knots[0] - below.min()) / span, 1)
        knots, values = np.append(below.min(), knots), np.append(start, values)
    return replace(curve, knots=knots, values=values)


def _with_new_levels(
    levels: Levels, codes: np.ndarray, n_levels: int, settings: EncoderSettings
) -> Levels:
    remapped = np.full(n_levels + 1, ABSENT, np.int32)
    remapped[: len(levels.codes) - 1], remapped[-1] = levels.codes[:-1], levels.codes[-1]
    counts = np.bincount(codes[codes >= 0], minlength=n_levels)
    counts[remapped[:-1] != ABSENT] = 0
    least = 1 if n_levels <= FEW_LEVELS else settings.min_level_count
    added = np.argsort(-counts, kind="stable")[: max(settings.max_levels - levels.cardinality, 0)]
    added = added[counts[added] >= least]
    remapped[added] = levels.cardinality + np.arange(len(added))
    return Levels(levels.column, remapped, levels.cardinality + len(added))


def with_new_statistics(
    encoder: Encoder, table: TypedTable, signal: Signal, seed: int
) -> tuple[Encoder, np.ndarray]:
    """Counts and target means of these rows, and the rows' own, which leave out their targets.

    The stored ones would show each old row its target.
    """
    plain, spikes = _split(encoder)
    curves, lookups, inputs = list(plain), [], [np.empty((len(table), 0), np.float32)]
    spiked = {at: list(each) for at, each in groupby(spikes, lambda curve: curve.column)}
    chosen = [Values.of(table, column) for column in spiked]
    for values, refitted in zip(chosen, value_statistics(table, chosen, signal, seed), strict=True):
        old = spiked[values.column]
        new, own = _renewed(values.as_lookup(old), *refitted, values.codes[:, None])
        curves += values.as_curves(new) if values.can_spike else old
        inputs.append(own)
    sources = [each.columns for each in encoder.lookups]
    renewals = Statistics(signal, seed).fit_again(table.codes, sources)
    for stored, refitted in zip(encoder.lookups, renewals, strict=True):
        new, own = _renewed(stored, *refitted, table.codes)
        lookups.append(new)
        inputs.append(own)
    return replace(encoder, curves=tuple(curves), lookups=tuple(lookups)), np.hstack(inputs)


def _renewed(
    old: Lookup, new: Lookup | None, own: np.ndarray, codes: np.ndarray
) -> tuple[Lookup, np.ndarray]:
    if new is None:  # No row meets a level that another has, so each reads as unknown.
        return old, np.tile(old.values[-1], (len(codes), 1))
    columns, factor, shift = _alignment(old, new, codes)
    values = np.ascontiguousarray(new.values[:, columns] * factor + shift)
    return replace(new, values=values), own[:, columns] * factor + shift


def _alignment(old: Lookup, new: Lookup, codes: np.ndarray) -> tuple[np.ndarray, ...]:
    """For each old input, the new one that is most like it, and what gives it the old scale.

    A model stores neither that scale nor which classes its means are of.
    """
    places, width = old.find(codes), old.values.shape[1]
    is_known = places < len(old.keys)
    columns = np.arange(width).clip(max=new.values.shape[1] - 1)
    if not is_known.any():
        return columns, np.ones(width, np.float32), np.zeros(width, np.float32)
    before = old.values[places[is_known]].astype(np.float64)
    after = new.values[new.find(codes[is_known])].astype(np.float64)
    spread = after.std(0).clip(1e-6)
    likeness = (before - before.mean(0)).T @ (after - after.mean(0)) / spread
    columns[1:] = 1 + np.abs(likeness[1:, 1:]).argmax(1)  # The count comes first in both.
    factor = np.where(before.std(0) > 1e-6, before.std(0) / spread[columns], 1)
    factor = np.copysign(
        np.where(spread[columns] > 1e-6, factor, 1), likeness[range(width), columns]
    )
    shift = before.mean(0) - factor * after.mean(0)[columns]
    return columns, factor.astype(np.float32), shift.astype(np.float32)
