import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.linear_model import Ridge

from tabmkit.features import text
from tabmkit.features.feature import EncoderSettings, Training
from tabmkit.tables import infer_schema

N = 200
ROWS = np.arange(N)
Y = np.random.default_rng(0).normal(size=(N, 1))


def learn(y, **split):
    rng = np.random.default_rng(1)
    cells = [" ".join(f"w{word}" for word in rng.integers(60, size=8)) for _ in range(N)]
    schema, table = infer_schema({"c": cells}, text_features=["c"])
    given = {"schema": schema, "settings": EncoderSettings(), "seed": 0}
    (learnt,) = text.Bag.fit(Training(table=table, y=y, **split, **given))
    inputs = learnt.own
    _, _, centre, scale = learnt.feature.scaling
    return learnt, table, inputs, (inputs * scale + centre)[:, 1]


@pytest.mark.parametrize(
    "split, changed, blind",
    [
        ({}, ROWS == 7, ROWS == 7),
        ({"groups": ROWS // 10}, ROWS == 7, ROWS < 10),
        ({"times": ROWS}, ROWS == 120, ROWS <= 120),
        ({"times": ROWS, "groups": ROWS % 20}, ROWS == 60, (ROWS <= 60) | (ROWS % 20 == 0)),
    ],
)
def test_a_row_sees_no_target_of_its_own_group_or_of_later_times(split, changed, blind):
    learnt, table, inputs, before = learn(Y, **split)
    after = learn(Y + 20 * changed[:, None], **split)[-1]
    assert_allclose(after[blind], before[blind], atol=1e-5)
    assert np.abs(after - before).max() > 0.1
    if split:
        further = learnt.further(table, split.get("groups"), split.get("times"))
        assert_array_equal(further, inputs)


def test_a_large_column_is_learnt_from_a_sample(monkeypatch):
    monkeypatch.setattr(text, "MOST_TOKENS", 500)
    learnt, _, inputs, _ = learn(Y)
    assert np.isfinite(inputs).all()
    assert 0.3 < np.mean(learnt.feature.vectors[:, 0] == 0) < 1


def test_ridge_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    x, y, weights = rng.normal(size=(50, 8)) / 3, rng.normal(size=(50, 2)), rng.random(50)
    reference = Ridge(text.RIDGE_PENALTY, fit_intercept=False)
    reference.fit(x, y - np.average(y, 0, weights), weights)
    assert_allclose(text._ridge(csr_array(x), y, weights), reference.coef_.T, atol=1e-5)
