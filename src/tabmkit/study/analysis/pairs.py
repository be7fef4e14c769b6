"""Two models at a time: wins, tests, and the number of datasets that would tell them apart."""

from itertools import combinations

import numpy as np
import pandas as pd
from scipy import stats

ALPHA = 0.05
POWER = 0.8
MAX_NEEDED = 1000


def head_to_head(errors: pd.DataFrame) -> pd.DataFrame:
    """For each model and opponent, on the datasets where both have a value.

    `p_value` is the two-sided sign test's. It suits scores in different metrics, and no third
    model can change it. Half of each tie counts towards `win_rate`.
    """
    values, models = errors.to_numpy().T, errors.columns
    wins = np.array([(row < values).sum(1) for row in values])
    ties = np.array([(row == values).sum(1) for row in values])
    pairs = pd.DataFrame(
        {"wins": wins.ravel(), "ties": ties.ravel(), "losses": wins.T.ravel()},
        pd.MultiIndex.from_product([models, models], names=["model", "opponent"]),
    )[~np.eye(len(models), dtype=bool).ravel()]
    decided = pairs.wins + pairs.losses
    tail = stats.binom.cdf(np.minimum(pairs.wins, pairs.losses), decided, 0.5)
    return pairs.assign(
        win_rate=(pairs.wins + pairs.ties / 2) / (decided + pairs.ties),
        p_value=np.minimum(2 * tail, 1),
    )


def beats(pairs: pd.DataFrame, model: str, opponent: str) -> bool:
    """More often than chance explains."""
    record = pairs.loc[model].loc[opponent]
    return bool(record.p_value <= ALPHA and record.wins > record.losses)


def datasets_needed(pairs: pd.DataFrame) -> pd.Series:
    """The size from which the sign test has `POWER`, were the observed rates the true ones.

    Infinite beyond `MAX_NEEDED`.
    """
    decided = pairs.wins + pairs.losses
    rates, position = np.unique(
        (np.minimum(pairs.wins, pairs.losses) / decided).fillna(0.5), return_inverse=True
    )
    sizes = np.arange(1, MAX_NEEDED + 1)
    most_losses = stats.binom.ppf(ALPHA / 2, sizes, 0.5) - 1
    is_weak = stats.binom.cdf(most_losses, sizes, rates[:, None]) < POWER
    # Power rises in a saw-tooth, so this is the size after the last that falls short.
    enough = (is_weak * sizes).max(1) + 1
    needed = np.ceil(enough[position] * (decided + pairs.ties) / decided)
    return needed.where(needed <= MAX_NEEDED, np.inf)


def friedman_p_value(ranks: pd.DataFrame) -> float:
    """The chance of mean ranks this far apart if all models were alike, corrected for ties."""
    k = ranks.shape[1]
    centred = ranks.to_numpy() - (k + 1) / 2
    if not centred.any():
        return 1.0
    statistic = (k - 1) * np.square(centred.sum(0)).sum() / np.square(centred).sum()
    return float(stats.chi2.sf(statistic, k - 1))


def critical_difference(n_datasets: int, n_models: int) -> float:
    """Nemenyi's: mean ranks further apart differ at `ALPHA`, over all pairs at once."""
    quantile = stats.studentized_range.ppf(1 - ALPHA, n_models, np.inf)
    return float(quantile * np.sqrt(n_models * (n_models + 1) / (12 * n_datasets)))


def cliques(means: pd.Series, difference: float) -> list[tuple[float, float]]:
    """The ends of each longest run of mean ranks that lie within `difference` of one another."""
    ends: dict[float, float] = {}
    for low, high in combinations(sorted(means), 2):
        if high - low <= difference:
            ends[low] = high
    starts = {high: low for low, high in reversed(ends.items())}
    return sorted((low, high) for high, low in starts.items())
