"""Whatever new rows bring, an update learns it, and keeps what it is not shown again."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss
from sklearn.metrics import root_mean_squared_error as rmse

from tabmkit import TabMClassifier, TabMRegressor

SMALL = {"preset": "fast", "k": 2, "d_block": 32, "random_state": 0, "n_jobs": 1}
SMALL |= {"monotonic_cst": {"size": 1}}
pytestmark = pytest.mark.filterwarnings("ignore:.*nearly determines", "ignore:Most values")

# Each changes the rows, and may return a further effect on the target.
CHANGES = {
    "nothing": lambda X, rng: None,
    "a flag gains values": lambda X, rng: X.update({"kids": rng.integers(4, size=len(X))}),
    "a constant varies": lambda X, rng: X.update({"sale": rng.integers(2, size=len(X))}),
    "a constrained range": lambda X, rng: X.update({"size": X["size"] + 4}),
    "a free range": lambda X, rng: X.update({"age": X.age + 5}),
    "a new level": lambda X, rng: X.update({"town": rng.choice(["Oslo", "Pune"], len(X))}),
    "gaps": lambda X, rng: X.__setitem__("age", X.age.where(rng.random(len(X)) < 0.5)),
    "a new relation": lambda X, rng: X.age * X.kids,
}


def draw(n_rows, seed, change="nothing"):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"size": rng.uniform(0, 4, n_rows), "age": rng.normal(size=n_rows)})
    X = X.assign(
        kids=rng.integers(2, size=n_rows), sale=0, town=rng.choice(["Oslo", "Lima"], n_rows)
    )
    further = CHANGES[change](X, rng)
    y = X["size"] + np.sin(X.age).fillna(3) + 2 * X.kids + 4 * X.sale + 3 * (X.town == "Pune")
    return X, (y + (0 if further is None else further) + 0.3 * rng.normal(size=n_rows)).to_numpy()


OLD = draw(1500, 0)


def error(model, rows):
    return rmse(rows[1], model.predict(rows[0]))


@pytest.fixture(scope="module")
def old():
    return TabMRegressor(**SMALL).fit(*OLD)


@pytest.mark.parametrize("change", CHANGES)
def test_given_all_rows_it_is_as_good_as_a_fresh_fit(old, change):
    X, y = draw(300, 1, change)
    both = pd.concat([OLD[0], X], ignore_index=True), np.append(OLD[1], y)
    newer, fresh = old.update(*both), TabMRegressor(**SMALL).fit(*both)
    for rows in draw(1500, 2, change), draw(1500, 3):
        assert error(newer, rows) < 1.1 * error(fresh, rows)


@pytest.mark.parametrize("change", [name for name in CHANGES if name != "a new relation"])
def test_given_new_rows_it_learns_new_inputs_and_keeps_the_old(old, change):
    newer, like_old, like_new = (
        old.update(*draw(300, 1, change)),
        draw(1500, 3),
        draw(1500, 2, change),
    )
    assert error(newer, like_old) < 1.1 * error(old, like_old)
    assert error(newer, like_new) < max(0.6 * error(old, like_new), 0.33)


@pytest.mark.parametrize("n_rows", [1, 10, 150, 1500])
def test_rows_that_contradict_the_old_ones_count_by_their_number(old, n_rows):
    (X, y), X_test = draw(n_rows, 1), draw(500, 2)[0]
    moved = np.mean(old.update(X, y + 3).predict(X_test) - old.predict(X_test)) / 3
    assert moved == pytest.approx(n_rows / (n_rows + 1500), abs=0.06)


@pytest.mark.parametrize("n_rows", [3, 40, 200])
@pytest.mark.parametrize("side", ["any", "one class", "one corner"])
def test_few_or_one_sided_rows_cost_little(n_rows, side):
    def classes(rows):
        return rows[0], (
            rows[1] + np.random.default_rng(len(rows[1])).logistic(size=len(rows[1])) > 3
        )

    old, (X, y), test = (
        TabMClassifier(**SMALL).fit(*classes(OLD)),
        classes(draw(2000, 1)),
        classes(draw(3000, 2)),
    )
    kept = np.flatnonzero({"any": y | True, "one class": y, "one corner": X["size"] < 0.6}[side])
    newer = old.update(X.iloc[kept[:n_rows]], y[kept[:n_rows]])
    before, after = (log_loss(test[1], each.predict_proba(test[0])) for each in (old, newer))
    assert after < 1.05 * before


def test_the_weight_column_is_remembered(tmp_path):
    rows = OLD[0].assign(y=np.arange(1500) % 2, weight=np.resize([9, 1], 1500))
    rows.to_csv(tmp_path / "rows.csv", index=False)
    model = TabMClassifier(**SMALL).fit_files(tmp_path / "rows.csv", "y", weight_column="weight")
    more = pd.concat([rows, rows.assign(age=-rows.age)])
    assert model.update(more, more.y).predict_proba(rows)[:, 1].mean() == pytest.approx(
        0.1, abs=0.03
    )
    with pytest.raises(ValueError, match="weights from the column 'weight'"):
        model.update(OLD[0], rows.y)


@pytest.mark.parametrize("n_rows", [30, 200])
def test_new_pairs_of_large_categories_do_not_move_the_old_rows(n_rows):
    def rows(n, seed, pair_effect):
        rng = np.random.default_rng(seed)
        a, b = rng.integers(6, size=(2, n))
        X = pd.DataFrame({"a": a, "b": b, "c": rng.integers(60, size=n)}).map("level {}".format)
        return X, a + pair_effect * ((a + b) % 2) + rng.normal(0, 0.3, n)

    old = TabMRegressor(**SMALL | {"monotonic_cst": None}).fit(*rows(3000, 0, 0))
    newer, like_old = old.update(*rows(n_rows, 1, 1.5)), rows(2000, 2, 0)
    assert error(newer, like_old) < 1.1 * error(old, like_old)
