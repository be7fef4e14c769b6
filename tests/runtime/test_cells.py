"""A batch, one record and ONNX read every kind of cell alike."""

import unicodedata
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tabmkit.io.frames import as_cells
from tabmkit.runtime.onnx_export.graph import Graph
from tabmkit.tables import infer_schema
from tabmkit.tables.tokens import TOKEN_TYPE

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

N = 200
PLACES = [
    "New York",
    "Oslo",
    "São Paulo",
    "Rio de Janeiro",
    "Aix\xa0en Provence",
    "서울",
    "AA",
    "Aa",
]
WORDS = ["café", "cafe", "cafeteria", "mild", "Straße", "naïve", "がんばる", "한국어", "하나", "x1"]
SPACES = [" ", "  ", "\t", "\n", "\r\n", "\xa0", "\u202f", "\u3000", " \u200b", " \ufeff"]
NUMBERS = [
    1,
    2.5,
    np.float32(0.1),
    True,
    Decimal("1.5"),
    None,
    pd.NA,
    "7%",
    "$1,234.5",
    "n/a",
    np.inf,
]
DATES = [date(2021, 3, 4), datetime(2021, 3, 4, 5, tzinfo=UTC), np.datetime64("1969-12-31T23:59")]
DATES += [pd.NaT, None, "2021-03-04", "4 März 21", "2021 Q3", "25/04/2021", pd.Period("2021-05")]
SPANS = [timedelta(hours=3), pd.Timedelta("1 days"), "1:02:03", "1h 30m", 12, None]


def untidy(text, rng):
    text = rng.choice([str, str, str.lower, str.upper])(text)
    text = unicodedata.normalize(rng.choice(["NFC", "NFD"]), text)
    words = [""] * rng.integers(2) + text.split() + [""] * rng.integers(2)
    return "".join(word + rng.choice(SPACES) for word in words[:-1]) + words[-1]


def draw_columns(rng):
    """For each kind of column, its cells in training and at prediction."""

    def some(values):
        return [values[at] for at in rng.integers(len(values), size=N)]

    def notes():
        return [" ".join(rng.choice(WORDS, 4)) for _ in range(N)]

    ages, breaks = rng.integers(1, 90, N), [0, 18, 40, 90]
    return {
        "number": (rng.normal(size=N), some(NUMBERS)),
        "long": (2**62 + ages, some([2**62 + 1, 2**62 + 77, None])),
        "duration": (pd.to_timedelta(ages, "h"), some(SPANS)),
        "date": (pd.Timestamp("2019") + pd.to_timedelta(ages * 401, "h"), some(DATES)),
        "place": (some([*PLACES, None]), [untidy(c, rng) for c in some([*PLACES, "N/A", "Rome"])]),
        "code": (some(["007", "12", "013"]), [untidy(c, rng) for c in some(["7", "12.0", "8"])]),
        "bin": (pd.cut(ages, breaks), list(pd.cut(ages, np.array(breaks, float)))),
        "text": (notes(), [untidy(note, rng) for note in notes()]),
    }


def exported(column, feed):
    g = Graph(["c"])
    outputs = [g.cast(value, np.float64) for value in column.to_onnx(g)]
    g.output("out", outputs[0] if column.texts else g.stack(outputs), np.float64, "width")
    onnx.checker.check_model(g.model, full_check=True)
    return onnxruntime.InferenceSession(g.model.SerializeToString()).run(None, {"c": feed})[0]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", draw_columns(np.random.default_rng(0)))
def test_every_path_reads_a_cell_as_a_batch_does(name, seed):
    training, cells = draw_columns(np.random.default_rng(seed))[name]
    schema = infer_schema({"c": training}, text_features=None)[0]
    (column,), frame = schema.used, pd.DataFrame({"c": pd.Series(cells, dtype=object)})
    batch = schema.read(frame)
    for row in range(40):
        for one in (schema.read({"c": cells[row]}), schema.read(frame[row : row + 1])):
            for field, values in vars(batch.take([row])).items():
                assert_array_equal(getattr(one, field), values)

    expected = np.hstack([batch.numbers, batch.codes])
    if column.kind == "text":
        expected = np.zeros((N, len(column.tokens)))
        for row, tokens in enumerate(batch.texts[:, 0]):
            expected[row, np.frombuffer(tokens, TOKEN_TYPE)] = 1
    if not column.numbers:
        feed = np.array(list(map(str, cells)), object)
        assert np.mean(expected < 0) <= (0 if name == "bin" else 0.5)
    elif column.kind == "date":
        feed = column.moments(as_cells("c", cells))
    elif name == "long":
        feed = np.array([cell or -(2**63) for cell in cells])
    else:
        feed = batch.numbers[:, 0]
    assert_allclose(exported(column, feed), expected, rtol=1e-12)
