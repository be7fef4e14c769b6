import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tabmkit import Predictor

SAMPLES = Path(__file__).parents[1] / "runtime" / "samples"


@pytest.fixture
def rows(customers):
    """In another order than training's."""
    return customers[:5].iloc[:, ::-1]


@pytest.fixture
def explain(tabmkit, rows):
    def run(model, *more, table=rows):
        return tabmkit("explain", model, "-", *more, stdin=table.to_csv(index=False).encode())

    return run


def test_each_row_gets_its_largest_effects(explain, classifier, rows, monkeypatch):
    monkeypatch.setattr("tabmkit.cli.explanation.MAX_OUTPUT_CELLS", 30)
    model = Predictor.load(classifier)
    why = model.explain(rows)
    values = pd.DataFrame(why.values, columns=why.feature_names)
    result = explain(classifier, "--top", 2, "--keep", "id")
    found = result.table(dtype={"id": str, "value_1": str})
    assert found["row"].tolist() == [1, 2, 3, 4, 5]
    assert found["id"].tolist() == rows["id"].tolist()
    assert found["prediction"].tolist() == model.predict(rows).tolist()
    assert set(found["class"]) == {"yes"} and "column_3" not in found
    assert found["column_1"].tolist() == values.abs().idxmax(axis=1).tolist()
    for at, name in enumerate(found["column_1"]):
        assert found["value_1"][at] == str(rows[name][at])
        assert found["effect_1"][at] == pytest.approx(values[name][at], abs=1e-6)
    parts = found[["base", "effect_1", "effect_2", "other_effects"]]
    assert_allclose(parts.sum(axis=1), model.predict_proba(rows)[:, 1], atol=1e-6)
    assert "Explained 5 rows." in result.err

    document = json.loads(explain(classifier, "--top", 2, "--keep", "id", "--json").out)
    assert document["importances"] == pytest.approx(dict(values.abs().mean().drop("id")), abs=1e-6)
    assert [row["column_2"] for row in document["rows"]] == found["column_2"].tolist()


def test_reasons_of_one_sign_for_a_class_with_groups(explain, classifier, rows):
    model = Predictor.load(classifier)
    first, second = (column.name for column in model.schema.used[:2])
    expected = model.explain(rows, "no").top(2, sign=-1, groups={"both": [first, second]})
    flags = "--top", 2, "--sign", "-1", "--class", "no", "--group", f"both={first},{second}"
    found = explain(classifier, *flags).table()
    for name in ("column_1", "column_2"):
        assert found[name].fillna("").tolist() == expected[name].fillna("").tolist()
    assert_allclose(found["effect_2"], expected["effect_2"].fillna(0), atol=1e-6)
    assert "both" in json.loads(explain(classifier, *flags, "--json").out)["importances"]
    assert "NAME=COLUMN" in explain(classifier, "--group", first).refusal()
    assert "'no', 'yes'" in explain(classifier, "--class", "maybe").refusal()


@pytest.mark.parametrize("flags", [[], ["--permutations", 2]])
def test_each_quantile_gets_a_line_in_the_file(
    flags, explain, quantiles, rows, tmp_path, monkeypatch
):
    monkeypatch.setattr("tabmkit.runtime.shapley.ALWAYS_EXACT_COLUMNS", 1)
    result = explain(quantiles, "--top", 99, "-o", tmp_path / "why.parquet", *flags)
    found = pd.read_parquet(tmp_path / "why.parquet")
    assert found["quantile"].tolist() == [0.1, 0.9] * 5
    total = found["base"] + found.filter(like="effect_").sum(axis=1)
    assert_allclose(total, Predictor.load(quantiles).predict(rows).ravel(), rtol=1e-5)
    if flags:
        assert float(result.out.split("standard error of about ")[1].split()[0][:-1]) > 0


def test_a_version_1_model_is_told_to_bring_a_background(explain, tmp_path):
    table = pd.DataFrame(json.loads((SAMPLES / "expected.json").read_text())["records"])
    model = SAMPLES / "classifier.tabm"
    assert "--background FILE" in explain(model, table=table).refusal()
    table.to_csv(tmp_path / "usual.csv", index=False)
    found = explain(model, "--background", tmp_path / "usual.csv", table=table).table()
    assert np.all(found["probability"] <= 1) and len(found) == len(table)


def test_a_table_without_rows_gives_a_header(explain, classifier, rows):
    assert explain(classifier, "--keep", "id", table=rows[:0]).table().empty
