from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tabmkit import Predictor
from tabmkit.runtime.background import Embedded, with_centres


@pytest.mark.parametrize("seed", range(12))
def test_each_centre_is_the_mean_of_enough_rows_or_groups(seed, draw_predictor):
    """Each row has a level of its own, so a centre's one-hot columns show who is in it."""
    rng, n, floor = np.random.default_rng(seed), 60, [2, 3, 5][seed % 3]
    X = {"x": rng.standard_cauchy(3 * n), "row": [f"r{i % n:02}" for i in range(3 * n)]}
    predictor = draw_predictor("regression", X=X)
    part, table = predictor.parts[0], predictor.schema.read(X).take(slice(n))
    *others, levels = part.encoder.features
    own = replace(levels, codes=np.r_[np.arange(n), -1].astype(np.int32))
    part = replace(part, encoder=replace(part.encoder, features=(*others, own)))
    predictor = replace(predictor, parts=[part], metadata={"params": {"min_support": floor}})
    weights = rng.lognormal(0, 1 + seed % 4, n) * (rng.random(n) < 0.8)
    groups = rng.integers(20, size=n) if seed % 2 else np.arange(n)

    found = with_centres(predictor, table, np.zeros((n, 1)), weights, groups)
    centres = found.parts[0].centres
    shares = centres.inputs[:, -n:][:, table.codes[:, 0]]
    by_group = shares @ (groups[:, None] == np.arange(n))
    assert (np.count_nonzero(by_group, axis=1) >= floor).all()
    assert by_group.max() < 2 / (floor + 1) + 1e-6
    assert_array_equal(np.count_nonzero(shares, axis=0), weights > 0)
    assert_allclose(centres.inputs, shares @ Embedded(found, part).points(table).inputs, atol=1e-4)


def test_the_base_is_the_weighted_mean_prediction(task, draw_predictor, draw_frame):
    predictor = draw_predictor(task)
    table = predictor.schema.read(draw_frame(3000), warn=False)
    outputs = predictor.average_output(table)
    weights = np.where(outputs[:, 0] > np.median(outputs[:, 0]), 9.0, 1.0)
    found = with_centres(predictor, table, outputs, weights)
    errors = found.explainer.unsorted_base - np.average(outputs, 0, weights)
    assert (np.abs(errors) < 0.05 * outputs.std(axis=0)).all()


def test_the_file_keeps_the_background_unless_it_is_removed(draw_predictor, draw_frame, tmp_path):
    X, path = draw_frame(9), tmp_path / "model.tabm"
    (predictor := draw_predictor().with_background(X)).save(path)
    assert_allclose(Predictor.load(path).explain(X).values, predictor.explain(X).values, atol=1e-6)
    predictor.with_background(None).save(path)
    assert b"background." not in path.read_bytes() and b"centres" not in path.read_bytes()
    with pytest.raises(ValueError, match=r"with_background.*--background"):
        Predictor.load(path).explain(X)


def test_too_few_rows_explain_but_are_not_saved(draw_predictor, draw_frame, tmp_path):
    X, path = draw_frame(9), tmp_path / "model.tabm"
    predictor = draw_predictor().with_background(X[:1])
    assert_allclose(predictor.explain(X).base_values, predictor.predict_proba(X)[0, 1], atol=1e-6)
    with pytest.warns(UserWarning, match="fewer than 3 rows"):
        predictor.save(path)
    assert b"centres" not in path.read_bytes()


@pytest.mark.parametrize("damage", ["weights", "inputs", "terms"])
def test_an_impossible_background_is_refused(damage, draw_predictor, draw_frame, tmp_path):
    predictor = draw_predictor().with_background(draw_frame(9))
    (predictor.background._asdict() | predictor.parts[0].centres._asdict())[damage][0] = np.inf
    predictor.save(tmp_path / "model.tabm")
    with pytest.raises(ValueError, match="damaged: the background"):
        Predictor.load(tmp_path / "model.tabm")
