"""Decide which runs count, and note every one that does not."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tabmkit.io.names import listing, shown
from tabmkit.study.analysis.coverage import common_block
from tabmkit.study.analysis.runs import (
    COSTS,
    average_folds,
    average_runs,
    choose_configurations,
    on_shared_folds,
    signs,
)
from tabmkit.study.report.sources import Study
from tabmkit.study.report.words import joined, plural
from tabmkit.study.run.store import Store

MAX_MODELS, MAX_DATASETS = 100, 2000
MISSING_RULES = {
    "last": "A model without a score on a dataset ranks last there",
    "not-run": "A model without a score on a dataset counts as not run there",
    "drop-datasets": "Datasets on which any model has no score are left out",
    "drop-models": "Models that lack a score on any dataset are left out",
}


@dataclass
class Scores:
    """Tables with a row for each dataset and a column for each model, both in the file's order."""

    errors: pd.DataFrame
    deviations: pd.DataFrame
    was_run: pd.DataFrame
    facts: pd.DataFrame  # with each dataset's metric and direction


@dataclass
class Scoreboard(Scores):
    """The part of the `whole` in which every model was run on every dataset."""

    whole: Scores
    fold_errors: pd.DataFrame  # of the whole: NaN where not run, and infinite where failed
    costs: dict[str, pd.DataFrame]
    devices: list[str]
    runs: pd.DataFrame  # of the chosen models and ensemble size, failed ones included
    gaps: pd.DataFrame  # by model, before the rule for missing scores was applied
    missing: str
    notes: list[str]
    store: Store | None


def make_scoreboard(
    study: Study, models: Sequence[str] | None, missing: str, ensemble_size: int | None
) -> Scoreboard:
    if missing not in MISSING_RULES:
        raise ValueError(f"Unknown rule {shown(missing)}. Use one of: {', '.join(MISSING_RULES)}.")
    if isinstance(models, str):
        raise TypeError(f"Give models as a list of names, such as [{models!r}].")
    notes = list(study.notes)
    runs = _of_models(study.runs, study.default_models if models is None else models)
    runs = _of_one_size(runs, ensemble_size, notes)
    _check_size(runs)
    scored = _comparable(runs[runs.status == "ok"], notes)
    averages = average_runs(scored)
    if n_uneven := int((averages.n_runs.groupby("dataset").nunique() > 1).sum()):
        notes.append(
            f"On {plural(n_uneven, 'dataset')}, some models have more seeds than others. Each "
            "score is the mean of the seeds that finished."
        )

    def wide(values: pd.Series) -> pd.DataFrame:
        return values.unstack().reindex(index=scored.dataset.unique(), columns=runs.model.unique())

    scores = wide(averages.score)
    if unscored := [name for name in runs.dataset.unique() if name not in scores.index]:
        notes.append(f"No model has a score that can be compared on {joined(unscored)}: left out.")
    was_run = wide(runs.groupby(["dataset", "model"]).size()).notna() | (not study.lists_failures)
    gaps = _count_gaps(runs, scores, was_run)
    scores = _by_rule(scores, missing, notes)
    was_run = scores.notna() if missing == "not-run" else was_run.reindex_like(scores)

    kinds = scored.groupby("dataset")[["metric", "direction"]].max()
    facts = study.facts.loc[scores.index].join(kinds)
    sign = signs(facts.direction)
    deviations = wide(averages["std"]).reindex_like(scores)
    whole = Scores(scores.mul(sign, axis=0), deviations, was_run, facts)
    block = _block_to_rank(was_run, notes)
    return Scoreboard(
        errors=whole.errors.loc[block],
        deviations=deviations.loc[block],
        was_run=was_run.loc[block],
        facts=facts.loc[block[0]],
        whole=whole,
        fold_errors=_fold_errors(scored, sign, was_run),
        costs={name: wide(averages[name]).loc[block] for name in COSTS},
        devices=[device for device in scored.device.unique() if device],
        runs=runs,
        gaps=gaps,
        missing=missing,
        notes=notes,
        store=study.store,
    )


def _block_to_rank(was_run: pd.DataFrame, notes: list[str]) -> tuple[pd.Index, pd.Index]:
    datasets, models = common_block(was_run)
    for others, which in (
        (was_run.columns.drop(models), "models that were run on too few of the datasets"),
        (was_run.index.drop(datasets), "datasets on which not every model was run"),
    ):
        if len(others):
            notes.append(f"The ranks and tests leave out the {which}: {joined(others, 12)}.")
    return datasets, models


