"""A typed table, in any format and spelling, gives its own features or an error with the cause."""

import numpy as np
import pandas as pd
import pytest

from tabmkit import read_table
from tabmkit.io.files.reading import read_batches
from tabmkit.tables import infer_schema
from tabmkit.tables.splits import time_ranks

GERMAN = "Januar Februar März April Mai Juni Juli August September Oktober November Dezember"
FRENCH = "janv. févr. mars avr. mai juin juil. août sept. oct. nov. déc."
SPELLINGS = {
    "QS": (
        *("%Y Q{q}", "%YQ{q}", "%Y-Q{q}", "%Y:Q{q}", "Q{q} %Y", "Q{q}/%Y", "Q{q} '%y", "Q{q}-%y"),
        *("{q}Q%y", "{q}Q%Y", "%Y Quarter {q}", "{q}. Quartal %Y", "%YK{q}", "T{q} %Y"),
        *(
            "FY%y Q{q}",
            "Q{q} FY%Y",
            "%Y/{next} Q{q}",
            "%Y Q{roman}",
            "%Y年第{q}季度",
            "%b-{last} %Y",
        ),
    ),
    "6MS": ("%Y H{h}", "%Y-S{h}", "H{h} %Y", "{h}H%Y", "H{h}-%y"),
    "MS": (
        *("%Y %b", "%Y-%B", "%YM%m", "%Ym{m}", "%Y-M%m", "%b %Y", "%b%Y", "%b-%y", "%Y-%m"),
        *("%m/%Y", "%m-%Y", "%Y年{m}月", "{german} %Y", "{french} %Y", "FY%Y P%m"),
    ),
    "W-MON": ("%G W%V", "%G-W%V", "%GW%V", "Week %V, %G", "KW %V/%G", "%Y-%m-%d/{sunday}"),
    "YS": ("FY%Y", "FY %y", "%Y/{next}", "%Y-{next}", "%Y-{following}", "FY%Y-{next}"),
    "157D": (
        *("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d-%b-%y", "%d.%m.%y", "%A, %B %d, %Y"),
        *("%d. {german} %Y", "%d {french} %Y"),
    ),
}
AMOUNTS = {
    "plain": lambda x: f"{x:.2f}",
    "commas": lambda x: f"{x:,.2f}",
    "dots": lambda x: f"{x:,.2f}".translate({44: 46, 46: 44}),
    "spaces": lambda x: f"{x:,.2f}".translate({44: 0x202F, 46: 44}) + " kr",
    "Swiss": lambda x: "CHF " + f"{x:,.2f}".replace(",", "'"),
    "accounts": lambda x: f"(${-x:,.2f})" if x < 0 else f"${x:,.2f}",
    "code": lambda x: f"{x:.2f} SEK",
    "whole commas": lambda x: f"{x:,.0f}",
    "whole dots": lambda x: f"{x:,.0f}".replace(",", "."),
    "whole euros": lambda x: f"{x:,.0f} €".replace(",", "."),
}
WRITERS = {
    "t.csv": lambda frame, path: frame.to_csv(path, index=False),
    "s.csv": lambda frame, path: frame.to_csv(path, index=False, sep=";"),
    "t.tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "t.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "t.parquet": lambda frame, path: frame.to_parquet(path),
    "t.xlsx": lambda frame, path: frame.to_excel(path, index=False, engine="xlsxwriter"),
}


def spelt(day, form):
    return day.strftime(form).format(
        q=day.quarter,
        h=(day.quarter + 1) // 2,
        m=day.month,
        roman=["I", "II", "III", "IV"][day.quarter - 1],
        last=(day + pd.Timedelta(days=70)).strftime("%b"),
        next=f"{(day.year + 1) % 100:02}",
        following=day.year + 1,
        sunday=(day + pd.Timedelta(days=6)).date(),
        german=GERMAN.split()[day.month - 1],
        french=FRENCH.split()[day.month - 1],
    )


def assert_same_features(typed, texts, folder, rng):
    """In training and in prediction, from memory and from two of the formats."""
    typed, texts = (pd.DataFrame({"c": c, "n": np.arange(len(c)) % 7}) for c in (typed, texts))
    schema, expected = infer_schema(typed)
    tables = [texts, texts.astype({"c": object})]
    for name in rng.choice(list(WRITERS), 2, replace=False):
        WRITERS[name](texts, folder / name)
        tables += [read_table(folder / name), next(read_batches(folder / name))]
    for table in tables:
        own_schema, features = infer_schema(table)
        np.testing.assert_allclose(features.numbers, expected.numbers)
        np.testing.assert_allclose(
            own_schema.read(texts.loc[0].to_dict()).numbers[0], features.numbers[0]
        )
    for table in tables[2:]:
        np.testing.assert_allclose(schema.read(table).numbers, expected.numbers)


CASES = [(step, form) for step, forms in SPELLINGS.items() for form in forms]


