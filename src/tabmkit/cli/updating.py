"""`tabmkit fit --from MODEL`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from typer import Exit

from tabmkit.cli.errors import INTERRUPTED
from tabmkit.cli.files import TableFile, check_not_table, check_writable, load_predictor
from tabmkit.cli.printing import tell
from tabmkit.cli.settings import parse_settings

if TYPE_CHECKING:
    from tabmkit.estimators import TabMClassifier, TabMRegressor
    from tabmkit.tables.labelled import Roles

# The arguments that do not describe the model.
FREE_SETTINGS = ("device", "precision", "n_jobs", "verbose")


def refuse_with_from(flags: dict[str, Any]) -> None:
    for flag, is_given in flags.items():
        if is_given:
            raise ValueError(
                f"--from keeps the model's task and settings, and trains in memory in one process "
                f"without checkpoints. Leave out {flag}, or fit anew."
            )


def updated(
    source: str,
    table: TableFile,
    roles: "Roles",
    validation: str | None,
    output: str,
    settings: list[str] | None,
    threshold: float | None,
    stream: bool | None,
    **params: Any,
) -> "TabMClassifier | TabMRegressor":
    from tabmkit.estimators.constraints import CONSTRAINTS
    from tabmkit.estimators.tabm import from_predictor
    from tabmkit.io.names import listing
    from tabmkit.io.spelling import fold
    from tabmkit.tables.labelled import read_labelled

    files, predictor = table.files(), load_predictor(source, threshold)
    check_writable(output, *files.sources, validation, source)
    check_not_table(output, ".tabm")
    params |= parse_settings(settings or [], CONSTRAINTS)
    fixed = params.keys() & CONSTRAINTS.keys() - {*FREE_SETTINGS, "random_state", "time_limit"}
    refuse_with_from({f"--set {name}": True for name in sorted(fixed)})
    names = predictor.target.columns
    is_named = not set(names) <= {"y", *(f"y{at}" for at in range(len(names)))}
    if is_named and set(map(fold, names)) != set(map(fold, roles.targets)):
        raise ValueError(f"{source} predicts {listing(names)}. Give that as --target, or fit anew.")
    remembered = predictor.metadata.get("roles", {})
    if not roles.weight and remembered.get("sample_weight"):
        roles = replace(roles, weight=[remembered["sample_weight"]])
    # As numbers, the levels 3.1 and 3.10 would be one.
    categories = [column.name for column in predictor.schema.used if column.kind == "category"]
    rows = read_labelled(files, roles, predictor.target.task, stream, categories)
    rows = rows.with_validation(validation, roles)
    model = from_predictor(predictor).set_params(**params)
    try:
        with rows.cells_located():
            return model._update(rows.X, rows.y, rows.given)
    except KeyboardInterrupt:
        tell(f"Interrupted. Nothing was saved, and {source} is unchanged.")
        raise Exit(INTERRUPTED) from None
