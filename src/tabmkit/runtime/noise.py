"""How large a regressor's error tends to be on a row, learned from held-out errors.

The members' spread shows what the model is unsure of, but not noise that all members average
away alike. So the spread is only the starting point, and small boosted trees over the
prediction and the row's columns correct it. docs/architecture.md says why they are our own.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tabmkit.tables.typed import TypedTable

DEPTH = 3
N_MODEL_FEATURES = 2  # the spread and the centre, which come before the table's columns
N_BINS = 16
MAX_TREES, PATIENCE, LEARNING_RATE = 45, 5, 1 / 3
MAX_FEATURES = 24
MAX_CANDIDATES = 256
MIN_ROWS = 40
# Each leaf counts this many extra rows of ordinary error, which keeps small leaves near zero.
PRIOR_ROWS = 20
# One wild error may count as at most this many ordinary ones.
MAX_RATIO = 10.0


@dataclass(frozen=True)
class NoiseModel:
    """scale = (spread + floor) ** power * exp(intercept + the sum of one leaf per tree).

    A tree asks every row the same `DEPTH` questions, `low < feature <= high`, and the answers
    are the binary digits of its leaf, lowest first.
    """

    floor: float
    power: float
    intercept: float
    features: np.ndarray  # int64 (trees, DEPTH): columns of `noise_features`
    low: np.ndarray  # float64 (trees, DEPTH)
    high: np.ndarray  # float64 (trees, DEPTH)
    leaves: np.ndarray  # float64 (trees, 2 ** DEPTH)

    def scale(self, features: np.ndarray) -> np.ndarray:
        asked = features[:, self.features]
        leaf = ((self.low < asked) & (asked <= self.high)) @ (1 << np.arange(DEPTH))
        correction = self.leaves[np.arange(len(self.leaves)), leaf].sum(axis=1)
        return (features[:, 0] + self.floor) ** self.power * np.exp(self.intercept + correction)

    def with_more_numbers(self, before: int, after: int) -> "NoiseModel":
        """For a schema that has gained numbers, which push the codes along."""
        is_code = self.features >= N_MODEL_FEATURES + before
        return replace(self, features=self.features + is_code * (after - before))


def noise_features(spread: np.ndarray, centre: np.ndarray, table: TypedTable) -> np.ndarray:
    return np.column_stack([spread, centre, table.numbers, table.codes])


def interval_basis(
    prediction: np.ndarray, spread: np.ndarray, quantiles: tuple[float, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """An interval's centre and a first guess at its width, both (rows, targets)."""
    if len(quantiles) < 2:
        return prediction, spread
    low, high = prediction.min(axis=1, keepdims=True), prediction.max(axis=1, keepdims=True)
    return (low + high) / 2, (high - low) / 2


def noise_scales(
    models: tuple[NoiseModel, ...], centre: np.ndarray, spread: np.ndarray, table: TypedTable
) -> np.ndarray:
    return np.column_stack(
        [
            model.scale(noise_features(spread[:, target], centre[:, target], table))
            for target, model in enumerate(models)
        ]
    )


def power_law(floor: float, power: float, intercept: float) -> NoiseModel:
    """A model without trees."""
    bounds, leaves = np.empty((0, DEPTH)), np.empty((0, 2**DEPTH))
    return NoiseModel(floor, power, intercept, bounds.astype(np.int64), bounds, bounds, leaves)


CONSTANT_NOISE = power_law(1.0, 0.0, 0.0)
PROPORTIONAL_NOISE = power_law(1e-300, 1.0, 0.0)


def fit_noise(
    features: np.ndarray, errors: np.ndarray, n_categorical: int, model: NoiseModel | None = None
) -> tuple[NoiseModel, np.ndarray]:
    """The model, and each row's scale according to trees that did not see its error.

    Each half of the rows grows trees, and the model is the average of the two. They correct the
    `model` that is given, or else the best power of the spread.
    """
    if len(errors) < MIN_ROWS or not errors.any():
        return model or CONSTANT_NOISE, (model or CONSTANT_NOISE).scale(features)
    model = model or _fit_power_law(features[:, 0], errors)
    scales = model.scale(features)
    ratios = errors / scales
    grid = _Grid.of(features, ratios, n_categorical)
    half = np.random.default_rng(0).permutation(len(errors)) % 2 == 0
    trees = []
    for seen in (half, ~half):
        grown, correction = _boost(grid, ratios, seen)
        scales[~seen] *= np.exp(correction[~seen])
        trees += [tree._replace(leaves=tree.leaves / 2) for tree in grown]
    if trees:
        stacked = map(np.array, zip(*trees, strict=True))
        model = NoiseModel(model.floor, model.power, model.intercept, *stacked)
    return model, scales


class _Tree(NamedTuple):
    features: np.ndarray
    low: np.ndarray
    high: np.ndarray
    leaves: np.ndarray


def _fit_power_law(spread: np.ndarray, errors: np.ndarray) -> NoiseModel:
    floor = float(0.1 * np.median(spread) or spread.mean() or 1.0)
    log_spread = np.log(spread + floor)
    powers = np.linspace(0, 1, 6) if spread.any() else np.zeros(1)
    intercepts = np.log([np.mean(errors * np.exp(-power * log_spread)) for power in powers])
    # The mean log scale is the Laplace loss, up to a constant, once the intercept is fitted.
    best = np.argmin(intercepts + powers * log_spread.mean())
    return power_law(floor, float(powers[best]), float(intercepts[best]))


