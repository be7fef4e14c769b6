"""Who is best: ordinary ranks, the TabM paper's tiers, and gains over a baseline."""

from decimal import Decimal

import numpy as np
import pandas as pd
from scipy import stats

N_RESAMPLES = 10_000


def rank_models(errors: pd.DataFrame) -> pd.DataFrame:
    """1 is best, ties share their mean rank, and models without a score tie for last."""
    return errors.rank(axis=1, na_option="bottom")


def winners(ranks: pd.DataFrame) -> list[str]:
    totals = ranks.sum()
    return list(totals.index[totals == totals.min()])


def mean_ranks(ranks: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """With 95% intervals, and the share of first places in resamples of the datasets.

    The intervals are Gaffke's: a Bayesian bootstrap with one more dataset, on which the model has
    the best or the worst rank. A plain bootstrap misses whatever a few datasets have not shown.
    """
    (n, n_models), values = ranks.shape, ranks.to_numpy()
    weights = rng.dirichlet(np.ones(n + 1), N_RESAMPLES)
    seen, unseen = weights[:, :n] @ values, weights[:, n:]
    low = np.quantile(seen + unseen, 0.025, axis=0)
    high = np.quantile(seen + unseen * n_models, 0.975, axis=0)
    totals = rng.multinomial(n, [1 / n] * n, N_RESAMPLES) @ values
    is_first = totals == totals.min(1, keepdims=True)
    first = (is_first / is_first.sum(1, keepdims=True)).mean(0)
    spread = pd.DataFrame({"low": low, "high": high, "first": first}, ranks.columns)
    # Resampling one dataset only ever gives that dataset.
    return (spread if n > 1 else spread * np.nan).assign(mean=ranks.mean())


def tier_ranks(errors: pd.DataFrame, deviations: pd.DataFrame) -> pd.DataFrame:
    """A model opens a new tier when it trails the tier's best by more than that one's deviation.

    Equal means keep the order of the columns, an unknown deviation is 0, and models without a
    score share one last tier.
    """
    rows = zip(errors.to_numpy(), deviations.fillna(0).to_numpy(), strict=True)
    return pd.DataFrame([_tiers(*row) for row in rows], errors.index, errors.columns)


def _tiers(errors: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    tiers, tier, limit = np.zeros(len(errors), int), 0, Decimal("-inf")
    for model in errors.argsort(kind="stable")[: np.isfinite(errors).sum()]:
        # In decimals, so that 0.7 + 0.1 is not less than 0.8.
        error = Decimal(str(errors[model]))
        if error > limit:
            tier, limit = tier + 1, error + Decimal(str(deviations[model]))
        tiers[model] = tier
    return np.where(tiers == 0, tier + 1, tiers)


def as_explained_variance(
    errors: pd.DataFrame, metrics: pd.Series, variance: pd.Series
) -> pd.DataFrame:
    """With RMSE and MSE turned into minus R², on the datasets whose test variance is known."""
    power = metrics.map({"rmse": 2, "mse": 1}).where(variance > 0)
    converted = errors.pow(power, axis=0).div(variance, axis=0) - 1
    return converted.where(power.notna(), errors, axis=0)


def gains(errors: pd.DataFrame, baseline: str) -> pd.DataFrame:
    """In percent of the baseline's score; positive is better. Undefined where that score is 0."""
    base = errors[baseline]
    return 100 * errors.rsub(base, axis=0).div(base.abs().where(base != 0), axis=0)


def median_interval(values: pd.Series) -> pd.Series:
    """The `median`, and the order statistics that enclose it at 95%. That takes six values."""
    ordered = np.sort(values.dropna())
    outside = int(stats.binom.ppf(0.025, len(ordered), 0.5)) if len(ordered) else 0
    low, high = ordered[[outside - 1, -outside]] if outside else (np.nan, np.nan)
    return pd.Series({"median": values.dropna().median(), "low": low, "high": high})
