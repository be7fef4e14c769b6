"""The `tabmkit study` group, and its command `run`."""

from typing import Annotated

from typer import Argument, Option, Typer

from tabmkit.cli.commands import add_command
from tabmkit.cli.printing import counted, show
from tabmkit.cli.study_report import audit, datasets, report, select


def run(
    study: Annotated[str, Argument(metavar="STUDY.toml", help="The datasets and the models.")],
    output: Annotated[
        str, Option("--output", "-o", metavar="DIR", help="The folder that keeps the results.")
    ],
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on the Ray cluster at this HOST:PORT.")
    ] = None,
    workers: Annotated[
        int | None,
        Option(metavar="N", help="How many fits run at once. By default, as many as fit."),
    ] = None,
    retry_failed: Annotated[
        bool, Option("--retry-failed", help="Try the runs again that failed before.")
    ] = False,
) -> None:
    """Train models on datasets, and record their scores.

    Run it again to continue a study that was stopped, or after adding to its file.
    """
    from tabmkit.study import run_study

    results = run_study(study, output, ray=ray, n_workers=workers, retry_failed=retry_failed)
    runs = results[results.ensemble_size == 1]
    failures = runs.status[runs.status != "ok"].value_counts()
    lines = [
        f"{output} holds {counted(len(runs), 'run')} of {counted(runs.model.nunique(), 'model')} "
        f"on {counted(runs.dataset.nunique(), 'dataset')}."
    ]
    if len(failures):
        kinds = ", ".join(f"{count:,} {status}" for status, count in failures.items())
        lines.append(f"Failed: {kinds}. Add --retry-failed to try them again.")
    show(lines)


app = Typer(help="Compare models on many datasets.", no_args_is_help=True, rich_markup_mode=None)
for command in (run, report, select, audit, datasets):
    add_command(app, command)
