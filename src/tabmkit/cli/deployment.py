"""The commands that lead from a trained model to the one that is deployed."""

import warnings
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from tabmkit.cli.files import TableFile, check_output, check_writable, labelled, load_predictor
from tabmkit.cli.options import Model, NewModel, TargetColumns, Threshold
from tabmkit.cli.prediction import Interval, Sets, checked_coverage
from tabmkit.cli.printing import counted, show
from tabmkit.cli.summary import decision_rule


def calibrate(
    model: Model,
    table: TableFile,
    output: NewModel,
    target: TargetColumns = None,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Correct a classifier's probabilities too.")
    ] = False,
) -> None:
    """Guarantee the coverage of intervals or sets, and correct probabilities.

    DATA holds labelled rows that fit and prune never saw.
    """
    predictor, X, y = _read(model, table, target, output)
    predictor.calibrated(X, y, probabilities=probabilities).save(output)
    show([f"Calibrated on {counted(len(y), 'row')}. Saved {output}"])
    if predictor.target.n_choices and not probabilities:
        show(["Only the sets have changed. --probabilities corrects the probabilities too."])


def choose_threshold(
    model: Model,
    table: TableFile,
    output: NewModel,
    metric: Annotated[
        str | None, Option(metavar="NAME", help="f1 (the default), accuracy or balanced_accuracy.")
    ] = None,
    cost: Annotated[
        tuple[float, float] | None,
        Option(metavar="MISS ALARM", help="Instead: the cost of a miss, and of a false alarm."),
    ] = None,
    target: TargetColumns = None,
) -> None:
    """Store the threshold that decides best, or one for each label.

    DATA holds labelled rows that fit never saw.
    """
    predictor, X, y = _read(model, table, target, output)
    decided = predictor.choose_threshold(X, y, metric, cost=cost)
    decided.save(output)
    show([f"The model predicts {decision_rule(decided)}. Saved {output}"])


def prune(
    model: Model,
    table: TableFile,
    output: NewModel,
    max_members: Annotated[
        int | None, Option(metavar="N", min=1, help="Keep no more members than this.")
    ] = None,
    target: TargetColumns = None,
) -> None:
    """Keep only the members that score best together.

    DATA holds labelled rows that fit never saw. The new model is smaller and faster.
    """
    predictor, X, y = _read(model, table, target, output)
    from tabmkit.estimators.tabm import from_predictor

    smaller = from_predictor(predictor).prune(X, y, max_members)
    smaller.save(output)
    if predictor.is_calibrated:
        warnings.warn("Pruning discards the calibration. Calibrate the new model.", stacklevel=1)
    kept = f"Kept {smaller.n_members_} of {counted(predictor.n_members, 'member')}"
    show([f"{kept}, chosen on {counted(len(y), 'row')}. Saved {output}"])


def export(
    model: Model,
    output: Annotated[str, Option("--output", "-o", metavar="FILE", help="The .onnx file.")],
    threshold: Threshold = None,
    interval: Interval = None,
    sets: Sets = None,
    unseen: Annotated[
        bool, Option("--unseen", help="Flag the rows with a level that training never saw.")
    ] = False,
    mlflow: Annotated[
        bool, Option("--mlflow", help="Write an MLflow model instead, to the new folder -o.")
    ] = False,
) -> None:
    """Write a model, with its preprocessing, as ONNX or for MLflow."""
    predictor = load_predictor(model, threshold)
    coverage = checked_coverage(predictor, interval, sets)
    if mlflow and (coverage is not None or unseen):
        raise ValueError("--interval, --sets and --unseen are for ONNX. Leave out --mlflow.")
    if mlflow:
        from tabmkit.mlflow import save_model

        save_model(predictor, output)
    elif Path(output).suffix.lower() != ".onnx":
        raise ValueError(f"Cannot export to {output!r}. End the name in .onnx.")
    else:
        check_writable(output, model)
        predictor.to_onnx(output, coverage=coverage, unseen=unseen)
    show([f"Saved {output}"])


def _read(model: str, table: TableFile, target: list[str] | None, output: str) -> tuple[Any, ...]:
    """The predictor, X and y, once it is clear that the new model can be written."""
    check_output(output, ".tabm", *table.source)
    predictor = load_predictor(model)
    return predictor, *labelled(table.whole(), predictor, target)
