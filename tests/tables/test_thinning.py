import numpy as np
import pytest

from tabmkit.tables import infer_schema
from tabmkit.tables.thinning import merge_untidy_levels

N = 600


def merged(levels, effects, task="regression", seed=1):
    rng = np.random.default_rng(seed)
    index = rng.integers(len(levels), size=N)
    y = np.array(effects)[index] + rng.normal(size=N)
    X = {"c": [levels[at] for at in index], "after": rng.choice(["p", "q"], N)}
    y_encoded = y[:, None] if task == "regression" else np.digitize(y, [-0.5, 0.5])
    schema, table = merge_untidy_levels(*infer_schema(X), y_encoded)
    assert schema.read(X).codes.tolist() == table.codes.tolist()
    return schema.columns[0]


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_spellings_are_merged_unless_the_target_tells_them_apart(task):
    levels = ["Polish", "Polish", "polish", "wax", None]
    untidy = merged(levels, [0, 0, 0, 2, 1], task)
    assert (untidy.levels, untidy.codes) == (("", "Polish", "wax"), (0,))
    assert "2 levels, 1 of them spelt in several ways" in untidy.reason
    assert merged(levels, [0, 0, 1, 2, 1], task).levels == ("", "Polish", "polish", "wax")


@pytest.mark.parametrize("levels", [["AA", "Aa", "b"], ["3.1", "3.10", "4.2"], ["NA", None, "EU"]])
def test_short_codes_numbers_and_gaps_are_never_merged(levels):
    assert len(merged(levels, [0, 0, 1]).levels) == 3


def test_many_rare_identifiers_count_together():
    levels = [style(f"item{n}") for n in range(60) for style in (str.upper, str.lower)]
    assert len(merged(levels, np.random.default_rng(1).normal(size=120)).levels) > 100


def test_untidy_spellings_seldom_stay_apart_by_chance():
    levels = [style(f"item{n}") for n in range(10) for style in (str.upper, str.lower)]
    sizes = [len(merged(levels, np.arange(20) // 2, seed=seed).levels) for seed in range(50)]
    assert sizes.count(10) >= 45
