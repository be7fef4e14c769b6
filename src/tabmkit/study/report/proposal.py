"""Which datasets to run on a budget, and whether that choice beats a random one."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from tabmkit.io.names import listing, shown
from tabmkit.study.analysis import selection
from tabmkit.study.analysis.ranks import rank_models
from tabmkit.study.columns import TableSource
from tabmkit.study.report.scoreboard import make_scoreboard
from tabmkit.study.report.sources import load_study
from tabmkit.study.report.words import plural

# The share of random subsets that a proposal must beat to be called better.
CLEAR_SHARE = 0.95


def select_datasets(
    results: TableSource,
    *,
    n_datasets: int | None = None,
    seconds: float | None = None,
    models: Sequence[str] | None = None,
    missing: str = "last",
    ensemble_size: int | None = None,
    random_state: int = 0,
    encoding: str | None = None,
    decimal: str | None = None,
) -> dict[str, Any]:
    """Propose the datasets that best keep the ranking of the models, within a budget.

    The method is then judged on models that were left out of the choice, beside random subsets
    of the same size.

    Parameters
    ----------
    results : str, path or pandas.DataFrame
        A study's folder, a table with a row for each run, or "example:tabm".
    n_datasets : int, optional
        The budget as a number of datasets. Give this or `seconds`.
    seconds : float, optional
        The budget as the time to fit each timed model once on each proposed dataset.
    models : list of str, optional
        The models whose ranking is to be kept. The default is all.
    missing : {"last", "not-run", "drop-datasets", "drop-models"}, default="last"
        What to do where a model has no score.
    ensemble_size : int, optional
        Which runs to use, if models have several sizes. The default is the smallest.
    random_state : int, default=0
        The seed of the search, the splits of the models and the random subsets.
    encoding : str, optional
        The text encoding of the table's file, as in `read_table`.
    decimal : {".", ","}, optional
        The decimal mark of the table's file, as in `read_table`.

    Returns
    -------
    dict
        The `datasets`, a `conclusion` in words, and the figures that docs/report.md lists.
    """
    if (n_datasets is None) == (seconds is None):
        raise ValueError("Give one budget: a number of datasets, or seconds.")
    study = load_study(results, None, encoding, decimal)
    board = make_scoreboard(study, models, missing, ensemble_size)
    errors, times = board.errors, _seconds_per_dataset(board.costs["fit_seconds"])
    if min(errors.shape) < 2:
        raise ValueError("A choice needs at least two models that share at least two datasets.")
    costs, budget = (
        _by_count(len(errors), n_datasets) if seconds is None else _by_time(times, seconds)
    )

    rng, ranks = np.random.default_rng(random_state), rank_models(errors)
    chosen = selection.choose_subset(ranks, costs, budget, rng)
    means = pd.DataFrame({"all": ranks.mean(), "subset": ranks[chosen].mean()})
    proposal = {
        "datasets": list(ranks.index[chosen]),
        "n_candidates": len(ranks),
        "seconds": None if times[chosen].hasnans else round(float(times[chosen].sum()), 9),
        "mean_rank": means.sort_values("all", kind="stable").T.to_dict("list"),
        "held_out": None,
        "notes": board.notes,
    }
    if errors.shape[1] >= selection.FEWEST_MODELS:
        ours, same_size, same_budget = selection.score_on_held_out_models(
            errors, costs, budget, rng
        )
        proposal["held_out"] = {
            "n_models": selection.n_held_out(errors.shape[1]),
            **_means(ours),
            "same_size": _against(ours, same_size),
            "same_seconds": None if seconds is None else _against(ours, same_budget),
        }
    return {"conclusion": _conclude(proposal), **proposal}


def _seconds_per_dataset(times: pd.DataFrame) -> pd.Series:
    """For one fit of each timed model. A missing time counts as that dataset's mean."""
    known = times.where((times >= 0) & (times < np.inf)).dropna(axis=1, how="all")
    return known.mean(axis=1) * known.shape[1]


def _by_count(n_candidates: int, n_datasets: int | None) -> tuple[np.ndarray, float]:
    if not (isinstance(n_datasets, Integral) and 1 <= int(n_datasets) < n_candidates):
        raise ValueError(
            f"The models share {n_candidates:,} datasets, so the number to choose must be a whole "
            f"number from 1 to {n_candidates - 1:,}, not {shown(n_datasets)}."
        )
    return np.ones(n_candidates), int(n_datasets)


def _by_time(times: pd.Series, seconds: float) -> tuple[np.ndarray, float]:
    if times.hasnans:
        raise ValueError(
            f"A budget in seconds needs fit_seconds on every dataset, and there are none on "
            f"{listing(list(times.index[times.isna()]), 4)}. Add them, or give a number instead."
        )
    if not times.min() <= seconds < times.sum():
        raise ValueError(
            f"The cheapest dataset takes {times.min():,.6g} seconds, and all of them take "
            f"{times.sum():,.6g}. Give a budget between these, not {seconds:,.6g}."
        )
    return times.to_numpy(), seconds


def _means(scores: np.ndarray) -> dict[str, float]:
    return dict(zip(("rank_error", "pair_agreement"), scores.mean(1).tolist(), strict=True))


def _against(ours: np.ndarray, random: np.ndarray) -> dict[str, Any]:
    beaten = float(np.mean(random[1] < ours[1] - 1e-9))
    return {**_means(random), "share_beaten": beaten, "is_proposal_better": beaten >= CLEAR_SHARE}


def _conclude(proposal: dict[str, Any]) -> list[str]:
    n_models, test = len(proposal["mean_rank"]), proposal["held_out"]
    text = (
        f"The proposal is {len(proposal['datasets']):,} of the {proposal['n_candidates']:,} "
        f"datasets, chosen to keep the ranking of {plural(n_models, 'model')}."
    )
    if proposal["seconds"] is not None:
        text += f" Fitting each timed model once on them takes {proposal['seconds']:,.1f} seconds."
    if test is None:
        return [
            text,
            f"With fewer than {selection.FEWEST_MODELS} models, none can be held out, so nothing "
            "shows that this choice is better than a random one.",
        ]
    sentences = [
        text,
        f"To test the method, {n_models - test['n_models']} models chose the datasets and the "
        f"other {test['n_models']} were ranked on them, {selection.N_SPLITS} times over. Of the "
        f"pairs of those, {test['pair_agreement']:.1%} kept their order, and mean ranks were off "
        f"by {test['rank_error']:.2f}.",
        _verdict(test, test["same_size"], "of the same size"),
    ]
    if test["same_seconds"]:
        sentences.append(_verdict(test, test["same_seconds"], "within the same seconds"))
    return sentences


def _verdict(ours: dict[str, Any], random: dict[str, Any], which: str) -> str:
    if random["is_proposal_better"]:
        verdict = "does better than"
    elif ours["pair_agreement"] > random["pair_agreement"] and random["share_beaten"] > 0.5:
        verdict = "is not clearly better than"
    else:
        verdict = "does no better than"
    return (
        f"It {verdict} random subsets {which}, which kept {random['pair_agreement']:.1%} of the "
        f"pairs and were off by {random['rank_error']:.2f}. It keeps more pairs than "
        f"{random['share_beaten']:.1%} of {selection.N_RANDOM_SUBSETS:,} of them, where "
        f"{CLEAR_SHARE:.0%} would be a clear gain."
    )
