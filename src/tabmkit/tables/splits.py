"""Training and validation rows: at random, stratified by class, by group or by time."""

from typing import Any

import numpy as np

from tabmkit.io.cells import Moments, Numbers
from tabmkit.io.date_text import NO_DATE
from tabmkit.io.frames import as_column
from tabmkit.io.spelling import MISSING_LEVEL, fold, level_of, may_be_a_name
from tabmkit.tables.kinds.base import refuse_rows
from tabmkit.tables.kinds.date import DateColumn, date_reader
from tabmkit.tables.kinds.number import NumberColumn, number_reader

Split = tuple[np.ndarray, np.ndarray]

# Folds by time share out this latest part of the rows, so that each trains on the rest or more.
_LATEST_SHARE = 0.5


def holdout_split(
    n_rows: int,
    fraction: float,
    *,
    seed: int | None,
    classes: np.ndarray | None = None,
    groups: Any = None,
    times: Any = None,
) -> Split:
    """Sorted (train, validation) rows, with about `fraction` of them in validation.

    Validation is empty only if no row can be spared: one row, or one row of each class.
    """
    if not 0 < fraction < 1:
        raise ValueError(f"validation_fraction must lie between 0 and 1, not {fraction!r}.")
    if times is not None:
        return _time_splits(n_rows, np.array([1 - fraction]), groups, times)[0]
    rng = np.random.default_rng(seed)
    if groups is not None:
        group = group_indices(groups, n_rows, at_least=2)
        order = rng.permutation(group.max() + 1)
        sizes = np.bincount(group)[order]
        # A group that would overshoot by far is the last choice, wherever the shuffle put it.
        by_fit = np.argsort(sizes > 1.5 * fraction * n_rows, kind="stable")
        n_held = np.abs(np.cumsum(sizes[by_fit])[:-1] - fraction * n_rows).argmin() + 1
        return _split(np.isin(group, order[by_fit[:n_held]]), classes, group)
    order = _shuffled_by_class(n_rows, classes, rng)
    if classes is not None:
        order = np.delete(order, np.unique(classes[order], return_index=True)[1])
    n_held = min(max(1, round(fraction * n_rows)), len(order), n_rows - 1)
    is_held = np.zeros(n_rows, bool)
    is_held[order[((np.arange(n_held) + 0.5) * len(order) / max(n_held, 1)).astype(int)]] = True
    return _split(is_held)


def fold_splits(
    n_rows: int,
    n_folds: int,
    *,
    seed: int | None,
    classes: np.ndarray | None = None,
    groups: Any = None,
    times: Any = None,
) -> list[Split]:
    """`n_folds` (train, validation) pairs whose validation rows do not overlap.

    The last rows of a class stay in train, so a few rows may be in no validation part.
    """
    if not 2 <= n_folds <= n_rows:
        raise ValueError(f"Cannot make {n_folds} folds of {n_rows} rows. Use 2 to {n_rows} bags.")
    if times is not None:
        starts = 1 - _LATEST_SHARE * (1 - np.arange(n_folds) / n_folds)
        return _time_splits(n_rows, starts, groups, times)
    rng = np.random.default_rng(seed)
    if groups is None:
        group, fold = None, np.empty(n_rows, np.intp)
        fold[_shuffled_by_class(n_rows, classes, rng)] = np.arange(n_rows) % n_folds
    else:
        group = group_indices(groups, n_rows, at_least=n_folds)
        fold = _deal_groups(np.bincount(group), n_folds, rng)[group]
    return [_split(fold == index, classes, group) for index in range(n_folds)]


def _shuffled_by_class(
    n_rows: int, classes: np.ndarray | None, rng: "np.random.Generator"
) -> np.ndarray:
    order = rng.permutation(n_rows)
    return order if classes is None else order[np.argsort(classes[order], kind="stable")]


def _deal_groups(sizes: np.ndarray, n_folds: int, rng: "np.random.Generator") -> np.ndarray:
    """Each group's fold: the largest first, each to the fold with the fewest rows so far."""
    order = rng.permutation(len(sizes))
    order = order[np.argsort(-sizes[order], kind="stable")]
    folds, totals = np.empty(len(sizes), np.intp), [0] * n_folds
    for group, size in zip(order.tolist(), sizes[order].tolist(), strict=True):
        folds[group] = emptiest = totals.index(min(totals))
        totals[emptiest] += size
    return folds


def _split(
    is_held: np.ndarray, classes: np.ndarray | None = None, group: np.ndarray | None = None
) -> Split:
    """A class that lies wholly in validation gives one row, with its group, back to train."""
    if classes is not None:
        for label in np.setdiff1d(classes[is_held], classes[~is_held]):
            members = classes == label
            if is_held[members].all():
                row = members.argmax()
                is_held[row if group is None else group == group[row]] = False
        if group is not None and not is_held.any():
            raise ValueError(
                "No group can be held out, because some class would then have no row to train "
                "on. Use finer groups, or pass X_val and y_val."
            )
    return np.flatnonzero(~is_held), np.flatnonzero(is_held)


