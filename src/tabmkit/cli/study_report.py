"""`tabmkit study report`, `select`, `audit` and `datasets`."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from tabmkit.cli.files import check_output
from tabmkit.cli.options import AsJson, DecimalMark, Encoding
from tabmkit.cli.printing import aligned, counted, show, show_json, tell


@dataclass(frozen=True)
class Results:
    """The runs to compare, under the names that `make_report` and `select_datasets` take."""

    results: Annotated[
        str,
        Argument(
            metavar="DIR_OR_RESULTS",
            help="A study's folder, a table of results, or example:tabm for the TabM paper's.",
        ),
    ]
    models: Annotated[
        list[str] | None,
        Option("--model", metavar="NAME", help="Compare only these models. Repeatable."),
    ] = None
    missing: Annotated[
        str,
        Option(
            metavar="RULE",
            help="Where a model has no score: last, not-run, drop-datasets or drop-models.",
        ),
    ] = "last"
    ensemble_size: Annotated[
        int | None, Option(metavar="N", help="Compare ensembles of N instead of single models.")
    ] = None
    random_state: Annotated[
        int, Option("--seed", metavar="N", min=0, help="The seed of the resamples.")
    ] = 0
    encoding: Encoding = None
    decimal: DecimalMark = None


def report(
    given: Results,
    output: Annotated[
        str | None, Option("--output", "-o", metavar="FILE.html", help="The page to write.")
    ] = None,
    json: Annotated[
        str | None, Option("--json", metavar="FILE", help="Write the main figures as JSON.")
    ] = None,
    files: Annotated[
        str | None,
        Option(metavar="DIR", help="Write the figures as SVG, and the tables as CSV and LaTeX."),
    ] = None,
    datasets: Annotated[
        str | None, Option(metavar="TABLE", help="A table that describes the datasets.")
    ] = None,
    methods: Annotated[
        str | None,
        Option(metavar="FILE", help="Write a methods section: LaTeX for FILE.tex, else text."),
    ] = None,
    baseline: Annotated[
        str | None, Option(metavar="NAME", help="Measure gains from this model.")
    ] = None,
    anchor: Annotated[
        str | None, Option(metavar="NAME", help="The model whose Elo rating is 1000.")
    ] = None,
    search_time: Annotated[
        float, Option(metavar="SECONDS", help="Time for proving each model's largest subset.")
    ] = 12.0,
    metric: Annotated[
        list[str] | None, Option(metavar="NAME", help="Compare by this metric. One for each task.")
    ] = None,
) -> None:
    """Say which model is best, and how far that depends on the datasets."""
    from tabmkit.study import make_report

    outputs = {".html": output, ".json": json, ".txt": methods}
    _check_outputs(outputs, files, [given.results, datasets])
    options: dict[str, Any] = {"baseline": baseline, "anchor": anchor, "search_time": search_time}
    made = make_report(**vars(given) | options, datasets=datasets, metrics=metric or ())
    for note in made.notes:
        tell(f"Note: {note}")
    writers = made.write_html, made.write_json, made.write_methods, made.write_files
    for path, write in zip((output, json, methods, files), writers, strict=True):
        if path is not None:
            write(path)
    figures = made.to_dict()
    formats = {"mean_rank": ".3f", "elo": ".0f", "median_gain": "+.2f"}
    rows = [
        [name, *(_cell(figures[key].get(name), formats[key]) for key in formats)]
        for name in figures["mean_rank"] | figures["elo"]
    ]
    show([*made.conclusion, ""])
    show(aligned([("model", "mean rank", "Elo", f"% gain over {figures['baseline']}"), *rows]))


def _cell(value: float | None, number_format: str) -> str:
    return "" if value is None else format(value, number_format)


def _check_outputs(
    by_suffix: dict[str, str | None], folder: str | None, inputs: list[str | None]
) -> None:
    for suffix, name in by_suffix.items():
        check_output(name, suffix, *inputs)
    paths = [Path(name).expanduser().resolve() for name in by_suffix.values() if name]
    if len(set(paths)) < len(paths):
        raise ValueError("Two of the outputs would be the same file. Give them different names.")
    for source in filter(None, inputs if folder is not None else []):
        # The tables have everyday names, such as scores.csv and datasets.csv.
        path = Path(source).expanduser().resolve()
        if path.exists() and Path(folder or "").expanduser().resolve() in (path, path.parent):
            raise ValueError(f"--files could overwrite {source}. Give it a separate folder.")


def select(
    given: Results,
    n_datasets: Annotated[
        int | None, Option("--n-datasets", "-n", metavar="N", help="The budget, in datasets.")
    ] = None,
    seconds: Annotated[
        float | None,
        Option(metavar="S", help="The budget, in seconds to fit each timed model once."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Propose the datasets that best keep the ranking, within a budget."""
    from tabmkit.study import select_datasets

    proposal = select_datasets(**vars(given), n_datasets=n_datasets, seconds=seconds)
    if as_json:
        show_json(proposal)
        return
    for note in proposal["notes"]:
        tell(f"Note: {note}")
    rows = [(name, f"{a:.3f}", f"{b:.3f}") for name, (a, b) in proposal["mean_rank"].items()]
    show([*proposal["conclusion"], "", *proposal["datasets"], ""])
    show(aligned([("model", "mean rank on all", "on these"), *rows]))