def _fold_errors(scored: pd.DataFrame, sign: pd.Series, was_run: pd.DataFrame) -> pd.DataFrame:
    scores = average_folds(scored[scored.dataset.isin(was_run.index)])
    datasets = scores.index.get_level_values("dataset")
    errors = scores.reindex(columns=was_run.columns).mul(sign[datasets].to_numpy(), axis=0)
    return errors.fillna(np.inf).where(was_run.loc[datasets].to_numpy())


def _of_models(runs: pd.DataFrame, models: Sequence[str] | None) -> pd.DataFrame:
    if models is None:
        return runs
    known = list(runs.model.unique())
    for model in models:
        if model not in known:
            raise ValueError(f"There is no model {shown(model)}. Choose from {listing(known, 40)}.")
    return runs[runs.model.isin(models)]


def _of_one_size(runs: pd.DataFrame, size: int | None, notes: list[str]) -> pd.DataFrame:
    """Averaging a model's ensembles with its single runs would describe neither."""
    sizes = sorted(runs.ensemble_size.unique())
    named = joined([f"{each:g}" for each in sizes] or ["none"])
    if size is not None and size not in sizes:
        raise ValueError(f"No run has the ensemble size {size}. The sizes are {named}.")
    if len(sizes) < 2:
        return runs
    if size is None and runs.groupby("model").ensemble_size.nunique().max() == 1:
        notes.append(
            f"The models are ensembles of different sizes ({named}), compared as they are."
        )
        return runs
    kept = runs[runs.ensemble_size == (size or sizes[0])]
    absent = runs.model[~runs.model.isin(kept.model)].unique()
    notes.append(
        f"The results have ensemble sizes {named}. This report is on size {size or sizes[0]:g}"
        + (f", which leaves out {joined(absent)}" if len(absent) else "")
        + "; --ensemble-size chooses another."
    )
    return kept


def _check_size(runs: pd.DataFrame) -> None:
    if runs.model.nunique() > MAX_MODELS:
        raise ValueError(
            f"There are {runs.model.nunique():,} models, and a report holds {MAX_MODELS}. Choose "
            "some with --model, or put the configurations of one model in a column config_id."
        )
    if runs.dataset.nunique() > MAX_DATASETS:
        raise ValueError(
            f"There are {runs.dataset.nunique():,} datasets, and a report holds {MAX_DATASETS:,}. "
            "Keep fewer, or put the folds of one dataset in a column named fold."
        )


def _comparable(scored: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    if scored.empty:
        raise ValueError("None of the chosen runs has a score. Choose other models.")
    chosen = choose_configurations(scored)
    if len(chosen) < len(scored):
        notes.append(
            "Where a model has several configurations, the one with the best validation score on "
            f"each split counts. That leaves out {plural(len(scored) - len(chosen), 'run')}."
        )
    shared = on_shared_folds(chosen)
    if shared.empty:
        raise ValueError(
            "On no dataset do the models have a fold in common, so they were not tested on the "
            "same rows. Number the folds alike for every model, or delete the fold column."
        )
    if len(left_out := chosen.drop(shared.index)):
        notes.append(
            "Models are compared only on the splits that all of them finished. That leaves out "
            f"{plural(len(left_out), 'run')} on {joined(left_out.dataset.unique())}."
        )
    return shared


def _by_rule(scores: pd.DataFrame, missing: str, notes: list[str]) -> pd.DataFrame:
    if missing in ("last", "not-run"):
        return scores
    axis = "index" if missing == "drop-datasets" else "columns"
    kept = scores.dropna(axis=axis)
    if kept.empty:
        raise ValueError(
            f"The rule {missing} leaves nothing to compare, because all of them lack some score. "
            "Use --missing last, or choose models with --model."
        )
    if len(dropped := getattr(scores, axis).difference(getattr(kept, axis), sort=False)):
        notes.append(f"{MISSING_RULES[missing]}: {joined(dropped, 12)}.")
    return kept


def _count_gaps(runs: pd.DataFrame, scores: pd.DataFrame, was_run: pd.DataFrame) -> pd.DataFrame:
    failed = runs[runs.status != "ok"].groupby("model").status
    causes = failed.agg(
        lambda each: ", ".join(f"{n} {why}" for why, n in each.value_counts().items())
    )
    return pd.DataFrame(
        {
            "missing": (scores.isna() & was_run).sum(),
            "not_run": (~was_run).sum(),
            "failed": failed.size().reindex(scores.columns, fill_value=0),
            "causes": causes.reindex(scores.columns, fill_value=""),
        }
    )
