"""`tabmkit fit` and `tabmkit tune`."""

import gc
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from tabmkit.cli.errors import INTERRUPTED, describe
from tabmkit.cli.files import TableFile, check_not_table, check_writable
from tabmkit.cli.options import Data, DayFirst, DecimalMark, Encoding, NewModel, Threshold
from tabmkit.cli.printing import show, tell
from tabmkit.cli.settings import parse_settings
from tabmkit.cli.signals import uninterrupted
from tabmkit.cli.summary import summary
from tabmkit.cli.updating import refuse_with_from, updated

if TYPE_CHECKING:
    from tabmkit.estimators.tabm import Estimator
    from tabmkit.tables.labelled import Labelled, Roles


class Task(StrEnum):
    classification = "classification"
    regression = "regression"
    survival = "survival"


Targets = Annotated[
    list[str],
    Option(
        metavar="COLUMN", help="The column to predict. Repeat it for several numbers or labels."
    ),
]
Event = Annotated[
    str | None,
    Option(metavar="COLUMN", help="The target is a time, and this says if the event came then."),
]
Preset = Annotated[str, Option(metavar="NAME", help="default, fast, best or paper.")]
TaskOption = Annotated[Task | None, Option(help="Otherwise inferred from the target's values.")]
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
WeightColumn = Annotated[
    str | None, Option(metavar="COLUMN", help="Each row's weight. The column is not a feature.")
]
Validation = Annotated[
    str | None,
    Option(metavar="FILE", help="Validate on these labelled rows, and train on all of DATA."),
]
TimeLimit = Annotated[
    float | None, Option(metavar="SECONDS", help="Stop by then, with the best model so far.")
]
Stream = Annotated[
    bool | None,
    Option(
        "--stream/--no-stream",
        help="Keep the rows on disk. Otherwise only a table that would not fit is streamed.",
    ),
]
CheckpointDir = Annotated[
    str | None,
    Option(metavar="FOLDER", help="Keep the progress here, so that the same command resumes."),
]
Ray = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="Spread bags, candidates or trials over this Ray cluster."),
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
    task: TaskOption = None,
    drop: Dropped = None,
    time_column: TimeColumn = None,
    group_column: GroupColumn = None,
    time_limit: TimeLimit = None,
    seed: Seed = 0,
    settings: Settings = None,
    stream: Stream = None,
    checkpoint_dir: CheckpointDir = None,
    ray: Ray = None,
    encoding: Encoding = None,
    decimal: DecimalMark = None,
    day_first: DayFirst = None,
    threshold: Threshold = None,
    weight_column: WeightColumn = None,
    validation: Validation = None,
    event: Event = None,
    source: Annotated[
        str | None,
        Option("--from", metavar="MODEL", help="Train a copy of this model further."),
    ] = None,
) -> None:
    """Train a model on a table.

    Ctrl-C stops training and keeps the best model so far.
    """
    from tabmkit.tables.labelled import Roles
    from tabmkit.training.budget import Budget

    target = target if event is None else [*target, event]
    roles = Roles.of(target, drop or [], time_column, group_column, weight_column)
    if source is not None:
        flags = {"--preset": preset != "default", "--task": task, "--stream": stream}
        refuse_with_from(flags | {"--checkpoint-dir": checkpoint_dir, "--ray": ray})
        given = TableFile(data, encoding, decimal, day_first), roles, validation, output, settings
        newer = updated(source, *given, threshold, stream, time_limit=time_limit, random_state=seed)
        _finish(newer, output, Task(newer._task), None)
        return
    task = _implied_task(task, event, settings)
    rows = _read(
        TableFile(data, encoding, decimal, day_first),
        roles,
        task,
        stream,
        output,
        settings,
        validation,
    )
    _check_threshold(threshold, rows)
    params = {"time_limit": time_limit, "checkpoint_dir": checkpoint_dir, "ray_address": ray}
    model = _estimator(rows, settings, preset=preset, random_state=seed, **params)
    try:
        model._fit_labelled(rows, Budget.start())
    except KeyboardInterrupt:
        if not hasattr(model, "predictor_"):
            tell("Interrupted before the first epoch ended, so there is no model to keep.")
            raise Exit(INTERRUPTED) from None
    _finish(model, output, task, threshold)


