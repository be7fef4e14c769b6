"""What every kind of feature offers, and what it learns from."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from tabmkit.tables.kinds.base import Graph
from tabmkit.tables.schema import Schema
from tabmkit.tables.typed import TypedTable

# The network's code for "none of this feature's one-hot columns is set".
ABSENT = -1
# Inputs are written a feature at a time, which is fast only while their rows stay in cache.
BLOCK_ROWS = 4096
MOST_ROWS_FOR_KNOTS, FIRST_ROWS = 100_000, 100

# A feature's row of its block's index, and its piece of each of the block's flat tensors.
Stored = tuple[tuple[int, ...], dict[str, np.ndarray]]
# (a tensor's name, *shape) -> its next piece
Take = Callable[..., np.ndarray]


@dataclass(frozen=True, kw_only=True)
class EncoderSettings:
    """The defaults are the paper's."""

    numerical_transform: str = "quantile"
    missing_flags: bool = False
    binary_columns: int = 2  # one-hot columns for a feature with two values
    min_level_count: int = 1  # rarer levels get no one-hot column
    max_levels: int = 20_000  # the most frequent ones, per feature
    category_statistics: bool = False  # counts and target means
    statistics_from: int = 0  # features with this many levels get them; 0: none does
    max_pairs: int = 0  # pairs of features that get them too
    value_statistics: bool = False  # numbers get them too, if their exact values matter
    max_contrasts: int = 0  # differences and ratios of two numbers
    # From this many inputs on, those that say little alone start with less weight. 0: none does.
    relevance_from: int = 0
    selects_columns: bool = False  # leaves out those that look like noise


class Signal(NamedTuple):
    """The training rows' target as numbers to average, such as class indicators."""

    outputs: np.ndarray  # the class or the target that each column is of
    values: np.ndarray  # float64 (rows, columns)
    weights: np.ndarray | None = None  # with a mean of 1
    groups: np.ndarray | None = None  # each row's group, as an index
    times: np.ndarray | None = None  # each row's time, as a rank

    def take(self, rows: np.ndarray | slice) -> "Signal":
        parts = (None if part is None else part[rows] for part in self[1:])
        return Signal._make([self.outputs, *parts])


