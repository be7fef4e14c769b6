from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tabmkit import Predictor, TabMRegressor
from tabmkit.tables import infer_schema
from tabmkit.tables.profile import fit_profile

pytestmark = pytest.mark.filterwarnings("error")

SMALL = {"k": 3, "d_block": 16, "max_epochs": 12, "batch_size": 64, "n_bags": 1, "random_state": 0}


def draw(seed, n=2000):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "months": rng.integers(1, 73, n),
            "price": np.where(rng.random(n) < 0.05, np.nan, rng.lognormal(4, 0.4, n)),
            "plan": rng.choice(["basic", "plus", "pro"], n, p=[0.3, 0.3, 0.4]),
            "shop": [f"shop {i}" for i in rng.zipf(1.4, n)],
            "noise": rng.normal(size=n),
            "flag": rng.random(n) < 0.01,
            "day": pd.Timestamp("2020")
            + pd.to_timedelta(400 * seed + rng.integers(0, 400, n), "D"),
        }
    )
    y = X.months / 15 + X.price.fillna(60) / 30 + 2 * (X.plan == "basic")
    return X, y + rng.normal(0, 0.1, n)


(X, Y), (NEW, Y_NEW) = draw(0), draw(1, 1000)
RENAMED = NEW.replace({"plan": {"basic": "starter"}})
THIRD = NEW.index % 3 == 0


@pytest.fixture(scope="module")
def model():
    return TabMRegressor(**SMALL).fit(X, Y)


def drifted(model, rows):
    frame = model.drift(rows)
    return frame.index[frame.drifted].tolist() + ["!"] * frame.attrs["prediction"]["drifted"]


@pytest.mark.parametrize("n_rows", [1, 20, 100, 1000, 20_000])
def test_fresh_rows_raise_nothing(model, n_rows):
    for seed in range(2, 5 if n_rows < 2000 else 3):
        rows, _ = draw(seed, n_rows)
        rows["day"] = X.day[0]
        assert drifted(model, rows) == []
        model.predict(rows)


@pytest.mark.parametrize(
    "name, values, finding",
    [
        ("plan", RENAMED.plan, "0% are 'basic' (30% in training)"),
        ("plan", "pro", "constant at 'pro'"),
        ("months", NEW.months / 12, "100% below"),
        ("months", 12, "constant at 12"),
        ("price", NEW.price * 1.3, "% below"),
        ("noise", NEW.noise.mask(THIRD), "33% missing (0% in training)"),
        ("price", np.nan, "100% missing"),
        ("day", NEW.day.mask(THIRD), "33% missing"),
        ("day", pd.NaT, "100% missing"),
        ("shop", NEW.shop.mask(THIRD, "elsewhere"), "% unseen"),
        ("flag", THIRD, "67% below 0.5"),
    ],
)
def test_a_stored_model_finds_the_one_changed_column(model, name, values, finding, tmp_path):
    model.save(tmp_path / "model.tabm")
    frame = Predictor.load(tmp_path / "model.tabm").drift(NEW.assign(**{name: values}))
    assert frame.drifted.tolist() == [True] + [False] * 6
    assert frame.index[0] == name and finding in frame.finding.iloc[0]


def test_columns_are_ordered_by_what_the_change_does_to_predictions(model):
    changes = {"months": NEW.months / 12, "price": NEW.price * 1.3, "noise": NEW.noise + 2}
    assert drifted(model, NEW.assign(**changes)) == [*changes, "!"]
    changed = NEW.assign(price=changes["price"])
    moved = np.abs(model.predict(changed) - model.predict(NEW)).mean()
    assert model.drift(changed).effect["price"] == pytest.approx(moved, rel=0.25)


def test_predicting_warns_of_lost_cells_only_where_they_matter(model):
    with pytest.warns(UserWarning, match="'plan' are unseen or missing"):
        model.predict(RENAMED)
    with pytest.warns(UserWarning, match="'months' are unseen or missing"):
        model.predict(NEW.assign(months=NEW.months.mask(THIRD)))
    model.predict(NEW.assign(noise=NEW.noise.mask(THIRD)))


def test_a_model_without_summaries_takes_a_reference(model):
    bare = replace(model.predictor_, profile=None)
    with pytest.raises(ValueError, match="reference="):
        bare.drift(NEW)
    assert bare.drift(RENAMED, reference=X).drifted.sum() == 1
    with pytest.raises(ValueError, match="no rows"):
        model.drift(NEW[:0])


def test_summaries_follow_updates_pruning_and_streaming(model, tmp_path):
    later = RENAMED.assign(months=NEW.months + 40)
    both = pd.concat([X, later])
    for given in ((both, pd.concat([Y, Y_NEW + 3])), (later, Y_NEW + 3)):
        updated = model.update(*given)
        assert drifted(updated, both) == [] and "months" in drifted(updated, X)
        assert updated.drift(later).unseen["plan"] == 0
    pruned = model.prune(NEW, Y_NEW, max_members=1).drift(X).attrs["prediction"]
    assert not pruned["drifted"]
    assert pruned["mean_in_training"] != model.drift(X).attrs["prediction"]["mean_in_training"]
    X.assign(y=Y).to_parquet(tmp_path / "rows.parquet")
    streamed = TabMRegressor(**SMALL).fit_files(tmp_path / "rows.parquet", "y", stream=True)
    assert drifted(streamed, NEW) == [] and drifted(streamed, RENAMED)[0] == "plan"


@pytest.mark.parametrize("repeats", [1, 10])
def test_summaries_hold_nothing_of_one_or_two_rows_or_groups(repeats):
    rng = np.random.default_rng(0)
    people = pd.DataFrame({"pay": rng.lognormal(size=60), "job": np.resize(["a", "b"], 60)})
    people.loc[:1, "job"] = "spy"
    rows = people.loc[people.index.repeat(repeats)]
    schema, table = infer_schema(rows)
    groups = rows.index.to_numpy() if repeats > 1 else None
    pay, job = fit_profile(schema.used, table, np.zeros((9, 1)), groups, 3).centres
    assert np.isfinite(pay).sum() > 3 and not np.isclose(pay[:, None], people.pay).any()
    assert [schema.used[1].levels[int(code)] for code in job[np.isfinite(job)]] == ["a", "b"]
