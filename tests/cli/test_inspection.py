import json

import pytest

import tabmkit as package


def test_version(tabmkit):
    assert tabmkit("--version") == (0, f"tabmkit {package.__version__}\n", "")


def test_json_holds_what_the_estimator_knows(tabmkit, classifier):
    found = json.loads(tabmkit("inspect", classifier, "--json").out, parse_constant=pytest.fail)
    model = package.load(classifier)
    assert (found["targets"], found["classes"]) == (["churn"], ["no", "yes"])
    assert (found["columns"], found["config"]) == (model.columns_, model.config_)
    assert (found["fit_report"], found["history"]) == (model.fit_report_, model.history_)


def test_text_shows_the_settings(tabmkit, regressor):
    text = tabmkit("inspect", regressor).out
    assert {"k=3", "d_block=16"} <= set(text.split())
    assert "Intervals are approximate" in text


def test_data_adds_to_the_page(tabmkit, classifier, data, tmp_path):
    bare, full = tmp_path / "bare.html", tmp_path / "full.html"
    assert tabmkit("inspect", classifier, "--html", bare).status == 0
    assert tabmkit("inspect", classifier, "--html", full, "--data", data).status == 0
    assert "usage" in bare.read_text("utf-8")
    assert full.stat().st_size > bare.stat().st_size


def test_mistakes_are_explained(tabmkit, classifier, data):
    assert "--html" in tabmkit("inspect", classifier, "--data", data).refusal()
    assert "overwrite" in tabmkit("inspect", classifier, "--html", classifier).refusal()
    assert "ends in .html" in tabmkit("inspect", classifier, "--html", data).refusal()


def test_names_and_labels_are_never_markup_or_escapes(tabmkit, fit, customers, tmp_path):
    table = customers.rename(columns={"age": "[/bold]\x1b[2J", "churn": "[red]\x1b]0;x\x07"})
    text = table.replace({"yes": "[/]\x9b31m", "no": ":smile:"}).to_csv(index=False).encode()
    model = tmp_path / "model.tabm"
    results = [
        fit("-", table.columns[-1], model, stdin=text),
        tabmkit("inspect", model),
        tabmkit("predict", model, "-", stdin=b"plan\nplus\n"),
    ]
    for result in results:
        shown = result.out + result.err
        assert "[/bold]\\x1b[2J" in shown
        assert shown.replace("\n", "").isprintable()
    assert "':smile:', '[/]\\x9b31m'" in results[0].out
