"""The sections that show what went into the report."""

import math
from functools import partial

import pandas as pd

from tabmkit.study.analysis.runs import signs
from tabmkit.study.audit import describe_age, summarise
from tabmkit.study.datasets.catalogue import catalogue
from tabmkit.study.datasets.facts import shown_categories
from tabmkit.study.report import dataset_figures
from tabmkit.study.report.drawing import Picture
from tabmkit.study.report.exports import Table
from tabmkit.study.report.findings import FEWEST_TO_TEST, Findings
from tabmkit.study.report.methods import methods
from tabmkit.study.report.scoreboard import MISSING_RULES
from tabmkit.study.report.section import Section
from tabmkit.study.report.words import joined, plural


def datasets(found: Findings) -> Section:
    facts, pictures = found.board.whole.facts, []
    summary = summarise(facts)
    text = [describe_age(summary)]
    for key, title in (("retired", "Retired"), ("image_derived", "From images or video")):
        if summary[key]:
            flagged = [f"{name} [{why}]" for name, why in summary[key].items()]
            text.append(f"{title}: {joined(flagged, 20)}.")
    if summary["versions"]:
        groups = "; ".join(map(joined, summary["versions"]))
        text.append(f"Versions of one another (model-labelled): {groups}.")
    if summary["n_dated"] >= FEWEST_TO_TEST:
        draw = partial(dataset_figures.years, facts.year, catalogue().year)
        pictures.append(Picture("dataset_years", "When the datasets were made", draw))
    for column in ("rows", "features"):
        known = facts[facts.year.notna() & (facts[column] > 0)]
        if len(known) >= FEWEST_TO_TEST:
            title = f"{column.capitalize()} by year, with each decade's geometric mean"
            draw = partial(dataset_figures.sizes, known, column)
            pictures.append(Picture(f"dataset_{column}", title, draw))
    table = pd.DataFrame(
        {
            "Metric": facts.metric,
            "Better is": _better(facts),
            "Split": facts.split_type.fillna(""),
            "OpenML id": facts.openml_id,
            "Year": facts.year,
            "Uses": facts.use_count,
            "Rows": facts.rows,
            "Features": facts.features,
            "Retired": facts.retired,
            "Derived from": facts.image_derived,
            "Category": shown_categories(facts),
        }
    ).rename_axis("Dataset")
    is_known = (table.notna() & (table != "")).any()
    return Section(text, pictures, [Table("datasets", "Datasets", table.loc[:, is_known], ".0f")])


def scores(found: Findings) -> Section:
    whole = found.board.whole
    models = [*found.models, *whole.errors.columns.drop(found.models)]
    errors = whole.errors[models].rename_axis("Dataset")
    deviations = whole.deviations[models].rename_axis("Dataset")
    means = errors.mul(signs(whole.facts.direction), axis=0)
    shown = means.apply(lambda row: _with_deviations(row, deviations.loc[row.name]), axis=1)
    labels = [whole.facts.metric.rename("Metric"), _better(whole.facts).rename("Better is")]
    shown = shown.where(whole.was_run, "not run").set_index(labels, append=True)
    is_best = errors.eq(errors.min(axis=1), axis=0)
    tables = [
        Table("scores_with_deviations", "Test scores", shown, is_open=True, is_best=is_best),
        Table("scores", "Scores as plain numbers", means, ".5g"),
        Table("ranks", "Ranks", found.ranks.rename_axis("Dataset"), "g"),
    ]
    text = "The best test score on each dataset is bold."
    if deviations.notna().any(axis=None):
        text += " Each is a mean ± the standard deviation over its splits and seeds."
        tables.append(Table("deviations", "Standard deviations", deviations, ".5g"))
    return Section([text], tables=tables)


def _better(facts: pd.DataFrame) -> pd.Series:
    return facts.direction.map({"min": "lower", "max": "higher"})


def runs(found: Findings) -> Section:
    board, gaps, tables = found.board, found.board.gaps, []
    where = "dataset that it was run on" if gaps.not_run.any() else "dataset"
    text = f"Every model has a score on every {where}, and no run failed."
    if len(affected := gaps[(gaps.missing > 0) | (gaps.failed > 0)]):
        text = (
            f"Missing: {plural(int(gaps.missing.sum()), 'score')}. Failed: "
            f"{plural(int(gaps.failed.sum()), 'run')}. A score is the mean of the runs that "
            f"finished. {MISSING_RULES[board.missing]} (--missing {board.missing})."
        )
        affected = affected.drop(columns="not_run").set_axis(
            ["Datasets without a score", "Failed runs", "Why"], axis=1
        )
        title = "Missing scores and failed runs"
        tables.append(Table("failures", title, affected.rename_axis("Model"), is_open=True))
    return Section([text, *board.notes], tables=tables)


def _with_deviations(scores: pd.Series, deviations: pd.Series) -> pd.Series:
    """One dataset's, all with the decimals that give its typical score four digits."""
    typical = scores.abs().dropna().median()
    decimals = max(3 - math.floor(math.log10(typical)), 0) if typical > 0 else 4

    def number(value: float) -> str:
        return f"{value:z.{decimals}f}" if abs(value) < 1e9 and decimals < 10 else f"{value:.4g}"

    spreads = (" ± " + deviations.map(number)).where(deviations.notna(), "")
    return (scores.map(number) + spreads).where(scores.notna(), "no score")


SECTIONS = {"Runs that count": runs, "Age and size of the datasets": datasets, "Methods": methods}
