import html
import re

import numpy as np
import pandas as pd
import pytest

from tabmkit.study import make_report

# Mean ranks: a 1.5, b 2 and c 2.5.
ERRORS = {"a": [1.5, 1.5, 1.5, 3.5], "b": [2.5, 2.5, 2.5, 2.5], "c": [3.5, 3.5, 3.5, 1.5]}
RANKS = {"a": 1.5, "b": 2, "c": 2.5}
RESULTS = pd.DataFrame(
    [
        (f"d{at}", model, error, "rmse")
        for model in ERRORS
        for at, error in enumerate(ERRORS[model])
    ],
    columns=["dataset", "model", "score", "metric"],
)


def mean_ranks(results, **options):
    return make_report(results, **options).to_dict()["mean_rank"]


@pytest.mark.parametrize(
    "results",
    [
        RESULTS,
        RESULTS.sample(frac=1, random_state=0),
        RESULTS.assign(score=1 / RESULTS.score, metric="AUC"),
        RESULTS.assign(score=-RESULTS.score, direction="max").drop(columns="metric"),
        RESULTS.rename(columns=str.title),
        pd.concat([RESULTS, RESULTS[:2]]),
        # TabArena's names. Its metric_error is an error whatever the metric.
        RESULTS.rename(columns={"model": "method", "score": "metric_error"}).assign(
            metric="roc_auc", fold=0, time_train_s=2.0
        ),
    ],
)
def test_the_same_results_in_other_forms(results):
    assert mean_ranks(results) == RANKS


def test_files_as_a_spreadsheet_saves_them_keep_their_names(tmp_path):
    names = {"a": "1e3", "b": "007", "c": "true"}
    results = RESULTS.replace({"model": names, "dataset": {"d0": "NA"}})
    results.to_csv(tmp_path / "r.csv", sep=";", decimal=",", index=False, encoding="utf-8-sig")
    results.to_parquet(tmp_path / "r.parquet")
    for name in ("r.csv", "r.parquet"):
        assert mean_ranks(tmp_path / name) == {names[model]: RANKS[model] for model in RANKS}


@pytest.mark.parametrize(
    "rule, expected",
    [
        ("last", {"a": 2, "b": 1.75, "c": 2.25}),
        ("drop-datasets", {"a": 5 / 3, "b": 2, "c": 7 / 3}),
        ("drop-models", {"b": 1.25, "c": 1.75}),
    ],
)
def test_a_failed_run_is_counted_and_follows_the_rule(rule, expected):
    results = RESULTS.assign(status=["timeout"] + 11 * ["ok"])
    found = make_report(results, missing=rule).to_dict()
    assert found["mean_rank"] == pytest.approx(expected)
    assert (found["n_failed_runs"], found["n_missing_scores"]) == (1, 1)


def test_configurations_are_chosen_by_validation_and_never_by_test():
    chosen = RESULTS.assign(config_id=0, val_score=1.0)
    lucky = chosen[chosen.model == "c"].assign(config_id=1, val_score=2.0, score=0.0)
    both = pd.concat([lucky, chosen])
    assert mean_ranks(both) == RANKS
    with pytest.raises(ValueError, match="no val_score"):
        mean_ranks(both.drop(columns="val_score"))


def test_only_shared_folds_and_one_ensemble_size_are_compared():
    easy = RESULTS[RESULTS.model == "c"].assign(score=0.0)
    assert mean_ranks(pd.concat([RESULTS.assign(fold=0), easy.assign(fold=1)])) == RANKS
    sizes = pd.concat([RESULTS.assign(ensemble_size=1), easy.assign(ensemble_size=5)])
    assert mean_ranks(sizes) == RANKS
    assert mean_ranks(sizes, ensemble_size=5) == {"c": 1}


@pytest.mark.parametrize(
    "results, message",
    [
        (RESULTS.drop(columns="score"), "no column 'score'"),
        (RESULTS.assign(metric="mystery"), "no direction"),
        (RESULTS.assign(metric=4 * ["mae"] + 8 * ["rmse"]), "more than one metric"),
        (RESULTS.assign(score=-RESULTS.score), "negative"),
        (RESULTS.assign(metric="accuracy", score=4 * [91] + 8 * [0.9]), "percentages"),
        (RESULTS.assign(score=["1.5 ± 0.2", *RESULTS.score[1:]]), "data row 1"),
        (RESULTS.assign(model=["A", *RESULTS.model[1:]]), "seem to be one model"),
        (pd.concat([RESULTS, RESULTS[:1].assign(score=9)]), "rows 1 and 13 are both the same run"),
        (RESULTS.assign(score=np.nan), "No run"),
    ],
)
def test_doubtful_results_are_refused(results, message):
    with pytest.raises(ValueError, match=message):
        make_report(results)


