"""The analyses that the conclusion, the sections and the JSON share, each made once."""

import numpy as np
import pandas as pd

from tabmkit.study.analysis import coverage, elo, pairs, ranks, stability
from tabmkit.study.analysis.cherry_picking import largest_winning_subsets
from tabmkit.study.datasets.catalogue import CATEGORIES
from tabmkit.study.datasets.facts import DOMAIN_AWARE_SPLITS, RANDOM_SPLITS
from tabmkit.study.report.scoreboard import Scoreboard

# With fewer, even winning on all of them is not significant.
FEWEST_TO_TEST = 6
DOMAIN_AWARE, NOT_STATED = "domain-aware splits", "splits not stated"
COMPLETE = "without datasets that lack a score"


class Findings:
    def __init__(
        self, board: Scoreboard, baseline: str | None, anchor: str | None, seconds: float, seed: int
    ) -> None:
        self.board, self.facts = board, board.facts
        self.seconds, self.seed = seconds, seed
        self.ranks = _best_first(ranks.rank_models(board.errors))
        self.models = list(self.ranks.columns)
        self.leader, self.winners = self.models[0], ranks.winners(self.ranks)
        self.n_datasets, self.n_models = self.ranks.shape
        self.anchor = anchor or baseline or self.models[-1]
        # A lead means most against the best alternative.
        self.baseline = baseline or self.models[:2][-1]
        # RMSE becomes R² only to stand beside scores such as accuracy.
        is_turned = (self.facts.direction == "min") & (self.facts.direction == "max").any()
        self.variances = self.facts.test_variance.where(is_turned)
        self.effects = self.gains(self.baseline).apply(ranks.median_interval).T
        self.mean_ranks = ranks.mean_ranks(self.ranks, self.rng())
        ratings = elo.elo_ratings(board.fold_errors, self.anchor, self.rng())
        self.elo = ratings.sort_values("rating", ascending=False, kind="stable")
        self.other_rankings = _other_rankings(board)
        self.tiers: pd.DataFrame | None = None  # Without deviations they would be plain ranks.
        if board.deviations.notna().any(axis=None):
            self.tiers = ranks.tier_ranks(board.errors, board.deviations)[self.models]
        self.pairs = pairs.head_to_head(self.ranks)
        self.critical_difference = pairs.critical_difference(self.n_datasets, self.n_models)
        # Those that the leader does not beat both with and without the missing scores.
        records = self.pairs, pairs.head_to_head(board.errors)
        self.rivals = [
            model
            for model in self.models[1:]
            if not all(pairs.beats(record, self.leader, model) for record in records)
        ]
        self.same_winner = stability.same_winner(self.ranks, self.rng())
        self.splits, self.exclusions = _splits(self.facts.split_type), _exclusions(self.facts)
        self.subsets = largest_winning_subsets(self.ranks, seconds)
        self.views = self._views()
        self.view_winners = {name: ranks.winners(self.ranks[v]) for name, v in self.views.items()}

    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    def gains(self, baseline: str) -> pd.DataFrame:
        errors = ranks.as_explained_variance(self.board.errors, self.facts.metric, self.variances)
        return ranks.gains(errors, baseline)[self.models]

    def _views(self) -> dict[str, pd.Series]:
        """Other sensible selections of the datasets, apart from empty and whole ones."""
        views = self.exclusions | {COMPLETE: self.board.errors.notna().all(axis=1)}
        views |= {f"on {name}": kept for name, kept in self.splits.items() if name != NOT_STATED}
        for category in CATEGORIES:
            is_kept = self.facts.category == category
            is_labelled = self.facts.category_is_model_labelled[is_kept].any()
            views[f"on the category {category}{' (model-labelled)' * bool(is_labelled)}"] = is_kept
        return {name: kept for name, kept in views.items() if 0 < kept.sum() < self.n_datasets}


def _other_rankings(board: Scoreboard) -> dict[str, pd.DataFrame]:
    """Where some models were not run everywhere: the ranks on each other set of datasets that a
    model was run on, by that model's name. The best model is the first column."""
    blocks = coverage.all_blocks(board.whole.was_run)
    tables = {model: board.whole.errors.loc[block] for model, block in blocks.items()}
    return {
        model: _best_first(ranks.rank_models(errors))
        for model, errors in tables.items()
        if errors.shape[1] > 1 and not errors.equals(board.errors)
    }


def _splits(kinds: pd.Series) -> dict[str, pd.Series]:
    """The datasets of each kind of split that occurs."""
    random = [name for name in RANDOM_SPLITS if (kinds == name).any()]
    groups = {
        f"{' or '.join(random)} splits": kinds.isin(random),
        DOMAIN_AWARE: kinds.isin(DOMAIN_AWARE_SPLITS),
        NOT_STATED: kinds.isna(),
    }
    return {name: is_kept for name, is_kept in groups.items() if is_kept.any()}


def _exclusions(facts: pd.DataFrame) -> dict[str, pd.Series]:
    """The datasets that remain without each doubtful kind that occurs."""
    doubts = {"retired": facts.retired != "", "image-derived": facts.image_derived != ""}
    by_use = facts.sort_values("use_count", ascending=False, kind="stable").family
    doubts["duplicate"] = (by_use.duplicated() & (by_use != "")).reindex(facts.index)
    found = {name: is_doubtful for name, is_doubtful in doubts.items() if is_doubtful.any()}
    views = {f"without {name} datasets": ~is_doubtful for name, is_doubtful in found.items()}
    if len(found) > 1:
        views["without any of those"] = ~pd.DataFrame(found).any(axis=1)
    return views


def _best_first(ranks: pd.DataFrame) -> pd.DataFrame:
    return ranks[ranks.sum().sort_values(kind="stable").index]
