"""The sections that rank the models."""

from functools import partial

import pandas as pd

from tabmkit.study.analysis import elo, pairs
from tabmkit.study.analysis.runs import shared_costs, typical_costs
from tabmkit.study.report import inventory
from tabmkit.study.report import model_figures as figures
from tabmkit.study.report.drawing import Picture, short_names
from tabmkit.study.report.exports import Table
from tabmkit.study.report.findings import DOMAIN_AWARE, FEWEST_TO_TEST, NOT_STATED, Findings
from tabmkit.study.report.section import Section, comparing, skipped
from tabmkit.study.report.words import joined, plural

_TIMES = {"fit_seconds": "seconds to fit", "predict_seconds": "seconds to predict"}
_GAIN_FILES = {DOMAIN_AWARE: "gains_domain_aware_splits", NOT_STATED: "gains_splits_not_stated"}
_HEADERS = {"mean": "Mean rank", "rating": "Elo", "low": "95% from", "high": "95% to"}


def _headed(table: pd.DataFrame, **more: str) -> pd.DataFrame:
    return table.rename(columns=_HEADERS | more).rename_axis("Model")


def mean_ranks(found: Findings) -> Section:
    means = found.mean_ranks
    text = "On each dataset the best model has rank 1, and tied models share their ranks."
    if found.n_datasets > 1:
        text += " Bars are 95% intervals of the mean rank on other datasets like these."
    shown = ["mean", "low", "high", *["first"] * (found.n_datasets >= FEWEST_TO_TEST)]
    table = _headed(means[shown], first="First in resamples")
    draw = partial(figures.intervals, means["mean"], means.low, means.high, "mean rank")
    return Section(
        [text],
        [Picture("mean_ranks", "Mean ranks; lower is better", draw)],
        [Table("mean_ranks", "Mean ranks", table, {"First in resamples": ".1%"}, is_open=True)],
    )


def elo_ratings(found: Findings) -> Section:
    rated = found.elo.dropna(subset="rating")
    if len(rated) < 2:
        return skipped(f"This needs another model that shares a dataset with {found.anchor}.")
    text = (
        "A Bradley-Terry fit to the wins of each pair of models on each split. "
        "Datasets weigh the same, a tie counts half, and a lead of 400 points means odds of ten "
        f"to one. {found.anchor} is fixed at {elo.ANCHOR_RATING}; --anchor names another."
    )
    if rated.low.notna().any():
        text += " Bars are 95% intervals of the distance from it."
    elif len(found.board.whole.errors) < elo.FEWEST_FOR_INTERVAL:
        text += f" Intervals need {elo.FEWEST_FOR_INTERVAL} datasets."
    cautions = []
    if len(smoothed := rated.index[rated.is_smoothed]):
        cautions.append(
            f"Between {found.anchor} and {joined(smoothed)}, all wins go one way, which no finite "
            "distance explains. One tie was added to each such pair, so these ratings give only "
            "an order, and have no intervals."
        )
    if len(unrated := found.elo.index.difference(rated.index, sort=False)):
        cautions.append(f"No shared datasets link {joined(unrated)} to {found.anchor}: not rated.")
    was_run = found.board.whole.was_run
    table = _headed(rated[["rating", "low", "high"]].dropna(axis=1, how="all"))
    table["Datasets"] = was_run.sum()
    draw = partial(figures.intervals, rated.rating, rated.low, rated.high, "Elo rating")
    return Section(
        [text, *cautions],
        [Picture("elo", "Elo ratings; higher is better", draw)],
        [Table("elo", "Elo ratings", table, ".0f", is_open=not was_run.all(axis=None))],
    )


