import unicodedata
import uuid

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from tabmkit.features.text import token_matrix
from tabmkit.runtime.onnx_export.graph import Graph
from tabmkit.tables import infer_schema, tokens

N = 40
NAMES = ["Ann", "Bob", "Cy", "Di", "Ed", "Flo", "Gus"]


def column_of(cells, **declared):
    return infer_schema({"c": cells}, **{"text_features": None} | declared)[0].columns[0]


@pytest.mark.parametrize(
    "make, kind",
    [
        (lambda n: f"this is what customer {n} wrote", "text"),
        (lambda n: f"Grilled Chicken Sandwich {n}" if n % 4 else None, "text"),
        (lambda n: f"这个产品的质量很好{n}", "text"),
        (lambda n: f"สินค้าคุณภาพดีมาก{n}", "text"),
        (lambda n: f"очень хороший товар {n}", "text"),
        (lambda n: f"one of three long answers {n % 3}", "category"),
        (lambda n: f"Order No {n}", "ignored"),
        (lambda n: f"{NAMES[n % 7]} {NAMES[n // 7]}son", "ignored"),
        (lambda n: f"first.last{n}@mail.example.com", "ignored"),
        (lambda n: str(uuid.UUID(int=7**n)), "ignored"),
        (lambda n: f"王小{chr(0x4E00 + n)}", "ignored"),
    ],
)
def test_text_is_told_from_identifiers_and_categories(make, kind):
    cells = list(map(make, range(N)))
    assert column_of(cells).kind == column_of(pd.Categorical(cells)).kind == kind
    assert column_of(cells, text_features=[]).kind != "text"


def test_naming_a_column_decides_what_it_is():
    assert column_of(["red car", "red bus"] * N, text_features=["c"]).kind == "text"
    wordy = [f"this is what customer {n} wrote" for n in range(N)]
    assert column_of(wordy, categorical_features=["c"]).kind == "category"
    with pytest.raises(ValueError, match="both text_features and categorical_features"):
        column_of(wordy, text_features=[0], categorical_features=["c"])
    with pytest.warns(UserWarning, match="no two of its values share a word"):
        assert column_of(["red", "blue"], text_features=["c"]).kind == "ignored"


def test_case_punctuation_and_unicode_form_do_not_matter_but_order_does():
    schema, _ = infer_schema(
        {"c": ["très bon été 1", "très bon été 2", "n a", "a n a"]}, text_features=["c"]
    )
    decomposed = unicodedata.normalize("NFD", "très bon été")
    cells = ["très bon été", "  TRÈS,\u00a0bon\nÉté!", decomposed, "été bon très", "N/A", None]
    plain, loud, apart, backwards, *gaps = schema.read({"c": cells}).texts[:, 0]
    assert plain == loud == apart != backwards
    assert gaps == [b"", b""]


def test_the_vocabulary_and_a_long_cell_stay_bounded(monkeypatch):
    monkeypatch.setattr(tokens, "MAX_TOKENS", 50)
    cells = [f"word{n} word{n + 1} and more words" for n in range(200)]
    schema, table = infer_schema({"c": [*cells, "and " * 50_000 + "more"]}, text_features=None)
    known = schema.columns[0].tokens
    assert len(known) == 50
    assert " and more " in [known[at] for at in np.frombuffer(table.texts[-1, 0], "<u2")]


@pytest.mark.parametrize("n_common", [0, 6, 30])
def test_onnx_finds_the_tokens_that_python_does(n_common):
    """The more common letters, the more tokens are found by splitting, not by patterns."""
    rng = np.random.default_rng(0)
    alphabet = [*"aAbB1 ßẞİıσςΣЖж好棒ดี😀µ.,\n\\[\u00a0。", "  ", "ab", "ab "]
    alphabet += [*"abcDeéÉ -", "e\u0301"] * n_common + ["a\u0308"]
    cells = ["".join(rng.choice(alphabet, rng.integers(12 + n_common))) for _ in range(500)]
    cells += ["", " N/A ", "n a b", "n a", "\\N", "#DIV/0!", "abc" * 300]
    schema, table = infer_schema({"c": cells}, text_features=["c"])
    (column,), g = schema.columns, Graph(["c"])
    g.output("tokens", *column.to_onnx(g), np.float32, len(column.tokens))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(g.model.SerializeToString(), options)
    assert len(column.tokens) > 100
    expected = token_matrix(table.texts[:, 0], len(column.tokens)).toarray()
    assert_array_equal(session.run(None, {"c": np.array(cells, object)})[0], expected)
    for at in range(-9, 0):
        assert_array_equal(
            session.run(None, {"c": np.array([cells[at]], object)})[0][0], expected[at]
        )
    assert not n_common or "TfIdfVectorizer" in {node.op_type for node in g.model.graph.node}


@pytest.mark.parametrize("written_share", [0.15, 0.45])
def test_notes_beside_boilerplate_are_text_and_so_is_the_boilerplate(written_share):
    rng, words = np.random.default_rng(0), [f"{a}{b}x" for a in "abcd" for b in "efgh"]
    notes = [" ".join(rng.choice(words, 8)) for _ in range(600)]
    usual = rng.choice(["No comment", "Declined"], 600)
    cells = np.where(rng.random(600) < written_share, notes, usual)
    (column,) = infer_schema({"note": cells}, text_features=None)[0].columns
    assert column.kind == "text"
    assert {" comment ", " declined "} <= set(column.tokens)
