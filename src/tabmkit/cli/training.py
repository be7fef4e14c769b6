"""`tabmkit fit` and `tabmkit tune`."""

import gc
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from tabmkit.cli.errors import INTERRUPTED, describe
from tabmkit.cli.files import TableFile, check_output, load_predictor
from tabmkit.cli.options import NewModel, Threshold
from tabmkit.cli.printing import show, tell
from tabmkit.cli.settings import parse_settings
from tabmkit.cli.signals import uninterrupted
from tabmkit.cli.summary import summary

if TYPE_CHECKING:
    from tabmkit.estimators.tabm import Estimator
    from tabmkit.tables.labelled import Labelled, Roles

# The arguments that do not describe the model, and so may change with --from.
FREE_SETTINGS = ("device", "precision", "n_jobs", "verbose")


class Task(StrEnum):
    classification = "classification"
    regression = "regression"
    survival = "survival"


@dataclass(frozen=True)
class Training:
    """The options that `fit` and `tune` share."""

    table: TableFile
    target: Annotated[
        list[str],
        Option(
            metavar="COLUMN", help="The column to predict. Repeat it for several numbers or labels."
        ),
    ]
    output: NewModel
    preset: Annotated[str, Option(metavar="NAME", help="default, fast, best or paper.")] = "default"
    task: Annotated[Task | None, Option(help="Otherwise inferred from the target's values.")] = None
    drop: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="A column to leave out. May be repeated.")
    ] = None
    time_column: Annotated[
        str | None,
        Option(metavar="COLUMN", help="Validate on the latest rows. The column stays a feature."),
    ] = None
    group_column: Annotated[
        str | None,
        Option(metavar="COLUMN", help="Validate on whole groups. The column is not a feature."),
    ] = None
    time_limit: Annotated[
        float | None, Option(metavar="SECONDS", help="Stop by then, with the best model so far.")
    ] = None
    seed: Annotated[
        int, Option(metavar="N", min=0, max=2**32 - 1, help="One seed gives one model.")
    ] = 0
    settings: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="NAME=VALUE",
            help="An estimator's argument, as in k=8. May be repeated.",
        ),
    ] = None
    stream: Annotated[
        bool | None,
        Option(
            help="Keep the rows on disk. Otherwise only a table that would not fit is streamed."
        ),
    ] = None
    checkpoint_dir: Annotated[
        str | None,
        Option(metavar="FOLDER", help="Keep the progress here, so that the same command resumes."),
    ] = None
    ray: Annotated[
        str | None,
        Option(metavar="ADDRESS", help="Spread bags, candidates or trials over this Ray cluster."),
    ] = None
    threshold: Threshold = None
    weight_column: Annotated[
        str | None, Option(metavar="COLUMN", help="Each row's weight. The column is not a feature.")
    ] = None
    validation: Annotated[
        str | None,
        Option(metavar="FILE", help="Validate on these labelled rows, and train on all of DATA."),
    ] = None
    event: Annotated[
        str | None,
        Option(
            metavar="COLUMN", help="The target is a time, and this says if the event came then."
        ),
    ] = None

    def roles(self) -> "Roles":
        from tabmkit.tables.labelled import Roles

        targets = self.target if self.event is None else [*self.target, self.event]
        return Roles.of(targets, self.drop, self.time_column, self.group_column, self.weight_column)


def fit(
    given: Training,
    old_model: Annotated[
        str | None, Option("--from", metavar="MODEL", help="Train a copy of this model further.")
    ] = None,
) -> None:
    """Train a model on a table.

    Ctrl-C stops training and keeps the best model so far.
    """
    from tabmkit.training.budget import Budget

    if old_model is not None:
        _finish(_updated(old_model, given), given.output)
        return
    model, rows = _prepare(given)
    model.set_params(time_limit=given.time_limit, checkpoint_dir=given.checkpoint_dir)
    try:
        model._fit_labelled(rows, Budget.start())
    except KeyboardInterrupt:
        if not hasattr(model, "predictor_"):
            tell("Interrupted before the first epoch ended, so there is no model to keep.")
            raise Exit(INTERRUPTED) from None
    _finish(model, given.output, given.threshold, _implied_task(given) is None)


def tune(
    given: Training,
    trials: Annotated[
        int | None, Option(metavar="N", min=1, help="How many settings to try.")
    ] = None,
) -> None:
    """Search for good settings and keep the best model.

    Settings given with --set stay fixed. Ctrl-C ends the search and keeps the best model so far.
    """
    model, rows = _prepare(given)
    from tabmkit.estimators.tuning import run_search

    limit, folder = given.time_limit, given.checkpoint_dir
    with rows.cells_located():
        model = run_search(model, rows.X, rows.y, rows.given, trials, limit, folder)
    _finish(model, given.output, given.threshold, _implied_task(given) is None)


