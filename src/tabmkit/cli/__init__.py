"""Thin commands that parse, call and print. Each imports what it needs only when it runs."""

import io
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from tabmkit._version import __version__
from tabmkit.cli import study
from tabmkit.cli.commands import add_command
from tabmkit.cli.deployment import calibrate, choose_threshold, export, prune
from tabmkit.cli.evaluation import drift, evaluate
from tabmkit.cli.explanation import explain
from tabmkit.cli.inspection import inspect
from tabmkit.cli.prediction import predict
from tabmkit.cli.serving import serve
from tabmkit.cli.training import fit, tune

# Without Rich, help starts sooner and nothing that a user typed is read as markup.
app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None)
for command in (
    *(fit, predict, evaluate, explain, inspect, tune),
    *(calibrate, choose_threshold, prune, export, drift, serve),
):
    add_command(app, command)
app.add_typer(study.app, name="study")


def _show_version(is_wanted: bool) -> None:
    if is_wanted:
        print(f"tabmkit {__version__}")
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["-h", "--help"]})
def _tabmkit(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True),
    ] = False,
) -> None:
    """Fast TabM: a raw table in, an accurate and deployable model out."""


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Redirected predictions are UTF-8 like every file written, whatever the locale.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    typer.main.get_command(app).main(arguments, prog_name="tabmkit")
