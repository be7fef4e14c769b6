import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV

from tabmkit import Predictor, TabMRegressor, TabMSurvival, load
from tabmkit.objectives import survival
from tabmkit.tables import infer_target

SMALL = {"preset": "fast", "d_block": 32, "random_state": 0, "n_jobs": 1}
TINY = SMALL | {"max_epochs": 2, "n_bins": 4}
TIMES = np.array([0.1, 0.4, 1, 1.5])


def table(n, seed=0):
    """The two arms' curves cross, so their hazards are not proportional."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"age": rng.normal(size=n), "noise": rng.normal(size=n)})
    X["arm"] = rng.choice(["surgery", "pills"], n)
    shape, rate = np.where(X["arm"] == "surgery", 0.6, 2.5), np.exp(0.5 * X["age"].to_numpy())
    times, followed = rng.weibull(shape) / rate, rng.uniform(0, 4, n)
    y = pd.DataFrame({"days": np.minimum(times, followed), "died": times <= followed})
    return X, y, np.exp(-((TIMES * rate[:, None]) ** shape[:, None]))


X, Y, _ = table(300, seed=1)


def structured(y):
    return np.array([*zip(y["died"], y["days"], strict=True)], [("status", "?"), ("t", "f8")])


@pytest.fixture(scope="module")
def model():
    return TabMSurvival(**SMALL, n_bags=2).fit(*table(3000)[:2])


def test_it_learns_curves_that_cross(model):
    new, _, truth = table(1000, seed=2)
    curves = model.predict_survival(new, TIMES)
    assert np.abs(curves - truth).mean() < 0.035
    gaps = curves[new["arm"] == "surgery"].mean(0) - curves[new["arm"] == "pills"].mean(0)
    assert gaps[0] < -0.1 and gaps[-1] > 0.03
    assert model.fit_report_["validation_score"] < model.fit_report_["baseline_score"] - 0.1
    assert model.oof_predictions_.shape == (3000,)


def test_curves_start_at_one_never_rise_and_halve_at_the_median(model):
    curves = model.predict_survival(
        X, np.sort([*model.predictor_.target.knots, *np.arange(99) / 9])
    )
    assert (curves[:, 0] == 1).all() and (np.diff(curves) <= 0).all() and curves.min() >= 0
    medians = model.predict_median(X)
    known = np.isfinite(medians)
    assert_allclose(model.predict_survival(X[known], medians[known]).diagonal(), 0.5, atol=1e-6)
    assert (curves[~known, -1] > 0.5).all()
    assert np.corrcoef(model.predict(X)[known], medians[known])[0, 1] < -0.5
    assert_allclose(model.predict_members(X) @ model.member_weights_, model.predict(X))


def test_the_file_and_onnx_predict_the_same(model, tmp_path):
    model.save(tmp_path / "m.tabm")
    assert_array_equal(load(tmp_path / "m.tabm").predict_median(X), model.predict_median(X))
    predictor = Predictor.load(tmp_path / "m.tabm")
    one = predictor.predict_survival(X.iloc[0].to_dict(), 1)
    assert_allclose(one, model.predict_survival(X, [1])[0], 1e-5)
    model.to_onnx(tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    risks, curves = session.run(["prediction", "survival"], {n: X[n].to_numpy() for n in X})
    assert_allclose(risks, model.predict(X), atol=1e-5)
    assert_allclose(curves, model.predict_survival(X, predictor.target.knots), atol=1e-5)


def test_reasons_add_up_to_the_risk_or_to_a_point_of_the_curve(model):
    why = model.explain(X)
    assert_allclose(why.base_values + why.values.sum(1), model.predict(X), atol=1e-5)
    assert np.corrcoef(why.values[:, 0], X["age"])[0, 1] > 0.9
    values, base = model.shap_values(X[:20])
    assert_allclose(base + values.sum(1), model.predict(X[:20]), atol=1e-5)
    why, knot = model.explain(X, model.predictor_.output_names[5]), model.predictor_.target.knots[4]
    assert_allclose(why.base_values + why.values.sum(1), model.predict_survival(X, knot), atol=1e-5)


def test_evaluate_and_the_other_methods(model, tmp_path):
    report = model.evaluate(X, Y, by="arm")
    assert report.scores.loc["concordance", "score"] == pytest.approx(model.score(X, Y))
    assert report.scores.loc["concordance", "baseline"] == 0.5
    assert "Kaplan-Meier" in report._repr_html_()
    assert model.feature_importance(X, Y, n_repeats=1)["importance"]["age"] > 0.02
    assert model.prune(X, Y, 2).score(X, Y) > 0.6
    assert model.update(X, Y).score(*table(500, seed=3)[:2]) > 0.6
    assert not model.drift(X)["drifted"].any()
    with pytest.raises(ValueError, match="not for a survival model"):
        model.calibrate(X, Y)


@pytest.mark.parametrize("decimals", [0, 1, 8])
def test_metrics_agree_with_scikit_survival(model, decimals):
    reference = pytest.importorskip("sksurv.metrics")
    y, predictor = Y.round(decimals), model.predictor_
    y.loc[0] = 9, False  # It scores no time at the very end of the rows.
    y_true, y_pred = predictor.target.read(y), predictor.average_output(predictor.schema.read(X))
    y_pred[:, 0] = y_pred[:, 0].round(max(decimals, 1) if decimals < 8 else 6)
    expected = reference.concordance_index_censored(y["died"], y["days"], y_pred[:, 0])[0]
    assert survival.concordance(y_true, y_pred, None) == pytest.approx(expected)
    times = np.unique(np.quantile(y["days"], survival.BRIER_LEVELS, method="lower"))
    given = structured(y), structured(y), model.predict_survival(X, times), times
    expected = reference.integrated_brier_score(*given)
    assert survival.integrated_brier(y_true, y_pred, None) == pytest.approx(expected)
    from sksurv.nonparametric import kaplan_meier_estimator

    times, expected = kaplan_meier_estimator(y["died"], y["days"])
    assert_allclose(survival.kaplan_meier(y_true, None, times), expected, atol=1e-12)


def test_it_runs_in_scikit_survivals_scorers_inside_a_search():
    reference = pytest.importorskip("sksurv.metrics")
    y = structured(Y.assign(died=Y["died"] & (Y["days"] < 2), days=Y["days"].clip(upper=2)))
    for scorer, low in (
        (reference.as_integrated_brier_score_scorer(TabMSurvival(**TINY), TIMES), -0.25),
        (reference.as_cumulative_dynamic_auc_scorer(TabMSurvival(**TINY), TIMES), 0.5),
        (reference.as_concordance_index_ipcw_scorer(TabMSurvival(**TINY), tau=1.5), 0.5),
    ):
        search = GridSearchCV(scorer, {"estimator__max_epochs": [8]}, cv=2, error_score="raise")
        assert search.fit(X, y).best_score_ > low


def test_a_weight_counts_as_so_many_rows(model):
    predictor, counts = model.predictor_, np.arange(len(X)) % 3 + 1
    y_true, y_pred = predictor.target.read(Y), predictor.average_output(predictor.schema.read(X))
    repeated = y_true.repeat(counts, 0), y_pred.repeat(counts, 0)
    for metric in (survival.concordance, survival.log_loss):
        assert metric(y_true, y_pred, counts) == pytest.approx(metric(*repeated, None))
    weighted = TabMSurvival(**TINY).fit(X, Y, np.where(Y["died"], 1, 20), groups=X.index // 3)
    assert weighted.predict_survival(X, 0.4).mean() > model.predict_survival(X, 0.4).mean() + 0.1


def test_with_tied_and_zero_times_the_baseline_is_kaplan_meiers():
    y = Y.assign(days=(2 * Y["days"]).round().clip(upper=4))
    fitted = TabMSurvival(**TINY).fit(X, y)
    target = fitted.predictor_.target
    assert (y["days"] == 0).sum() > 50 and target.knots == (1, 2, 3, 4)
    y_true = target.read(y[(y["days"] > 0) | y["died"]])
    expected = survival.kaplan_meier(y_true, None, np.array(target.knots))
    assert_allclose(fitted.fit_report_["baseline_prediction"][1:], expected, atol=0.003)
    at_once = TabMSurvival(**TINY).fit(X, Y.assign(days=0))
    assert at_once.predict_survival(X, [0, 1]).mean(0) == pytest.approx([1, 0], abs=0.05)


@pytest.mark.parametrize(
    "y",
    [
        structured(Y),
        Y[["died", "days"]],
        Y.to_numpy(float),
        pl.from_pandas(Y.astype({"died": int})),
        Y.assign(died=np.where(Y["died"], "Yes", "No"), days=Y["days"].map(repr)),
    ],
)
def test_every_form_of_the_target_reads_alike(y):
    target, expected = infer_target(Y, "survival")
    assert_array_equal(infer_target(y, "survival")[1], expected)
    assert_array_equal(target.read(y), expected)


@pytest.mark.parametrize(
    "settings, y, message",
    [
        ({}, Y.assign(days=Y["days"].mask(Y.index == 4, -1)), "'days' is negative in data row 5"),
        ({}, Y.assign(days=Y["days"].mask(Y.index == 4)), "'days' is missing"),
        ({}, Y.assign(died=Y["died"].astype(float).mask(Y.index == 4)), "'died' is missing"),
        ({}, Y.assign(died=Y.index % 3), "'died' holds 2 .* 1 if the event came"),
        ({}, Y.assign(died=Y["died"] + 1), "'died' holds 2"),
        ({}, Y.assign(died=False), "marks no event"),
        ({}, Y.assign(days=pd.to_timedelta(Y["days"], "D")), "duration"),
        ({}, Y["days"], "has two columns"),
        ({"loss": "mse"}, Y, "one loss"),
        ({"metric": "rmse"}, Y, "concordance"),
        ({"monotonic_cst": {"age": 1}}, Y, "needs a regressor"),
    ],
)
def test_what_is_refused(settings, y, message):
    with pytest.raises(ValueError, match=message):
        TabMSurvival(**TINY, **settings).fit(X, y)


@pytest.mark.parametrize("times", [[-1], [np.nan], "soon", [[1, 2]], pd.to_timedelta([1], "D")])
def test_times_must_be_numbers_from_zero(model, times):
    with pytest.raises(ValueError, match="numbers from 0 up"):
        model.predict_survival(X, times)


def test_a_regressor_never_takes_times_and_events_in_silence():
    for y in (
        structured(Y),
        Y.set_axis(["Time", "status"], axis=1),
        Y.rename(columns={"died": "event"}),
    ):
        with pytest.raises(ValueError, match="use TabMSurvival"):
            TabMRegressor(**TINY).fit(X, y)
    with pytest.warns(UserWarning, match="two regressions"):
        infer_target(Y.to_numpy(float), "regression")
