"""What a user is told about useless columns, repeated rows, other units and unseen levels."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from tabmkit import Predictor, TabMClassifier
from tabmkit.fitting.dataset import read_dataset
from tabmkit.tables import TypedTable, infer_schema
from tabmkit.tables.leaks import MOST_BITS, Sketch, hash_rows

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def make_table(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "rate": rng.uniform(0.01, 0.2, n_rows),
            "price": rng.lognormal(3, 1, n_rows),
            "refund": rng.lognormal(size=n_rows) * (rng.random(n_rows) < 0.2),
            "change": rng.standard_cauchy(n_rows),
            "row": np.arange(n_rows) + 1000 * seed,
            "day": pd.Timestamp(f"{2000 + 9 * seed}") + pd.to_timedelta(np.arange(n_rows), "h"),
            "plan": rng.choice(["basic", "pro"], n_rows),
        }
    )
    return X, rng.integers(2, size=n_rows)


(X, Y), (X_NEW, Y_NEW) = make_table(1000, 0), make_table(400, 1)


@pytest.fixture(scope="module")
def model():
    return TabMClassifier(preset="fast", d_block=16, max_epochs=1, random_state=0).fit(X, Y)


@pytest.fixture(scope="module")
def stored(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("stored") / "model.tabm"
    model.save(path)
    return Predictor.load(path)


@pytest.mark.parametrize("declared", [None, ["id"]])
def test_a_table_without_a_usable_column(declared):
    table = pd.DataFrame({"id": [f"c{row}" for row in range(40)], "one": 1, "none": None})
    with pytest.warns(UserWarning, match=r"usable: 'id' .*'one' \(constant\), 'none' \(empty\)"):
        read_dataset(table, Y[:40], "classification", categorical_features=declared)


def test_validation_rows_that_repeat_training_rows():
    read_dataset(X, Y, "classification", X_val=X_NEW, y_val=Y_NEW)
    copied = X[::-20].astype({"rate": "float32"})
    with pytest.warns(UserWarning, match="validation rows repeat training rows"):
        read_dataset(X, Y, "classification", X_val=copied, y_val=Y[::-20])
    with pytest.warns(UserWarning, match="every row occurs more than once"):
        read_dataset(pd.concat([X, X]), np.tile(Y, 2), "classification")


@pytest.mark.parametrize("n_values", [2, 4, 6, 8, 12, 30])
def test_rows_that_repeat_by_chance_give_no_warning(n_values):
    rng = np.random.default_rng(0)
    for n_rows in (30, 200, 2000) * 3:
        (table, new), (y, y_new) = (
            rng.integers(n_values, size=(2, n_rows, 3)),
            rng.integers(2, size=(2, n_rows)),
        )
        read_dataset(table, y, "classification")
        read_dataset(table, y, "classification", X_val=new, y_val=y_new)


def test_a_stored_model_knows_the_rows_that_it_has_seen(stored, model):
    stored.calibrated(X_NEW, Y_NEW)
    with pytest.warns(UserWarning, match="calibration rows repeat training rows"):
        stored.calibrated(X[:50], Y[:50])
    with pytest.warns(UserWarning, match="validation rows repeat training rows"):
        model.prune(X, Y)
    with pytest.warns(UserWarning, match="calibration rows repeat pruning rows"):
        model.prune(X_NEW, Y_NEW).calibrate(X_NEW, Y_NEW)


def test_the_sketch_of_a_large_table_stays_small():
    numbers = np.arange(301_000.0)[:, None]
    hashes = hash_rows(TypedTable(numbers, np.empty((len(numbers), 0), "i4")), numbers)
    sketch = Sketch.of(hashes[1000:])
    assert len(sketch.bits) == MOST_BITS
    assert sketch.is_repeated_by(hashes[-1000:]) and not sketch.is_repeated_by(hashes[:1000])


@pytest.mark.parametrize("name", ["rate", "price", "refund"])
@pytest.mark.parametrize("factor", [100, 0.01])
def test_a_batch_in_another_unit(stored, name, factor):
    with pytest.warns(UserWarning, match=f"in column '{name}' lie far outside"):
        stored.predict(X_NEW.assign(**{name: X_NEW[name] * factor}))


def test_a_wild_cell_in_training_hides_no_change_of_unit():
    schema, _ = infer_schema(X.assign(price=np.where(X.index == 0, 1e9, X["price"])))
    with pytest.warns(UserWarning, match="'price' lie far outside"):
        schema.read(X_NEW.assign(price=X_NEW["price"] * 100))


def test_later_rows_dearer_prices_and_sorted_batches_give_no_warning(stored):
    stored.predict(X_NEW.assign(price=X_NEW["price"] * 1.5))
    for name in X:
        ordered = X.sort_values(name)
        stored.predict(ordered[:20])
        stored.predict(ordered[-20:])


@pytest.mark.parametrize("form", [pd.DataFrame, pa.table, lambda frame: frame.to_dict("records")])
@pytest.mark.parametrize("n_rows", [1, 30])
@pytest.mark.parametrize("cell, found", [("gold", "holds 'gold'"), (None, "is empty")])
def test_strict_refuses_an_unseen_level(model, stored, form, n_rows, cell, found):
    rows = X_NEW[:n_rows].copy()
    assert_array_equal(
        stored.predict_proba(form(rows), strict=True), model.predict_proba(form(rows))
    )
    rows.loc[n_rows - 1, "plan"] = cell
    assert len(model.predict(form(rows))) == n_rows
    for method in ("predict", "predict_proba", "predict_members", "predict_spread", "predict_set"):
        for either in (model, stored):
            with pytest.raises(ValueError, match=f"'plan' {found} in data row {n_rows},"):
                getattr(either, method)(form(rows), strict=True)