def _time_splits(n_rows: int, shares: np.ndarray, groups: Any, times: Any) -> list[Split]:
    """One split for each share of the rows, validated on the period up to the next share."""
    if groups is not None:
        raise ValueError("Both groups and times were given. Split by one of them.")
    rank = time_ranks(times, n_rows)
    rows_before = np.cumsum(np.bincount(rank))[:-1]  # rows earlier than rank 1, 2, ...
    if len(rows_before) < len(shares):
        raise ValueError(
            f"The times have {len(rows_before) + 1} different value(s), and this split needs "
            f"{len(shares) + 1}. Use a finer time column, or split at random."
        )
    starts = [0]
    for index, share in enumerate(shares):
        nearest = int(np.abs(rows_before - share * n_rows).argmin()) + 1
        latest = len(rows_before) - (len(shares) - 1 - index)
        starts.append(min(max(nearest, starts[-1] + 1), latest))
    ends = [*starts[2:], len(rows_before) + 1]
    # A class that first occurs late stays out of train: moving it there would leak the future.
    return [
        (np.flatnonzero(rank < start), np.flatnonzero((rank >= start) & (rank < end)))
        for start, end in zip(starts[1:], ends, strict=True)
    ]


def time_ranks(times: Any, n_rows: int, rows: np.ndarray | None = None) -> np.ndarray:
    """0, 1, ... for the time of each of `rows`, from the earliest on."""
    name, cells, spelling = as_column("times", times, n_rows).take(rows)
    reader: NumberColumn | DateColumn | None
    if isinstance(cells, Numbers | Moments):
        reader = (NumberColumn if isinstance(cells, Numbers) else DateColumn)(name=name, reason="")
    else:
        reader = date_reader(name, cells.distinct, spelling)
        reader = reader or number_reader(name, cells.distinct, spelling)
    if reader is None and getattr(getattr(times, "dtype", None), "ordered", False):
        codes = np.asarray(getattr(times, "array", times).codes)  # as pandas orders the categories
        return time_ranks(Numbers(codes, codes < 0), n_rows, rows)
    if reader is None:
        raise ValueError(
            f"Column {name!r} holds neither dates nor numbers, so it cannot order the rows. "
            "Write dates like 2025-04-03, or periods like 2025 Q2."
        )
    if isinstance(reader, DateColumn):
        values = reader.moments(cells, spelling)
        is_missing = values == NO_DATE
    else:
        values = reader.read(cells, spelling)
        is_missing = np.isnan(values)
    refuse_missing_times(name, is_missing)
    exact = cells.values if isinstance(cells, Numbers | Moments) else values
    return np.unique(exact, return_inverse=True)[1]


def find_time(numbers: np.ndarray, ranks: np.ndarray) -> int | None:
    """The first column of `numbers` that orders the rows exactly as these `time_ranks` do."""
    one_each = np.unique(ranks, return_index=True)[1]
    for at, column in enumerate(numbers.T):
        if (
            all((np.diff(column[one_each[:n]]) > 0).all() for n in (20, None))
            and (column[one_each][ranks] == column).all()
        ):
            return at
    return None


def refuse_missing_times(name: str, is_missing: np.ndarray) -> None:
    remedy = "so fill in or drop such rows to split by time."
    refuse_rows(is_missing, lambda _: f"Column {name!r} has no time", remedy)


def group_indices(
    groups: Any, n_rows: int, rows: np.ndarray | None = None, *, at_least: int
) -> np.ndarray:
    """0, 1, ... for each row's group. A row without a group is a group of its own."""
    name, cells, _ = as_column("groups", groups, n_rows).take(rows)
    cells = cells.distinct
    levels = [group_name(value) for value in cells.values]
    index_of = {level: index for index, level in enumerate(sorted({*levels} - {MISSING_LEVEL}))}
    group = np.array([index_of.get(level, -1) for level in levels], np.intp)[cells.index]
    alone = np.flatnonzero(group < 0)
    group[alone] = len(index_of) + np.arange(len(alone))
    if group.max() + 1 < at_least:
        raise ValueError(
            f"Column {name!r} has {group.max() + 1} group(s), and this split needs {at_least}. "
            "Use finer groups, or split at random."
        )
    return group


def group_name(value: Any) -> str:
    """Folded, because parting a group leaks and joining two does not. NA may be Namibia."""
    is_name = isinstance(value, str) and may_be_a_name(value.strip())
    return fold(value) if is_name else level_of(value)
