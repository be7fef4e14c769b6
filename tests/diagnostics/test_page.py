import base64
import sys
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import precision_recall_curve, roc_curve

from tabmkit import Predictor, TabMClassifier, TabMRegressor
from tabmkit.diagnostics.page import evidence, figures, reasons
from tabmkit.diagnostics.page.writing import write_page
from tabmkit.runtime.scores import Scored

pytestmark = pytest.mark.filterwarnings("error")

TINY = {"k": 3, "n_blocks": 1, "d_block": 8, "max_epochs": 2, "n_bags": 1, "random_state": 0}
NAMES = ["<script>alert(1)</script>", r"cost $\frac{$ & {{ 7 * 7 }}", '年齢 "a"']
rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(200, 3)), columns=NAMES)
y = X.sum(axis=1).to_numpy() + rng.normal(size=200)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join(" ".join(self.texts).split())
        self.sections = [attributes["id"] for tag, attributes in self.tags if tag == "section"]
        self.images = [attributes["src"] for tag, attributes in self.tags if tag == "img"]

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture
def page_of(tmp_path):
    def page_of(predictor, *rows):
        write_page(predictor, tmp_path / "page.html", Scored(predictor, *rows) if rows else None)
        return Page(tmp_path / "page.html")

    return page_of


@pytest.fixture(scope="module")
def regressor():
    return TabMRegressor(**TINY).fit(X, y)


@pytest.fixture
def plotted(monkeypatch):
    """Makes the figure functions return their panels."""
    monkeypatch.setattr(figures, "_as_image", lambda figure: figure.axes)


def test_a_saved_model_gets_a_self_contained_page(regressor, page_of, tmp_path):
    regressor.save(tmp_path / "model.tabm")
    page = page_of(Predictor.load(tmp_path / "model.tabm"))
    assert page.sections == ["curves", "columns", "settings"]
    assert f"{regressor.fit_report_['validation_score']:.4g}" in page.texts
    assert "pruned" not in page.text
    links = [attributes["href"] for _, attributes in page.tags if "href" in attributes]
    assert links == [f"#{section}" for section in page.sections]
    (image,) = page.images
    svg = base64.b64decode(image.removeprefix("data:image/svg+xml;base64,"))
    assert ElementTree.fromstring(svg).tag.endswith("svg")


@pytest.mark.parametrize("n_classes", [2, 3])
def test_names_and_labels_stay_text(page_of, n_classes):
    labels = ["$5 to $10", "</td><iframe>", "<u>"][:n_classes]
    y_true = pd.Series(pd.qcut(y, n_classes, labels).astype(str), name="</title><em>")
    model = TabMClassifier(**TINY).fit(X, y_true)
    page = page_of(model.predictor_, X, y_true)
    assert {*NAMES, *labels, y_true.name} <= set(page.texts)
    assert not {"script", "iframe", "u", "em"} & {tag for tag, _ in page.tags}
    assert f"{model.score(X, y_true):.4g}" in page.texts
    assert page.sections[:5] == ["scores", "ranking", "errors", "importance", "reasons"]


def test_many_targets_get_a_bounded_number_of_plots(page_of, monkeypatch):
    monkeypatch.setattr(evidence, "MAX_TARGETS", 2)
    targets = pd.DataFrame({"$a$": y, "constant": 5.0, "c": -y})
    page = page_of(TabMRegressor(**TINY).fit(X, targets).predictor_, X, targets)
    assert "first 2 of 3 targets" in page.text
    assert len(page.images) == 3 + len(NAMES)  # and each column's partial dependence


def test_quantiles_get_their_own_score_and_calibration(page_of):
    model = TabMRegressor(**TINY, loss="quantile:0.1,0.6,0.9").fit(X, y)
    page = page_of(model.predictor_, X, y)
    assert "The prediction is the quantile 0.6." in page.text
    assert "Calibration of the quantiles" in page.texts
    assert "rmse" not in page.texts


def test_a_pruned_bag_says_what_its_figures_describe(page_of):
    bag = TabMRegressor(**TINY | {"n_bags": 2}).fit(X, y)
    page = page_of(bag.prune(X + 0.1, y, max_members=1).predictor_)
    assert "before pruning" in page.text
    assert "each of the 2 networks" in page.text


def test_a_wide_table_lists_every_column_within_a_budget(page_of, monkeypatch):
    monkeypatch.setattr(evidence, "MULTIPLICATIONS_FOR_IMPORTANCE", 1)
    wide = pd.DataFrame(np.random.default_rng(1).random((200, 400)) < 0.3).add_prefix("flag ")
    page = page_of(TabMRegressor(**TINY).fit(wide, y).predictor_, wide, y)
    assert set(wide.columns) <= set(page.texts)
    assert sum(attributes.get("class") == "bar" for _, attributes in page.tags) == 20
    assert "1 shuffle of 100 rows" in page.text
    assert "one of 20 rows" in page.text


