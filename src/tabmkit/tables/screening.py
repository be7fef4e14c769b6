"""Each column beside the target: spellings that it does not tell apart, and leaks of it."""

import warnings
from collections import defaultdict
from dataclasses import replace

import numpy as np

from tabmkit.io.names import listing
from tabmkit.io.spelling import MISSING_WORDS, fold
from tabmkit.tables.kinds.category import CategoryColumn
from tabmkit.tables.schema import Schema
from tabmkit.tables.target import Target
from tabmkit.tables.typed import UNSEEN, TypedTable

# How often untidy spellings stay apart by chance. That costs little, unlike a wrong merge.
_SIGNIFICANCE = 0.02
_MOST_OUTPUTS = 10
_LEAST_ROWS = 200
_MOST_ROWS = 5_000
# The share of a blind guess's error that a column may leave and still count as a leak.
_ERROR_LEFT = 0.02


def merge_untidy_levels(
    schema: Schema, table: TypedTable, y_encoded: np.ndarray
) -> tuple[Schema, TypedTable]:
    """Reads "Red" and "RED" as one level, unless the target tells such spellings apart.

    Kept apart, they would split a level's rows among rarer levels, which costs accuracy. Only the
    commonest spelling stays a level, which the others then match loosely.
    """
    if not any(isinstance(column, CategoryColumn) and column.folded for column in schema.used):
        return schema, table
    columns = []
    codes: list[np.ndarray] = []
    for column in schema.columns:
        values = [table.codes[:, at] for at in column.codes]
        if isinstance(column, CategoryColumn) and column.folded:
            column, values = _merged(column, values, y_encoded)
        columns.append(replace(column, codes=tuple(range(len(codes), len(codes) + len(values)))))
        codes += values
    table = replace(table, codes=np.array(codes, np.int32).T)
    return replace(schema, columns=tuple(columns)), table


def _merged(
    column: CategoryColumn, values: list[np.ndarray], y_encoded: np.ndarray
) -> tuple[CategoryColumn, list[np.ndarray]]:
    spellings = defaultdict(list)
    for code, level in enumerate(column.levels):
        spellings[fold(level)].append(code)
    groups = [codes for word, codes in spellings.items() if codes[1:] and _may_be_untidy(word)]
    if not groups or _differ(groups, values[0], len(column.levels), y_encoded):
        return column, values
    counts = np.bincount(values[0][values[0] >= 0], minlength=len(column.levels))
    commonest = np.arange(len(column.levels))
    for group in groups:
        commonest[group] = group[counts[group].argmax()]
    kept, new_codes = np.unique(commonest, return_inverse=True)
    counts = np.bincount(new_codes, counts)
    merged = column.with_levels([column.levels[code] for code in kept])
    merged = replace(
        merged,
        reason=f"{column.reason.partition(':')[0]}: {sum(map(bool, merged.levels)):,} levels, "
        f"{len(groups):,} of them spelt in several ways that the target does not tell apart",
        single_share=min(column.single_share, np.count_nonzero(counts == 1) / len(values[0])),
    )
    return merged, merged.all_codes(np.append(new_codes, UNSEEN)[values[0]])


def _may_be_untidy(word: str) -> bool:
    """Case commonly counts in short codes, such as the genotypes Aa and AA."""
    return word == "no" or (sum(map(str.isalpha, word)) > 2 and word not in MISSING_WORDS)


def _differ(
    groups: list[list[int]], codes: np.ndarray, n_levels: int, y_encoded: np.ndarray
) -> bool:
    """A Kruskal-Wallis test among each group's spellings, and of all groups together."""
    from scipy.special import chdtrc  # here, so that prediction does not import SciPy

    group_of = np.full(n_levels + 1, -1)
    for index, members in enumerate(groups):
        group_of[members] = index
    rows = np.flatnonzero(group_of[codes] >= 0)
    level, group = codes[rows], group_of[codes[rows]]
    n_in_level, n_in_group = np.bincount(level), np.bincount(group)
    freedom = np.array([len(members) - 1 for members in groups])
    if y_encoded.ndim == 1:
        commonest = np.argsort(-np.bincount(y_encoded[rows]))[:_MOST_OUTPUTS]
        outputs = [y_encoded[rows] == label for label in commonest]
    else:
        outputs = [np.sort(y).searchsorted(y) for y in y_encoded[rows, :_MOST_OUTPUTS].T]
    for y in outputs:
        centred = y - (np.bincount(group, y) / n_in_group)[group]
        level_means = np.bincount(level, centred)[level] / n_in_level[level]
        between, total = np.bincount(group, level_means**2), np.bincount(group, centred**2)
        statistics = (n_in_group - 1) * between / np.maximum(total, 1e-9)
        of_any = chdtrc(freedom, statistics).min() * len(groups)
        of_all = chdtrc(freedom[total > 1e-9].sum() or 1, statistics.sum())
        if min(of_any, of_all) * len(outputs) < _SIGNIFICANCE:
            return True
    return False


def warn_of_leaks(
    schema: Schema,
    table: TypedTable,
    target: Target,
    y_encoded: np.ndarray,
    time: int | None = None,
) -> None:
    """Sort the rows by each column in turn, and predict each row's target by its neighbour's.

    That is a leave-one-out score, so a column with many levels gains nothing by chance.
    """
    if len(table) < _LEAST_ROWS:
        return
    # Shuffled, so that rows which tie in a column are not left in the order of the file.
    rows = np.random.default_rng(0).choice(len(table), min(len(table), _MOST_ROWS), replace=False)
    y = y_encoded[rows]
    if target.classes is None:
        # Ranks, so that neither one outlier nor the target's scale decides the matter.
        y = np.column_stack([np.searchsorted(np.sort(each), each) for each in y.T])
    elif len(y) - np.bincount(y).max() < 20:
        return
    chance = _neighbour_error(y)
    leaks = []
    for column in schema.used:
        if column in (schema.offsets.exposure, schema.offsets.offset) or time in column.numbers:
            continue  # It was given in order to explain the target.
        if column.texts:
            continue
        source = table.numbers if column.numbers else table.codes
        values = source[rows, (column.numbers or column.codes)[0]]
        if np.any(_neighbour_error(y[np.argsort(values, kind="stable")]) < _ERROR_LEFT * chance):
            leaks.append(column.name)
    if leaks:
        subject = "Column {} alone" if len(leaks) == 1 else "Each of the columns {} alone"
        warnings.warn(
            f"{subject.format(listing(leaks))} nearly determines the target. Drop it unless it "
            "will be known, with the same meaning, when you predict.",
            stacklevel=2,
        )


def _neighbour_error(y: np.ndarray) -> np.ndarray:
    if y.ndim == 1:
        return np.mean(y[1:] != y[:-1])
    return np.abs(np.diff(y, axis=0)).mean(axis=0)
