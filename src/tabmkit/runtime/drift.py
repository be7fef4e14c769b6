"""How new rows differ from a model's `Profile`, and how much that moves its predictions."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from tabmkit.io.names import shown, the_columns
from tabmkit.runtime.model import Model
from tabmkit.tables import UNSEEN, Column, TypedTable
from tabmkit.tables.kinds.category import CategoryColumn
from tabmkit.tables.kinds.number import NumberColumn
from tabmkit.tables.profile import (
    COUNTED_ROWS,
    MISSING,
    N_BINS,
    OTHER,
    PREDICTED_ROWS,
    UNSEEN_LEVEL,
    Profile,
    binned,
    is_sudden,
    moments,
    sampled,
    shares_of,
)

if TYPE_CHECKING:
    import pandas as pd

# A finding must be beyond chance, in standard errors, and large enough to matter.
Z, Z_OF_MEAN = 4.5, 3.5  # Columns are many, and the prediction is one.
LEAST_DISTANCE, LEAST_GAP_CHANGE = 0.05, 0.02  # shares of the rows
LEAST_PREDICTION_SHIFT = 0.1  # in the prediction's standard deviations
# For a warning: the share of cells lost, and how far each moves its prediction, likewise.
LARGE_SHARE, IMPORTANT = 0.2, 0.1
COMPARED_ROWS, N_BARS = 100_000, 8
REPAIRED_CELLS, FEWEST_REPAIRED_ROWS = 100_000, 200

NO_PROFILE = (
    "This model holds no summaries of its training rows, as is so for files of earlier releases. "
    "Give rows to compare with: reference= in Python, or --reference FILE on the command line."
)


@dataclass(frozen=True)
class Comparison:
    """One column of the new rows against training's."""

    column: Column
    centres: np.ndarray
    before: np.ndarray  # each bin's share of the rows
    after: np.ndarray
    n_before: int
    n_after: int

    def has_changed(self, at: int, least: float) -> bool:
        before, after = self.before[at], self.after[at]
        variance = max(before * (1 - before), after * (1 - after))
        error = np.sqrt(variance * (1 / self.n_before + 1 / self.n_after))
        return abs(after - before) > max(least, Z * error)

    def distance(self) -> tuple[float, float]:
        """Of the cells that are present, and the most that chance explains: Kolmogorov's for
        numbers, and the total variation for levels, with the rare and unseen ones pooled."""
        before, after = self._present(self.before), self._present(self.after)
        if not (before.any() and after.any()):
            return 0.0, np.inf
        sizes = (
            self.n_before * self.before[:MISSING].sum(),
            self.n_after * self.after[:MISSING].sum(),
        )
        error = np.sqrt(1 / sizes[0] + 1 / sizes[1]) / 2
        if isinstance(self.column, CategoryColumn):
            usual = np.sqrt(2 / np.pi * before * (1 - before)).sum()
            return np.abs(after - before).sum() / 2, (usual + Z) * error
        return np.abs((after - before).cumsum()).max(), Z * error

    def findings(self, table: TypedTable) -> Iterator[str]:
        column, before, after = self.column, self.before, self.after
        if self.has_changed(MISSING, LEAST_GAP_CHANGE):
            yield f"{after[MISSING]:.0%} missing ({before[MISSING]:.0%} in training)"
        is_new = after[UNSEEN_LEVEL] > before[UNSEEN_LEVEL]
        if is_new and self.has_changed(UNSEEN_LEVEL, LEAST_GAP_CHANGE):
            # Where training had no gaps, a gap is one more unseen level.
            what = "unseen" if column.missing_share else "unseen or missing"
            yield f"{after[UNSEEN_LEVEL]:.0%} {what} ({before[UNSEEN_LEVEL]:.0%} expected)"
        distance, by_chance = self.distance()
        if by_chance == np.inf or np.isnan(self.centres[0]):
            return
        before, after = self._present(before), self._present(after)
        is_level = isinstance(column, CategoryColumn)
        cells = table.codes[:, column.codes[0]] if is_level else table.numbers[:, column.numbers[0]]
        cells = cells[~column.is_missing(table)]
        rarity = (1 - before[:N_BINS].max()) / (1 / len(cells) + 1 / self.n_before)
        if cells.min() == cells.max() and rarity > Z**2 and not after[OTHER]:
            yield f"constant at {self.name_of(cells[0])}"
        elif distance > max(LEAST_DISTANCE, by_chance):
            if not is_level:
                before, after = before.cumsum(), after.cumsum()
            at = int(np.abs(before - after)[:N_BINS].argmax())
            what = self.name_of(self.centres[at : at + 2 - is_level].mean())
            what = f"are {what}" if is_level else f"below {what}"
            yield f"{after[at]:.0%} {what} ({before[at]:.0%} in training)"

    def bars(self) -> list[tuple[Any, ...]]:
        """A few labelled shares of the rows, in training and now."""
        shares, n = np.column_stack([self.before, self.after]), np.isfinite(self.centres).sum()
        if isinstance(self.column, CategoryColumn):
            named = np.argsort(-shares[:n].max(axis=1), kind="stable")[:N_BARS]
            bars = [(self.name_of(self.centres[at]), *shares[at]) for at in named]
            bars.append(("others", *np.delete(shares[:UNSEEN_LEVEL], named, axis=0).sum(axis=0)))
        else:
            cuts = np.unique(np.linspace(0, n, N_BARS + 1)[1:-1].astype(int).clip(1, n - 1))[
                : max(n - 1, 0)
            ]
            limits = [self.name_of(self.centres[at - 1 : at + 1].mean()) for at in cuts]
            names = [f"below {each}" for each in limits[:1]] + [
                f"{a} to {b}" for a, b in pairwise(limits)
            ]
            names.append(f"above {limits[-1]}" if limits else "present")
            parts = np.split(shares[:UNSEEN_LEVEL], cuts)
            bars = [(name, *part.sum(axis=0)) for name, part in zip(names, parts, strict=True)]
        bars += [("unseen", *shares[UNSEEN_LEVEL]), ("missing", *shares[MISSING])]
        return [bar for bar in bars if any(bar[1:])]

    def name_of(self, value: float) -> str:
        if isinstance(self.column, CategoryColumn):
            return shown(self.column.levels[int(value)])
        assert isinstance(self.column, NumberColumn)
        number = value + self.column.offset
        return f"{number:,.0f}" if 1000 <= abs(number) < 1e12 else f"{number:.4g}"

    def effect(self, model: Model, table: TypedTable, y_pred: np.ndarray) -> float:
        """How far a prediction moves, on average, when as few cells as possible are changed to
        give the column training's shares. NaN if the rows offer nothing to change them to."""
        column, rng = self.column, np.random.default_rng(0)
        bins = binned(column, self.centres, table)
        after, donors = shares_of(bins), np.flatnonzero(bins == OTHER)
        lacking = (self.before - after).clip(min=0)
        lacking[OTHER] *= len(donors) > 0
        is_spare = rng.random(len(bins)) * after[bins] > self.before[bins]
        if not (is_spare.any() and lacking.any()):
            return np.nan if is_spare.mean() > LEAST_DISTANCE else 0.0
        moved = np.where(
            is_spare, rng.choice(len(after), len(bins), p=lacking / lacking.sum()), bins
        )
        if isinstance(column, NumberColumn):  # Numbers keep their order.
            kept = rng.permutation(np.flatnonzero((bins != MISSING) & (moved != MISSING)))
            order = np.argsort(table.numbers[kept, column.numbers[0]], kind="stable")
            moved[kept[order]] = np.sort(moved[kept])
        rows = np.flatnonzero(moved != bins)
        repaired = table.take(rows)
        self._fill(
            repaired, moved[rows], table.take(rng.choice(donors if len(donors) else 1, len(rows)))
        )
        moves = np.abs(model.explained_output(repaired) - y_pred[rows])
        return float(moves.mean(axis=1).sum() / len(table))

    def _fill(self, table: TypedTable, bins: np.ndarray, donors: TypedTable) -> None:
        column, values = self.column, np.append(self.centres, [np.nan] * 3)[bins]
        if isinstance(column, CategoryColumn):
            gap = column.index.code_of.get("", UNSEEN)
            codes = np.where(bins == MISSING, gap, np.nan_to_num(values, nan=UNSEEN)).astype(int)
            table.codes[:, column.codes] = np.transpose(column.all_codes(codes))
        table.numbers[:, column.numbers] = values[:, None]
        if table.texts is not None:
            table.texts[:, column.texts] = b""
        for name, cells in vars(table).items():
            if cells is not None:
                places = np.ix_(bins == OTHER, getattr(column, name))
                cells[places] = getattr(donors, name)[places]

    @staticmethod
    def _present(shares: np.ndarray) -> np.ndarray:
        pooled = np.append(shares[:OTHER], shares[OTHER] + shares[UNSEEN_LEVEL])
        return pooled / (pooled.sum() or 1)


