import numpy as np
import pandas as pd
import pytest

from tabmkit.tables import fold_splits, holdout_split


def test_holdout_is_a_seeded_partition():
    train, validation = holdout_split(100, 0.2, seed=0)
    assert len(validation) == 20
    assert sorted([*train, *validation]) == list(range(100))
    assert validation.tolist() == holdout_split(100, 0.2, seed=0)[1].tolist()
    assert validation.tolist() != holdout_split(100, 0.2, seed=1)[1].tolist()


@pytest.mark.parametrize("seed", range(10))
def test_classes_are_stratified_and_all_stay_in_train(seed):
    classes = np.repeat([0, 1, 2], [80, 20, 1])
    folds = fold_splits(101, 5, seed=seed, classes=classes)
    for train, validation in [holdout_split(101, 0.2, seed=seed, classes=classes), *folds]:
        assert set(classes[train]) == {0, 1, 2}
        assert np.bincount(classes[validation]).tolist() == [16, 4]
    assert sorted(np.concatenate([validation for _, validation in folds])) == list(range(100))


@pytest.mark.parametrize("seed", range(10))
def test_groups_never_straddle(seed):
    groups = np.array([f"g{n}" for n in np.random.default_rng(seed).integers(0, 25, 200)])
    classes = np.where(groups == groups[0], 2, np.arange(200) % 2)
    options = {"seed": seed, "groups": groups, "classes": classes}
    for train, validation in [holdout_split(200, 0.2, **options), *fold_splits(200, 5, **options)]:
        assert not set(groups[train]) & set(groups[validation])
        assert set(classes[train]) == {0, 1, 2}
        assert 20 <= len(validation) <= 55


@pytest.mark.parametrize("form", [lambda d: d, lambda d: d.strftime("%d/%m/%Y"), lambda d: d.asi8])
def test_validation_is_strictly_later(form):
    offsets = np.random.default_rng(0).integers(0, 60, 300)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(offsets, "D")
    folds = fold_splits(300, 3, seed=0, times=form(days))
    for train, validation in [holdout_split(300, 0.2, seed=0, times=form(days)), *folds]:
        assert days[train].max() < days[validation].min()
        assert 40 <= len(validation) <= 70
    assert len(folds[1][0]) == len(folds[0][0]) + len(folds[0][1])


@pytest.mark.parametrize(
    "options, message",
    [
        ({"times": [1, 1, 1]}, "1 different value"),
        ({"times": [1, None, 3]}, "no time in data row 2"),
        ({"times": ["a", "b", "c"]}, "neither dates nor numbers"),
        ({"groups": ["a", "a", "a"]}, "1 group"),
        ({"groups": [1, 2]}, "3 rows, but groups has 2 values"),
        ({"groups": [1, 2, 2], "classes": np.array([0, 1, 1])}, "No group can be held out"),
        ({"groups": [1, 2, 3], "times": [1, 2, 3]}, "Split by one of them"),
    ],
)
def test_an_impossible_split_is_explained(options, message):
    with pytest.raises(ValueError, match=message):
        holdout_split(3, 0.3, seed=0, **options)


def test_a_group_that_is_spelt_like_a_gap_is_not_parted():
    groups = np.tile(["NA", "DE", "FR"], 20)
    for train, validation in fold_splits(60, 3, seed=0, groups=groups):
        assert not set(groups[train]) & set(groups[validation])
