from datetime import datetime

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tabmkit.io.files.reading import TableFiles, read_table
from tabmkit.tables.labelled import Roles, read_labelled

HEADER = """@relation r % a comment
@attribute x numeric% another
@attribute\tcity\t{Lima\t'New York'} % {not, values}
@attribute 'in %' string
@data % rows follow
"""


def test_every_kind_of_attribute(saved):
    text = """% a comment
@RELATION test
@attribute 'the size' REAL
@attribute grade {2, 1, 'a, b'}
@attribute note string
@attribute day date "dd/MM/yyyy"
@data
1.5, 1, 'it\\'s 5%', 03/04/2025 % and another
?, 'a, b', ?, ?
{2 "x y", 3 04/04/2025}
"""
    frame = read_table(saved(text, "t.arff"))
    assert_array_equal(frame["the size"], [1.5, np.nan, 0])
    assert frame.grade.dtype == "category"
    assert frame.grade.tolist() == ["1", "a, b", "2"]
    assert frame.note.dropna().tolist() == ["it's 5%", "x y"]
    assert frame.day[0] == datetime(2025, 4, 3)


@pytest.mark.parametrize(
    "line, values",
    [
        ("1\t'New York'\ta", [1, "New York", "a"]),
        ("1\tNew York\ta", [1, "New York", "a"]),
        ("1  Lima 'a, b'", [1, "Lima", "a, b"]),
        ("1,\tLima\t'a\tb',", [1, "Lima", "a\tb"]),
        ("1,O'Brien,D'Arcy", [1, "O'Brien", "D'Arcy"]),
        ("1,Lima,'{2}' % it's, {3}", [1, "Lima", "{2}"]),
        ("1,Lima,'?'", [1, "Lima", "?"]),
        ("1,Lima,a,{1}", [1, "Lima", "a"]),
        ("{2 a} % a comment", [0, "Lima", "a"]),
        ("{0 1\t1 'New York' 2 3}", [1, "New York", "3"]),
        ("{1 New York,2 '}'}, {1.0}", [0, "New York", "}"]),
    ],
)
@pytest.mark.filterwarnings("error")
def test_rows(saved, line, values):
    frame = read_table(saved(HEADER + line, "t.arff"))
    assert frame.columns.tolist() == ["x", "city", "in %"]
    assert frame.to_numpy().tolist() == [values]


@pytest.mark.parametrize("line", ["1,Lima,a,{5}", "1\tLima\ta\t{ .5 } % b", "{0 1, 2 a}, {2e1}"])
def test_a_weight_is_no_value_and_is_named(saved, line):
    with pytest.warns(UserWarning, match="weights, which are not read"):
        assert read_table(saved(HEADER + line, "t.arff")).to_numpy().tolist() == [[1, "Lima", "a"]]


@pytest.mark.parametrize("line", ["1, Lima", "1,Lima,{5}", "1,Lima,a,b", "{-1 a}", "{3 a}", "{0}"])
@pytest.mark.filterwarnings("ignore:.*weights")
def test_a_row_that_does_not_fit_is_refused(saved, line):
    with pytest.raises(ValueError, match="line 6"):
        read_table(saved(HEADER + line, "t.arff"))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("stream", [False, True])
def test_training_takes_the_weights(saved, stream):
    path = saved(HEADER + "1,Lima,a,{5}\n2,Lima,b\n{0 3, 2 a}, {.5}", "t.arff")
    roles = Roles.of("x", None, None, None)
    rows = read_labelled(TableFiles(path, None, None, None), roles, "regression", stream)
    given = rows.with_validation(path, roles).given
    assert rows.X.columns.tolist() == ["city", "in %"]
    assert given["sample_weight"].tolist() == given["sample_weight_val"].tolist() == [5, 1, 0.5]
