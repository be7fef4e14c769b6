"""Shapley values of a row's original columns, against the background's centres.

A coalition's worth is the prediction for a point that has the explained row's inputs in the
coalition's columns and a centre's in the others. Each centre is a game of its own, and the values
are the weighted mean over those games. The first block is linear, so a column joins a coalition
by adding its step there, at a cost that does not grow with the number of columns.
"""

import math

import numpy as np

from tabmkit.runtime.columns import Explainer
from tabmkit.tables import TypedTable

ALWAYS_EXACT_COLUMNS = 6
MOST_PERMUTATIONS = 1024
# A centre gets `n_permutations` orders for each such share of the weight, or part of one.
SHARE_PER_DRAW = 1 / 16


class _AllCoalitions:
    """Shapley's formula. Coalition c holds the columns whose bits are set in c."""

    def __init__(self, n_columns: int) -> None:
        self.coalitions = (np.arange(2**n_columns)[:, None] >> np.arange(n_columns)) % 2 == 1
        n_others = self.coalitions.sum(1, keepdims=True) - self.coalitions
        by_size = np.array([1 / n_columns / math.comb(n_columns - 1, n) for n in range(n_columns)])
        self.weights = np.where(self.coalitions, 1, -1) * by_size[n_others]

    def mix(self, start: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """(..., 1, width) and (..., columns, width) -> (..., coalitions, width)"""
        return start + self.coalitions.astype(steps.dtype) @ steps

    def values(self, worth: np.ndarray) -> np.ndarray:
        """(rows, coalitions, outputs) -> (rows, columns, outputs)"""
        return self.weights.T @ (worth - worth[:, :1])


class _Order:
    """Columns join one by one in a random order, and then leave in the same one.

    Such a pair adds up to the prediction, and is exact where no more than two columns interact.
    """

    def __init__(self, n_columns: int, *seed: int) -> None:
        self.order = np.random.default_rng(seed).permutation(n_columns)

    def mix(self, start: np.ndarray, steps: np.ndarray) -> np.ndarray:
        n = len(self.order)
        mixed = np.empty((*steps.shape[:-2], 2 * n + 1, steps.shape[-1]), steps.dtype)
        mixed[..., :1, :] = start
        mixed[..., 1 : n + 1, :] = steps[..., self.order, :]
        np.negative(mixed[..., 1 : n + 1, :], out=mixed[..., n + 1 :, :])
        return mixed.cumsum(axis=-2, out=mixed)

    def values(self, worth: np.ndarray) -> np.ndarray:
        joining, leaving = np.split(np.diff(worth, axis=1), 2, axis=1)
        return (joining - leaving)[:, np.argsort(self.order)] / 2


class Shapley:
    """Every row gets the same orders, so its values do not depend on the other rows."""

    def __init__(self, explainer: Explainer, n_permutations: int) -> None:
        n, n_columns = n_permutations, len(explainer.model.schema.used)
        if not np.issubdtype(type(n), np.integer) or n % 2 or not 2 <= n <= MOST_PERMUTATIONS:
            raise ValueError(
                f"The number of permutations must be even, from 2 to {MOST_PERMUTATIONS}, since "
                f"each is also taken in reverse. It is {n!r}."
            )
        self.explainer, self.n_columns = explainer, n_columns
        self.is_exact = n_columns <= ALWAYS_EXACT_COLUMNS or 2**n_columns <= n * n_columns
        self.n_pairs = np.ceil(explainer.weights / SHARE_PER_DRAW).astype(int).clip(1) * (n // 2)

    def explain(
        self, table: TypedTable, *, with_errors: bool = False, progress: bool | None = False
    ) -> np.ndarray:
        """(rows, columns, outputs, 2): each value, and its standard error if that is asked for."""
        explainer, n = self.explainer, self.n_columns
        found = np.zeros((len(table), len(explainer.is_used), len(explainer.base), 2))

        def fill(rows: slice) -> None:
            found[rows, explainer.is_used] = self._explain_tile(table.take(rows), with_errors)

        explainer.in_tiles(fill, len(table), 2**n if self.is_exact else 2 * n + 1, progress)
        return found

    def _explain_tile(self, table: TypedTable, with_errors: bool) -> np.ndarray:
        explainer, views = self.explainer, self.explainer.views
        points = [view.points(table) for view in views]
        steps = [view.steps(each) for view, each in zip(views, points, strict=True)]

        def play(centre: int, method: _AllCoalitions | _Order) -> np.ndarray:
            worth: np.ndarray = np.zeros(1)
            for view, rows, own in zip(views, points, steps, strict=True):
                start = view.centre_layers[0][:, centre, None, None]
                first = method.mix(start, own - view.centre_steps[:, centre, None])
                if mixer := view.mixer:
                    mixed = mixer.mixed(table.numbers, view.centre_numbers[centre])
                    ends = rows.inputs[:, mixer.inputs], view.centres.inputs[centre, mixer.inputs]
                    is_own = method.mix(np.zeros(1), np.eye(self.n_columns))[None] > 0
                    first += mixer.steps(mixed, (ends[0] + ends[1]) / 2, is_own)
                terms = view.centres.terms[centre]
                terms = method.mix(terms, (rows.terms - terms)[:, None] * view.terms)
                flat = first.reshape(len(first), -1, first.shape[-1]), np.concatenate(terms)
                worth = worth + view.predict(*flat).reshape(*terms.shape[:2], -1)
            return method.values(np.sort(worth) if explainer.model.quantiles else worth)

        values, variance = np.zeros((2, len(table), self.n_columns, len(explainer.base)))
        for centre, (weight, n) in enumerate(zip(explainer.weights, self.n_pairs, strict=True)):
            if self.is_exact:
                values += weight * play(centre, _AllCoalitions(self.n_columns))
                continue
            # A spare pair serves only the standard error, so that asking for it changes no value.
            orders = (_Order(self.n_columns, centre, draw) for draw in range(n + with_errors))
            pairs = np.array([play(centre, order) for order in orders])
            values += weight * pairs[:n].mean(axis=0)
            if with_errors:
                variance += weight**2 * pairs.var(axis=0, ddof=1) / n
        return np.stack([values, np.sqrt(variance)], axis=-1)
