import json

import pandas as pd
import pytest

from tabmkit.cli import main
from tabmkit.study import audit_suite, search_catalogue
from tabmkit.study.datasets.catalogue import study_sizes

IRIS, MNIST, ADULT, CREDIT_G = 61, 554, 1590, 31


def test_the_catalogue_gives_the_papers_figures():
    table = search_catalogue()
    years = table.year.dropna()
    assert (len(table), len(years), table.openml_id.nunique()) == (187, 167, 187)
    assert years.quantile([0, 0.25, 0.5, 0.75, 1]).tolist() == [1936, 1995, 2005, 2012, 2021]
    assert ((years <= 2004).sum(), (years < 2004).sum()) == (83, 76)
    popular = search_catalogue(suite="popular").year
    assert (len(popular), (popular < 2004).sum(), (popular <= 2014).sum()) == (14, 5, 11)


def test_the_survey_gives_the_papers_figures():
    sizes = study_sizes()
    assert sizes.mean().round(2).to_dict() == {"main": 11.74, "all": 22.37}
    assert (len(sizes), sizes["main"].median()) == (27, 7)
    bins = {name: pd.cut(sizes[name], [0, 1, 10, 30, 999]) for name in sizes}
    counts = {name: own.value_counts(sort=False).tolist() for name, own in bins.items()}
    assert counts == {"main": [2, 16, 6, 2], "all": [1, 10, 11, 5]}


def test_searching():
    assert search_catalogue("31").name.tolist() == ["credit-g"]
    assert IRIS in search_catalogue("Retired iris").openml_id.tolist()
    assert len(search_catalogue(suite="CC18")) == 72
    with pytest.raises(ValueError, match="Did you mean 'amlb'"):
        search_catalogue(suite="amlbb")


def test_an_audit_finds_retired_image_derived_and_repeated_datasets():
    adults = search_catalogue("adult").openml_id.tolist()
    found = audit_suite([IRIS, MNIST, CREDIT_G, *adults, 99_999_999])
    assert ADULT in adults and found["n_datasets"] == 4 + len(adults)
    assert "iris (61)" in found["retired"] and not any("(554)" in n for n in found["retired"])
    assert [name.split()[-1] for name in found["image_derived"]] == ["(554)"]
    assert [len(group) for group in found["versions"]] == [len(adults)]
    assert found["unchecked"] == ["OpenML 99999999"]


def test_every_way_to_name_a_suite(tmp_path, capsys):
    (tmp_path / "ids.txt").write_text("\ufeff61,\r\n554\r\n", "utf-8")
    (tmp_path / "table.csv").write_text("OpenML id;note\n61;a\n554;b\n")
    (tmp_path / "study.toml").write_text("datasets = [{openml_dataset=61}, {openml_dataset=554}]")
    for suite in (["61", "554"], ["61,554"], *([str(path)] for path in tmp_path.iterdir())):
        with pytest.raises(SystemExit, match="0"):
            main(["study", "audit", *suite, "--json"])
        found = json.loads(capsys.readouterr().out)
        assert [len(found[key]) for key in ("retired", "image_derived", "unchecked")] == [1, 1, 0]


def test_the_users_categories_win_and_ours_are_marked():
    suite = pd.DataFrame({"openml_id": [MNIST, CREDIT_G], "category": [None, "semi tabular"]})
    assert list(audit_suite(suite)["categories"].values()) == [
        "raw (model-labelled)",
        "semi-tabular",
    ]
    with pytest.raises(ValueError, match="Unknown category"):
        audit_suite(suite.assign(category="spreadsheet"))
