"""The sections that test the ranking against other choices of datasets."""

from functools import partial

import pandas as pd

from tabmkit.study.analysis import pairs, stability
from tabmkit.study.datasets.catalogue import compare_size
from tabmkit.study.report import dataset_figures, model_figures
from tabmkit.study.report.drawing import COLOURS, Picture
from tabmkit.study.report.exports import Table
from tabmkit.study.report.findings import FEWEST_TO_TEST, Findings
from tabmkit.study.report.section import Section, comparing, skipped
from tabmkit.study.report.words import chance, joined, plural

N_LINES, N_MODELS_WITH_LINES = 20, 4
_SUPPLY = "in the datasets table, or an openml_id that the catalogue knows"


def study_size(found: Findings) -> Section:
    chances, means = found.same_winner, found.mean_ranks["mean"][:N_MODELS_WITH_LINES]
    sizes = [size for size in (3, 5, 7, 10, 20) if size < found.n_datasets]
    shares = " / ".join(chance(chances.subset[size]) for size in sizes)
    winner = found.leader if len(found.winners) == 1 else "one of the joint winners"
    text = [
        f"A study of {' / '.join(map(str, sizes))} of these datasets, chosen at random, would put "
        f"{winner} first {shares} of the time. Subsets must agree once they hold every dataset, "
        "so the second curve draws with replacement, as a new study would from other datasets "
        "like these.",
        f"This study has {plural(found.n_datasets, 'dataset')}. {compare_size(found.n_datasets)}",
    ]
    orders = found.rng().permuted([range(found.n_datasets)] * N_LINES, axis=1)
    draws = [stability.running_ranks(found.ranks.iloc[order]) for order in orders]
    pictures = [
        Picture(
            "random_subsets",
            f"The {len(means)} leading models on {N_LINES} growing random subsets; dashes mark "
            "the mean of all subsets",
            partial(dataset_figures.random_subsets, draws, means),
        ),
        Picture(
            "same_winner",
            f"The chance of naming the same winner, from {stability.n_draws(found.ranks):,} draws",
            partial(dataset_figures.same_winner, chances),
        ),
    ]
    table = chances.set_axis(["A subset", "A new study"], axis=1).rename_axis("Datasets")
    return Section(
        text, pictures, [Table("same_winner", "Chance of the same winner", table, ".1%")]
    )


def datasets_needed(found: Findings) -> Section:
    place = pd.Series(range(found.n_models), found.models)
    first, second = (place[found.pairs.index.get_level_values(at)].to_numpy() for at in (0, 1))
    once = found.pairs[first < second]
    table = (
        once.assign(needed=pairs.datasets_needed(once))
        .drop(columns="win_rate")
        .set_axis(["Wins", "Ties", "Losses", "Sign test p", "Datasets needed"], axis=1)
        .rename_axis(["Model", "Against"])
    )
    text = (
        f"How many datasets a sign test at the 5% level needs to tell two models apart "
        f"{pairs.POWER:.0%} of the time, if their wins, ties and losses here are typical. That is "
        f"a rough guide, the more so from a small study. “Too many” means over "
        f"{pairs.MAX_NEEDED:,}. The p-values are not corrected for the number of pairs."
    )
    formats = {"Sign test p": ".2g", "Datasets needed": ",.0f"}
    leading = table.loc[found.leader]
    tables = [Table("leader_pairs", f"{found.leader} against each model", leading, formats, True)]
    return Section([text], [], [*tables, Table("pairs", "All pairs", table, formats)])


def popularity(found: Findings) -> Section:
    counts = found.facts.use_count
    if counts.nunique() < 2:
        return skipped(f"This needs datasets that differ in use_count: give it {_SUPPLY}.")
    running = stability.by_popularity(found.ranks, counts)
    text = (
        f"Mean ranks over the most used dataset, the two most used, and so on, for the "
        f"{counts.count():,} whose use is counted. Equally used ones are averaged over all "
        "their orders."
    )
    draw = partial(dataset_figures.rank_lines, running, "datasets, most used first")
    return Section(
        [text + _grey_lines(found)],
        [Picture("popularity", "Ranks over the most popular datasets", draw)],
        [Table("popularity", "Ranks by popularity", running.rename_axis("Datasets"))],
    )


