"""No file shows what fewer than `min_support` training rows, or groups, hold."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import tabmkit
from tabmkit import TabMClassifier, TabMRegressor

pytestmark = pytest.mark.filterwarnings("ignore:Column '(amount|day)' holds")

N = 600
QUICK = {"preset": "fast", "k": 2, "d_block": 8, "max_epochs": 1, "n_jobs": 1, "random_state": 0}
WORDS = ["knee", "back", "head", "pain", "mild", "severe", "since", "week", "fever", "cough"]
CODE = 4242.0  # amid a column of codes
CANARIES = {
    "town": "zqtown",
    "shop": "zqshop",
    "tier": "zqtier",
    "amount": "zqamount",
    "day": "zqday",
    "code": CODE,
}


def draw(seed, planted=()):
    """A column of every kind, with a canary in each at the `planted` rows."""
    rng = np.random.default_rng(seed)
    shop, code = rng.integers(40, size=(2, N))
    X = pd.DataFrame(
        {
            "town": rng.choice(["Oslo", "Lima", "Pune"], N),
            "shop": [f"shop{at}" for at in shop],
            "tier": rng.choice(["a", "b"], N),
            "amount": rng.normal(size=N).round(4).astype(str),
            "day": (np.datetime64("2020-01-01") + rng.integers(999, size=N)).astype(str),
            "code": 4000.0 + 11 * code + (code == 22),
            "note": [" ".join(rng.choice(WORDS, 7)) for _ in range(N)],
        }
    )
    for row in planted:
        X.loc[row, list(CANARIES)] = list(CANARIES.values())
        X.loc[row, "note"] += " zqword"
    effects = np.random.default_rng(0).normal(size=(2, 40))
    y = effects[0, shop] / 2 + effects[1, code] + rng.normal(size=N) / 2
    return X.astype({"tier": "category"}), y


def shown(model, folder):
    """The canaries in the files that a model writes."""
    model.save(folder / "m.tabm")
    model.to_onnx(folder / "m.onnx")
    data = b"".join(path.read_bytes() for path in folder.glob("m.*")).lower()
    names = [*CANARIES, "word"]
    found = {name for name in names if f"zq{name}".encode() in data}
    spikes = [each for part in model.predictor_.parts for each in part.encoder.blocks["spikes"]]
    assert spikes or model.fit_report_["streamed"]
    return found | {"code" for each in spikes if (abs(each.knots - CODE) < 0.5).any()}


def from_files(X, y, folder, weights, groups, **settings):
    roles = {"weight_column": weights, "group_column": groups}
    roles = {role: values for role, values in roles.items() if values is not None}
    X.assign(y=y, **roles).to_parquet(folder / "rows.parquet")
    named = {role: role for role in roles}
    return TabMRegressor(**QUICK).fit_files(folder / "rows.parquet", "y", stream=True, **named)


def fit(X, y, folder, weights, groups, **settings):
    return TabMRegressor(**QUICK | settings).fit(X, y, weights, groups=groups)


def tidy(X):
    """A model refuses a stray word that it never met."""
    return X.assign(
        amount=X.amount.where(X.amount != "zqamount"), day=X.day.where(X.day != "zqday")
    )


def held_out():
    X, y = draw(8, range(9))
    return tidy(X), y


def update(X, y, folder, weights, groups):
    return TabMRegressor(**QUICK).fit(*draw(9)).update(tidy(X), y, weights, groups=groups)


WAYS = {
    "fit": fit,
    "best": lambda *given: fit(*given, preset="best", time_limit=0.5),
    "streamed": from_files,
    "update": update,
    "prune": lambda *given: fit(*given).prune(*held_out(), max_members=1),
    "calibrate": lambda *given: fit(*given).calibrate(*held_out()),
    "tune": lambda X, y, folder, weights, groups: tabmkit.tune(
        TabMRegressor(**QUICK), X, y, sample_weight=weights, groups=groups, n_trials=1
    ),
}


@pytest.mark.parametrize(
    "way, hiding",
    [(way, "two rows") for way in WAYS]
    + [
        (way, how) for way in ("fit", "streamed", "update") for how in ("weight zero", "two groups")
    ],
)
def test_a_canary_is_in_no_file(way, hiding, tmp_path):
    seed = list(WAYS).index(way)
    rows = np.random.default_rng(seed).permutation(N)[: 2 if hiding == "two rows" else 12]
    weights = groups = None
    if hiding == "weight zero":
        weights = 1.0 - np.isin(np.arange(N), rows)
    if hiding == "two groups":
        groups = np.arange(N) // 3
        groups[rows] = np.arange(len(rows)) % 2
    assert shown(WAYS[way](*draw(seed, rows), tmp_path, weights, groups), tmp_path) == set()


@pytest.mark.parametrize("n_rows, min_support", [(2, 1), (6, 3)])
def test_what_enough_rows_hold_is_kept(n_rows, min_support, tmp_path):
    model = TabMRegressor(**QUICK, min_support=min_support).fit(*draw(0, range(n_rows)))
    assert shown(model, tmp_path) == {*CANARIES, "word"}


def test_a_page_shows_no_canary(tmp_path):
    X, y = draw(0, [3, 4])
    TabMRegressor(**QUICK).fit(X, y).evaluate(X[:40], y[:40]).save(tmp_path / "page.html")
    assert "Oslo" in (page := (tmp_path / "page.html").read_text())
    assert not any(f"zq{name}" in page for name in [*CANARIES, "word"])


@pytest.mark.parametrize("by_groups", [False, True])
def test_a_pair_or_a_level_with_a_stored_mean_has_enough_support(by_groups):
    rng = np.random.default_rng(0)
    a, b = rng.integers(40, size=(2, 6000))
    X = pd.DataFrame({"a": a, "b": b}).astype("category")
    y, groups = rng.normal(size=(40, 40))[a, b] > 0, np.arange(6000)
    if by_groups:
        groups = (40 * a + b) * 4 + rng.integers(4, size=6000)
    given = {"groups": groups} if by_groups else {}
    predictor = TabMClassifier(**QUICK).fit(X, y, **given).predictor_
    (pair,) = (f for f in predictor.parts[0].encoder.blocks["lookups"] if len(f.columns) == 2)
    support = pd.Series(groups).groupby(pair.find(predictor.schema.read(X).codes)).nunique()
    assert len(support) == len(pair.keys) + 1 > 300 and support.min() == 3


def test_a_rare_level_or_stray_word_reads_as_an_unseen_or_missing_one():
    X, y = draw(0, [0])
    model = TabMRegressor(**QUICK).fit(X, y)
    other = X[:1].assign(town="Atlantis", shop="none such", tier="z", amount=None, day=None)
    assert_allclose(model.predict(X[:1]), model.predict(other))
    with pytest.raises(ValueError, match="holds 'other word'"):
        model.predict(X[:1].assign(amount="other word"))


def test_a_column_that_loses_every_level_is_named():
    X = pd.DataFrame({"x": np.arange(80.0), "pair": [f"p{at // 2}" for at in range(80)]})
    with pytest.warns(UserWarning, match="'pair' .*0 have the min_support of 3"):
        TabMRegressor(**QUICK).fit(X, np.random.default_rng(0).normal(size=80))
