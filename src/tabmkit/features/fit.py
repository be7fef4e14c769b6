"""Learning an `Encoder` from training rows."""

from collections.abc import Collection

import numpy as np

from tabmkit.features.encoder import ABSENT, Encoder, Inputs, Levels
from tabmkit.features.numbers import fit_number
from tabmkit.features.settings import EncoderSettings
from tabmkit.features.spikes import fit_spikes
from tabmkit.features.statistics import Signal, Statistics
from tabmkit.tables.typed import TypedTable

# With no more levels than this, even the rarest one costs too little to leave out.
FEW_LEVELS = 16


def fit_encoder(
    table: TypedTable,
    n_levels: tuple[int, ...],
    signal: Signal,
    settings: EncoderSettings,
    seed: int,
    hidden: Collection[int] = (),
) -> tuple[Encoder, Inputs, Statistics]:
    """The encoder, and the training rows' inputs, whose statistics leave out their own targets.

    Of the numbers `hidden`, the inputs show only whether they are missing.
    """
    columns = (values * 0 if at in hidden else values for at, values in enumerate(table.numbers.T))
    numbers = [fit_number(values, at, settings) for at, values in enumerate(columns)]
    levels = [_fit_levels(table.codes[:, at], at, n, settings) for at, n in enumerate(n_levels)]
    statistics = Statistics(signal, seed)
    out_of_fold = statistics.fit(table.codes, settings)
    curves = [curve for curve, _ in numbers if curve]
    may_spike = settings.category_statistics and settings.value_statistics
    candidates = [curve.column for curve in curves] if may_spike else []
    spikes, own_spikes = fit_spikes(table, candidates, signal, seed)
    encoder = Encoder(
        curves=(*curves, *spikes),
        lookups=tuple(statistics.lookups),
        flags=tuple(flag for _, flag in numbers if flag),
        # Wide features come last, where training looks them up instead of multiplying.
        levels=tuple(sorted(filter(None, levels), key=lambda feature: feature.cardinality)),
    )
    inputs = encoder.transform(table)
    inputs.numeric[:, len(curves) :] = np.hstack([own_spikes, out_of_fold])
    return encoder, inputs, statistics


def _fit_levels(
    codes: np.ndarray, column: int, n_levels: int, settings: EncoderSettings
) -> Levels | None:
    """Rare levels set no column, so that training shows the network what unseen ones look like."""
    counts = np.bincount(codes[codes >= 0], minlength=n_levels)
    n_seen = np.count_nonzero(counts)
    least = 1 if n_seen <= FEW_LEVELS else settings.min_level_count
    kept = np.argsort(-counts, kind="stable")[: settings.max_levels]
    kept = np.sort(kept[counts[kept] >= least])
    if n_seen < 2 or len(kept) == 0:
        return None
    remapped = np.full(n_levels + 1, ABSENT, np.int32)
    remapped[kept] = np.arange(len(kept))
    return Levels(column, remapped, len(kept))