def made_up(wins, losses):
    better = np.array(wins * [0] + losses * [1])
    scores = pd.DataFrame({"a": better, "b": 1 - better}).rename_axis("dataset").reset_index()
    return scores.melt("dataset", var_name="model", value_name="score").assign(direction="min")


@pytest.mark.parametrize(
    "wins, losses, headline",
    [
        (19, 1, "a is clearly the best"),
        (12, 8, "do not set it apart from b"),
        (3, 0, "too small to show"),
        (5, 5, "No model is ahead"),
    ],
)
def test_the_headline_claims_only_what_the_datasets_show(wins, losses, headline):
    assert headline in make_report(made_up(wins, losses)).conclusion[0]


def test_a_lead_that_rests_on_retired_datasets_is_called_out():
    iris = 61
    datasets = pd.DataFrame({"dataset": range(3), "openml_id": iris})
    conclusion = " ".join(make_report(made_up(4, 2), datasets).conclusion)
    assert "First place goes to b without retired datasets (3 datasets)" in conclusion


@pytest.mark.parametrize(
    "kinds, group",
    [
        (["stratified"] * 3, "stratified splits"),
        (["random", "stratified", "random"], "random or stratified splits"),
    ],
)
def test_splits_are_called_what_they_are(kinds, group):
    datasets = pd.DataFrame({"dataset": RESULTS.dataset.unique(), "split_type": [*kinds, "time"]})
    tables = make_report(RESULTS, datasets, baseline="a").tables
    assert list(tables["datasets"].Split) == [*kinds, "time"]
    assert list(tables["gains"])[::2] == [f"Mean, {group}", "Mean, domain-aware splits"]


def test_scores_come_with_their_deviations():
    seeds = pd.concat([RESULTS.assign(seed=n, score=RESULTS.score + n / 10) for n in range(3)])
    tables = make_report(seeds[(seeds.model != "c") | (seeds.dataset != "d0")]).tables
    shown = tables["scores_with_deviations"].loc["d0", "rmse", "lower"].to_dict()
    assert shown == {"a": "1.600 ± 0.100", "b": "2.600 ± 0.100", "c": "no score"}
    assert tables["deviations"].loc["d1"].tolist() == pytest.approx([0.1] * 3)


def test_a_small_study_opens_with_its_scores_and_has_no_empty_plots():
    shown = make_report(RESULTS.assign(fit_seconds=range(1, 13)))._repr_html_()
    [page] = map(
        html.unescape, re.fullmatch('<iframe [^<>]*srcdoc="([^"<]*)"></iframe>', shown).groups()
    )
    assert re.findall("<h3>(.*)</h3>", page)[:3] == ["Scores", "Mean ranks", "Effect sizes"]
    assert '<td>d3</td><td>rmse</td><td>lower</td><td class="number">3.500</td>' in page
    assert page.count('<td class="number best">1.500') == 4
    assert re.findall(r'download="(\w+).svg"', page) == ["mean_ranks", "fit_seconds"]


def test_gains_are_over_the_runner_up_and_errors_stay_errors():
    results = made_up(7, 1).assign(metric="rmse", test_variance=9.0)
    report = make_report(results.assign(score=results.score + 1))
    found = report.to_dict()
    assert (found["baseline"], found["median_gain"]) == ("b", {"a": 50, "b": 0})
    assert found["median_gain_interval"]["a"] == [-100, 50]
    assert "gain over b is +50.00% (95% interval -100.00% to +50.00%)" in report.conclusion[1]


def test_another_metric_is_read_from_its_column():
    results = RESULTS.assign(MAE=RESULTS.score, R2=RESULTS.score.where(RESULTS.dataset != "d3"))
    report = make_report(results, metrics=["r2", "mae"])
    assert list(report.tables["datasets"].Metric) == ["r2"] * 3 + ["mae"]
    assert report.to_dict()["mean_rank"] == {"c": 1, "b": 2, "a": 3}
    assert "keep their own: 'd3'" in make_report(results, metrics=["R²"]).notes[0]
    for name, message in (("brier", "has brier for all its runs"), ("mea", "Unknown metric")):
        with pytest.raises(ValueError, match=message):
            make_report(results, metrics=[name])


def test_another_metric_does_not_change_which_configuration_counts():
    chosen = RESULTS.assign(config_id=0, val_score=1.0, r2=-RESULTS.score)
    lucky = chosen[chosen.model == "c"].assign(config_id=1, val_score=2.0, r2=1.0)
    assert mean_ranks(pd.concat([lucky, chosen]), metrics=["r2"]) == RANKS
