"""Where a report's tables come from: a study's folder, a file, a frame or the shipped example."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from tabmkit.io.names import listing
from tabmkit.study.columns import Columns, TableSource
from tabmkit.study.datasets.catalogue import DATA
from tabmkit.study.datasets.facts import describe, facts_beside_results, read_facts
from tabmkit.study.results import read_runs
from tabmkit.study.run.store import RESULT_COLUMNS, Store

EXAMPLE, WHOLE_EXAMPLE = "example:tabm", "example:tabm-all"
# Those of the TabM paper's main comparison.
EXAMPLE_MODELS = (
    *("mlp", "excelformer", "saint", "ft-transformer", "t2g-former", "mlp-ple", "xgboost"),
    *("lightgbm", "catboost", "tabr", "tabr-plr", "modernnca", "modernnca-plr", "tabm"),
    "tabm-mini-ple",
)
_EXAMPLE_NOTES = [
    "The scores are those published by Gorishniy, Kotelnikov and Babenko in “TabM” (ICLR 2025). "
    "They are rounded to four decimals, which makes ties that the paper did not have. The fit "
    "times come from the authors' run reports.",
    "Years, use counts, flags and some sizes are those of the catalogue's nearest version of each "
    "dataset. That pairing is model-labelled.",
]


@dataclass
class Study:
    runs: pd.DataFrame
    facts: pd.DataFrame
    notes: list[str]
    # Whether every failure has a row, so that a model without one was not run on that dataset.
    lists_failures: bool
    default_models: Sequence[str] | None
    store: Store | None  # a study's folder


def load_study(
    results: TableSource,
    datasets: TableSource | None,
    encoding: str | None,
    decimal: str | None,
    metrics: Sequence[str] = (),
) -> Study:
    store = models = None
    if isinstance(results, str) and results in (EXAMPLE, WHOLE_EXAMPLE):
        models = EXAMPLE_MODELS if results == EXAMPLE else None
        columns = Columns(DATA / "tabm_results.csv", "the example")
        facts = read_facts(Columns(DATA / "tabm_datasets.csv", "the example"))
        remarks = _EXAMPLE_NOTES
    elif isinstance(results, str | os.PathLike) and Path(results).expanduser().is_dir():
        store = Store(Path(results).expanduser())
        finished, described = store.tables()
        columns, remarks = Columns(finished, "the study"), []
        facts = read_facts(Columns(described, "the study"))
    else:
        columns, facts, remarks = Columns(results, "the results", encoding, decimal), None, []
    runs, notes = read_runs(columns, metrics)
    names = list(runs.dataset.unique())
    tables = [facts_beside_results(columns) if facts is None else facts]
    if datasets is not None:
        tables.insert(0, read_facts(Columns(datasets, "the datasets table", encoding, decimal)))
        notes += _unmatched(names, tables[0].index)
    is_from_study = all(map(columns.find, RESULT_COLUMNS))
    return Study(runs, describe(names, *tables), remarks + notes, is_from_study, models, store)


def _unmatched(names: list[str], described: pd.Index) -> list[str]:
    absent = [name for name in names if name not in described]
    if len(absent) == len(names):
        raise ValueError(
            f"The datasets table has none of the results' datasets, such as {listing(names, 3)}. "
            "Use the same names in both."
        )
    return [f"The datasets table has no row for {listing(absent)}."] if absent else []
