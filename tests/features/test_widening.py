"""What an update's rows bring reaches the inputs, and what the old rows taught stays."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.ensemble import ExtraTreesRegressor

from tabmkit.features.encoder import Encoder, extend_encoder, fit_encoder, widen_encoder
from tabmkit.features.feature import EncoderSettings, Training
from tabmkit.fitting.dataset import read_dataset
from tabmkit.fitting.presets import RECIPE

pytestmark = pytest.mark.filterwarnings("ignore:(Most|Many) values|Column 'x' alone|The model ign")

SETTINGS = EncoderSettings(**{k: v for k, v in RECIPE.items() if hasattr(EncoderSettings, k)})
EFFECTS = np.random.default_rng(0).normal(size=200)
WORDS = np.array([f"{a}{b}{c}ing" for a in "bcdfg" for b in "aeio" for c in "lm"])
START = np.datetime64("2020-01-01")


def read(X, y, old=None, **given):
    known = old and (old.schema, old.target)
    dataset = read_dataset(
        X, y, "regression", known=known, min_support=3, text_features=None, **given
    )
    rows, facts = dataset.sample, {"schema": dataset.schema, "directions": dataset.directions}
    training = Training(
        table=rows.table, y=rows.y, settings=SETTINGS, seed=0, min_support=3, **facts
    )
    return dataset, training


def text(rng, n, words):
    picks = rng.integers(*words, (n, 5))
    return [" ".join(row) for row in WORDS[picks]], EFFECTS[picks].sum(1) / 2


def by_index(make, old, new):
    def draw(rng, n, is_new):
        index = rng.integers(*(new if is_new else old), n)
        return make(index), EFFECTS[index] if np.ptp(new) > 9 else index.astype(float)

    return draw


def named(index):
    return [f"level {at}" for at in index]


def ranged(rng, n, is_new):
    x = rng.uniform(0, 10, n) + 10 * is_new
    return x, x / 3 + 2 * (x > 17)


def gaps(values):
    def draw(rng, n, is_new):
        is_gap = (rng.random(n) < 0.3) & is_new
        return np.where(is_gap, np.nan, rng.choice(values, n)), 2.0 * is_gap

    return draw


def weekdays(rng, n, is_new):
    days = rng.integers(9, 700, n) if is_new else rng.integers(9, size=n)
    return START + days, 2.0 * (days % 7 == 3)


CHANGES = {
    "a flag gains values": by_index(np.array, (0, 2), (0, 4)),
    "a flag has two other values": by_index(np.array, (0, 2), (2, 4)),
    "a constant varies": by_index(np.array, (0, 1), (0, 2)),
    "a constant with gaps varies": by_index(lambda i: np.where(i, i, np.nan), (0, 2), (0, 3)),
    "a constant word varies": by_index(named, (0, 1), (0, 3)),
    "an empty column fills": by_index(lambda i: np.where(i, i, np.nan), (0, 1), (1, 4)),
    "a new range": ranged,
    "a constrained new range": ranged,
    "new levels": by_index(named, (0, 3), (2, 6)),
    "few levels become many": by_index(named, (0, 12), (0, 60)),
    "more of many levels": by_index(named, (0, 40), (30, 90)),
    "new exact values": by_index(lambda i: 7.0 * i, (0, 40), (30, 90)),
    "gaps in a number": gaps(np.arange(50.0)),
    "gaps in a flag": gaps([0.0, 1.0]),
    "new words": lambda rng, n, is_new: text(rng, n, (20, 40) if is_new else (0, 20)),
    "an empty column gets text": lambda rng, n, is_new: (
        text(rng, n, (0, 20)) if is_new else ([None] * n, np.zeros(n))
    ),
    "a date's first weeks": weekdays,
}


def draw(change, seed, n, is_new):
    rng = np.random.default_rng(seed)
    x, effect = CHANGES[change](rng, n, is_new)
    X = pd.DataFrame({"x": x, "other": rng.normal(size=n), "kind": rng.choice(["a", "b"], n)})
    return X, effect + 0.3 * rng.normal(size=n)


def wide(encoder, table, inputs=None):
    """The numeric inputs, the one-hot columns and the ramps."""
    numeric, codes = inputs or encoder.transform(table)
    sizes = zip(codes.T, encoder.cardinalities, strict=True)
    one_hot = np.hstack([each[:, None] == np.arange(n) for each, n in sizes])
    return {"numeric": numeric, "one_hot": one_hot, "ramps": encoder.ramps.transform(table)}


def error(fitted, training, X, y):
    """Of trees that learn from the encoder's inputs."""
    own = np.hstack([*wide(fitted.encoder, training.table, fitted.inputs).values()])
    trees = ExtraTreesRegressor(8, min_samples_leaf=8, random_state=0).fit(own, training.y[:, 0])
    inputs = np.hstack([*wide(fitted.encoder, training.schema.read(X)).values()])
    return np.sqrt(np.mean((trees.predict(inputs) - y) ** 2))