def other_rankings(found: Findings) -> Section | None:
    was_run = found.board.whole.was_run
    if was_run.all(axis=None):
        return None
    text = (
        "A model is not ranked on a dataset that it was not run on. The Elo ratings use every "
        "dataset that a pair of models shares. The other ranks and tests on this page use "
        f"{plural(found.n_models, 'model')} on {plural(found.n_datasets, 'dataset')}, where none "
        "is absent. Each further column ranks the models that were run on all of one model's "
        "datasets. --missing drop-datasets keeps every model, and drop-models every dataset."
    )
    columns = {f"This page's datasets ({found.n_datasets:,})": found.ranks.mean()}
    for model, ranked in found.other_rankings.items():
        name = "All datasets" if len(ranked) == len(was_run) else f"Datasets of {model}"
        columns[f"{name} ({len(ranked):,})"] = ranked.mean()
    table = pd.DataFrame({"Datasets run": was_run.sum(), **columns}, was_run.columns)
    table = table.sort_values(list(table.columns[1:]), kind="stable").rename_axis("Model")
    title = "Mean ranks on each set of datasets"
    return Section([text], tables=[Table("other_rankings", title, table, is_open=True)])


def tiers(found: Findings) -> Section:
    if found.tiers is None:
        return skipped("Tiers need the deviation of each score: several seeds, or a column std.")
    order = found.tiers.mean().sort_values(kind="stable").index
    mean, spread = found.tiers[order].mean(), found.tiers[order].std()
    table = pd.DataFrame({"Mean tier": mean, "Deviation": spread}).rename_axis("Model")
    if len(found.splits) > 1:
        for name, is_kept in found.splits.items():
            table[f"{name.capitalize()} ({is_kept.sum()})"] = found.tiers[is_kept].mean()
    text = (
        "The TabM paper's ranks, which do not count small differences as wins. A model opens a "
        "new tier when it trails the best of the current tier by more than that model's standard "
        "deviation over its runs."
    )
    if n_unknown := int((found.board.deviations.isna() & found.board.errors.notna()).sum().sum()):
        text += f" The deviation is unknown for {plural(n_unknown, 'score')}, and counts as 0."
    draw = partial(figures.intervals, mean, (mean - spread).clip(1), mean + spread, "mean tier")
    return Section(
        [text],
        [Picture("tier_ranks", "Mean tiers, with one standard deviation over the datasets", draw)],
        [Table("tier_ranks", "Tier ranks", table, ".3f")],
    )


def gains(found: Findings) -> Section:
    baseline, facts = found.baseline, found.facts
    gained = found.gains(baseline).drop(columns=baseline).dropna(how="all")
    if gained.empty:
        return skipped(f"{baseline} has no score other than 0 on any dataset that others ran on.")
    text = [
        f"How much better each score is than that of {baseline}, in percent of it; --baseline "
        "names another model. For an error, this is the share of it that is removed."
    ]
    is_converted = (found.variances > 0) & facts.metric.isin(["rmse", "mse"])
    if n_converted := int(is_converted[gained.index].sum()):
        text[0] += (
            f" On {plural(n_converted, 'dataset')}, the squared error is first turned into R², as "
            "in the TabM paper."
        )
    if ((facts.direction == "min") & ~is_converted).any() and (facts.direction == "max").any():
        text[0] += " A share of an error runs larger than a gain in accuracy or R²."
    if n_undefined := found.n_datasets - len(gained):
        text.append(f"Left out: {plural(n_undefined, 'dataset')} with a score missing or 0.")
    groups = {name: gained[is_kept[gained.index]] for name, is_kept in found.splits.items()}
    groups = {name: group for name, group in groups.items() if len(group)}
    pictures = [
        Picture(
            _GAIN_FILES.get(name, "gains_random_splits"),
            f"{name.capitalize()}: {plural(len(group), 'dataset')}",
            partial(figures.gain_boxes, group, "gain over the baseline, %"),
        )
        for name, group in groups.items()
        if len(group) >= FEWEST_TO_TEST
    ]
    if pictures:
        text.append(
            "A dot is a dataset, and outliers are shown at the edge. Boxes mark the 10th, 25th, "
            "50th, 75th and 90th percentiles."
        )
    table = pd.DataFrame(
        {
            f"{statistic.capitalize()}, {name}": group.agg(statistic)
            for name, group in groups.items()
            for statistic in ("mean", "median")
        }
    ).rename_axis("Model")
    effects = found.effects.drop(baseline).dropna(axis=1, how="all")
    effects = effects.assign(Worst=gained.min(), Best=gained.max(), Datasets=gained.count())
    title = f"Gain over {baseline}, %"
    tables = [Table("effect_sizes", title, _headed(effects, median="Median"), "+.2f", True)]
    return Section(text, pictures, [*tables, Table("gains", "By kind of split", table)])