def compare(model: Model, profile: Profile, table: TypedTable) -> Iterator[Comparison]:
    sizes = min(profile.n_rows, COUNTED_ROWS), len(table)
    for column, centres, shares in zip(
        model.schema.used, profile.centres, profile.shares, strict=True
    ):
        yield Comparison(column, centres, shares, shares_of(binned(column, centres, table)), *sizes)


def drift_frame(model: Model, profile: Profile, table: TypedTable) -> "pd.DataFrame":
    import pandas as pd

    if not len(table):
        raise ValueError("The table has no rows. Give new rows to compare with training's.")
    table = sampled(table, COMPARED_ROWS)
    n_repaired = max(REPAIRED_CELLS // (len(model.schema.used) or 1), FEWEST_REPAIRED_ROWS)
    rows = sampled(table, min(n_repaired, 2 * PREDICTED_ROWS))
    y_pred, records = model.explained_output(rows), {}
    for each in compare(model, profile, table):
        findings = "; ".join(each.findings(table))
        measures = each.effect(model, rows, y_pred), each.distance()[0], *each.after[:OTHER:-1]
        records[each.column.name] = bool(findings), findings, *measures
    names = ["drifted", "finding", "effect", "distance", "missing", "unseen"]
    frame = pd.DataFrame([*records.values()], pd.Index([*records], name="column"), names)
    frame = frame.astype({"drifted": bool})
    frame = frame.sort_values(["drifted", "effect"], ascending=False, na_position="first")
    frame.attrs["prediction"] = _prediction_shift(model, profile, y_pred)
    return frame


def _prediction_shift(model: Model, profile: Profile, y_pred: np.ndarray) -> dict[str, Any]:
    """Of the second of two classes, a survival model's risk, or the output that has moved most."""
    (before, deviation), (after, spread), target = profile.prediction, moments(y_pred), model.target
    shifts = np.abs(after - before) / np.maximum(deviation, spread).clip(
        min=1e-9 * (1 + abs(before))
    )
    by_chance = Z_OF_MEAN * np.sqrt(1 / min(profile.n_rows, PREDICTED_ROWS) + 1 / len(y_pred))
    at = 1 if target.n_classes == 2 else 0 if target.knots else int(shifts.argmax())
    return {
        "output": str(model.output_names[at]),
        "drifted": bool(shifts[at] > max(LEAST_PREDICTION_SHIFT, by_chance)),
        "mean": float(after[at]),
        "mean_in_training": float(before[at]),
    }


def warn_of_lost_cells(model: Model, table: TypedTable) -> None:
    """Where a large share of an important column is unseen or newly missing. Reading has already
    warned of any column in which most cells are."""
    if (profile := model.profile) is None:
        return
    rows, names = table.take(slice(None, None, 1 + len(table) // PREDICTED_ROWS)), []
    is_unseen, expected = (rows.codes == UNSEEN).mean(axis=0), profile.shares[:, UNSEEN_LEVEL:]
    for at, (column, usual) in enumerate(zip(model.schema.used, expected.tolist(), strict=True)):
        unseen = is_unseen[column.codes[0]] if column.codes else 0
        missing = np.count_nonzero(column.is_missing(rows)) / len(rows)
        lost = max(unseen - usual[0], missing - usual[1])
        if lost < LARGE_SHARE or is_sudden(unseen, usual[0]) or is_sudden(missing, usual[1]):
            continue
        centres, sizes = profile.centres[at], (min(profile.n_rows, COUNTED_ROWS), len(rows))
        after = shares_of(binned(column, centres, rows))
        each = Comparison(column, centres, profile.shares[at], after, *sizes)
        if any(each.has_changed(gap, LARGE_SHARE) for gap in (UNSEEN_LEVEL, MISSING)):
            few = sampled(rows, FEWEST_REPAIRED_ROWS)
            effect = each.effect(model, few, model.explained_output(few))
            if effect > IMPORTANT * lost * profile.prediction[1].mean():
                names.append(column.name)
    if names:
        warnings.warn(
            f"Many values in {the_columns(names)} are unseen or missing, unlike in training, and "
            "that moves the predictions. The model's drift, or tabmkit drift, tells more.",
            stacklevel=6,
        )
