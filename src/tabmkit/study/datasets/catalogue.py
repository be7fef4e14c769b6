"""The 187 datasets of Kohli et al. (2024), the suites among them, and the papers surveyed."""

from pathlib import Path

import pandas as pd

from tabmkit.io.names import nearest, shown
from tabmkit.io.spelling import fold

DATA = Path(__file__).parent / "data"
# Appendix B, from most raw to most tabular.
CATEGORIES = ("raw", "homogeneous", "heterogeneous", "semi-tabular", "tabular")
POPULAR_USE_COUNT = 4

_RETIRED = {"named": "named by Kohli et al.", "variant": "a version of one (model-labelled)"}
_CATEGORY_SPELLINGS = {
    **{name: name for name in CATEGORIES},
    **{str(number): name for number, name in enumerate(CATEGORIES, 1)},
    **dict.fromkeys(("pixels", "pixels/raw", "game"), "raw"),
    "home": "homogeneous",
    "hete": "heterogeneous",
}
_OTHER_SUITES = {
    "kohli": "The whole catalogue",
    "popular": f"Used by at least {POPULAR_USE_COUNT} papers",
    "cc18": "OpenML-CC18, Bischl et al. (2021)",
    "amlb": "The AutoML benchmark, Gijsbers et al. (2022)",
}


def catalogue() -> pd.DataFrame:
    """A row for each dataset. Unknown numbers are missing, and unknown text is empty."""
    numbers = dict.fromkeys(("year", "rows", "features"), "Int64")
    table = pd.read_csv(DATA / "catalogue.csv", dtype=numbers | {"in_cc18": bool, "in_amlb": bool})
    table["retired"] = table.retired.map(_RETIRED)
    text = ["papers", "image_derived", "retired", "family", "category"]
    return table.fillna(dict.fromkeys(text, ""))


def suite_ids(name: str) -> list[int]:
    """The OpenML dataset ids of a shipped suite."""
    table = catalogue()
    known = suites(table)
    if fold(name) not in known:
        raise ValueError(f"There is no suite named {shown(name)}. {nearest(name, known)}")
    return table.openml_id[known[fold(name)]].tolist()


def search_catalogue(query: str = "", *, suite: str = "kohli") -> pd.DataFrame:
    """Search the catalogue of the 187 datasets that Kohli et al. (2024) surveyed.

    Parameters
    ----------
    query : str, default=""
        Words that must all match. A word matches an OpenML id, a category, part of a name, a
        family or a paper's key, or the flags "retired" and "image".
    suite : str, default="kohli"
        The shipped suite to search, such as "cc18". The default is the whole catalogue.

    Returns
    -------
    pandas.DataFrame
        A row for each matching dataset.
    """
    table = catalogue()
    flags = table.retired.map(lambda why: " retired" if why else "")
    flags += table.image_derived.map(lambda kind: " image-derived" if kind else "")
    text = table.name + " " + table.family + " " + table.papers + flags
    matches = table.openml_id.isin(suite_ids(suite))
    for word in fold(query).split():
        if word.isdecimal() and (is_id := table.openml_id == int(word)).any():
            matches &= is_id
        else:
            matches &= text.str.contains(word, regex=False) | (table.category == word)
    found = table[matches].rename(columns={"family": "model_labelled_family"})
    return found.rename(columns={"category": "model_labelled_category"}).reset_index(drop=True)


def read_category(value: object) -> str:
    """One of `CATEGORIES`, from its name, its number or the paper's abbreviation."""
    category = _CATEGORY_SPELLINGS.get(fold(str(value)).replace("_", "-").replace(" ", "-"))
    if category is None:
        raise ValueError(f"Unknown category {shown(value)}. Use one of: {', '.join(CATEGORIES)}.")
    return category


def suites(table: pd.DataFrame) -> dict[str, pd.Series]:
    by_paper = table.papers.str.get_dummies(";").astype(bool)
    return {
        "kohli": table.openml_id.notna(),
        "popular": table.use_count >= POPULAR_USE_COUNT,
        "cc18": table.in_cc18,
        "amlb": table.in_amlb,
        **{str(paper): is_used for paper, is_used in by_paper.items() if paper},
    }


def list_suites(query: str = "") -> pd.DataFrame:
    """The shipped suites whose name or source holds every word of `query`."""
    papers = pd.read_csv(DATA / "survey.csv", index_col="key")
    sources = (papers.reference + (", " + papers.method).fillna("")).to_dict() | _OTHER_SUITES
    rows = [
        (name, int(is_member.sum()), sources[name])
        for name, is_member in suites(catalogue()).items()
        if all(word in fold(f"{name} {sources[name]}") for word in fold(query).split())
    ]
    return pd.DataFrame(rows, columns=["name", "n_datasets", "source"])


def study_sizes() -> pd.DataFrame:
    """For the 27 papers of their Table 1: "main" counts the classification datasets of the main
    experiment, and "all" adds regression and side experiments."""
    papers = pd.read_csv(DATA / "survey.csv").query("in_table1 == 1")
    return pd.DataFrame({"main": papers.clf, "all": papers.clf + papers.reg + papers.side})


def compare_size(n_datasets: int) -> str:
    sizes = study_sizes()
    fewer = (sizes < n_datasets).sum()
    return (
        f"Of the {len(sizes)} papers that Kohli et al. surveyed, {fewer['main']} used fewer "
        f"classification datasets in their main experiment (median {sizes['main'].median():g}), "
        f"and {fewer['all']} used fewer datasets in all (median {sizes['all'].median():g})."
    )
