"""Where the bins of a piecewise-linear embedding lie."""

import numpy as np

MIN_BIN_WIDTH = 2e-4  # as a share of a feature's range
MAX_ROWS_FOR_BINS = 200_000


def fit_edges(numeric: np.ndarray, n_bins: int, merges_slivers: bool) -> tuple[np.ndarray, ...]:
    if len(numeric) > MAX_ROWS_FOR_BINS:
        rows = np.random.default_rng(0).choice(len(numeric), MAX_ROWS_FOR_BINS, replace=False)
        # The extremes stay in, because the outer bins extrapolate beyond their edges.
        numeric = np.vstack([numeric[rows], numeric.min(0), numeric.max(0)])
    edges = (bin_edges(column, n_bins) for column in numeric.T)
    return tuple(map(without_slivers, edges) if merges_slivers else edges)


def bin_edges(column: np.ndarray, n_bins: int, value_aware: bool = False) -> np.ndarray:
    """As `tabmkit.nn.quantile_edges` describes them."""
    ordered = np.sort(column)
    distinct = ordered[np.append(True, ordered[1:] > ordered[:-1])]
    if len(distinct) == 1:
        return np.append(distinct, distinct + 1 + abs(distinct))
    if not value_aware:
        return np.unique(_quantiles(ordered, n_bins))
    if len(distinct) <= n_bins + 1:
        return without_slivers(distinct)
    half = n_bins // 2
    return without_slivers(
        np.union1d(_evenly_spaced(ordered, half), _evenly_spaced(distinct, n_bins - half))
    )


def without_slivers(edges: np.ndarray) -> np.ndarray:
    """A sliver of a bin would turn rounding errors in x into jumps of the embedding."""
    min_width = MIN_BIN_WIDTH * (edges[-1] - edges[0])
    if (edges[1:] - edges[:-1]).min() >= min_width:
        return edges
    kept = [edges[0]]
    for edge in edges[1:-1]:
        if min(edge - kept[-1], edges[-1] - edge) >= min_width:
            kept.append(edge)
    return np.array([*kept, edges[-1]])


def _evenly_spaced(values: np.ndarray, n_bins: int) -> np.ndarray:
    return values[np.linspace(0, len(values) - 1, n_bins + 1).round().astype(int)]


def _quantiles(ordered: np.ndarray, n_bins: int) -> np.ndarray:
    position = np.linspace(0, len(ordered) - 1, n_bins + 1)
    below, above = ordered[np.floor(position).astype(int)], ordered[np.ceil(position).astype(int)]
    return (below + (above - below) * (position % 1)).astype(ordered.dtype)