@dataclass(frozen=True, kw_only=True)
class Training:
    """The rows that an encoder learns from, and how."""

    table: TypedTable
    y: np.ndarray  # class indices (rows), or scaled targets without offsets (rows, targets)
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None  # indices
    times: np.ndarray | None = None  # ranks
    schema: Schema
    settings: EncoderSettings
    seed: int
    is_robust: bool = False  # whether the loss heeds the targets' ranks more than their sizes
    # When streaming, this is a sample, and this reads all other rows, a batch at a time. They share
    # its groups or times. Without either, their groups number them.
    others: Callable[[], Iterator["Training"]] | None = None
    directions: Mapping[int, int] = field(default_factory=dict)  # 1 or -1, by constrained number
    min_support: int = 1  # a stored statistic comes from at least this many rows, or groups
    # In an update: the old features, and the share of their rows that these lack.
    known: tuple["Feature", ...] = ()
    left_out: float = 0
    memory: dict[Any, Any] = field(default_factory=dict, init=False)  # of what features share

    def take(self, rows: slice) -> Self:
        columns = {name: getattr(self, name) for name in ("y", "weights", "groups", "times")}
        taken: dict[str, Any] = {name: v[rows] for name, v in columns.items() if v is not None}
        return replace(self, table=self.table.take(rows), **taken)

    def outputs(self, most: int) -> np.ndarray:
        """The first targets, or the most frequent classes."""
        if self.y.ndim == 2:
            return np.arange(self.y.shape[1])[:most]
        return np.argsort(-np.bincount(self.y, minlength=2), stable=True)[:-1][:most]

    def outputs_like(self, means: np.ndarray) -> np.ndarray:
        """The outputs that these rows' inputs are means of, which formats 1 and 2 did not say."""
        if self.y.ndim == 2:
            return np.arange(means.shape[1])
        sums = np.array([np.bincount(self.y, each - each.mean()) for each in means.T])
        return (sums / np.sqrt(np.bincount(self.y).clip(1))).argmax(1)

    def signal(self, outputs: np.ndarray, rows: "Training | None" = None) -> Signal:
        """Of these rows, or of other `rows` on the scale of these."""
        rows = rows or self
        values = rows.y[:, outputs] if self.y.ndim == 2 else rows.y[:, None] == outputs
        if self.is_robust:
            values = np.transpose([_midranks(rows.y[:, at], self.y[:, at]) for at in outputs])
        weights = None
        if self.weights is not None and rows.weights is not None:
            weights = (rows.weights / self.weights.mean()).astype(np.float32)
        return Signal(outputs, values.astype(np.float64, "C"), weights, rows.groups, rows.times)

    def numbers(self, column: int) -> np.ndarray:
        """A number's values in a sample of these rows, with the extremes of all if it lacks them,
        and any that the old features remember."""
        x, (low, high, *_) = self._sampled_numbers[column], self.spans[column]
        extremes = [low, high] * (len(x) < len(self.table))
        return np.concatenate([x, extremes, self._landmarks.get(column, [])])

    @cached_property
    def _sampled_numbers(self) -> np.ndarray:
        """(numbers, rows). The paper's transforms take every row."""
        is_robust = self.settings.numerical_transform == "robust"
        return self.table.numbers[self.sample(MOST_ROWS_FOR_KNOTS) if is_robust else slice(None)].T

    def sample(self, most: int) -> np.ndarray | slice:
        """All rows, or so many at random."""
        if len(self.table) <= most:
            return slice(None)
        return np.sort(
            np.random.default_rng(self.seed).choice(len(self.table), most, replace=False)
        )

    @cached_property
    def spans(self) -> dict[int, "Span"]:
        """By number. Of a constraint, an offset or a vector, they show only the gaps."""
        hidden = {*self.directions, *self.schema.offsets.slots, *self.schema.vectors}
        hidden.update(at for each in self.known if each.gives == "ramps" for at in each.columns)
        numbers, spans = self.table.numbers, {}
        lows, highs = (f.reduce(numbers, initial=np.nan) for f in (np.fmin, np.fmax))
        has_gaps = np.isnan(numbers.min(0, initial=0))
        for column in sorted([*self.schema.plain_numbers, *self.schema.vectors]):
            remembered = self._landmarks.get(column, [])
            low = np.fmin.reduce([lows[column], *remembered])
            high = np.fmax.reduce([highs[column], *remembered])
            is_varied, is_mostly_low = low < high and column not in hidden, True
            n_values = 3 if is_varied else int(low == low)
            # The first rows mostly show a third value, which spares a look at all of them.
            if is_varied and not ((low < (x := numbers[:FIRST_ROWS, column])) & (x < high)).any():
                x = np.append(numbers[:, column], remembered)
                n_values = 2 + bool(((low < x) & (x < high)).any())
                is_mostly_low = bool(np.count_nonzero(x == low) >= np.count_nonzero(x == high))
            spans[column] = Span(low, high, n_values, is_mostly_low, bool(has_gaps[column]))
        return spans

    @cached_property
    def _landmarks(self) -> dict[int, list[float]]:
        found: dict[int, list[float]] = {}
        for feature in self.known:
            found.setdefault(feature.columns[0], []).extend(feature.landmarks)
        return found


class Span(NamedTuple):
    low: float
    high: float
    n_values: int  # different ones, counted up to 3
    is_mostly_low: bool  # of two values
    has_gaps: bool


def _midranks(values: np.ndarray, among: np.ndarray) -> np.ndarray:
    distinct, index = np.unique(values, return_inverse=True)
    among = np.sort(among)
    return (
        (among.searchsorted(distinct) + among.searchsorted(distinct, "right"))[index]
        / 2
        / len(among)
    )


