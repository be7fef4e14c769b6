"""How the ranking moves with the choice of datasets, after Kohli et al. (2024)."""

import numpy as np
import pandas as pd

WINDOW = 10
MAX_STUDY_SIZE = 200


def running_ranks(ranks: pd.DataFrame) -> pd.DataFrame:
    """Mean ranks over the first dataset, the first two, and so on."""
    sizes = pd.RangeIndex(1, len(ranks) + 1, name="datasets")
    return ranks.set_axis(sizes).cumsum().div(sizes, axis=0)


def by_popularity(ranks: pd.DataFrame, use_counts: pd.Series) -> pd.DataFrame:
    return running_ranks(_sorted_by(ranks, -use_counts))


def by_age(ranks: pd.DataFrame, years: pd.Series) -> pd.DataFrame:
    """Mean ranks in each window of consecutive datasets, indexed by its first and last year."""
    ordered = years.dropna().sort_values().astype(int).to_numpy()
    windows = pd.MultiIndex.from_arrays(
        [ordered[: 1 - WINDOW], ordered[WINDOW - 1 :]], names=["from", "to"]
    )
    return _sorted_by(ranks, years).rolling(WINDOW).mean()[WINDOW - 1 :].set_axis(windows)


def _sorted_by(ranks: pd.DataFrame, keys: pd.Series) -> pd.DataFrame:
    """Datasets with equal keys share their mean ranks, which averages over all their orders."""
    known = keys.dropna().sort_values()
    return ranks.loc[known.index].groupby(known).transform("mean")


def n_draws(ranks: pd.DataFrame) -> int:
    """Enough for a smooth curve, and fewer where a large study would take long."""
    return 100_000 if ranks.size <= 1000 else 20_000


def same_winner(ranks: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """The chance that a study of n datasets puts the overall winner first.

    A tie for first place is settled by lot, or the curve would dip at every even size.
    "subset" draws from these datasets without replacement, and must end at 1. "resample" draws
    with replacement, as a new study would from other datasets like them.
    """
    n, largest = len(ranks), min(len(ranks), MAX_STUDY_SIZE)
    values = ranks.to_numpy(np.float32)
    is_winner = values.sum(0) == values.sum(0).min()
    size = n_draws(ranks)
    orders = rng.permuted(np.tile(np.arange(n, dtype=np.int16), (size, 1)), axis=1)
    draws = {"subset": orders[:, :largest], "resample": rng.integers(0, n, (size, largest), "i2")}
    chances: dict[str, list[float]] = {name: [] for name in draws}
    for name, samples in draws.items():
        totals = np.zeros((ranks.shape[1], size), np.float32)
        for datasets in samples.T:
            totals += values.T[:, datasets]
            is_first = totals == totals.min(0)
            chances[name].append((is_first[is_winner].sum(0) / is_first.sum(0)).mean())
    return pd.DataFrame(chances, pd.RangeIndex(1, largest + 1, name="datasets"))