def test_one_row_is_enough_even_where_the_metric_is_undefined(page_of):
    model = TabMClassifier(**TINY, metric="roc_auc").fit(X, y > 0)
    page = page_of(model.predictor_, X[:1], [True])
    assert "How much worse log_loss gets" in page.text
    assert "nan" not in page.texts


def test_a_model_without_metadata_still_gets_a_page(regressor, page_of):
    page = page_of(replace(regressor.predictor_, metadata={}), X, y)
    assert page.sections == ["scores", "errors", "importance", "reasons", "columns"]


def test_calibration_compares_promised_and_observed_shares(plotted):
    probability = np.repeat([0.2, 0.9], 100)
    happened = np.r_[np.arange(100) < 30, np.arange(100) < 60]
    curve = figures.calibration(probability, happened)[0].lines[-1]
    assert_allclose(curve.get_xydata(), [[0.2, 0.3], [0.9, 0.6]])


def test_ranking_curves_are_those_of_scikit_learn(plotted):
    probability, is_true = rng.random(30).round(1), np.arange(30) % 3 == 0
    roc, recalls, lift = figures.ranking(probability[None], is_true[None], probability[None] > 0.5)
    false, true, _ = roc_curve(is_true, probability, drop_intermediate=False)
    assert_allclose(roc.lines[0].get_data(), [false, true])
    precision, recall, _ = precision_recall_curve(is_true, probability)
    assert_allclose(recalls.lines[0].get_xydata()[1:].T, [recall[-2::-1], precision[-2::-1]])
    assert_allclose(lift.lines[0].get_ydata()[1:], 3 * precision[-2::-1])


def test_levels_have_colours_and_settings_are_no_dictionaries(page_of):
    table = X.assign(plan=np.resize(["a", "a", "b", None], 200))
    predictor = TabMRegressor(**TINY).fit(table, y).predictor_
    colours, key = figures.colours_of(predictor.schema.used[-1], predictor.schema.read(table))
    assert colours[1:4] == [dict(key)["a"], dict(key)["b"], "none"] and len(set(colours)) == 3
    predictor.metadata["config"]["nested"] = {"sizes": [1, 2], "is_on": True}
    assert "sizes 1, 2, is_on yes" in page_of(predictor, table, y).texts


def test_a_diverging_network_does_not_flatten_the_others(plotted):
    scores = [[0.2, 0.8, 0.7], [0.3, 0.6, 0.9], [0.1, -1e9, np.nan]]
    history = [
        {"network": network, "epoch": epoch, "train_loss": 1 - score, "validation_score": score}
        for network, curve in enumerate(scores)
        for epoch, score in enumerate(curve, 1)
    ]
    training, validation = figures.learning_curves(history, "max")
    assert 0.9 < training.get_ylim()[1] < 5
    assert -5 < validation.get_ylim()[0] < 0.1
    assert [dot.get_xdata()[0] for dot in validation.lines[1::2]] == [2, 3, 1]


def test_a_failure_keeps_the_old_page(regressor, tmp_path, monkeypatch):
    path = tmp_path / "page.html"
    path.write_text("old")
    monkeypatch.setattr(figures, "residuals", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        regressor.evaluate(X, y).save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("module", ["jinja2", "matplotlib"])
def test_a_missing_extra_gives_the_line_that_installs_it(regressor, page_of, monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ModuleNotFoundError, match="pip install matplotlib jinja2"):
        page_of(regressor.predictor_)


def test_partial_dependence_is_the_mean_prediction_with_the_column_set(plotted):
    table = X.assign(
        plan=np.resize(["a", "a", "<b>", None], 200), day=pd.date_range("2024", periods=200)
    )
    predictor = TabMRegressor(**TINY).fit(table, y).predictor_.with_background(None)
    found = reasons.describe_reasons(predictor, predictor.schema.read(table[:30]), 0)
    panels = {panel["name"]: panel for panel in found["dependences"]}
    rows = table.iloc[reasons.sample_rows(30, found["n_rows"])]
    assert sorted(level for level, *_ in panels["plan"]["levels"]) == ["", "<b>", "a"]
    drawn = [("plan", level or None, mean) for level, mean, _ in panels["plan"]["levels"]]
    for name in (NAMES[0], "day"):
        (line,) = panels[name]["image"][0].lines
        drawn += [(name, line.get_xdata()[at], line.get_ydata()[at]) for at in (0, -1)]
    for name, value, mean in drawn:
        changed = predictor.schema.read(rows.assign(**{name: value}), warn=False)
        assert mean == pytest.approx(predictor.average_output(changed).mean(), 1e-4)
