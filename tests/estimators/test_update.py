import copy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tabmkit
from tabmkit import TabMClassifier, TabMRegressor
from tabmkit.fitting.dataset import read_dataset
from tabmkit.fitting.updating.lineage import certainly_new, hold_out

RELEASE = Path(__file__).parents[1] / "release" / "0.1.0"
SMALL = {"k": 2, "d_block": 32, "n_blocks": 2, "max_epochs": 12, "random_state": 0, "n_jobs": 1}
EFFECTS = {"north": 0.0, "south": 1.0, "east": -1.0, "west": 4.0}


def shops(n, seed, regions=("north", "south", "east"), days=(0, 100)):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "size": rng.normal(size=n),
            "day": rng.uniform(*days, n),
            "region": rng.choice(regions, n),
            "owner": [f"owner{i}" for i in rng.integers(40, size=n)],
        }
    )
    return X, (X["size"] + X["region"].map(EFFECTS) + rng.normal(0, 0.2, n)).to_numpy()


def joined(*parts):
    return pd.concat([X for X, _ in parts], ignore_index=True), np.hstack([y for _, y in parts])


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


OLD, NEW = shops(600, 0), shops(200, 1, list(EFFECTS), days=(100, 130))
BOTH = joined(OLD, NEW)


@pytest.fixture(scope="module")
def bag():
    return TabMRegressor(**SMALL).fit(*OLD)


@pytest.mark.filterwarnings("ignore:Most values in column")
@pytest.mark.parametrize("step", ["native", "plain"])
def test_a_new_level_is_learnt_and_the_original_stays(bag, step, monkeypatch, tmp_path):
    monkeypatch.setenv("TABMKIT_STEP", step)
    west = shops(100, 2, ["west"], days=(100, 130))
    before, metadata = bag.predict(OLD[0]), copy.deepcopy(bag.predictor_.metadata)
    bag.update(*BOTH).save(tmp_path / "newer.tabm")
    newer = tabmkit.load(tmp_path / "newer.tabm")
    report = newer.fit_report_
    assert (report["step"], report["n_networks"], report["n_updates"]) == (step, 4, 1)
    assert rmse(newer, *west) < 0.8 and rmse(bag, *west) > 3
    assert rmse(newer, *shops(200, 3)) < 0.4
    assert report["validation_score"] < report["previous_score"] / 2
    assert newer.predict_interval(west[0], strict=True).shape == (100, 2)
    np.testing.assert_array_equal(bag.predict(OLD[0]), before)
    assert bag.predictor_.metadata == metadata


def test_one_seed_gives_one_update_on_any_threads(bag):
    one, two = (copy.copy(bag).set_params(n_jobs=n).update(*NEW) for n in (1, 2))
    np.testing.assert_array_equal(one.predict(NEW[0]), two.predict(NEW[0]))


def held_out_rows(model, X, y, **given):
    old = model.predictor_
    known = old.schema, old.target
    dataset = read_dataset(X, y, "regression", known=known, **given)
    fold = hold_out(dataset, is_new := certainly_new(old, dataset.sample), 0)
    return fold, is_new[fold.validation].all()


def test_only_rows_that_no_earlier_training_saw_are_scored(bag):
    fold, is_new = held_out_rows(bag, *BOTH)
    assert is_new and fold.validation.min() >= 600
    fold, is_new = held_out_rows(bag, *BOTH, times="day")
    assert is_new and BOTH[0]["day"][fold.train].max() < BOTH[0]["day"][fold.validation].min()
    assert not held_out_rows(bag, *BOTH, groups="owner")[1]
    fold, is_new = held_out_rows(bag.update(*NEW), *joined(BOTH, shops(200, 4)))
    assert is_new and fold.validation.min() >= 800


def test_without_new_rows_there_is_no_score(bag):
    again = bag.update(*OLD)
    assert (again.fit_report_["validation_score"], again.history_) == (None, [])
    with pytest.warns(UserWarning, match="repeat training rows"):
        bag.update(*NEW, X_val=OLD[0], y_val=OLD[1])


def test_given_validation_rows_score_the_final_model(bag):
    X, y = shops(250, 5)
    newer = bag.update(*NEW, X_val=X, y_val=y)
    assert newer.fit_report_["validation_score"] == pytest.approx(rmse(newer, X, y), rel=1e-4)


