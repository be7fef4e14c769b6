"""A methods section to paste into a paper: what was run, and how it was analysed."""

import re
from collections.abc import Iterator

import pandas as pd

from tabmkit.study.analysis import elo, ranks
from tabmkit.study.report.exports import Table, latex_text, visible
from tabmkit.study.report.findings import FEWEST_TO_TEST, Findings
from tabmkit.study.report.methods_of_runs import StudyRecord
from tabmkit.study.report.scoreboard import MISSING_RULES
from tabmkit.study.report.section import Section
from tabmkit.study.report.words import grouped, joined, plural, span

_NOT_KNOWN = (
    "These results are a table and not a study's folder, so the protocol, the tuning, the models' "
    "settings, the machine and the library versions must be added by hand."
)


def methods(found: Findings) -> Section:
    board, tables, failures = found.board, [], _failures(found.board.runs)
    described = [("Not known", _NOT_KNOWN)]
    if board.store is not None:
        record = StudyRecord(board.store, board.whole.was_run)
        described = list(record.paragraphs())
        failures = " ".join([failures, *record.failed_trials()])
        if len(chosen := record.chosen_settings()):
            tables.append(Table("chosen_settings", "Settings that the tuning chose", chosen))
    paragraphs = [("Scope", " ".join(_scope(found))), *described, ("Failures", failures)]
    paragraphs.append(("Analysis", " ".join(_analysis(found))))
    plain = [visible(f"{title}. {text}") for title, text in paragraphs]
    latex = [
        rf"\paragraph{{{latex_text(title)}.}} {latex_text(text)}" for title, text in paragraphs
    ]
    files = {"methods.txt": "\n\n".join(plain) + "\n", "methods.tex": "\n\n".join(latex) + "\n"}
    return Section([], tables=tables, paragraphs=paragraphs, files=files)


def _scope(found: Findings) -> Iterator[str]:
    whole, runs = found.board.whole, found.board.runs
    n_datasets, n_models = whole.errors.shape
    yield f"We compared {plural(n_models, 'model')} on {plural(n_datasets, 'dataset')}."
    metrics = whole.facts.metric.replace("", "a metric that is not named").value_counts()
    uses = [f"{name} on {plural(count, 'dataset')}" for name, count in metrics.items()]
    yield f"The test score is {joined(uses, 20)}."
    repeats_of = {}
    for model, of_model in runs[runs.model.isin(whole.errors.columns)].groupby("model", sort=False):
        splits = span(of_model.groupby("dataset").fold.nunique(), "split")
        seeds = span(of_model.groupby(["dataset", "fold"]).seed.nunique(), "seed")
        repeats_of[model] = f"{splits} per dataset and {seeds} per split"
    groups = grouped((repeats, model) for model, repeats in repeats_of.items())
    if found.board.store is not None or runs.fold.nunique() * runs.seed.nunique() > 1:
        for repeats, models in groups.items():
            who = "Each model" if len(groups) == 1 else joined(models, 100)
            yield f"{who} had {repeats}."
    if (sizes := runs.ensemble_size).max() > 1:
        yield f"A run is an ensemble of {span(sizes.astype(int), 'model')}."


def _failures(runs: pd.DataFrame) -> str:
    failed = runs[runs.status != "ok"]
    if failed.empty:
        return "The results hold no failed run."
    causes = [
        f"{len(group):,} of {model} on {joined(group.dataset.unique(), 20)} ({status})"
        for (model, status), group in failed.groupby(["model", "status"], sort=False)
    ]
    return f"Of {plural(len(runs), 'final run')}, {len(failed):,} failed: {'; '.join(causes)}."


def _analysis(found: Findings) -> Iterator[str]:
    board = found.board
    yield "A model's score on a dataset is its mean over the seeds and then over the splits."
    if board.whole.deviations.notna().any(axis=None):
        yield "Its deviation is the sample standard deviation over all those runs"
        yield "together, or the one that the results state." if board.store is None else "together."
    else:
        yield "No score has more than one run, so there are no deviations."
    if found.n_models > 1:
        yield "Models were ranked on each dataset, with ties sharing their mean rank."
        if board.gaps.missing.any():
            yield f"{MISSING_RULES[board.missing]}."
        if found.n_datasets > 1:
            yield (
                f"The 95% intervals of the mean ranks are Gaffke's, from {ranks.N_RESAMPLES:,} "
                "Bayesian bootstrap draws over the datasets and one more at the best or worst "
                "rank. Pairs of models were compared by two-sided sign tests at the 5% level, "
                "without correction for the number of pairs."
            )
        yield f"Gains are in percent of the score of {found.baseline}."
        if found.n_datasets >= FEWEST_TO_TEST:
            yield "The 95% intervals of their medians are order statistics."
            yield "All models together were compared by Friedman's and Nemenyi's tests."
        yield (
            "Elo ratings are a Bradley-Terry fit to the pairwise wins on each split, with the "
            f"datasets weighted equally and {found.anchor} fixed at {elo.ANCHOR_RATING}."
        )
        if found.elo.low.count() > 1:
            yield f"Their intervals are built like the ranks', from {elo.N_RESAMPLES:,} draws."
    # A paper has no use for the hints at options.
    yield from (re.sub(r"; --[\w -]+\.$", ".", note) for note in board.notes)
