"""Judge a choice of datasets before anything is trained on it."""

import os
import re
import warnings
from collections.abc import Iterable
from datetime import date
from pathlib import Path
from typing import Any

import pandas as pd

from tabmkit.study.columns import Columns, TableSource
from tabmkit.study.datasets.catalogue import catalogue, study_sizes, suite_ids
from tabmkit.study.datasets.facts import describe, read_facts, shown_categories

OLD_YEARS = 20
MAX_ID_FILE_BYTES = 1_000_000

_IDS = re.compile(r"[\s,;\[\]\"]*(?:\d{1,12}(?!\d)[\s,;\[\]\"]*)+", re.ASCII)


def audit_suite(
    suite: TableSource | Iterable[int], *, encoding: str | None = None, decimal: str | None = None
) -> dict[str, Any]:
    """Check a choice of datasets: its size, its age, and its retired or repeated datasets.

    Parameters
    ----------
    suite : str, path, pandas.DataFrame or iterable of int
        A study file, a shipped suite's name, a table of datasets, or OpenML dataset ids (as
        numbers, as text or in a file).
    encoding : str, optional
        The text encoding of a table's file, as in `read_table`.
    decimal : {".", ","}, optional
        The decimal mark of a table's file, as in `read_table`.

    Returns
    -------
    dict
        The findings. docs/report.md lists the keys.
    """
    stated = _read_suite(suite, encoding, decimal)
    if stated.empty:
        raise ValueError("The suite has no datasets. Give at least one.")
    return summarise(describe(list(stated.index), stated))


def summarise(facts: pd.DataFrame) -> dict[str, Any]:
    years, sizes = facts.year.dropna(), study_sizes()
    families = facts[facts.family != ""].groupby("family", sort=False)
    return {
        "n_datasets": len(facts),
        "n_smaller_papers": int((sizes["main"] < len(facts)).sum()),
        "n_dated": len(years),
        "year_quartiles": years.quantile([0.25, 0.5, 0.75]).tolist() if len(years) else None,
        "n_old": int((years <= date.today().year - OLD_YEARS).sum()),
        "retired": facts.retired[facts.retired != ""].to_dict(),
        "image_derived": facts.image_derived[facts.image_derived != ""].to_dict(),
        "versions": [list(members.index) for _, members in families],
        "categories": shown_categories(facts)[facts.category != ""].to_dict(),
        "unchecked": list(facts.index[~facts.in_catalogue]),
    }


def describe_age(summary: dict[str, Any]) -> str:
    if not summary["n_dated"]:
        return "No dataset has a known year."
    low, median, high = summary["year_quartiles"]
    return (
        f"The year is known for {summary['n_dated']:,} of {summary['n_datasets']:,}: the median "
        f"is {median:.0f} (quartiles {low:.0f} and {high:.0f}), against "
        f"{catalogue().year.median():.0f} in the catalogue. At least {OLD_YEARS} years old: "
        f"{summary['n_old']:,}."
    )


def _read_suite(suite: Any, encoding: str | None, decimal: str | None) -> pd.DataFrame:
    if isinstance(suite, pd.DataFrame):
        return _from_table(Columns(suite, "the suite"))
    if not isinstance(suite, str | os.PathLike):
        text = " ".join(map(str, suite))
        if text and not _IDS.fullmatch(text):
            raise ValueError("OpenML ids are whole numbers, such as [31, 1590]. Give only those.")
        return _from_ids(text.split())
    path = Path(suite).expanduser()
    if isinstance(suite, str) and _IDS.fullmatch(suite):
        return _from_ids(re.findall(r"\d+", suite))
    if path.suffix.lower() == ".toml":
        from tabmkit.study.run.plan import listed_datasets

        return read_facts(Columns(listed_datasets(path), "the study"))
    if isinstance(suite, str) and not path.is_file() and suite == path.stem:
        return _from_ids(suite_ids(suite))
    if path.stat().st_size < MAX_ID_FILE_BYTES:
        text = path.read_bytes().decode("utf-8-sig", errors="replace")
        if _IDS.fullmatch(text):
            return _from_ids(re.findall(r"\d+", text))
    return _from_table(Columns(path, "the suite", encoding, decimal))


def _from_table(columns: Columns) -> pd.DataFrame:
    columns.require("openml_id", "year", remedy="Name the column of OpenML dataset ids so.")
    if columns.find("dataset", "name") is None:
        columns.frame["dataset"] = _named(columns.names("openml_id"))
    elif columns.find("openml_id") is not None:
        # The catalogue itself has several datasets named "adult".
        names, ids = columns.names("dataset", "name"), columns.text("openml_id")
        is_shared = ids.groupby(names).transform("nunique") > 1
        columns.frame[columns.find("dataset", "name")] = names.mask(
            is_shared, names + " (" + ids + ")"
        )
    return read_facts(columns)


def _from_ids(ids: Iterable[int | str]) -> pd.DataFrame:
    numbers = pd.Series(list(map(int, ids)), dtype=int)
    for repeated in numbers[numbers.duplicated()].unique():
        warnings.warn(f"OpenML id {repeated} is listed again, and counts once.", stacklevel=2)
    for task in numbers[numbers.isin(catalogue().openml_task_id)][:1]:
        warnings.warn(f"{task} is the id of an OpenML task. Give ids of datasets.", stacklevel=2)
    table = pd.DataFrame({"dataset": _named(numbers.map(str)), "openml_id": numbers})
    return read_facts(Columns(table, "the suite"))


def _named(ids: pd.Series) -> list[str]:
    table = catalogue()
    names = dict(zip(table.openml_id.map(str), table.name, strict=True))
    return [f"{names[each]} ({each})" if each in names else f"OpenML {each}" for each in ids]