@pytest.mark.parametrize(("step", "form"), CASES)
def test_dates_and_periods(step, form, tmp_path):
    rng = np.random.default_rng(CASES.index((step, form)))
    days = pd.date_range(str(rng.choice([1941, 1962, 1985])), periods=40, freq=step)
    if step == "W-MON" or "%y" in form:  # long enough to show the century
        days = (
            pd.date_range(days[0], periods=45, freq=step)
            if step == "W-MON"
            else pd.date_range(days[0], end=str(days[0].year + 40), freq=step)
        )
    days = days[rng.permutation(len(days))]
    texts = [spelt(day, form) for day in days]
    assert_same_features(days, texts, tmp_path, rng)
    assert np.array_equal(time_ranks(texts, len(days)), days.argsort().argsort())


@pytest.mark.parametrize("name", AMOUNTS)
@pytest.mark.parametrize("seed", range(2))
def test_amounts(name, seed, tmp_path):
    rng = np.random.default_rng([seed, len(name)])
    amounts = rng.uniform(-2000, 9000, 120).round(0 if "whole" in name else 2)
    amounts = np.sort(amounts)[::-1] if seed else amounts
    assert_same_features(amounts, list(map(AMOUNTS[name], amounts)), tmp_path, rng)


def column_of(cells):
    return infer_schema({"c": np.resize(cells, max(len(cells), 60))})[0].columns[0]


@pytest.mark.parametrize(
    "cells",
    [
        ["Sunny 2024-01-05", "Monsoon 2024-01-05"],
        ["Monthly 2024-01", "Monthly 2024-02"],
        ["2024-01-05 99:00 pm", "2024-01-06 17:00 am"],
        ["99:00 pm", "17:00 am"],
        ["2016 Q1", "2016 Q2", "2016 JAN", "2016 FEB"],
        ["2016 Q5", "2016 Q6"],
        ["M1 20", "M2 30"],
        ["GEN-01", "GEN-02"],
        ["Q1-35", "Q2-45"],
        ["1-", "-1", "1", "2"],
        ["$5", "€5", "$10"],
        ["01", "02", "10", "11"],
    ],
)
def test_what_only_looks_like_a_value_is_a_category(cells, tmp_path):
    assert column_of(cells).levels == tuple(sorted(cells, key=str.lower))
    pd.DataFrame({"c": cells}).to_csv(tmp_path / "t.csv", index=False)
    assert read_table(tmp_path / "t.csv").c.tolist() == cells


def test_one_padded_amount_is_a_number():
    assert column_of(["05", *map(str, range(100, 99_999, 251))]).kind == "number"


def test_thousandths_beside_a_code_for_missing_stay_thousandths():
    cells = ["999", "0", *(f"{x:.3f}" for x in np.linspace(1, 9, 101))]
    assert infer_schema({"c": cells})[1].numbers[2:].max() == 9


def test_weeks_that_iso_lacks_keep_their_order():
    weeks = ["2017-W52", "2017-W53", "2018-W00", "2018-W01"]
    assert time_ranks(weeks, 4).tolist() == [0, 1, 2, 3]


def test_ordered_categories_are_times():
    seasons = pd.Categorical(["late", "early", "mid"], ["early", "mid", "late"], ordered=True)
    assert time_ranks(pd.Series(seasons), 3).tolist() == [2, 0, 1]


def test_periods_of_a_categorical_type_are_no_identifier():
    periods = pd.Categorical([f"{year} Q{q}" for year in range(2000, 2010) for q in "1234"])
    assert infer_schema({"c": periods})[0].columns[0].kind == "date"


@pytest.mark.parametrize(
    ("usual", "other"), [("${}", "¥{}"), ("{} €", "{} CHF"), ("US${}", "C${}")]
)
def test_another_currency_is_refused(usual, other, tmp_path):
    def saved(*forms):
        cells = [forms[at % len(forms)].format(100 + at) for at in range(60)]
        pd.DataFrame({"price": cells, "n": 1}).to_csv(tmp_path / "t.csv", index=False)
        return read_table(tmp_path / "t.csv")

    with pytest.raises(ValueError, match=r"'price' holds .* data row 2, .* one currency"):
        infer_schema(saved(usual, other))
    schema = infer_schema(saved(usual))[0]
    assert (
        schema.read({"price": "120"}).numbers == schema.read({"price": usual.format(120)}).numbers
    )
    for rows in (saved(other), next(read_batches(tmp_path / "t.csv")), {"price": other.format(5)}):
        with pytest.raises(ValueError, match=r"'price' .* in (\$|€)"):
            schema.read(rows)


def test_two_digit_years_take_the_century_of_training(tmp_path):
    days = pd.DataFrame({"born": pd.date_range("1915", "1995", freq="YS") + pd.Timedelta(days=20)})
    schema, expected = infer_schema(days)
    for rows in (slice(None), slice(10)):  # `read_table` takes the latter for 2015 to 2024.
        days[rows].to_csv(tmp_path / "t.csv", index=False, date_format="%d-%b-%y")
        assert np.array_equal(
            schema.read(read_table(tmp_path / "t.csv")).numbers, expected.numbers[rows]
        )


def test_an_open_century_is_refused():
    schema = infer_schema({"born": pd.date_range("1900", "2020", freq="YS")})[0]
    with pytest.raises(ValueError, match=r"'born' holds '3-Mar-10' .* four digits"):
        schema.read({"born": "3-Mar-10"})
    for years in (range(100), range(25, 60), [5, 50]):
        with pytest.raises(ValueError, match="either of two centuries"):
            column_of([f"21-Mar-{year:02}" for year in years])