@pytest.mark.parametrize("left_out", [0, 1])
@pytest.mark.parametrize("change", CHANGES)
def test_a_widened_encoder_shows_what_a_fresh_one_does(change, left_out):
    given = {"monotonic_cst": {"x": 1}} if "constrained" in change else {}
    (X, y), (X_new, y_new) = draw(change, 0, 1200, False), draw(change, 1, 1200, True)
    dataset, training = read(X, y, **given)
    old = fit_encoder(training).encoder
    if not left_out:
        X_new, y_new = pd.concat([X, X_new], ignore_index=True), np.r_[y, y_new]
    _, more = read(X_new, y_new, dataset)
    widened = widen_encoder(old, more, left_out=left_out)
    _, fresh = read(X_new, y_new, **given)
    test = draw(change, 2, 1000, True)
    assert error(widened, more, *test) < 1.1 * error(fit_encoder(fresh), fresh, *test)
    assert widened.has_changed or "words" in change
    Encoder.from_stored(widened.encoder.to_stored()).check(more.schema)
    if given:
        assert (0,) not in widened.encoder.sources(more.schema, "numeric")

    before, after = wide(old, training.table), wide(widened.encoder, more.schema.read(X))
    for what, origins in widened.origins.items():
        kept = after[what][:, origins >= 0], before[what][:, origins[origins >= 0]]
        if what != "numeric" or not old.knows_targets:
            assert_allclose(*kept, atol=1e-6)


@pytest.mark.parametrize("change", ["more of many levels", "new exact values", "new words"])
def test_statistics_keep_the_old_rows_in_proportion(change):
    X, y = draw(change, 0, 3000, False)
    dataset, training = read(X, y)
    old = fit_encoder(training).encoder
    start = next(
        at.start for f, at in zip(old.features, old.slices, strict=True) if f.knows_targets
    )

    def slope_after(n_rows):
        """Of the target's mean against the old one, after rows that say the opposite."""
        X_new, y_new = draw(change, 1, n_rows, False)
        _, more = read(X_new, -y_new, dataset)
        new = widen_encoder(old, more, left_out=1).encoder
        before, after = old.transform(training.table), new.transform(more.schema.read(X))
        return np.polyfit(before.numeric[:, start + 1], after.numeric[:, start + 1], 1)[0]

    assert slope_after(10) == pytest.approx(1, abs=0.05)
    assert slope_after(1000) == pytest.approx(0.5, abs=0.12)
    assert slope_after(3000) == pytest.approx(0, abs=0.12)


def test_more_rows_of_the_same_kind_change_nothing_in_kind():
    dataset, training = read(*draw("more of many levels", 0, 2000, False))
    _, more = read(*draw("more of many levels", 1, 500, False), dataset)
    assert not widen_encoder(fit_encoder(training).encoder, more, left_out=1).has_changed


def test_a_refit_counts_the_validation_rows_and_hides_their_targets():
    X, y = draw("more of many levels", 0, 2000, True)
    _, every = read(X, y)
    first = every.take(slice(1000))
    fitted = fit_encoder(first)
    extended = extend_encoder(fitted.encoder, every, fitted.inputs)
    whole = fit_encoder(every)
    assert_allclose(extended.inputs.numeric[:, 1:], whole.inputs.numeric[:, 1:], atol=1e-6)
    assert not np.allclose(extended.inputs.numeric, extended.encoder.transform(every.table).numeric)
