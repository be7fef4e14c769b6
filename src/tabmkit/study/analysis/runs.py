"""From runs to one score for each model on each dataset."""

import numpy as np
import pandas as pd

PAIR = ["dataset", "model"]
COSTS = ["fit_seconds", "predict_seconds", "n_parameters"]
# Means of the same numbers differ in their last digits, which must not break a tie.
SIGNIFICANT_DIGITS = 13


def choose_configurations(scored: pd.DataFrame) -> pd.DataFrame:
    """The runs of the configuration with the best validation score, and the first of equals.

    Each fold chooses for itself, because its test rows are the other folds' validation rows.
    Where every configuration was run with the same seeds, their mean chooses.
    """
    fold = [*PAIR, "fold"]
    scored = scored.assign(val_error=scored.val_score * signs(scored.direction))
    by_fold, by_seed = scored.groupby(fold), scored.groupby([*fold, "seed"])
    has_rivals = by_seed.score.transform("size") > 1
    for run in scored[has_rivals & (by_seed.val_error.transform("count") == 0)].itertuples():
        raise ValueError(
            f"{run.model!r} has several config_ids on {run.dataset!r}, and no val_score to choose "
            "by. Choosing by test score would flatter it, so add val_score or keep one of them."
        )
    is_grid = by_fold.val_error.transform("count") == (
        by_fold.seed.transform("nunique") * by_fold.config_id.transform("nunique")
    )
    mean = scored.groupby([*fold, "config_id"]).val_error.transform("mean")
    ordered = scored.assign(
        val_error=mean.where(is_grid, scored.val_error), order=pd.factorize(scored.config_id)[0]
    ).sort_values(["val_error", "order"])
    return (
        ordered.drop_duplicates([*fold, "seed"]).sort_index().drop(columns=["val_error", "order"])
    )


def on_shared_folds(scored: pd.DataFrame) -> pd.DataFrame:
    """The runs on the folds that every model with a score on that dataset has finished."""
    n_on_fold = scored.groupby(["dataset", "fold"]).model.transform("nunique")
    return scored[n_on_fold == scored.groupby("dataset").model.transform("nunique")]


def average_runs(scored: pd.DataFrame) -> pd.DataFrame:
    """Indexed by dataset and model. Folds weigh the same; the deviation pools folds and seeds."""
    by_fold = scored.groupby([*PAIR, "fold"], sort=False)[["score", *COSTS]].mean()
    means = by_fold.groupby(PAIR, sort=False).mean()
    by_pair = scored.assign(variance=scored["std"] ** 2).groupby(PAIR, sort=False)
    variance = by_pair.score.var().add(by_pair.variance.mean(), fill_value=0)
    return means.assign(
        score=_rounded(means.score), std=_rounded(variance**0.5), n_runs=by_pair.size()
    )


def average_folds(scored: pd.DataFrame) -> pd.DataFrame:
    """Mean scores over the seeds, with a row for each dataset and fold, and a column per model."""
    return _rounded(scored.groupby(["dataset", "fold", "model"]).score.mean()).unstack()


def signs(directions: pd.Series) -> pd.Series:
    """What turns scores into errors."""
    return pd.Series(np.where(directions == "max", -1, 1), directions.index)


def typical_costs(costs: pd.DataFrame) -> pd.Series:
    """Geometric means, over the datasets on which every model that has any cost has one."""
    return pd.Series(np.exp(np.log(shared_costs(costs)).mean()), dtype=float).dropna()


def shared_costs(costs: pd.DataFrame) -> pd.DataFrame:
    return costs.where((costs > 0) & (costs < np.inf)).dropna(axis=1, how="all").dropna()


def _rounded(values: pd.Series) -> pd.Series:
    return values.map(lambda value: float(f"{value:.{SIGNIFICANT_DIGITS}g}"))
