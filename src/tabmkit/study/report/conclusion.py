"""The report's opening, in plain words. Every hedge in it follows from a number."""

from collections.abc import Iterator

import pandas as pd

from tabmkit.study.analysis.ranks import median_interval, winners
from tabmkit.study.datasets.catalogue import study_sizes
from tabmkit.study.report.findings import COMPLETE, FEWEST_TO_TEST, Findings
from tabmkit.study.report.scoreboard import MISSING_RULES
from tabmkit.study.report.words import chance, joined, plural

SECURE_SHARE = 0.95


def conclude(found: Findings) -> list[str]:
    """A headline, and the sentences that support and qualify it."""
    if found.board.whole.errors.shape[1] == 1:
        return [f"There is only one model, {found.leader}, so there is nothing to compare."]
    if found.n_models == 1:
        headline = f"No other model shares enough datasets with {found.leader} to rank them."
        return [headline, " ".join(_not_run(found))]
    parts = (_standing, _not_run, _luck, _selections, _cherry_picking, _gaps)
    return [_headline(found), *filter(None, (" ".join(part(found)) for part in parts))]


def is_lead_clear(found: Findings) -> bool:
    return (
        found.n_models > 1
        and not found.rivals
        and all(winners(table) == [found.leader] for table in _with_leader(found))
        and found.mean_ranks["first"].iloc[0] >= SECURE_SHARE
        and all(
            first == [found.leader]
            for view, first in found.view_winners.items()
            if view in (*found.exclusions, COMPLETE)
        )
    )


def _with_leader(found: Findings) -> list[pd.DataFrame]:
    return [table for table in found.other_rankings.values() if found.leader in table]


def _headline(found: Findings) -> str:
    leader, datasets = found.leader, plural(found.n_datasets, "dataset")
    if len(found.winners) > 1:
        return f"No model is ahead: {joined(found.winners)} share first place on {datasets}."
    if found.n_datasets < FEWEST_TO_TEST:
        return (
            f"{leader} ranks first, but a study of {datasets} is too small to show that it is best."
        )
    if is_lead_clear(found):
        return f"{leader} is clearly the best of {found.n_models} models on these {datasets}."
    if found.rivals:
        rivals = joined(found.rivals, 4)
        return f"{leader} ranks first, but these {datasets} do not set it apart from {rivals}."
    return f"{leader} ranks first on these {datasets}, but its lead depends on which are counted."


def _standing(found: Findings) -> Iterator[str]:
    leader, second = found.models[:2]
    means, record = found.mean_ranks["mean"], found.pairs.loc[leader, second]
    yield f"{leader} has a mean rank of {means[leader]:.2f}, and {second} of {means[second]:.2f}."
    ties = f", ties on {record.ties:.0f}" if record.ties else ""
    yield (
        f"Between the two, {leader} wins on {plural(int(record.wins), 'dataset')}{ties} and loses "
        f"on {record.losses:.0f}."
    )
    yield from _effect(found)
    if not found.rivals:
        yield "It beats each other model more often than chance explains (sign test, 5% level)."
        if len(near := means.index[means - means[leader] <= found.critical_difference][1:]):
            yield f"A stricter test, of all pairs at once, does not part it from {joined(near, 4)}."
    elif found.n_datasets >= FEWEST_TO_TEST:
        n_beaten = found.n_models - 1 - len(found.rivals)
        yield (
            f"It beats {n_beaten or 'none'} of the {plural(found.n_models - 1, 'other model')} "
            "more often than chance explains (sign test, 5% level)."
            if found.n_models > 2
            else "Chance can explain that (sign test, 5% level)."
        )


def _effect(found: Findings) -> Iterator[str]:
    median, low, high = median_interval(found.gains(found.models[1])[found.leader])
    if pd.notna(median):
        interval = f" (95% interval {low:+z.2f}% to {high:+z.2f}%)" if pd.notna(low) else ""
        yield f"Its median gain over {found.models[1]} is {median:+z.2f}%{interval}."


def _not_run(found: Findings) -> Iterator[str]:
    counts = found.board.whole.was_run.sum()
    n_all = len(found.board.whole.was_run)
    if len(fewer := counts[counts < n_all]):
        named = joined([f"{model} ({count:,})" for model, count in fewer.items()], 4)
        yield (
            f"Not run on all {plural(n_all, 'dataset')}: {named}. No model is ranked where it was "
            f"not run, so this ranking is of {plural(found.n_models, 'model')} on "
            f"{found.n_datasets:,} of them."
        )
    for model, table in list(found.other_rankings.items())[:3]:
        where = "all" if len(table) == n_all else "the"
        whose = "" if len(table) == n_all else f" of {model}"
        yield (
            f"On {where} {plural(len(table), 'dataset')}{whose}, first place among the "
            f"{table.shape[1]} models that were run there goes to {joined(winners(table), 4)}."
        )


def _luck(found: Findings) -> Iterator[str]:
    if found.n_datasets < FEWEST_TO_TEST:
        yield f"With fewer than {FEWEST_TO_TEST} datasets, even winning on all of them may be luck."
    elif len(found.winners) == 1:
        first, size = found.mean_ranks["first"].iloc[0], int(study_sizes()["main"].median())
        yield f"{found.leader} comes first in {chance(first)} of resamples of the datasets."
        if sizes := [each for each in (size, 10, 20) if 2 * each <= found.n_datasets]:
            others = joined(chance(1 - found.same_winner.subset[each]) for each in sizes)
            yield (
                f"Studies of {joined(map(str, sizes))} of them would name another winner {others} "
                f"of the time. The median in published papers is {size} datasets."
            )


def _selections(found: Findings) -> Iterator[str]:
    for view, first in found.view_winners.items():
        n_kept = int(found.views[view].sum())
        is_telling = n_kept >= FEWEST_TO_TEST or view in (*found.exclusions, COMPLETE)
        if first != found.winners and is_telling:
            yield f"First place goes to {joined(first, 4)} {view} ({plural(n_kept, 'dataset')})."
    kept = [view for view in found.exclusions if found.view_winners.get(view) == found.winners]
    if kept and len(kept) == len(found.exclusions):
        kinds = [view.split()[1] for view in kept if view.endswith("datasets")]
        yield f"First place stays the same without the known {joined(kinds)} datasets."


def _cherry_picking(found: Findings) -> Iterator[str]:
    others = found.subsets.drop(found.winners)
    able = others[others.at_least > 0]
    if len(able) and found.n_datasets > 1:
        model = able.at_least.idxmax()
        is_open = others.at_least < others.at_most
        n_able = f"{'at least ' * bool(is_open[others.at_least == 0].any())}{len(able)}"
        size = f"{'at least ' * bool(is_open[model])}{able.at_least[model]}"
        yield (
            f"Picking the datasets could make a winner of {n_able} of the "
            f"{plural(len(others), 'other model')}: {model} wins on a selection of {size} of the "
            f"{found.n_datasets:,}."
        )


def _gaps(found: Findings) -> Iterator[str]:
    gaps = found.board.gaps
    if gaps.missing.any():
        n_missing = int(gaps.missing.sum())
        yield f"{plural(n_missing, 'score')} {'is' if n_missing == 1 else 'are'} missing."
        yield f"{MISSING_RULES[found.board.missing]}."
    if gaps.failed.any():
        yield f"{plural(int(gaps.failed.sum()), 'run')} gave no score."