def _prepare(given: Training) -> tuple["Estimator", "Labelled"]:
    """An unfitted estimator, and the rows to train it on."""
    from tabmkit.tables.labelled import read_labelled

    roles, task, settings = given.roles(), _implied_task(given), given.settings or []
    files = given.table.files()
    check_output(given.output, ".tabm", *files.sources, given.validation)
    # The other settings wait for the estimator, whose import is slow.
    name = "categorical_features"
    found = [text for text in settings if text.strip().lower().replace("-", "_").startswith(name)]
    declared = parse_settings(found, {name: []}).get(name)
    rows = read_labelled(files, roles, task and task.value, given.stream, declared)
    rows = rows.with_validation(given.validation, roles)
    _check_threshold(given.threshold, rows)
    with _without_collection():
        from tabmkit.estimators.constraints import CONSTRAINTS
        from tabmkit.estimators.tabm import estimator_for

    params = {"preset": given.preset, "random_state": given.seed, "ray_address": given.ray}
    model = estimator_for(rows.task).set_params(verbose=1, **params)
    return model.set_params(**parse_settings(settings, CONSTRAINTS)), rows


def _implied_task(given: Training) -> Task | None:
    """Counts such as 0, 1 and 2 look like classes, unless the loss is a regressor's."""
    from tabmkit.objectives.objective import OBJECTIVES

    task, settings = given.task, given.settings or []
    if given.event is not None and task not in (None, Task.survival):
        raise ValueError(f"--event is for a time to an event, not for {task}. Leave out --task.")
    if task or given.event is not None:
        return task or Task.survival
    pairs = ([part.strip(" '\"") for part in each.partition("=")] for each in settings)
    loss = {name.lower(): text for name, _, text in pairs}.get("loss", "")
    objective = OBJECTIVES.get(loss.partition(":")[0])
    return None if objective is None else Task(objective.task)


def _check_threshold(threshold: float | None, rows: "Labelled") -> None:
    """Before training, so that a mistake costs no model."""
    from tabmkit.runtime.decisions import checked_threshold
    from tabmkit.tables.target import classifier_task, infer_target

    if threshold is not None:
        with rows.cells_located():
            task = classifier_task(rows.y) if rows.task == Task.classification else rows.task
            checked_threshold(threshold, infer_target(rows.y, task)[0])


def _updated(source: str, given: Training) -> "Estimator":
    from tabmkit.estimators.constraints import CONSTRAINTS
    from tabmkit.estimators.tabm import from_predictor
    from tabmkit.io.names import listing
    from tabmkit.io.spelling import fold
    from tabmkit.tables.labelled import read_labelled

    roles, settings = given.roles(), parse_settings(given.settings or [], CONSTRAINTS)
    flags: dict[str, Any] = {"--preset": given.preset != "default", "--task": given.task}
    flags |= {
        "--stream": given.stream,
        "--checkpoint-dir": given.checkpoint_dir,
        "--ray": given.ray,
    }
    flags |= {f"--set {name}": name not in FREE_SETTINGS for name in sorted(settings)}
    if refused := [flag for flag, is_given in flags.items() if is_given]:
        raise ValueError(
            "--from keeps the model's task and settings, and trains in memory in one process "
            f"without checkpoints. Leave out {refused[0]}, or fit anew."
        )
    files, predictor = given.table.files(), load_predictor(source, given.threshold)
    check_output(given.output, ".tabm", *files.sources, given.validation, source)
    names = predictor.target.columns
    is_named = not set(names) <= {"y", *(f"y{at}" for at in range(len(names)))}
    if is_named and set(map(fold, names)) != set(map(fold, roles.targets)):
        raise ValueError(f"{source} predicts {listing(names)}. Give that as --target, or fit anew.")
    remembered = predictor.metadata.get("roles", {})
    if not roles.weight and remembered.get("sample_weight"):
        roles = replace(roles, weight=[remembered["sample_weight"]])
    # As numbers, the levels 3.1 and 3.10 would be one.
    categories = [column.name for column in predictor.schema.used if column.kind == "category"]
    rows = read_labelled(files, roles, predictor.target.task, given.stream, categories)
    rows = rows.with_validation(given.validation, roles)
    model = from_predictor(predictor)
    model.set_params(time_limit=given.time_limit, random_state=given.seed, **settings)
    try:
        with rows.cells_located():
            return model._update(rows.X, rows.y, rows.given)
    except KeyboardInterrupt:
        tell(f"Interrupted. Nothing was saved, and {source} is unchanged.")
        raise Exit(INTERRUPTED) from None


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


def _finish(
    model: "Estimator", output: str, threshold: float | None = None, is_task_inferred: bool = False
) -> None:
    if model.fit_report_["n_processes"] > 1 and os.environ.get("RANK", "0") != "0":
        return  # The first process has the same model, and saves it.
    with uninterrupted():
        if threshold is not None:
            model.predictor_ = model.predictor_.with_threshold(threshold)
        _save(model, output)
    show([*summary(model.predictor_, is_task_inferred=is_task_inferred), "", f"Saved {output}"])
    if model.fit_report_["stopped_by"] == "interrupt":
        tell(f"Interrupted: {output} holds the best model so far.")
        raise Exit(INTERRUPTED)