def test_a_pruned_model_keeps_its_members_and_loses_its_guarantee(bag):
    pruned = bag.prune(*shops(100, 6), max_members=1).calibrate(*shops(100, 7))
    with pytest.warns(UserWarning, match="guarantee"):
        newer = pruned.update(*BOTH)
    assert newer.n_members_ == 1 and not newer.predictor_.calibration.guaranteed
    assert rmse(newer, *NEW) < rmse(pruned, *NEW) / 2


def test_exposures_and_constraints_are_kept():
    X, y = BOTH[0].assign(years=np.resize([0.5, 1, 2], 800)), np.round(np.exp(BOTH[1] / 2))
    given = {"loss": "poisson", "exposure": "years", "monotonic_cst": {"size": -1}}
    newer = TabMRegressor(preset="fast", **given, **SMALL).fit(X[:600], y[:600]).update(X, y)
    y_pred = newer.predict(X)
    np.testing.assert_allclose(newer.predict(X.assign(years=2 * X["years"])), 2 * y_pred)
    assert (newer.predict(X.assign(size=X["size"] + 0.5)) <= y_pred).all()
    assert y_pred[X["region"] == "west"].mean() > 2 * y_pred[X["region"] == "north"].mean()


def test_a_threshold_is_kept_and_a_new_class_refused():
    model = TabMClassifier(preset="fast", **SMALL).fit(OLD[0], np.where(OLD[1] > 0, "hi", "lo"))
    newer = model.with_threshold(0.2).update(NEW[0], np.where(NEW[1] > 0, "hi", "lo"))
    assert newer.predictor_.decision_threshold == 0.2
    with pytest.raises(ValueError, match="'top', which is none of the classes"):
        model.update(NEW[0], np.where(NEW[1] > 3, "top", "lo"))


def reviews(n, seed, n_telling):
    """Of 40 words, the first `n_telling` raise or lower the target."""
    rng = np.random.default_rng(seed)
    words = np.array([f"{a}{b}ing" for a in "bcdfghjk" for b in "aeiou"])
    effects = np.resize([1.0, -1.0], 40) * (np.arange(40) < n_telling)
    picks = np.argsort(rng.random((n, 40)))[:, :6]
    X = pd.DataFrame({"note": [" ".join(words[row]) for row in picks]})
    return X, effects[picks].sum(1) + rng.normal(0, 0.3, n)


def test_a_texts_words_are_weighted_anew(tmp_path):
    model = TabMRegressor(preset="fast", text_features=["note"], **SMALL).fit(*reviews(600, 0, 20))
    same, changed = reviews(500, 1, 20), reviews(500, 1, 40)
    for rows in reviews(700, 2, 20), reviews(100, 2, 20):
        assert rmse(model.update(*rows), *same) < 1.1 * rmse(model, *same)
    model.update(*reviews(1500, 3, 40)).save(tmp_path / "newer.tabm")
    assert rmse(tabmkit.load(tmp_path / "newer.tabm"), *changed) < 0.5 * rmse(model, *changed)


def test_a_lost_loss_is_refused(bag):
    loaded, metadata = copy.copy(bag), bag.predictor_.metadata
    config = metadata["config"] | {"loss": "<huber>"}
    loaded.predictor_ = replace(bag.predictor_, metadata=metadata | {"config": config})
    with pytest.raises(ValueError, match="<huber> as its loss"):
        loaded.update(*NEW)


@pytest.mark.filterwarnings("ignore:Column 'size' alone")
def test_several_labels_are_updated():
    y = np.column_stack([BOTH[1] > 0.5, BOTH[0]["size"] > 0]).astype(int)
    model = TabMClassifier(preset="fast", **SMALL).fit(OLD[0], y[:600])
    assert (model.update(BOTH[0], y).predict(NEW[0]) == y[600:]).mean() > 0.88


@pytest.mark.parametrize("path", sorted(RELEASE.glob("models/*.tabm")), ids=lambda path: path.stem)
@pytest.mark.filterwarnings("ignore:An update ends the calibration")
def test_released_models_are_updated(path, tmp_path):
    model, X = tabmkit.load(path), tabmkit.read_table(RELEASE / "train.csv")
    names = list(model.predictor_.target.names)
    y = X[names if len(names) > 1 else names[0]]
    model.update(X, y).save(tmp_path / "newer.tabm")
    newer = tabmkit.load(tmp_path / "newer.tabm")
    assert newer.fit_report_["validation_score"] is None  # The file does not record its rows.
    assert not np.array_equal(newer.predict_members(X), model.predict_members(X))
    assert newer.score(X, y) > model.score(X, y) - 0.1