def age(found: Findings) -> Section:
    years = found.facts.year
    if years.count() <= stability.WINDOW or years.nunique() < 2:
        return skipped(
            f"Windows of {stability.WINDOW} need more than {stability.WINDOW} datasets with a "
            f"year, not all the same, and {years.count()} have one. Give year {_SUPPLY}."
        )
    windows = stability.by_age(found.ranks, years)
    leaders = windows.idxmin(axis=1).unique()
    text = (
        f"Mean ranks in each window of {stability.WINDOW} among the {years.count():,} datasets "
        "with a year, oldest first. Those of one year are averaged over all their orders. First "
        f"place is held by {joined(leaders)}{' throughout' if len(leaders) == 1 else ' in turn'}."
    )
    return Section(
        [text + _grey_lines(found)],
        [Picture("age_windows", "Ranks by age", partial(dataset_figures.age_windows, windows))],
        [Table("age_windows", "Ranks by age", windows.rename_axis(["From", "To"]))],
    )


def _grey_lines(found: Findings) -> str:
    has_grey = found.n_models > len(COLOURS)
    return f" Models outside the overall top {len(COLOURS)} are grey." if has_grey else ""


def cherry_picking(found: Findings) -> Section:
    subsets = found.subsets
    text = (
        "The most datasets that one could keep so that each model has strictly the best mean rank."
    )
    if len(unproven := subsets.index[subsets.at_least < subsets.at_most]):
        text += (
            f" For {joined(unproven)}, the search did not finish in its {found.seconds:g} s: a "
            "subset of the smaller size was found, and none can exceed the larger. The rest are "
            "exact. --search-time allows it longer."
        )
    else:
        text += " Every size is exact: integer programming proved that no larger subset exists."
    table = subsets.assign(datasets=subsets.datasets.map("; ".join)).rename_axis("Model")
    table = table.set_axis(["At least", "At most", "One such subset"], axis=1)
    draw = partial(model_figures.subset_sizes, subsets, found.n_datasets)
    return Section(
        [text],
        [Picture("largest_subsets", "The largest subset on which each model wins", draw)],
        [Table("largest_subsets", "The subsets", table)],
    )


def selections(found: Findings) -> Section:
    n_checked = int(found.facts.in_catalogue.sum())
    text = (
        "The ranking without retired, image-derived or duplicate datasets, and on each kind alone. "
        f"The catalogue knows {n_checked:,} of the {found.n_datasets:,} datasets by their "
        "openml_id, and only those can be flagged as retired or image-derived. Of datasets that "
        "are versions of one another (model-labelled), the most used is kept."
    )
    if n_checked and not found.exclusions:
        text += " None of them is flagged."
    if emptied := [view for view in found.exclusions if view not in found.views]:
        text += f" No dataset is left {emptied[0]}."
    if not found.views:
        return skipped(text)
    views = {"all datasets": pd.Series(True, found.ranks.index)} | found.views
    winners = [found.winners, *found.view_winners.values()]
    means = pd.DataFrame({name.capitalize(): found.ranks[views[name]].mean() for name in views})
    summary = pd.DataFrame(
        {
            "Datasets": [int(is_kept.sum()) for is_kept in views.values()],
            "First place": list(map(joined, winners)),
            "Its mean rank": means.min(),
            "Overall leader's": means.loc[found.leader],
        }
    ).rename_axis("Selection")
    return Section(
        [text],
        tables=[
            Table("selection_winners", "First place in each selection", summary, is_open=True),
            Table("selections", "Mean ranks in each selection", means.rename_axis("Model")),
        ],
    )


SECTIONS = {
    "Size of the study": comparing(study_size, fewest_datasets=FEWEST_TO_TEST),
    "Telling two models apart": comparing(datasets_needed, fewest_datasets=FEWEST_TO_TEST),
    "Picking the datasets": comparing(cherry_picking, fewest_datasets=2),
    "Other selections": comparing(selections),
    "Popular datasets": comparing(popularity),
    "Old and new datasets": comparing(age),
}