def win_rates(found: Findings) -> Section:
    rates = found.pairs.win_rate.unstack().loc[found.models, found.models]
    text = "The share of datasets on which the row's model beats the column's. A tie counts half."
    draw = partial(figures.win_rates, rates)
    return Section(
        [text],
        [Picture("win_rates", "Win rates, %", draw, is_wide=found.n_models > 12)],
        [Table("win_rates", "Win rates", rates.rename_axis("Model"), ".0%")],
    )


def critical_difference(found: Findings) -> Section:
    difference = found.critical_difference
    p_value = pairs.friedman_p_value(found.ranks)
    verdict = "finds that the models differ" if p_value <= pairs.ALPHA else "finds no difference"
    p_text = "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"
    text = [
        f"The Friedman test {verdict} ({p_text}). "
        f"A thick bar joins models whose mean ranks are within {difference:.2f}, which the "
        "Nemenyi test cannot tell apart at the 5% level."
    ]
    if found.n_models > 2:
        text.append(
            "That test answers for all pairs at once, so it is usually more cautious than the "
            "sign tests of the conclusion, which ask only about the leader."
        )
    draw = partial(figures.critical_difference, found.mean_ranks["mean"], difference)
    return Section(text, [Picture("critical_difference", "Critical-difference diagram", draw)])


def costs(found: Findings) -> Section:
    means, gained = found.mean_ranks["mean"], found.effects["median"]
    quality, y = gained, f"median gain over {short_names([found.baseline])[0]}, %"
    if gained.hasnans:
        quality, y = means, "mean rank"
    columns, pictures = {}, []
    for name, unit in _TIMES.items():
        times = found.board.costs[name][found.models]
        if len(seconds := typical_costs(times)):
            columns[unit.capitalize()] = seconds
            title = f"{unit.capitalize()}, timed on {plural(len(shared_costs(times)), 'dataset')}"
            draw = partial(figures.against_time, quality[seconds.index], seconds, unit, y)
            pictures.append(Picture(name, title, draw))
    if not pictures:
        return skipped(
            "This needs fit_seconds or predict_seconds, on at least one dataset for all the "
            "models that have them."
        )
    if len(sizes := typical_costs(found.board.costs["n_parameters"])):
        columns["Parameters"] = sizes
    table = pd.DataFrame({**columns, "Mean rank": means, "Median gain, %": gained}, means.index)
    text = (
        "Times are geometric means for one run, over the datasets on which all of these models "
        "were timed. The dashed line joins the models that no faster one beats."
    )
    if len(untimed := table.index[table.iloc[:, 0].isna()]):
        text += f" There are no times for {joined(untimed)}."
    if found.board.devices:
        text += f" Measured on {joined(found.board.devices)}."
    formats = dict.fromkeys(columns, ".4g") | {"Parameters": ",.0f"}
    return Section([text], pictures, [Table("costs", "Time and size", _headed(table), formats)])


SECTIONS = {
    "Scores": inventory.scores,
    "Mean ranks": comparing(mean_ranks),
    "Models not run everywhere": other_rankings,
    "Effect sizes": comparing(gains),
    "Score against time": comparing(costs),
    "Elo ratings": elo_ratings,
    "Tier ranks": comparing(tiers),
    "Win rates": comparing(win_rates),
    "Critical difference": comparing(critical_difference, fewest_datasets=FEWEST_TO_TEST),
}
