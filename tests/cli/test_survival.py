import json

import numpy as np
import pandas as pd
import pytest

from tabmkit import load


@pytest.mark.parametrize("stream", ["--no-stream", "--stream"])
def test_from_fit_to_reasons(tabmkit, fit, tmp_path, stream):
    data, model, rng = tmp_path / "rows.csv", tmp_path / "m.tabm", np.random.default_rng(0)
    rows = pd.DataFrame({"a": rng.normal(size=300), "b": rng.normal(size=300)})
    days = (100 * rng.exponential(np.exp(-rows["a"]))).round()
    rows = rows.assign(days=days.clip(max=200), event=np.where(days <= 200, "yes", "no"))
    rows.to_csv(data, index=False)
    assert "survival of 'days', 'event'" in fit(data, "days", model, "--event=event", stream).out

    fitted, table = load(model), tabmkit("predict", model, data, "--times=30,90.5").table()
    assert list(table) == ["prediction", "survival_30", "survival_90.5"]
    expected = np.c_[fitted.predict(rows), fitted.predict_survival(rows, [30, 90.5])]
    assert table.to_numpy() == pytest.approx(expected, abs=1e-5)
    scores = json.loads(tabmkit("evaluate", model, data, "--json").out)["metrics"]
    assert scores["concordance"]["score"] == pytest.approx(fitted.score(rows, rows.iloc[:, 2:]))
    assert scores["concordance"]["score"] > 0.65
    reasons = tabmkit("explain", model, data).table()
    assert reasons["prediction"].to_numpy() == pytest.approx(expected[:, 0], abs=1e-5)
    assert "survival" in tabmkit("predict", model, data, "--interval=0.9").refusal()
    assert "365,730" in tabmkit("predict", model, data, "--times=soon").refusal()
    rows.assign(event=(days <= 200) * 1).to_csv(data, index=False)
    assert "--event" in fit(data, "days", model, "--target=event").refusal()
