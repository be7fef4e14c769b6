"""A report, and the files that it is written to."""

import base64
import html
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from tabmkit.atomic import write_text
from tabmkit.io.names import listing, shown
from tabmkit.pages.templates import load_template
from tabmkit.study.analysis.runs import typical_costs
from tabmkit.study.columns import TableSource
from tabmkit.study.report import inventory, rankings, robustness
from tabmkit.study.report.conclusion import conclude, is_lead_clear
from tabmkit.study.report.exports import visible
from tabmkit.study.report.findings import FEWEST_TO_TEST, Findings
from tabmkit.study.report.scoreboard import make_scoreboard
from tabmkit.study.report.section import Builder, Section
from tabmkit.study.report.sources import load_study

_CHAPTERS: dict[str, Mapping[str, Builder]] = {
    "Who is best": rankings.SECTIONS,
    "How far to believe it": robustness.SECTIONS,
    "What went in": inventory.SECTIONS,
}
# Of five datasets or fewer, other plots would only show noise.
_ALWAYS_DRAWN = ("mean_ranks", "fit_seconds", "predict_seconds")


class Report:
    """A comparison of models, as `make_report` returns it. A notebook shows its page.

    Parameters
    ----------
    found : Findings
        The analyses. Call `make_report` instead of passing them yourself.

    Attributes
    ----------
    conclusion : list of str
        A headline, and the sentences that support and qualify it.
    notes : list of str
        What was left out or assumed in reading the results.
    methods : str
        A methods section to paste into a paper.
    tables : dict of str to pandas.DataFrame
        The page's tables, by the names of their files.
    """

    def __init__(self, found: Findings) -> None:
        self._found = found
        self._chapters = {
            chapter: {title: made for title, build in sections.items() if (made := build(found))}
            for chapter, sections in _CHAPTERS.items()
        }
        for section in self._sections() if found.n_datasets < FEWEST_TO_TEST else ():
            section.pictures = [each for each in section.pictures if each.name in _ALWAYS_DRAWN]
            for table in section.tables[:1]:
                table.is_open = True
        self.conclusion: list[str] = conclude(found)
        self.notes: list[str] = found.board.notes
        self._files = {name: text for each in self._sections() for name, text in each.files.items()}
        self.methods: str = self._files["methods.txt"]
        self.tables: dict[str, pd.DataFrame] = {
            table.name: table.frame.copy() for each in self._sections() for table in each.tables
        }

    def to_dict(self) -> dict[str, Any]:
        """Return the main figures.

        Returns
        -------
        dict
            Plain numbers, lists and text. docs/report.md lists the keys.
        """
        found = self._found
        means, gaps = found.mean_ranks, found.board.gaps
        rated = found.elo.dropna(subset="rating")
        return {
            "conclusion": list(self.conclusion),
            "notes": list(self.notes),
            "methods": self.methods,
            "n_datasets": found.n_datasets,
            "n_missing_scores": int(gaps.missing.sum()),
            "n_not_run": int(gaps.not_run.sum()),
            "n_failed_runs": int(gaps.failed.sum()),
            "mean_rank": means["mean"].to_dict(),
            "mean_rank_interval": _pairs(means[["low", "high"]]) if found.n_datasets > 1 else None,
            "elo": rated.rating.to_dict(),
            "elo_interval": _pairs(rated[["low", "high"]].dropna()) or None,
            "elo_anchor": found.anchor,
            "baseline": found.baseline,
            "median_gain": found.effects["median"].dropna().to_dict(),
            "median_gain_interval": _pairs(found.effects[["low", "high"]].dropna()) or None,
            "fit_seconds": typical_costs(found.board.costs["fit_seconds"]).to_dict(),
            "tier_rank": None if found.tiers is None else found.tiers.mean().to_dict(),
            "same_winner_chance": found.same_winner.subset.rename(str).to_dict(),
            "largest_winning_subset": _pairs(found.subsets[["at_least", "at_most"]]),
        }

    def write_json(self, path: str | PathLike[str]) -> None:
        """Write `to_dict()` as JSON.

        Parameters
        ----------
        path : str or path
            The file to write or replace.
        """
        write_text(path, json.dumps(self.to_dict(), indent=2, allow_nan=False) + "\n")

    def write_html(self, path: str | PathLike[str]) -> None:
        """Write one page that needs no other file, no script and no network.

        Parameters
        ----------
        path : str or path
            The file to write or replace.
        """
        write_text(path, self._page())

    def write_methods(self, path: str | PathLike[str]) -> None:
        """Write the methods section.

        Parameters
        ----------
        path : str or path
            The file to write or replace: LaTeX if its name ends in .tex, and otherwise plain text.
        """
        is_latex = Path(path).suffix.lower() == ".tex"
        write_text(path, self._files["methods.tex" if is_latex else "methods.txt"])

    def write_files(self, folder: str | PathLike[str]) -> None:
        """Write each figure as SVG, each table as CSV and LaTeX, and the methods section.

        Parameters
        ----------
        folder : str or path
            Where to write them. It is created if it does not exist.
        """
        texts = dict(self._files)
        for section in self._sections():
            texts |= {f"{picture.name}.svg": picture.svg for picture in section.pictures}
            texts |= {f"{table.name}.csv": table.csv() for table in section.tables}
            texts |= {f"{table.name}.tex": table.latex() for table in section.tables}
        Path(folder).expanduser().mkdir(parents=True, exist_ok=True)
        for name, text in texts.items():
            write_text(Path(folder) / name, text)

    def _page(self) -> str:
        return load_template(__package__, data=_data_address, visible=visible).render(
            conclusion=self.conclusion,
            is_clear=is_lead_clear(self._found),
            chapters=self._chapters,
            n_notes=len(self.notes),
        )

    def _repr_html_(self) -> str:
        # In a frame, the page's styles stay out of the notebook's. Links start from the frame too.
        page = html.escape(self._page().replace("<head>", '<head><base href="about:srcdoc">', 1))
        options = 'sandbox="allow-downloads allow-same-origin" width="100%" height="800"'
        return f'<iframe {options} style="border: 0" srcdoc="{page}"></iframe>'

    def __repr__(self) -> str:
        return "\n".join(map(visible, self.conclusion))

    def _sections(self) -> Iterator[Section]:
        return (each for sections in self._chapters.values() for each in sections.values())


