"""The `tabmkit study` group."""

import typer

from tabmkit.cli import study_report, study_run
from tabmkit.cli.errors import explained

app = typer.Typer(
    help="Compare models on many datasets.", no_args_is_help=True, rich_markup_mode=None
)
for command in (*study_run.COMMANDS, *study_report.COMMANDS):
    app.command()(explained()(command))