def audit(
    suite: Annotated[
        list[str],
        Argument(
            metavar="SUITE",
            help="A study file, a shipped suite's name, OpenML dataset ids, or a file of them.",
        ),
    ],
    as_json: AsJson = False,
    encoding: Encoding = None,
    decimal: DecimalMark = None,
) -> None:
    """Check a choice of datasets: its size, its age, and retired or repeated ones."""
    from tabmkit.study import audit_suite

    found = audit_suite(suite[0] if len(suite) == 1 else suite, encoding=encoding, decimal=decimal)
    if as_json:
        show_json(found)
    else:
        show(_audit_lines(found))


def _audit_lines(found: dict[str, Any]) -> Iterator[str]:
    from tabmkit.study.audit import describe_age
    from tabmkit.study.datasets.catalogue import compare_size

    yield f"Size: {counted(found['n_datasets'], 'dataset')}. {compare_size(found['n_datasets'])}"
    yield f"Age: {describe_age(found)}"
    by_category: dict[str, list[str]] = {}
    for name, category in found["categories"].items():
        by_category.setdefault(category, []).append(name)
    lists = {
        "Retired": [f"{name}: {why}" for name, why in found["retired"].items()],
        "Image-derived": [f"{name}: {kind}" for name, kind in found["image_derived"].items()],
        "Versions of one another (model-labelled)": list(map(", ".join, found["versions"])),
        "Categories": [
            f"{kind}: {', '.join(names)}" for kind, names in sorted(by_category.items())
        ],
        "Not in the catalogue, so not checked": found["unchecked"],
    }
    for title, lines in lists.items():
        yield ""
        yield f"{title}:{'' if lines else ' none'}"
        yield from (f"  {line}" for line in lines)


def datasets(
    words: Annotated[
        list[str] | None,
        Argument(metavar="[WORD]...", help="An id, part of a name or paper, retired, or image."),
    ] = None,
    suite: Annotated[str, Option(metavar="NAME", help="Search only this suite.")] = "kohli",
    suites: Annotated[bool, Option("--suites", help="List the suites instead.")] = False,
    as_json: AsJson = False,
) -> None:
    """Search the catalogue of 187 datasets, or list its suites."""
    from tabmkit.study.datasets.catalogue import list_suites, search_catalogue

    query = " ".join(words or [])
    table = list_suites(query) if suites else search_catalogue(query, suite=suite)
    table = table.astype(object).where(table.notna(), None)
    if as_json:
        show_json({"suites" if suites else "datasets": table.to_dict("records")})
        return
    if not suites:
        table = table.drop(columns=["openml_task_id", "task_link", "papers", "in_cc18", "in_amlb"])
    cells = (["" if cell is None else str(cell) for cell in row] for row in table.to_numpy())
    show(aligned([list(table.columns), *cells]))
