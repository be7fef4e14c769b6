"""A numeric column's curve and flag."""

import numpy as np
from scipy.special import ndtr, ndtri

from tabmkit.features.encoder import ABSENT, Curve, Flag
from tabmkit.features.settings import EncoderSettings
from tabmkit.tables.typed import HUGE

# Where the normal quantiles are cut off, as in scikit-learn's QuantileTransformer.
TAIL = 1e-7
ROBUST_SAMPLE = 4096
INNER_KNOTS = np.linspace(0, 1, 128)[1:-1]  # of "robust", as shares of its range
# "standard" and "none" stay linear for this many training ranges beyond either end.
LINEAR_REACH = 100


def fit_number(
    values: np.ndarray, column: int, settings: EncoderSettings
) -> tuple[Curve | None, Flag | None]:
    """A constant column gives neither, and one with two values only a flag."""
    ordered = np.sort(values)
    ordered = ordered[: np.searchsorted(ordered, np.inf)]
    has_gaps = len(ordered) < len(values)
    if len(ordered) == 0:
        return None, None
    gap_flag = None
    if has_gaps and settings.missing_flags:
        gap_flag = Flag(column, 0.0, (ABSENT, ABSENT, 0), 1)
    low, high = ordered[0], ordered[-1]
    if low == high:
        return None, gap_flag
    n_low = np.searchsorted(ordered, low, "right")
    if ordered[n_low] == high:
        width = settings.binary_columns
        codes = [0, 1]
        if width == 1:
            codes = [ABSENT, 0] if 2 * n_low >= len(ordered) else [0, ABSENT]
        missing = width if gap_flag else ABSENT
        threshold = min(low / 2 + high / 2, np.nextafter(high, low))
        return None, Flag(column, float(threshold), (*codes, missing), width + bool(gap_flag))  # type: ignore[arg-type]
    finite = _without_infinity(ordered)
    knots, curved = TRANSFORMS[settings.numerical_transform](finite)
    if finite is not ordered:
        # The curve ends where the infinite cells were put, so that they stay there.
        inside = np.unique(knots.clip(finite[0], finite[-1]))
        knots, curved = inside, np.interp(inside, knots, curved)
    return Curve(column, knots, curved, 0.0), gap_flag


def _without_infinity(ordered: np.ndarray) -> np.ndarray:
    """Infinite cells move to just beyond the finite ones, so that they flatten no scale."""
    if ordered[0] != -HUGE and ordered[-1] != HUGE:
        return ordered
    finite = ordered[np.abs(ordered) != HUGE]
    if len(finite) == 0:
        return ordered
    margin = finite[-1] - finite[0] or abs(finite[0]) or 1.0
    return ordered.clip(finite[0] - margin, finite[-1] + margin)


def _normal_quantiles(ordered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The paper's transform. A tied value maps to the middle of its ranks, which is where the
    paper's noise puts it too, but with no cliff on either side."""
    levels = np.linspace(0, 1, max(min(len(ordered) // 30, 1000), 10))
    position = levels * (len(ordered) - 1)
    below, above = ordered[np.floor(position).astype(int)], ordered[np.ceil(position).astype(int)]
    knots, tie = np.unique(below + (above - below) * (position % 1), return_inverse=True)
    levels = np.bincount(tie, levels) / np.bincount(tie)
    # The normal quantile bends sharply in the tails, so straight lines need more knots there.
    tails = np.interp(ndtr(np.linspace(-5, 5, 51)), levels, knots)
    dense = np.union1d(knots, tails)
    return dense, ndtri(np.interp(dense, knots, levels).clip(TAIL, 1 - TAIL))


def _robust(ordered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Linear in the bulk of the values and logarithmic in the tails, with unit variance."""
    sample = ordered
    if len(ordered) > ROBUST_SAMPLE:
        sample = ordered[np.linspace(0, len(ordered) - 1, ROBUST_SAMPLE).round().astype(int)]
    median = sample[len(sample) // 2]
    distances = np.sort(np.abs(sample[sample != median] - median))
    scale = 1.5 * (distances[(len(distances) - 1) // 2] + distances[len(distances) // 2])
    ends = sample[[0, -1]]
    low, high = np.arcsinh((ends - median) / scale)
    inner = median + scale * np.sinh(low + (high - low) * INNER_KNOTS)
    knots = np.concatenate([ends[:1], inner[(ends[0] < inner) & (inner < ends[1])], ends[1:]])
    knots = knots[np.append(True, knots[1:] > knots[:-1])]
    curved = np.arcsinh((knots - median) / scale)
    return knots, curved / np.interp(sample, knots, curved).std()


def _identity(ordered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    reach = LINEAR_REACH * (ordered[-1] - ordered[0])
    knots = np.array([ordered[0] - reach, ordered[-1] + reach])
    return knots, knots


def _standard(ordered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    knots, _ = _identity(ordered)
    low, width = ordered[0], ordered[-1] - ordered[0]
    unit = (ordered - low) / width
    return knots, ((knots - low) / width - unit.mean()) / unit.std()


TRANSFORMS = {
    "quantile": _normal_quantiles,
    "robust": _robust,
    "standard": _standard,
    "none": _identity,
}