class Folds:
    """A training row must meet a statistic of the target as a new row will. So its own comes from
    outside its fold, which holds its whole group, and from earlier periods if there are times."""

    def __init__(self, signal: Signal, n_folds: int, n_periods: int, rng: np.random.Generator):
        _, values, _, groups, times = signal
        if groups is None and times is None:
            groups = np.arange(len(values))
        if groups is not None:
            present = np.flatnonzero(np.bincount(groups))
            self._fold_of_group = np.zeros(present[-1] + 1, np.intp)
            self._fold_of_group[present] = rng.permutation(len(present)) % n_folds
        if times is not None:
            self._period_starts = np.sort(times)[np.arange(1, n_periods) * len(times) // n_periods]
        self.own, self.sizes = self.place(groups, times), (n_folds, n_periods)

    def place(self, groups: Any, times: Any) -> tuple[np.ndarray | None, np.ndarray | None]:
        """Each row's fold, and its period."""
        return (
            None if groups is None else self._fold_of_group.take(groups, mode="wrap"),
            None if times is None else self._period_starts.searchsorted(times, "right"),
        )

    def blinded(
        self, fit: Callable[[np.ndarray], Any], apply: Callable[..., np.ndarray], sample: np.ndarray
    ) -> Callable[..., np.ndarray]:
        """Gives (table, folds, periods) -> `apply(model, rows)`, with for each row the model that
        `fit` makes of the places in `sample` that the row may see."""
        folds, periods = (None if each is None else each[sample] for each in self.own)
        sizes = (1 if each is None else n for each, n in zip(self.own, self.sizes, strict=True))
        models = {}
        for fold, period in np.ndindex(*sizes):
            is_apart, is_earlier = (
                folds is None or folds != fold,
                periods is None or periods < period,
            )
            models[fold, period] = fit(np.flatnonzero(is_apart & is_earlier))

        def features(table: TypedTable, *places: np.ndarray | None) -> np.ndarray:
            folds, periods = (0 if each is None else each for each in places)
            result = np.empty((len(table), apply(models[0, 0], table.take(slice(0))).shape[1]))
            for (fold, period), model in models.items():
                rows = np.flatnonzero((folds == fold) & (periods == period))
                for block in np.split(rows, range(BLOCK_ROWS, len(rows), BLOCK_ROWS)):
                    result[block] = apply(model, table.take(block))
            return result

        return features


class Learnt(NamedTuple):
    """A feature, and if it knows targets, its inputs for rows to train on, without their own."""

    feature: "Feature"
    own: np.ndarray | None = None  # for the rows that it learnt from
    # (table, groups, times) -> those of further rows, whose groups or times it has seen
    further: Callable[[TypedTable, Any, Any], np.ndarray] | None = None


@dataclass(frozen=True)
class Feature:
    """Turns one or two of a table's columns into inputs. A subclass is a kind of feature, and an
    encoder's features of one kind are a *block*."""

    name: ClassVar[str]  # the block's, in the model file too
    reads: ClassVar[str] = "numbers"  # the part of a `TypedTable` that `columns` index
    gives: ClassVar[str] = "numeric"  # or "one_hot", or "ramps", which bypass the network
    knows_targets: ClassVar[bool] = False

    columns: tuple[int, ...]

    @classmethod
    def fit(cls, training: Training) -> Iterable[Learnt]:
        """The block's features."""
        raise NotImplementedError

    @property
    def width(self) -> int:
        """The number of numeric inputs, one-hot columns or ramps."""
        raise NotImplementedError

    @property
    def landmarks(self) -> Sequence[float]:
        """Values that its number took, which an update's rows may lack."""
        return ()

    def transform(self, table: TypedTable) -> np.ndarray:
        """(rows, width), or for one-hot columns the one that is set (rows, 1)."""
        raise NotImplementedError

    def widened(self, training: Training) -> Learnt:
        """For further rows. Old inputs keep their meaning, and any new ones follow them."""
        return Learnt(self)

    def to_stored(self) -> Stored:
        raise NotImplementedError

    @classmethod
    def from_stored(cls, take: Take, index: list[int]) -> Self:
        raise NotImplementedError

    def is_sound(self, schema: Schema) -> bool:
        """Whether a stored feature, whose columns exist and whose values are finite, can run."""
        return True

    def add_to_core(self, core: Any) -> bool:
        """False if the core's encoder lacks this kind, which NumPy then computes."""
        return False

    def to_onnx(self, g: Graph, values: list[str]) -> str:
        """`transform`, given the graph's value for each of the columns that `reads` names."""
        raise NotImplementedError

    @classmethod
    def block_to_onnx(cls, g: Graph, block: Sequence[Self], values: list[str]) -> str:
        """A kind with many features overrides this instead, for a smaller graph."""
        return g("Concat", *(feature.to_onnx(g, values) for feature in block), axis=1)


def are_within(values: Any, low: int, end: int) -> bool:
    values = np.asarray(values)
    return bool(((low <= values) & (values < end)).all())


def scaling_of(own: np.ndarray, least_scale: float) -> np.ndarray:
    """Low, high, centre and scale (4, inputs), for `scaled`."""
    scale = np.where(own.std(0) > least_scale, own.std(0), 1)
    return np.array([own.min(0), own.max(0), own.mean(0), scale])


def scaled(values: np.ndarray, scaling: np.ndarray) -> np.ndarray:
    """To mean 0 and variance 1 on the training rows, and no further out than they go."""
    low, high, centre, scale = scaling
    return ((values.clip(low, high) - centre) / scale).astype(np.float32)


def scaled_in_onnx(g: Graph, values: str, scaling: np.ndarray) -> str:
    low, high, centre, scale = scaling
    return g("Div", g("Sub", g("Min", g("Max", values, low), high), centre), scale)


def joined_scaling(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """The old centre and scale, over both ranges."""
    return np.array([np.minimum(old[0], new[0]), np.maximum(old[1], new[1]), *old[2:]])
