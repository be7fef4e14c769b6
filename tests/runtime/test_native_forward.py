import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tabmkit.backends.native.core import INSTRUCTION_SETS
from tabmkit.features.contrasts import Contrast
from tabmkit.features.encoder import Encoder, NativeEncoder
from tabmkit.features.levels import Levels
from tabmkit.features.numbers import Curve
from tabmkit.runtime.ensemble import NativeForward
from tabmkit.runtime.pipeline import Pipeline
from tabmkit.tables.typed import TypedTable


@pytest.mark.parametrize("without", [None, "curves", "lookups", "flags", "levels"])
@pytest.mark.parametrize("seed", range(3))
def test_matches_each_encoder(seed, without, draw_encoder, monkeypatch):
    rng = np.random.default_rng(seed)
    numbers = np.column_stack(
        [rng.normal(size=300), rng.integers(0, 3, 300), np.arange(300) + 1e15]
    )
    numbers[rng.random(numbers.shape) < 0.1] = np.nan
    table = TypedTable(numbers, rng.integers(-1, [3, 7, 2], (300, 3)).astype(np.int32))
    encoders = [draw_encoder(rng, table, (3, 7, 2)) for _ in range(3)]
    line, pairs = (
        Curve((0,), np.array([-2.0, 2]), np.array([0.0, 1]), 5),
        [((0, 1), 0), ((1, 0), 0.5)],
    )
    encoders += [Encoder(), Encoder(tuple(Contrast(*pair, line) for pair in pairs))]
    encoders = [Encoder(tuple(f for f in e.features if f.name != without)) for e in encoders]
    numbers[:2] = [[-1e308], [1e308]]

    for encoder in encoders:
        with monkeypatch.context() as without_core, np.errstate(over="ignore"):
            without_core.setattr("tabmkit.backends.native.core.core", None)
            expected = encoder.transform(table)
        for numeric, codes in NativeEncoder(encoder).transform(table), encoder.transform(table):
            assert_allclose(numeric, expected.numeric, atol=1e-7, strict=True)
            assert_array_equal(codes, expected.categorical, strict=True)


def pipeline_of(network, m, cardinalities):
    line = np.array([-10.0, 10.0])
    curves = (Curve((column,), line, line) for column in range(m))
    levels = (Levels((at,), np.r_[:n, -1].astype("i4"), n) for at, n in enumerate(cardinalities))
    encoder = Encoder((*curves, *levels))
    return Pipeline(encoder, network, *np.ones((3, 1)))


@pytest.mark.parametrize("m, cardinalities", [(3, [2, 40, 1]), (2, []), (0, [3]), (0, [])])
def test_stored_networks_match_the_plain_formulas(
    variant, embedding, m, cardinalities, draw_network, plain_forward, monkeypatch
):
    rng = np.random.default_rng(0)
    network = draw_network(rng, m, cardinalities, 2, variant, embedding)
    pipeline = pipeline_of(network, m, cardinalities)
    codes = rng.integers(-1, np.array(cardinalities, int), (140, len(cardinalities)), np.int32)
    table = TypedTable(rng.normal(size=(140, m)), codes)
    expected = plain_forward(network, cardinalities, pipeline.encoder.transform(table))
    for isa in INSTRUCTION_SETS:
        monkeypatch.setenv("TABMKIT_ISA", isa)
        assert_allclose(NativeForward(pipeline)(table), expected, atol=5e-5)


def test_an_encoder_that_does_not_fit_its_table_is_an_error():
    encoder = NativeEncoder(pipeline_of(None, 2, [3]).encoder)
    for numbers, code in ((np.zeros((1, 1)), 0), (np.zeros((1, 2)), 4), (np.zeros((1, 2)), -2)):
        with pytest.raises(IndexError):
            encoder.transform(TypedTable(numbers, np.array([[code]], np.int32)))
    with pytest.raises(ValueError, match="knots"):
        NativeEncoder(Encoder((Curve((0,), np.zeros(3), np.zeros(2), 0.0),)))
