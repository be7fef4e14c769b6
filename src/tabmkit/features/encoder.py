"""An encoder: blocks of features that turn a `TypedTable` into a network's inputs.

`fit_encoder` learns one, `extend_encoder` adds the validation rows for a refit, and
`widen_encoder` prepares a stored one for an update. Nothing else needs to know the kinds.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, groupby, pairwise
from typing import Any, NamedTuple

import numpy as np

from tabmkit.backends.native import core as native
from tabmkit.features.contrasts import Contrast
from tabmkit.features.feature import BLOCK_ROWS, Feature, Learnt, Training, are_within
from tabmkit.features.flags import Flag
from tabmkit.features.levels import Levels
from tabmkit.features.numbers import Curve
from tabmkit.features.ramps import Lines, Ramps
from tabmkit.features.selection import Slot, idle_slots
from tabmkit.features.spikes import Spikes
from tabmkit.features.statistics import Lookup
from tabmkit.features.text import Bag
from tabmkit.features.vectors import Projection
from tabmkit.tables.kinds.base import Graph
from tabmkit.tables.schema import Schema
from tabmkit.tables.typed import TypedTable
from tabmkit.threads import run_all

# In the order of their inputs. Numeric kinds that the core lacks come after those that it has.
BLOCKS: tuple[type[Feature], ...] = (
    Curve,
    Contrast,
    Spikes,
    Lookup,
    Bag,
    Projection,
    Flag,
    Levels,
    Lines,
)
# These leave idle columns out. The others have tests of their own, or were asked for.
SELECTED_BLOCKS = Curve, Lookup, Flag, Levels
# A widening changes the inputs in kind if this share of the rows shows something new.
LEAST_SHARE_CHANGED = 0.005


class Inputs(NamedTuple):
    """What a network reads."""

    numeric: np.ndarray  # float32 (rows, n_numeric)
    categorical: np.ndarray  # int32 (rows, len(cardinalities)); `ABSENT` sets no column


@dataclass(frozen=True)
class Encoder:
    features: tuple[Feature, ...] = ()  # in the order of `BLOCKS`

    def giving(self, what: str) -> list[Any]:
        return [feature for feature in self.features if feature.gives == what]

    @cached_property
    def blocks(self) -> dict[str, list[Any]]:
        """Each block's features, by its name."""
        return {kind.name: [f for f in self.features if type(f) is kind] for kind in BLOCKS}

    @cached_property
    def slices(self) -> list[slice]:
        """Each feature's place among the numeric inputs, the one-hot columns or the ramps."""
        return [
            slice(*ends)
            for _, alike in groupby(self.features, lambda feature: feature.gives)
            for ends in pairwise(accumulate((feature.width for feature in alike), initial=0))
        ]

    @cached_property
    def n_numeric(self) -> int:
        return sum(feature.width for feature in self.giving("numeric"))

    @cached_property
    def cardinalities(self) -> list[int]:
        return [feature.width for feature in self.giving("one_hot")]

    @cached_property
    def ramps(self) -> Ramps:
        """No inputs: they go to the `Head`."""
        return Ramps(self.giving("ramps"))

    @property
    def knows_targets(self) -> bool:
        """Whether some inputs are statistics of the training rows' targets."""
        return any(feature.knows_targets for feature in self.features)

    def sources(self, schema: Schema, what: str) -> list[tuple[int, ...]]:
        """The one or two positions in `schema.columns` that each "numeric" input, "one_hot"
        column or one of the "ramps" comes from."""
        owners = {kind.reads: _owners(schema, kind.reads) for kind in BLOCKS}
        sources = []
        for feature in self.giving(what):
            sources += [tuple(owners[feature.reads][at] for at in feature.columns)] * feature.width
        return sources

    def transform(self, table: TypedTable, given: Mapping[int, np.ndarray] = {}) -> Inputs:
        """On the core, if there is one, and on the caller's threads. `given` holds inputs that
        need no computing, by their numeric feature's position."""
        numeric = np.empty((len(table), self.n_numeric), np.float32)
        categorical = np.empty((len(table), len(self.cardinalities)), np.int32)
        compiled = native.core and NativeEncoder(self)
        computed = self.giving("numeric")
        n_in_core = len(computed) - len(compiled.others) if compiled else 0

        def fill(start: int) -> None:
            part = table.take(rows := slice(start, start + BLOCK_ROWS))
            if compiled:
                numeric[rows, : compiled.n_numeric], categorical[rows] = compiled.in_core(part)
            for at, feature in enumerate(computed):
                if at in given or at >= n_in_core:
                    values = given[at][rows] if at in given else feature.transform(part)
                    numeric[rows, self.slices[at]] = values
            for at, feature in enumerate([] if compiled else self.giving("one_hot")):
                categorical[rows, at : at + 1] = feature.transform(part)

        run_all(fill, range(0, len(table), BLOCK_ROWS), numeric.size)
        return Inputs(numeric, categorical)

    def to_onnx(self, g: Graph, typed: Mapping[str, list[str]], what: str) -> str:
        """The "numeric" inputs (float), the "one_hot" codes (int64) or the "ramps" (double)."""
        blocks = groupby(self.giving(what), lambda feature: type(feature))
        values = [kind.block_to_onnx(g, [*block], typed[kind.reads]) for kind, block in blocks]
        return g("Concat", *values, axis=1)

    def to_stored(self) -> dict[str, np.ndarray]:
        """A few tensors for each block, so that the header does not grow with the columns."""
        tensors = {}
        for kind, block in groupby(self.features, lambda feature: type(feature)):
            index, pieces = zip(*(feature.to_stored() for feature in block), strict=True)
            tensors[f"{kind.name}.index"] = np.array(index, np.int64)
            for name in pieces[0]:
                tensors[f"{kind.name}.{name}"] = np.concatenate([p[name].ravel() for p in pieces])
        return tensors

    @classmethod
    def from_stored(cls, tensors: Mapping[str, np.ndarray]) -> "Encoder":
        return cls(tuple(feature for kind in BLOCKS for feature in _unpack(kind, tensors)))

    def check(self, schema: Schema) -> None:
        """Refuses a stored encoder that would misread the schema's tables."""
        n_slots = {kind.reads: len(_owners(schema, kind.reads)) for kind in BLOCKS}
        for feature in self.features:
            is_inside = are_within(feature.columns, 0, n_slots[feature.reads])
            if not (is_inside and len(feature.columns) in (1, 2) and feature.is_sound(schema)):
                raise ValueError(f"one of the {feature.name} does not fit the rest of the model")


