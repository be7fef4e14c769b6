"""Read a table of results, whoever made it, into one row for each run."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tabmkit.io.names import listing, nearest, shown
from tabmkit.io.spelling import fold, level_of
from tabmkit.objectives.metrics import METRICS
from tabmkit.study.columns import Columns, as_key

# What tells one run from another.
RUN_KEY = ["dataset", "model", "ensemble_size", "config_id", "fold", "seed"]

_DATASET, _MODEL = ("dataset", "dataset_name"), ("model", "method", "framework")
_LAYOUT = "It needs a row for each run, with the columns dataset, model, score and direction."
_SYNONYMS = {
    "acc": "accuracy",
    "auc": "roc_auc",
    "auroc": "roc_auc",
    "logloss": "log_loss",
    "cross_entropy": "log_loss",
    "root_mean_squared_error": "rmse",
    "mean_squared_error": "mse",
    "mean_absolute_error": "mae",
    "mean_absolute_percentage_error": "mape",
    "root_mean_squared_log_error": "rmsle",
    "r²": "r2",
}
_METRIC_DIRECTIONS = {name: metric.direction for name, metric in METRICS.items()}
_DIRECTIONS = dict.fromkeys(("max", "maximize", "maximise", "higher"), "max") | dict.fromkeys(
    ("min", "minimize", "minimise", "lower"), "min"
)
_SHARES = ("accuracy", "balanced_accuracy", "roc_auc", "average_precision", "f1")
_SUCCESS = {"", "ok", "success", "succeeded", "done", "finished", "complete", "completed"}


def read_runs(columns: Columns, metrics: Sequence[str]) -> tuple[pd.DataFrame, list[str]]:
    """The runs, with no score unless their status is "ok", and notes on how they were read."""
    for names in (_DATASET, _MODEL, ("score", "metric_error")):
        columns.require(*names, remedy=_LAYOUT)
    if columns.frame.empty:
        raise ValueError(f"There are no runs in {columns.label} yet. {_LAYOUT}")
    runs = pd.DataFrame(
        {
            "dataset": columns.names(*_DATASET),
            "model": columns.names(*_MODEL),
            "ensemble_size": columns.numbers("ensemble_size").fillna(1),
            "config_id": columns.text("config_id"),
            "fold": columns.text("repeat", read=level_of)
            + "/"
            + columns.text("fold", read=level_of),
            "seed": columns.text("seed", read=level_of),
            **_scores(columns),
            "std": columns.numbers("std"),
            "fit_seconds": columns.numbers("fit_seconds", "time_train_s"),
            "predict_seconds": columns.numbers("predict_seconds", "time_infer_s"),
            "n_parameters": columns.numbers("n_parameters"),
            "device": columns.text("device"),
        }
    )
    runs["status"] = _statuses(columns, runs.score)
    runs.loc[runs.status != "ok", "score"] = np.nan
    notes = _use_metrics(runs, columns, metrics)
    scored = runs[runs.status == "ok"]
    if scored.empty:
        raise ValueError(
            f"No run in {columns.label} has a score and the status 'ok': they have "
            f"{listing(list(runs.status.unique()))}. Add the runs that finished."
        )
    _check_spellings(runs, "model", "dataset")
    _check_spellings(runs, "dataset", "model")
    _check_metrics(scored)
    _check_ranges(scored)
    distinct = _without_copies(runs, columns)
    notes += _overruled_directions(scored)
    if len(distinct) < len(runs):
        notes.append(f"Rows that repeat another row were left out: {len(runs) - len(distinct):,}.")
    return distinct, notes


def _metric_name(text: str) -> str:
    return _SYNONYMS.get(as_key(text), as_key(text))


def _use_metrics(runs: pd.DataFrame, columns: Columns, wanted: Sequence[str]) -> list[str]:
    """Score each dataset by the first of these columns that all its finished runs have."""
    if isinstance(wanted, str):
        raise TypeError(f"Give metrics as a list of names, such as [{wanted!r}].")
    is_ok, is_left = runs.status == "ok", pd.Series(True, runs.index)
    # Configurations are still chosen by the metric that they were validated on.
    usual = runs.direction.copy()
    for name in map(_metric_name, wanted):
        if name not in METRICS:
            raise ValueError(f"Unknown metric {shown(name)}. {nearest(name, METRICS)}")
        scores = columns.numbers(name, *(each for each in _SYNONYMS if _SYNONYMS[each] == name))
        is_whole = (np.isfinite(scores) | ~is_ok).groupby(runs.dataset).transform("all")
        if not (is_whole & is_ok).any():
            raise ValueError(
                f"No dataset in {columns.label} has {name} for all its runs. A table needs a "
                "column of that name. Studies record every metric since release 0.3.0."
            )
        taken, direction = is_whole & is_left, METRICS[name].direction
        runs.loc[taken, ["metric", "direction", "std"]] = name, direction, np.nan
        runs.loc[taken & is_ok, "score"], is_left = scores, is_left & ~taken
    runs["val_score"] *= np.select([runs.direction == usual, usual != ""], [1, -1], np.nan)
    note = "The metrics were chosen after the runs, which tuned and stopped as before."
    if kept := listing(list(runs.dataset[is_left].unique())):
        note += f" These datasets lack them, and keep their own: {kept}."
    return [note] if wanted else []


def _scores(columns: Columns) -> dict[str, pd.Series | str]:
    metric = columns.text("metric", read=_metric_name)
    if columns.find("score") is None:
        # TabArena names the metric, but stores its distance from a perfect score.
        is_turned = metric.map(_METRIC_DIRECTIONS) == "max"
        return {
            "metric": metric.mask(is_turned, "1 - " + metric),
            "direction": "min",
            "score": columns.numbers("metric_error"),
            "val_score": columns.numbers("metric_error_val"),
        }
    stated = columns.text("direction", read=_read_direction)
    return {
        "metric": metric,
        "direction": stated.where(stated != "", metric.map(_METRIC_DIRECTIONS).fillna("")),
        "score": columns.numbers("score"),
        "val_score": columns.numbers("val_score"),
    }


def _read_direction(text: str) -> str:
    if fold(text) not in _DIRECTIONS:
        raise ValueError(f"{shown(text)} is no direction. Write max or min.")
    return _DIRECTIONS[fold(text)]


def _statuses(columns: Columns, score: pd.Series) -> pd.Series:
    status = columns.text("status", read=level_of)
    status = status.mask(status.isin(_SUCCESS), np.where(np.isfinite(score), "ok", "no score"))
    # A score that stands in for a missing run is some other model's.
    return status.mask(columns.text("imputed", read=level_of).isin(["true", "1", "yes"]), "imputed")


def _check_spellings(runs: pd.DataFrame, column: str, other: str) -> None:
    """Names that differ only in case, and never meet, are one name typed in two ways."""
    pairs = runs[[column, other]].drop_duplicates()
    names = pd.Series(pairs[column].unique())
    for _, alike in names.groupby(names.map(fold)):
        if len(alike) > 1 and pairs[other][pairs[column].isin(alike)].is_unique:
            raise ValueError(
                f"{listing(list(alike))} seem to be one {column}. Spell it the same on every row."
            )


def _check_metrics(scored: pd.DataFrame) -> None:
    kinds = scored[["dataset", "metric", "direction"]].drop_duplicates()
    for dataset, metric, _ in kinds[kinds.direction == ""].to_numpy():
        known = f"its metric {shown(metric)} is unknown" if metric else "it has no metric"
        raise ValueError(
            f"A score on dataset {shown(dataset)} has no direction, and {known}. Give every row a "
            f"direction (max or min), or one of the metrics {', '.join(METRICS)}."
        )
    for column in ("metric", "direction"):
        stated = kinds[kinds[column] != ""].drop_duplicates(["dataset", column])
        for dataset in stated.dataset[stated.dataset.duplicated()]:
            raise ValueError(
                f"Dataset {shown(dataset)} has scores with more than one {column}: "
                f"{listing(list(stated[column][stated.dataset == dataset]))}. They cannot be "
                f"compared, so keep the rows of one {column}."
            )


def _check_ranges(scored: pd.DataFrame) -> None:
    is_loss = (scored.metric.map(_METRIC_DIRECTIONS) == "min") & (scored.direction == "min")
    for run in scored[is_loss & (scored.score < 0)].itertuples():
        raise ValueError(
            f"The {run.metric} of {shown(run.model)} on {shown(run.dataset)} is negative. If "
            "scores were negated so that higher is better, give them the direction max."
        )
    shares = scored[scored.metric.isin(_SHARES) & (scored.score > 0)]
    ends = shares.groupby("dataset").score.agg(["min", "max"])
    for dataset, low, high in ends[(ends["min"] <= 1) & (ends["max"] > 10)].itertuples():
        raise ValueError(
            f"Dataset {shown(dataset)} mixes fractions and percentages, such as {low:g} and "
            f"{high:g}. Write all of its scores in one way."
        )
    for run in scored[scored["std"] < 0].itertuples():
        raise ValueError(
            f"The std of {shown(run.model)} on {shown(run.dataset)} is negative. Correct it."
        )


def _overruled_directions(scored: pd.DataFrame) -> list[str]:
    usual = scored.metric.map(_METRIC_DIRECTIONS)
    metrics = scored.metric[usual.notna() & (usual != scored.direction)].unique()
    return [
        f"The direction given for {metric} is the opposite of its usual one, and was followed."
        for metric in metrics
    ]


def _without_copies(runs: pd.DataFrame, columns: Columns) -> pd.DataFrame:
    distinct = runs.drop_duplicates()
    clashing = distinct[distinct.duplicated(RUN_KEY, keep=False)]
    if clashing.empty:
        return distinct
    first, second = clashing.index[(clashing[RUN_KEY] == clashing[RUN_KEY].iloc[0]).all(axis=1)][:2]
    cells = columns.frame.loc[[first, second]].map(str)
    raise ValueError(
        f"Data rows {first + 1} and {second + 1} are both the same run of "
        f"{shown(runs.model[first])} on {shown(runs.dataset[first])}, but differ in "
        f"{listing(list(cells.columns[cells.nunique() > 1]))}. Delete one, or tell them apart in "
        "a column named seed, fold, config_id or ensemble_size."
    )
