"""A model in a screenful: its task, what each column became, its training and its score."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from tabmkit.cli.printing import aligned, counted, number

if TYPE_CHECKING:
    from tabmkit.runtime import Predictor
    from tabmkit.tables import Column

MAX_COLUMN_LINES = 25
BETTER = {"min": "lower is better", "max": "higher is better"}
_STOP_REASONS = {
    "time_limit": ", stopped by the time limit",
    "interrupt": ", stopped by Ctrl-C",
    "callback": ", stopped by a callback",
    "divergence": ", stopped because training diverged",
}


def summary(
    predictor: "Predictor", *, is_task_inferred: bool = False, every_column: bool = False
) -> list[str]:
    columns = predictor.schema.columns
    is_short = every_column or len(columns) <= MAX_COLUMN_LINES
    task = _task(predictor) + " (inferred; --task overrides it)" * is_task_inferred
    facts = [("Task", task)]
    if predictor.decision_threshold is not None:
        facts.append(("Threshold", decision_rule(predictor)))
    if report := predictor.metadata.get("fit_report"):
        facts += _training(report, predictor.n_members)
    return [*(_each_column if is_short else _columns_by_kind)(columns), "", *aligned(facts)]


def decision_rule(predictor: "Predictor") -> str:
    from tabmkit.io.names import listing

    target, threshold = predictor.target, predictor.decision_threshold
    if isinstance(threshold, tuple):
        pairs = zip(target.names, threshold, strict=True)
        return ", ".join(f"{name!r} from a probability of {each:.4g}" for name, each in pairs)
    chosen = "a label" if target.is_multilabel else listing(labels(predictor)[1:])
    return f"{chosen} from a probability of {threshold:.4g}"


def assignments(settings: dict[str, Any]) -> list[str]:
    """As --set takes them."""
    return [
        f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in settings.items()
    ]


def _task(predictor: "Predictor") -> str:
    from tabmkit.io.names import listing

    target = predictor.target
    task = f"{target.task}{' classification' * target.is_multilabel} of {listing(target.names, 4)}"
    if target.classes is not None:
        return f"{task} into {len(target.classes):,} classes: {listing(labels(predictor), 4)}"
    return f"{task}, quantiles {listing(predictor.quantiles)}" if predictor.quantiles else task


def labels(predictor: "Predictor") -> list[Any]:
    """A classifier's classes, or other outputs' names, as text, numbers or booleans."""
    from tabmkit.tables.labels import plain_labels

    return plain_labels(predictor.output_names)


def _each_column(columns: Sequence["Column"]) -> list[str]:
    return aligned([("Column", "Became", "Why"), *((c.name, c.kind, c.reason) for c in columns)])


def _columns_by_kind(columns: Sequence["Column"]) -> list[str]:
    """Ignored columns are grouped by their reason as well, because they are the surprises."""
    from tabmkit.io.names import listing

    groups = defaultdict(list)
    for column in columns:
        why = f" ({column.reason.partition(':')[0]})" if column.kind == "ignored" else ""
        groups[column.kind + why].append(column.name)
    rows = [(f"{len(names):,}", kind, listing(names, 4)) for kind, names in groups.items()]
    rows.sort(key=lambda row: row[1].startswith("ignored"))
    return aligned([("Columns", "Became", "Names (tabmkit inspect lists them all)"), *rows])


def _training(report: dict[str, Any], n_members: int) -> Iterator[tuple[str, str]]:
    if report["n_networks"] > 1:
        extent, use = counted(report["n_networks"], "network"), "to train each network on"
    else:
        extent, use = f"best epoch {report['best_epoch']} of {report['n_epochs']}", "to train on"
    streamed = " (streamed)" if report.get("streamed") else ""
    n_train, n_validation = report["n_train_rows"], report["n_validation_rows"]
    refit = f", then all {n:,} to train on" if (n := report.get("n_refit_rows")) else ""
    yield "Rows", f"{n_train:,} {use}{streamed}, {n_validation:,} to validate on{refit}"
    yield "Model", counted(n_members, "member")
    stopped = _STOP_REASONS.get(report["stopped_by"], "")
    yield "Training", f"{report['fit_seconds']:.1f} s on {report['device']}, {extent}{stopped}"
    if tuning := report.get("tuning"):
        trials = counted(tuning["n_trials"], "trial")
        yield "Tuning", f"{trials} ({tuning['n_pruned']} pruned, {tuning['n_failed']} failed)"
        yield "Best trial", " ".join(assignments(tuning["best_settings"])) or "the preset's own"
    if report.get("n_updates") and not report["n_validation_rows"]:
        yield (
            "Validation",
            "none, as too few rows were certainly new to the model; see --validation",
        )
        return
    if report.get("n_updates"):
        yield "Before the update", f"{report['metric']} {number(report['previous_score'])}"
    score, baseline = number(report["validation_score"]), number(report["baseline_score"])
    against = f"against {baseline} for the trivial baseline ({BETTER[report['direction']]})"
    yield "Validation", f"{report['metric']} {score}, {against}"
