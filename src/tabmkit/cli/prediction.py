"""`tabmkit predict`, which loads neither torch, scikit-learn nor pandas."""

import io
import sys
import warnings
from collections.abc import Iterator
from contextlib import closing, nullcontext, redirect_stdout, suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from tabmkit.cli.files import TableFile, check_writable, load_predictor
from tabmkit.cli.options import Model, Threshold
from tabmkit.cli.printing import printable
from tabmkit.cli.summary import labels

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa

    from tabmkit.runtime import Predictor

# A narrow table can have a wide result: a column for each class of each member.
MAX_OUTPUT_CELLS = 1_000_000
MOST_TIMES = 100

Interval = Annotated[
    float | None,
    Option(metavar="COVERAGE", help="Regression: add bounds with this coverage, such as 0.9."),
]
Sets = Annotated[
    float | None,
    Option(metavar="COVERAGE", help="Classification: mark the classes that a row might have."),
]


@dataclass(frozen=True)
class OutputTable:
    """Where the results for the rows go."""

    output: Annotated[
        str | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="A .csv, .tsv, .jsonl, .parquet, .feather or .xlsx file. Without it, CSV goes to "
            "standard output.",
        ),
    ] = None
    keep: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Copy a column, such as an identifier. May be repeated."),
    ] = None
    escape_formulas: Annotated[
        bool,
        Option(help="In CSV and TSV, put ' before text that a spreadsheet would run as a formula."),
    ] = True

    def check(self, *inputs: str | None) -> None:
        from tabmkit.io.files.writing import check_destination

        if self.output is not None and self.output != "-":
            check_destination(self.output)
            check_writable(self.output, *inputs)

    def write(self, results: Iterator[dict[str, Any]]) -> None:
        from tabmkit.io.files.writing import write_batches

        with redirect_stdout(_Escaping(sys.stdout)) if sys.stdout.isatty() else nullcontext():
            write_batches(results, self.output, escape_formulas=self.escape_formulas)


@dataclass(frozen=True)
class Wanted:
    """What a command or a request asks for besides the prediction."""

    interval: Interval = None
    sets: Sets = None
    per_class: Annotated[
        bool, Option("--per-class", help="With --sets: give each class that coverage.")
    ] = False
    spread: Annotated[bool, Option("--spread", help="Add the members' standard deviation.")] = False
    members: Annotated[bool, Option("--members", help="Add each member's prediction.")] = False
    strict: Annotated[
        bool, Option("--strict", help="Refuse a category's level that training never saw.")
    ] = False
    times: Annotated[
        str | None,
        Option(metavar="T,T", help="Survival: add the chance of no event yet at these times."),
    ] = None