@dataclass(frozen=True)
class _Grid:
    """The questions worth asking: up to `N_BINS` about each of the most telling features."""

    features: np.ndarray  # (questions)
    low: np.ndarray
    high: np.ndarray
    answers: np.ndarray  # bool (questions, rows)

    @classmethod
    def of(cls, features: np.ndarray, ratios: np.ndarray, n_categorical: int) -> "_Grid":
        excess = ratios.clip(max=MAX_RATIO)
        excess -= excess.mean()
        candidates = []
        for position in _worth_asking(features, excess):
            column = features[:, position].copy()
            low, high = _questions(column, position >= features.shape[1] - n_categorical)
            answers = (low[:, None] < column) & (column <= high[:, None])
            gain = _gain(answers @ excess, answers.sum(axis=1), excess.sum(), len(excess))
            candidates.append((gain.max(), np.full(len(low), position), low, high, answers))
        candidates.sort(key=lambda candidate: -candidate[0])
        kept = [candidate[1:] for candidate in candidates[:MAX_FEATURES]]
        return cls(*map(np.concatenate, zip(*kept, strict=True)))


def _worth_asking(features: np.ndarray, excess: np.ndarray) -> np.ndarray:
    """All features or, in a wide table, those whose upper and lower halves differ most."""
    if features.shape[1] <= MAX_CANDIDATES:
        return np.arange(features.shape[1])
    medians = np.sort(features[:: 1 + len(features) // 100], axis=0)
    is_upper = features > medians[len(medians) // 2]
    contrast = np.abs(excess.astype(np.float32) @ is_upper.astype(np.float32))
    return np.sort(np.argsort(-contrast, kind="stable")[:MAX_CANDIDATES])


def _questions(column: np.ndarray, is_categorical: bool) -> tuple[np.ndarray, np.ndarray]:
    if is_categorical:
        codes, counts = np.unique(column, return_counts=True)
        common = codes[np.argsort(-counts, kind="stable")[:N_BINS]]
        return common - 0.5, common + 0.5
    present = column[~np.isnan(column)]
    cuts = np.quantile(present, np.arange(1, N_BINS) / N_BINS) if len(present) else present
    # Only a missing value fails the first question.
    low = np.append(-np.inf, np.unique(cuts))
    return low, np.full(len(low), np.inf)


def _gain(
    sums: np.ndarray, counts: np.ndarray, total: np.ndarray, n: np.ndarray | int
) -> np.ndarray:
    return sums**2 / (counts + PRIOR_ROWS) + (total - sums) ** 2 / (n - counts + PRIOR_ROWS)


def _boost(grid: _Grid, ratios: np.ndarray, seen: np.ndarray) -> tuple[list[_Tree], np.ndarray]:
    """Trees fitted to the `seen` rows while they help the others, and their sum on all rows."""
    # As numbers, so that a matrix product counts them.
    answers = grid.answers.compress(seen, axis=1).astype(np.float32)
    trees: list[_Tree] = []
    own, others = np.flatnonzero(seen), np.flatnonzero(~seen)
    correction = np.zeros(len(ratios))
    best_loss, best_count, best_correction = _loss(ratios[others], 0.0), 0, correction
    while len(trees) < min(MAX_TREES, best_count + PATIENCE):
        remaining = (ratios[own] * np.exp(-correction[own])).clip(max=MAX_RATIO)
        questions, leaves = _grow(answers, remaining - 1)
        trees.append(
            _Tree(grid.features[questions], grid.low[questions], grid.high[questions], leaves)
        )
        correction = correction + leaves[(1 << np.arange(DEPTH)) @ grid.answers[questions]]
        loss = _loss(ratios[others], correction[others])
        if loss < best_loss:
            best_loss, best_count, best_correction = loss, len(trees), correction
    return trees[:best_count], best_correction


def _grow(answers: np.ndarray, excess: np.ndarray) -> tuple[list[int], np.ndarray]:
    leaf = np.zeros(len(excess), int)
    questions = []
    for level in range(DEPTH):
        inside = (leaf == np.arange(2**level)[:, None]).astype(np.float32)
        weighted = inside * excess.astype(np.float32)
        sums, counts = (answers @ np.vstack([weighted, inside]).T).T.reshape(2, len(inside), -1)
        gain = _gain(sums, counts, weighted.sum(1, keepdims=True), inside.sum(1, keepdims=True))
        questions.append(int(gain.sum(axis=0).argmax()))
        leaf += answers[questions[-1]].astype(int) << level
    counts = np.bincount(leaf, minlength=2**DEPTH) + PRIOR_ROWS
    return questions, LEARNING_RATE * np.log1p(np.bincount(leaf, excess, 2**DEPTH) / counts)


def _loss(ratios: np.ndarray, correction: np.ndarray | float) -> float:
    """The Laplace loss, whose slope stops growing at `MAX_RATIO` as the trees' target does."""
    remaining = ratios * np.exp(-correction)
    wild = np.log(remaining.clip(min=MAX_RATIO) / MAX_RATIO)
    return float(np.mean(remaining.clip(max=MAX_RATIO) + MAX_RATIO * wild + correction))