def tune(
    data: Data,
    target: Targets,
    output: NewModel,
    trials: Annotated[
        int | None, Option(metavar="N", min=1, help="How many settings to try.")
    ] = None,
    preset: Preset = "default",
    task: TaskOption = None,
    drop: Dropped = None,
    time_column: TimeColumn = None,
    group_column: GroupColumn = None,
    time_limit: TimeLimit = None,
    seed: Seed = 0,
    settings: Settings = None,
    stream: Stream = None,
    checkpoint_dir: CheckpointDir = None,
    ray: Ray = None,
    encoding: Encoding = None,
    decimal: DecimalMark = None,
    day_first: DayFirst = None,
    threshold: Threshold = None,
    weight_column: WeightColumn = None,
    validation: Validation = None,
    event: Event = None,
) -> None:
    """Search for good settings and keep the best model.

    Settings given with --set stay fixed. Ctrl-C ends the search and keeps the best model so far.
    """
    from tabmkit.tables.labelled import Roles

    target = target if event is None else [*target, event]
    roles = Roles.of(target, drop or [], time_column, group_column, weight_column)
    task = _implied_task(task, event, settings)
    rows = _read(
        TableFile(data, encoding, decimal, day_first),
        roles,
        task,
        stream,
        output,
        settings,
        validation,
    )
    _check_threshold(threshold, rows)
    model = _estimator(rows, settings, preset=preset, random_state=seed, ray_address=ray)

    from tabmkit.estimators.tuning import run_search

    with rows.cells_located():
        model = run_search(model, rows.X, rows.y, rows.given, trials, time_limit, checkpoint_dir)
    _finish(model, output, task, threshold)


def _implied_task(task: Task | None, event: str | None, settings: list[str] | None) -> Task | None:
    """Counts such as 0, 1 and 2 look like classes, unless the loss is a regressor's."""
    from tabmkit.objectives.objective import OBJECTIVES

    if event is not None and task not in (None, Task.survival):
        raise ValueError(f"--event is for a time to an event, not for {task}. Leave out --task.")
    if task or event is not None:
        return task or Task.survival
    pairs = ([part.strip(" '\"") for part in each.partition("=")] for each in settings or [])
    loss = {name.lower(): text for name, _, text in pairs}.get("loss", "")
    objective = OBJECTIVES.get(loss.partition(":")[0])
    return None if objective is None else Task(objective.task)


def _read(
    table: TableFile,
    roles: "Roles",
    task: Task | None,
    stream: bool | None,
    output: str,
    settings: list[str] | None,
    validation: str | None,
) -> "Labelled":
    from tabmkit.tables.labelled import read_labelled

    files = table.files()
    check_writable(output, *files.sources, validation)
    check_not_table(output, ".tabm")
    # The other settings wait for the estimator, whose import is slow.
    name = "categorical_features"
    found = [
        text for text in settings or [] if text.strip().lower().replace("-", "_").startswith(name)
    ]
    declared = parse_settings(found, {name: []}).get(name)
    rows = read_labelled(files, roles, task and task.value, stream, declared)
    return rows.with_validation(validation, roles)


def _check_threshold(threshold: float | None, rows: "Labelled") -> None:
    """Before training, so that a mistake costs no model."""
    from tabmkit.runtime.decisions import checked_threshold
    from tabmkit.tables.target import classifier_task, infer_target

    if threshold is not None:
        with rows.cells_located():
            task = classifier_task(rows.y) if rows.task == Task.classification else rows.task
            checked_threshold(threshold, infer_target(rows.y, task)[0])


def _estimator(rows: "Labelled", settings: list[str] | None, **params: Any) -> "Estimator":
    with _without_collection():
        from tabmkit.estimators.constraints import CONSTRAINTS
        from tabmkit.estimators.tabm import estimator_for

    model = estimator_for(rows.task).set_params(verbose=1, **params)
    return model.set_params(**parse_settings(settings or [], CONSTRAINTS))


@contextmanager
def _without_collection() -> Iterator[None]:
    """Importing scikit-learn makes many lasting objects, which the garbage collector would search
    again and again: during the import, in training, and at exit."""
    if "sklearn.base" in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _save(model: "Estimator", output: str) -> None:
    """A disk that filled up during training must not cost the model, if another has room."""
    try:
        model.save(output)
    except OSError as error:
        spare = Path(tempfile.gettempdir(), f"tabmkit-{os.urandom(4).hex()}.tabm")
        try:
            model.save(spare)
        except OSError:
            raise error from None
        raise OSError(f"{describe(error)} The model is saved as {spare} instead.") from None


def _finish(model: "Estimator", output: str, task: Task | None, threshold: float | None) -> None:
    if model.fit_report_["n_processes"] > 1 and os.environ.get("RANK", "0") != "0":
        return  # The first process has the same model, and saves it.
    with uninterrupted():
        if threshold is not None:
            model.predictor_ = model.predictor_.with_threshold(threshold)
        _save(model, output)
    show([*summary(model.predictor_, is_task_inferred=task is None), "", f"Saved {output}"])
    if model.fit_report_["stopped_by"] == "interrupt":
        tell(f"Interrupted: {output} holds the best model so far.")
        raise Exit(INTERRUPTED)