class NativeEncoder:
    """An encoder on the core, to keep for many small tables."""

    def __init__(self, encoder: Encoder) -> None:
        self.compiled = native.core.Encoder()
        # The inputs of the kinds that the core lacks come after all others.
        self.others = [f for f in encoder.giving("numeric") if not f.add_to_core(self.compiled)]
        self.n_numeric = encoder.n_numeric - sum(feature.width for feature in self.others)
        self.n_categorical = sum(f.add_to_core(self.compiled) for f in encoder.giving("one_hot"))

    def in_core(self, table: TypedTable) -> tuple[np.ndarray, np.ndarray]:
        numeric = np.empty((len(table.numbers), self.n_numeric), np.float32)
        categorical = np.empty((len(numeric), self.n_categorical), np.int32)
        self.compiled.transform(table.numbers, table.codes, numeric, categorical)
        return numeric, categorical

    def transform(self, table: TypedTable) -> tuple[np.ndarray, np.ndarray]:
        numeric, categorical = self.in_core(table)
        if self.others:
            numeric = np.hstack([numeric, *(f.transform(table) for f in self.others)], dtype="f4")
        return numeric, categorical


def _owners(schema: Schema, part: str) -> dict[int, int]:
    return {slot: at for at, column in enumerate(schema.columns) for slot in getattr(column, part)}


def _unpack(kind: type[Feature], tensors: Mapping[str, np.ndarray]) -> list[Feature]:
    start = f"{kind.name}."
    left = {name.removeprefix(start): t for name, t in tensors.items() if name.startswith(start)}
    if not all(np.isfinite(tensor).all() for tensor in left.values()):
        raise ValueError(f"the {kind.name} hold values that are not finite")

    def take(name: str, *shape: int) -> np.ndarray:
        size = math.prod(shape)
        if min(shape, default=1) < 1 or size > len(left[name]):
            raise ValueError(f"the index of the {kind.name} does not match their tensors")
        piece, left[name] = left[name][:size], left[name][size:]
        return piece.reshape(shape)

    block = [kind.from_stored(take, row) for row in left.pop("index").tolist()] if left else []
    if any(map(len, left.values())):
        raise ValueError(f"the index of the {kind.name} does not match their tensors")
    return block


