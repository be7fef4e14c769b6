import numpy as np
import pandas as pd
import pytest

from tabmkit.tables import infer_schema
from tabmkit.tables.kinds import category

N = 400
RNG = np.random.default_rng(0)
PRICES = [f"{price:.2f}" for price in RNG.uniform(1, 900, N)]


def infer(values, **options):
    schema, table = infer_schema({"c": values}, **options)
    return schema.columns[0], table


@pytest.mark.parametrize(
    "values, kind, reason",
    [
        (PRICES, "number", "numbers as text"),
        ([*PRICES, "n/a", "#DIV/0!"], "number", "numbers as text"),
        (["1", "0", "n/a", "1"], "number", "numbers as text"),
        ([str(age) for age in RNG.integers(18, 90, N)], "number", "numbers as text"),
        ([str(code) for code in RNG.integers(98001, 98070, N)], "category", "codes"),
        (["007", "012", "100"] * 9, "category", "codes"),
        (["2", "3", "4", "5more"] * 9, "category", "text"),
        ([f"V{n % 9}" if n % 25 == 0 else f"{n % 40}.1" for n in range(N)], "category", "text"),
        (["Yes", "No"] * 9, "category", "text"),
        (["TRUE", "false"] * 9, "number", "numbers"),
        (pd.Categorical([1, 2, 3] * 9), "category", "a categorical type"),
        (["2024-01-31", "2024-02-01", "n/a"], "date", "dates as text"),
        ([f"user-{n}" for n in range(N)], "ignored", "an identifier"),
        ([f"this is what customer {n} wrote" for n in range(N)], "ignored", "free text"),
        ([f"shop-{n}" for n in RNG.integers(0, N // 2, N)], "category", "text"),
        ([7] * 9, "ignored", "constant"),
        ([" a", "a"] * 9, "ignored", "constant"),
        ([" a", "A"] * 9, "category", "text: 2 levels, or 1 if those spelt alike are one"),
        (["3.1", "3.10", "3.9"] * 9, "category", "version numbers"),
        (["3.1", "3.10", "3.05"] * 9, "number", "numbers as text"),
        (["2.5", "2.50", "3.25"] * 9, "number", "numbers as text"),
        ([f"{n} days 02:03:04" for n in range(N)], "number", "durations as text"),
        (["1" * 5000 + ":00", "2" * 5000 + " days"] * 9, "category", "text"),
        (["5m", "3d", "10m"] * 9, "category", "text"),
        (["1", "2", "3 days"] * 9, "category", "text"),
        ([None] * 9, "ignored", "empty"),
        ([np.nan] * 9, "ignored", "empty"),
        (pd.Series([pd.NaT] * 9), "ignored", "empty"),
        ([7, None] * 9, "number", "numbers"),
        (["a", None] * 9, "category", "text"),
    ],
)
def test_what_a_column_becomes(values, kind, reason):
    column, _ = infer(values)
    assert column.kind == kind
    assert column.reason.startswith(reason)


def test_a_stray_word_among_numbers_is_missing_with_a_warning():
    with pytest.warns(UserWarning, match="'c' holds numbers, with 'oops' read as missing"):
        column, table = infer(["oops", *PRICES])
    assert np.isnan(table.numbers[0, 0])
    assert table.numbers[1:, 0].tolist() == [float(price) for price in PRICES]
    assert np.isnan(column.read_cell("Oops"))


@pytest.mark.parametrize("code", ["V57", "v57.1", "V-57"])
def test_a_few_codes_with_letters_make_repeating_numbers_a_category(code):
    diagnoses = [f"{250 + at % 40}" for at in range(N)] + [code] * 6 + [code.replace("7", "8")] * 2
    schema, _ = infer_schema({"c": diagnoses})
    assert schema.columns[0].kind == "category"
    assert schema.read({"c": ["E909"]}).codes.tolist() == [[-1]]
    with pytest.warns(UserWarning, match="read as missing"):
        assert infer([*PRICES, "l0.5"])[0].kind == "number"


def test_a_stray_word_in_a_tiny_table_does_not_make_a_category():
    with pytest.warns(UserWarning, match="'oops' read as missing"):
        assert infer([*PRICES[:7], "oops"])[0].kind == "number"


@pytest.mark.filterwarnings("ignore:.*holds the number 3")
def test_levels_ignore_padding_and_the_type_of_a_number():
    column, table = infer([3, 3.0, "3", " 3.0", "Red ", "RED", None, "N/A", "None"])
    assert column.levels == ("", "3", "3.0", "None", "RED", "Red")
    assert table.codes[:, 0].tolist() == [1, 1, 1, 2, 5, 4, 0, 0, 3]
    assert table.codes[:, 1].tolist() == [1, 1, 1, 1, 3, 3, 0, 0, 2]


@pytest.mark.parametrize("form", [dict, pd.DataFrame])
@pytest.mark.parametrize("names, declared", [([1, 2, 3], "1"), (["1", "2", "3"], "2")])
def test_an_integer_that_is_both_a_name_and_a_position(form, names, declared):
    X = form({name: [5, 6] for name in names})
    with pytest.warns(UserWarning, match=f"holds 1, which is both.*column '{declared}'"):
        schema, _ = infer_schema(X, categorical_features=[1])
    assert [column.name for column in schema.columns if column.codes] == [declared]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("names, entry", [([0, 1, 2], 1), ([7, 8, 9], 8), ([1, 2, 3], "2")])
def test_an_integer_with_one_meaning_gives_no_warning(names, entry):
    schema, _ = infer_schema({name: [5, 6] for name in names}, categorical_features=[entry])
    assert [column.kind for column in schema.columns] == ["number", "category", "number"]


@pytest.mark.parametrize("declared", ["b", ["B "], [1], [-1], [False, True], np.array([1])])
def test_ways_to_declare_a_category(declared):
    schema, _ = infer_schema({"a": [1, 2], "b": [5, 6]}, categorical_features=declared)
    assert [column.kind for column in schema.columns] == ["number", "category"]


def test_a_mistyped_category_suggests_the_nearest_column():
    with pytest.raises(ValueError, match=r"'colour' is missing.*Did you mean 'color'"):
        infer_schema({"color": [1, 2]}, categorical_features=["colour"])


def test_only_the_most_frequent_levels_are_kept(monkeypatch):
    monkeypatch.setattr(category, "MAX_LEVELS", 2)
    column, table = infer(list("zzzyyyxx"))
    assert column.levels == ("y", "z")
    assert table.codes[-1, 0] == -1


@pytest.mark.parametrize(
    "step, periods, cycles",
    [
        ("1min", 100, ()),
        ("1h", 100, ("hour",)),
        ("1D", 30, ("weekday",)),
        ("7D", 20, ("day_of_month",)),
        ("25h", 500, ("day_of_year", "day_of_month", "weekday", "hour")),
    ],
)
def test_only_cycles_that_vary_and_repeat_become_features(step, periods, cycles):
    column, table = infer(pd.date_range("2020-01-01", periods=periods, freq=step))
    assert column.cycles == cycles
    assert table.numbers.shape == (periods, 1 + len(cycles))


@pytest.mark.parametrize(
    "values, message",
    [
        (["1,234", "5,678"], r"'1,234' in data row 1, which may mean 1234 or 1\.234.*--decimal"),
        (["1.5", "2,5"], r"'2,5' in data row 2.*--decimal"),
        (["01/02/2024", "03/04/2024"], r"'01/02/2024' in data row 1.*--day-first"),
        (["25/04/2024", "04/25/2024"], r"'04/25/2024' in data row 2.*--month-first"),
    ],
)
def test_ambiguous_text_is_refused(values, message):
    with pytest.raises(ValueError, match=message):
        infer(values)


def test_rows_left_out_have_no_influence():
    frame = pd.DataFrame(
        {
            "n": ["1.5", "2.5", "4", "junk"],
            "c": pd.Categorical(["a", "b", "a", "z"]),
            "d": pd.to_datetime(["2020-01-01", "2020-01-02", "2020-01-03", "1999-01-01"]),
            "i": pd.array([1, None, 3, 2**62], "Int64"),
        }
    )
    assert infer_schema(frame, rows=np.arange(3))[0] == infer_schema(frame[:3])[0]


def test_the_index_of_a_saved_frame_is_not_a_feature():
    schema, _ = infer_schema({"Unnamed: 0": np.arange(5), "x": np.arange(5)})
    assert [column.kind for column in schema.columns] == ["ignored", "number"]