def make_report(
    results: TableSource,
    datasets: TableSource | None = None,
    *,
    models: Sequence[str] | None = None,
    baseline: str | None = None,
    anchor: str | None = None,
    missing: str = "last",
    ensemble_size: int | None = None,
    search_time: float = 12.0,
    random_state: int = 0,
    encoding: str | None = None,
    decimal: str | None = None,
    metrics: Sequence[str] = (),
) -> Report:
    """Compare the models in a table of results, and test how far the ranking can be believed.

    Parameters
    ----------
    results : str, path or pandas.DataFrame
        A study's folder, a table with a row for each run, or "example:tabm".
    datasets : str, path or pandas.DataFrame, optional
        A table that says more about the datasets.
    models : list of str, optional
        The models to compare. The default is all.
    baseline : str, optional
        The model that gains are measured from. The default is the one named "mlp", or else the
        runner-up.
    anchor : str, optional
        The model whose Elo rating is 1000. The default is a named baseline or "mlp", or else the
        model with the worst mean rank.
    missing : {"last", "not-run", "drop-datasets", "drop-models"}, default="last"
        What to do where a model has no score.
    ensemble_size : int, optional
        Which runs to compare, if models have several sizes. The default is the smallest.
    search_time : float, default=12.0
        Seconds in all for proving the largest subset on which each model wins.
    random_state : int, default=0
        The seed of the resamples and the random subsets.
    encoding : str, optional
        The text encoding of the tables' files, as in `read_table`.
    decimal : {".", ","}, optional
        The decimal mark of the tables' files, as in `read_table`.
    metrics : list of str, optional
        Compare by these instead, such as ["roc_auc", "mae"]. A dataset takes the first that all its
        runs have. A study records every metric, and a table may have a column named after one.

    Returns
    -------
    Report
    """
    if not 0 <= search_time < math.inf:
        raise ValueError(f"The search time must be 0 or more seconds, not {search_time}.")
    study = load_study(results, datasets, encoding, decimal, metrics)
    board = make_scoreboard(study, models, missing, ensemble_size)
    ranked = list(board.errors.columns)
    for role, model, allowed in (
        ("baseline", baseline, ranked),
        ("anchor", anchor, list(board.whole.errors.columns)),
    ):
        if model is not None and model not in allowed:
            raise ValueError(
                f"The {role} {shown(model)} is not among the models compared. Choose from "
                f"{listing(allowed, 40)}."
            )
    baseline = baseline or next((model for model in ranked if model.lower() == "mlp"), None)
    return Report(Findings(board, baseline, anchor, search_time, random_state))


def _pairs(table: pd.DataFrame) -> dict[str, list[float]]:
    return dict(zip(table.index, table.to_numpy().tolist(), strict=True))


def _data_address(text: str, media_type: str) -> str:
    encoded = base64.b64encode(text.encode(errors="backslashreplace")).decode()
    return f"data:{media_type};base64,{encoded}"
