"""`tabmkit predict`, which loads neither torch, scikit-learn nor pandas."""

import io
import sys
import warnings
from collections.abc import Iterator
from contextlib import closing, nullcontext, redirect_stdout, suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from tabmkit.cli.files import TableFile, check_writable, load_predictor
from tabmkit.cli.options import Data, DayFirst, DecimalMark, Encoding, Model, Threshold
from tabmkit.cli.printing import printable
from tabmkit.cli.summary import labels

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa

    from tabmkit.runtime import Predictor

# A narrow table can have a wide result: a column for each class of each member.
MAX_OUTPUT_CELLS = 1_000_000
MOST_TIMES = 100

OutputTable = Annotated[
    str | None,
    Option(
        "--output",
        "-o",
        metavar="FILE",
        help="A .csv, .tsv, .jsonl, .parquet, .feather or .xlsx file. Without it, CSV goes to "
        "standard output.",
    ),
]
Kept = Annotated[
    list[str] | None,
    Option(metavar="COLUMN", help="Copy a column, such as an identifier. May be repeated."),
]
Interval = Annotated[
    float | None,
    Option(metavar="COVERAGE", help="Regression: add bounds with this coverage, such as 0.9."),
]
Sets = Annotated[
    float | None,
    Option(metavar="COVERAGE", help="Classification: mark the classes that a row might have."),
]
EscapeFormulas = Annotated[
    bool,
    Option(
        "--escape-formulas/--no-escape-formulas",
        help="In CSV and TSV, put ' before text that a spreadsheet would run as a formula.",
    ),
]


def predict(
    model: Model,
    data: Data,
    output: OutputTable = None,
    keep: Kept = None,
    interval: Interval = None,
    sets: Sets = None,
    spread: Annotated[
        bool, Option("--spread", help="Add the members' standard deviation.")
    ] = False,
    members: Annotated[bool, Option("--members", help="Add each member's prediction.")] = False,
    escape_formulas: EscapeFormulas = True,
    encoding: Encoding = None,
    decimal: DecimalMark = None,
    day_first: DayFirst = None,
    threshold: Threshold = None,
    per_class: Annotated[
        bool, Option("--per-class", help="With --sets: give each class that coverage.")
    ] = False,
    strict: Annotated[
        bool, Option("--strict", help="Refuse a category's level that training never saw.")
    ] = False,
    times: Annotated[
        str | None,
        Option(metavar="T,T", help="Survival: add the chance of no event yet at these times."),
    ] = None,
) -> None:
    """Predict every row of a table, in order."""
    from tabmkit.io.files.writing import check_destination

    if output not in (None, "-"):
        check_destination(output)
        check_writable(output, model, *data)
    predictor = load_predictor(model, threshold)
    coverage = checked_coverage(predictor, interval, sets)
    if per_class and sets is None:
        raise ValueError("--per-class is for a classifier's sets. Add --sets, as in --sets 0.9.")
    wanted = (coverage, per_class, spread, members)
    n_outputs = len(_suffixes(predictor)) * (predictor.n_members if members else 1)
    n_outputs += len(times.split(",")) if times else 0
    batches = TableFile(data, encoding, decimal, day_first).batches()
    results = (
        with_kept(batch, keep or [], prediction_columns(predictor, batch, *wanted, strict, times))
        for batch in split_batches(max(32, MAX_OUTPUT_CELLS // n_outputs), batches)
    )
    with closing(batches):
        write_results(results, output, escape_formulas=escape_formulas)


def write_results(
    results: Iterator[dict[str, Any]], output: str | None, *, escape_formulas: bool
) -> None:
    from tabmkit.io.files.writing import write_batches

    escaping = redirect_stdout(_Escaping(sys.stdout)) if sys.stdout.isatty() else nullcontext()
    with escaping:
        write_batches(results, output, escape_formulas=escape_formulas)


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
    predictor: "Predictor",
    batch: "pa.Table | list[dict[str, Any]]",
    coverage: float | None,
    per_class: bool,
    spread: bool,
    members: bool,
    strict: bool,
    times: str | None = None,
) -> dict[str, "np.ndarray"]:
    from tabmkit.objectives.metrics import choose_classes, choose_labels

    suffixes, classes = _suffixes(predictor), predictor.target.classes
    threshold = predictor.decision_threshold
    columns: dict[str, np.ndarray] = {}

    def add(stem: str, values: "np.ndarray", suffixes: list[str] = suffixes) -> None:
        outputs = values.reshape(len(batch), len(suffixes)).T
        columns.update(zip((stem + suffix for suffix in suffixes), outputs, strict=True))

    if predictor.target.n_choices:
        chances = predictor.predict_proba(batch, strict=strict)
        if classes is None:
            add("prediction", choose_labels(chances, threshold))
        else:
            columns["prediction"] = _writable(classes, choose_classes(chances, threshold))
        add("probability", chances)
    else:
        add("prediction", predictor.predict(batch, strict=strict))
    if times is not None:
        texts = [text.strip() for text in times.split(",")]
        if (
            not all(text.replace(".", "", 1).isdecimal() for text in texts)
            or len(texts) > MOST_TIMES
        ):
            raise ValueError(f"Give up to {MOST_TIMES} times, as numbers such as 365,730.")
        curves = predictor.predict_survival(batch, [*map(float, texts)])
        add("survival", curves, [f"_{text}" for text in texts])
    if coverage is not None and classes is None:
        bounds = predictor.predict_interval(batch, coverage)
        for side, stem in enumerate(("lower", "upper")):
            add(stem, bounds[..., side], [""] if predictor.quantiles else suffixes)
    elif coverage is not None:
        add("in_set", predictor.predict_set(batch, coverage, per_class=per_class))
    if coverage is not None and not predictor.is_calibrated:
        warnings.warn(
            "The coverage is approximate. To guarantee it, run tabmkit calibrate on rows that "
            "the model has not seen.",
            stacklevel=1,
        )
    if spread:
        add("spread", predictor.predict_spread(batch))
    if members:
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


def with_kept(batch: "pa.Table", keep: list[str], predictions: dict[str, Any]) -> dict[str, Any]:
    from tabmkit.io.names import find_column

    names = [find_column(name, batch.column_names) for name in keep]
    if clashing := [name for name in names if name in predictions]:
        raise ValueError(f"The result has its own column {clashing[0]!r}. Rename the one to keep.")
    return {name: batch[name] for name in names} | predictions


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