@dataclass(frozen=True)
class Fitted:
    """An encoder, and its training rows' inputs, whose statistics leave out their own targets."""

    encoder: Encoder
    inputs: Inputs
    further: "Further"

    @classmethod
    def of(cls, learnt: Iterable[Learnt], training: Training) -> "Fitted":
        learnt = list(learnt)
        encoder = Encoder(tuple(each.feature for each in learnt))
        own = {at: each.own for at, each in enumerate(learnt) if each.own is not None}
        makers = {at: f for at, (_, _, f) in enumerate(learnt) if f and training.others}
        return cls(encoder, encoder.transform(training.table, own), Further(encoder, makers))


@dataclass(frozen=True)
class Further:
    """Gives the inputs of further rows to train on, such as those beyond a streamed sample."""

    encoder: Encoder
    makers: Mapping[int, Any]

    def __call__(self, table: TypedTable, groups: Any = None, times: Any = None) -> Inputs:
        given = {at: make(table, groups, times) for at, make in self.makers.items()}
        return self.encoder.transform(table, given)


def fit_encoder(training: Training) -> Fitted:
    idle = idle_slots(training)
    return Fitted.of((each for kind in BLOCKS for each in _fit(kind, training, idle)), training)


def _fit(kind: type[Feature], training: Training, idle: set[Slot]) -> Iterator[Learnt]:
    for learnt in kind.fit(training):
        if kind not in SELECTED_BLOCKS or (kind.reads, *learnt.feature.columns) not in idle:
            yield learnt


def extend_encoder(encoder: Encoder, every_row: Training, inputs: Inputs) -> Fitted:
    """For a refit, with the same inputs, whose statistics now count the validation rows too.

    If old rows are left out, statistics can only be added to. Then `every_row` begins with the
    rows that `encoder` was fitted on, whose `inputs` are given.
    """

    def recounted(rows: Training) -> Fitted:
        again = (f.widened(rows) if f.knows_targets else Learnt(f) for f in encoder.features)
        return Fitted.of(again, rows)

    if not every_row.left_out:
        return recounted(every_row)
    later = every_row.take(slice(len(inputs.numeric), None))
    if not len(later.table):
        return Fitted(encoder, inputs, Further(encoder, {}))
    more = recounted(replace(later, left_out=1))
    joined = Inputs(*map(np.concatenate, zip(inputs, more.inputs, strict=True)))
    return replace(more, inputs=joined)


@dataclass(frozen=True)
class Widened(Fitted):
    # For each "numeric" input, "one_hot" column and one of the "ramps": its old position, or -1.
    origins: dict[str, np.ndarray]
    # Whether rows show what the old inputs could not: new levels, ranges or features.
    has_changed: bool


def widen_encoder(
    old: Encoder, training: Training, every_row: Training | None = None, *, left_out: float = 0
) -> Widened:
    """For an update. Old inputs keep their meaning, and whatever else a fresh encoder would
    learn from these rows is added.

    Statistics of the target come from `training` alone, and all else from `every_row`, which
    adds the held-out rows. `left_out` is the share of the old model's rows that these lack.
    """
    given: dict[str, Any] = {
        "known": old.features,
        "left_out": left_out,
    }
    training, every_row = replace(training, **given), replace(every_row or training, **given)
    learnt: list[Learnt] = []
    origins: dict[str, list[int]] = {kind.gives: [] for kind in BLOCKS}
    is_changed = np.zeros(len(every_row.table), bool)
    idle = idle_slots(training)
    for kind in BLOCKS:
        rows = training if kind.knows_targets else every_row
        block = []
        for feature, place in zip(old.features, old.slices, strict=True):
            if type(feature) is kind:
                block.append((feature.widened(rows), feature, range(place.start, place.stop)))
        known = {feature.columns for _, feature, _ in block}
        fresh = (new for new in _fit(kind, rows, idle) if new.feature.columns not in known)
        for new, before, kept in [*block, *((new, None, range(0)) for new in fresh)]:
            learnt.append(new)
            origins[kind.gives] += [*kept, *[-1] * (new.feature.width - len(kept))]
            if kind.gives == "one_hot":
                is_changed |= new.feature.transform(every_row.table)[:, 0] >= len(kept)
            else:
                is_changed |= before is None if kind.knows_targets else new.feature is not before
    fitted = Fitted.of(learnt, training)
    return Widened(
        **vars(fitted),
        origins={what: np.array(each, np.intp) for what, each in origins.items()},
        has_changed=bool(is_changed.mean() >= LEAST_SHARE_CHANGED),
    )