def predict(
    model: Model, table: TableFile, to: OutputTable, wanted: Wanted, threshold: Threshold = None
) -> None:
    """Predict every row of a table, in order."""
    to.check(model, *table.source)
    predictor = load_predictor(model, threshold)
    checked_coverage(predictor, wanted.interval, wanted.sets)
    if wanted.per_class and wanted.sets is None:
        raise ValueError("--per-class is for a classifier's sets. Add --sets, as in --sets 0.9.")
    n_outputs = len(_suffixes(predictor)) * (predictor.n_members if wanted.members else 1)
    n_outputs += len(wanted.times.split(",")) if wanted.times else 0
    with closing(table.batches()) as batches:
        parts = split_batches(max(32, MAX_OUTPUT_CELLS // n_outputs), batches)
        to.write(with_kept(p, to.keep, prediction_columns(predictor, p, wanted)) for p in parts)


def checked_coverage(
    predictor: "Predictor", interval: float | None, sets: float | None
) -> float | None:
    given = {"--interval": interval, "--sets": sets}
    own = {"intervals": "--interval", "sets": "--sets"}.get(str(predictor.objective.covers_with))
    for flag in given.keys() - {own}:
        if given[flag] is not None:
            instead = own or "the probabilities that it predicts"
            raise ValueError(f"{flag} is not for a {predictor.target.task} model. Use {instead}.")
    return sets if interval is None else interval


def prediction_columns(
    predictor: "Predictor", batch: "pa.Table | list[dict[str, Any]]", wanted: Wanted
) -> dict[str, "np.ndarray"]:
    from tabmkit.objectives.metrics import choose_classes, choose_labels

    suffixes, classes = _suffixes(predictor), predictor.target.classes
    threshold = predictor.decision_threshold
    coverage = wanted.sets if wanted.interval is None else wanted.interval
    columns: dict[str, np.ndarray] = {}

    def add(stem: str, values: "np.ndarray", suffixes: list[str] = suffixes) -> None:
        outputs = values.reshape(len(batch), len(suffixes)).T
        columns.update(zip((stem + suffix for suffix in suffixes), outputs, strict=True))

    if predictor.target.n_choices:
        chances = predictor.predict_proba(batch, strict=wanted.strict)
        if classes is None:
            add("prediction", choose_labels(chances, threshold))
        else:
            columns["prediction"] = _writable(classes, choose_classes(chances, threshold))
        add("probability", chances)
    else:
        add("prediction", predictor.predict(batch, strict=wanted.strict))
    if wanted.times is not None:
        texts = [text.strip() for text in wanted.times.split(",")]
        are_numbers = all(text.replace(".", "", 1).isdecimal() for text in texts)
        if not are_numbers or len(texts) > MOST_TIMES:
            raise ValueError(f"Give up to {MOST_TIMES} times, as numbers such as 365,730.")
        curves = predictor.predict_survival(batch, [*map(float, texts)])
        add("survival", curves, [f"_{text}" for text in texts])
    if coverage is not None and classes is None:
        bounds = predictor.predict_interval(batch, coverage)
        for side, stem in enumerate(("lower", "upper")):
            add(stem, bounds[..., side], [""] if predictor.quantiles else suffixes)
    elif coverage is not None:
        add("in_set", predictor.predict_set(batch, coverage, per_class=wanted.per_class))
    if coverage is not None and not predictor.is_calibrated:
        warnings.warn(
            "The coverage is approximate. To guarantee it, run tabmkit calibrate on rows that "
            "the model has not seen.",
            stacklevel=1,
        )
    if wanted.spread:
        add("spread", predictor.predict_spread(batch))
    if wanted.members:
        for index, values in enumerate(predictor.predict_members(batch).swapaxes(0, 1)):
            add(f"member_{index + 1}", values)
    return columns


def _writable(classes: "np.ndarray", chosen: "np.ndarray") -> Any:
    """These classes, in a form that every format writes as they were given."""
    if classes.dtype.kind not in "OMm" or all(isinstance(label, str) for label in classes):
        return classes[chosen]
    import numpy as np
    import pyarrow as pa

    from tabmkit.tables.labels import plain_labels

    with suppress(pa.ArrowException, OverflowError):
        typed = pa.array(classes)
        is_exact = classes.dtype != object or [*map(str, typed.to_pylist())] == [*map(str, classes)]
        if is_exact and (pa.types.is_temporal(typed.type) or pa.types.is_decimal(typed.type)):
            return typed.take(chosen)
    return np.array(plain_labels(classes), object)[chosen]


@lru_cache(maxsize=1)  # The server asks at every request.
def _suffixes(predictor: "Predictor") -> list[str]:
    """What tells a model's outputs apart: its classes, quantiles or targets."""
    names = labels(predictor)
    return [""] if predictor.predicts_scalars or len(names) == 1 else [f"_{n}" for n in names]


def with_kept(batch: "pa.Table", keep: list[str] | None, results: dict[str, Any]) -> dict[str, Any]:
    from tabmkit.io.names import find_column

    names = [find_column(name, batch.column_names) for name in keep or []]
    if clashing := [name for name in names if name in results]:
        raise ValueError(f"The result has its own column {clashing[0]!r}. Rename the one to keep.")
    return {name: batch[name] for name in names} | results


def as_records(columns: dict[str, Any]) -> Iterator[dict[str, Any]]:
    lists = [c.tolist() if hasattr(c, "tolist") else c.to_pylist() for c in columns.values()]
    for cells in zip(*lists, strict=True):
        plain = (c if isinstance(c, str | int | float | None) else str(c) for c in cells)
        yield dict(zip(columns, plain, strict=True))


def split_batches(n_rows: int, batches: Iterator["pa.Table"]) -> Iterator["pa.Table"]:
    from tabmkit.io.spelling import ROWS_BEFORE_KEY

    n_before = 0
    for batch in batches:
        for start in range(0, max(batch.num_rows, 1), n_rows):
            offset = {ROWS_BEFORE_KEY.encode(): str(n_before + start)}
            metadata = (batch.schema.metadata or {}) | offset
            yield batch.slice(start, n_rows).replace_schema_metadata(metadata)
        n_before += batch.num_rows


class _Escaping(io.StringIO):
    """Rows for a terminal, which would obey control characters in a label or a kept cell."""

    def __init__(self, terminal: Any) -> None:
        super().__init__()
        self.terminal = terminal

    def write(self, text: str) -> int:
        return self.terminal.write("\n".join(map(printable, text.split("\n"))))
