"""`tabmkit fit` and `tabmkit tune`."""

from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from tabmkit.cli.errors import INTERRUPTED
from tabmkit.cli.files import TableFile, check_not_table, check_writable
from tabmkit.cli.options import Data, DayFirst, DecimalMark, Encoding, NewModel
from tabmkit.cli.printing import show, tell
from tabmkit.cli.settings import parse_settings
from tabmkit.cli.summary import summary

if TYPE_CHECKING:
    import pandas as pd

    from tabmkit.estimators import TabMClassifier, TabMRegressor

    Estimator = TabMClassifier | TabMRegressor


class Task(StrEnum):
    classification = "classification"
    regression = "regression"


Targets = Annotated[
    list[str],
    Option(metavar="COLUMN", help="The column to predict. Repeat it for several numeric ones."),
]
Preset = Annotated[str, Option(metavar="NAME", help="default, fast, best or paper.")]
GivenTask = Annotated[Task | None, Option(help="Otherwise inferred from the target's values.")]
Dropped = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="A column to leave out. May be repeated.")
]
TimeColumn = Annotated[
    str | None,
    Option(metavar="COLUMN", help="Validate on the latest rows. The column stays a feature."),
]
GroupColumn = Annotated[
    str | None,
    Option(metavar="COLUMN", help="Validate on whole groups. The column is not a feature."),
]
TimeLimit = Annotated[
    float | None, Option(metavar="SECONDS", help="Stop by then, with the best model so far.")
]
Seed = Annotated[int, Option(metavar="N", min=0, max=2**32 - 1, help="One seed gives one model.")]
Settings = Annotated[
    list[str] | None,
    Option(
        "--set", metavar="NAME=VALUE", help="An estimator's argument, as in k=8. May be repeated."
    ),
]


def fit(
    data: Data,
    target: Targets,
    output: NewModel,
    preset: Preset = "default",
    task: GivenTask = None,
    drop: Dropped = None,
    time_column: TimeColumn = None,
    group_column: GroupColumn = None,
    time_limit: TimeLimit = None,
    seed: Seed = 0,
    settings: Settings = None,
    encoding: Encoding = None,
    decimal: DecimalMark = None,
    day_first: DayFirst = None,
) -> None:
    """Train a model on a table.

    Ctrl-C stops training and keeps the best model so far.
    """
    roles = Roles(target, drop or [], time_column, group_column)
    X, y, split = _read(TableFile(data, encoding, decimal, day_first), roles, output)
    model = _estimator(y, task, settings, preset=preset, random_state=seed, time_limit=time_limit)
    try:
        model.fit(X, y, **split)
    except KeyboardInterrupt:
        if not hasattr(model, "predictor_"):
            tell("Interrupted before the first epoch ended, so there is no model to keep.")
            raise Exit(INTERRUPTED) from None
    _finish(model, output, task)


def tune(
    data: Data,
    target: Targets,
    output: NewModel,
    trials: Annotated[
        int | None, Option(metavar="N", min=1, help="How many settings to try.")
    ] = None,
    checkpoint_dir: Annotated[
        str | None,
        Option(metavar="FOLDER", help="Keep the trials here, so that the same command resumes."),
    ] = None,
    preset: Preset = "default",
    task: GivenTask = None,
    drop: Dropped = None,
    time_column: TimeColumn = None,
    group_column: GroupColumn = None,
    time_limit: TimeLimit = None,
    seed: Seed = 0,
    settings: Settings = None,
    encoding: Encoding = None,
    decimal: DecimalMark = None,
    day_first: DayFirst = None,
) -> None:
    """Search for good settings and keep the best model.

    Settings given with --set stay fixed. Ctrl-C ends the search and keeps the best model so far.
    """
    import tabmkit

    roles = Roles(target, drop or [], time_column, group_column)
    X, y, split = _read(TableFile(data, encoding, decimal, day_first), roles, output)
    model = _estimator(y, task, settings, preset=preset, random_state=seed)
    model = tabmkit.tune(
        model, X, y, n_trials=trials, time_limit=time_limit, checkpoint_dir=checkpoint_dir, **split
    )
    _finish(model, output, task)


@dataclass(frozen=True)
class Roles:
    """The columns that the user has named, as typed."""

    targets: list[str]
    dropped: list[str]
    time: str | None
    group: str | None

    def apply(self, frame: "pd.DataFrame") -> tuple["pd.DataFrame", Any, dict[str, Any]]:
        """X, y, and the arguments of `fit` that choose the validation rows."""
        from tabmkit.tables import find_column

        def found(*names: str | None) -> list[str]:
            columns = (find_column(name, frame.columns) for name in names if name is not None)
            return list(dict.fromkeys(columns))

        targets, dropped = found(*self.targets), found(*self.dropped)
        time, group = found(self.time), found(self.group)
        for flag, names in (
            ("--drop", dropped),
            ("--time-column", time),
            ("--group-column", group),
        ):
            if both := [name for name in names if name in targets]:
                raise ValueError(f"Column {both[0]!r} is the target. Remove it from {flag}.")
        X = frame.drop(columns=targets + dropped + group)
        if X.columns.empty:
            raise ValueError("No column is left to predict from. Keep one besides the target.")
        split = {
            key: frame[names[0]] for key, names in (("times", time), ("groups", group)) if names
        }
        return X, frame[targets if len(targets) > 1 else targets[0]], split


def _read(file: TableFile, roles: Roles, output: str) -> tuple["pd.DataFrame", Any, dict[str, Any]]:
    if roles.time is not None and roles.group is not None:
        raise ValueError("Validation goes by --time-column or by --group-column. Give only one.")
    check_writable(output, file.source)
    check_not_table(output, ".tabm")
    frame = file.frame()
    if not len(frame):
        raise ValueError("The table has a header but no rows. Give one with rows to train on.")
    return roles.apply(frame)


def _estimator(y: Any, task: Task | None, settings: list[str] | None, **given: Any) -> "Estimator":
    from tabmkit.estimators import TabMClassifier, TabMRegressor
    from tabmkit.estimators.constraints import CONSTRAINTS
    from tabmkit.tables import infer_task

    is_classes = (task or infer_task(y)) == Task.classification
    model = (TabMClassifier if is_classes else TabMRegressor)(verbose=1, **given)
    return model.set_params(**parse_settings(settings or [], CONSTRAINTS))


def _finish(model: "Estimator", output: str, task: Task | None) -> None:
    model.save(output)
    show([*summary(model.predictor_, is_task_inferred=task is None), "", f"Saved {output}"])
    if model.fit_report_["stopped_by"] == "interrupt":
        tell(f"Interrupted: {output} holds the best model so far.")
        raise Exit(INTERRUPTED)
