import pytest

from tabmkit.fitting.presets import Shape, resolve


def test_the_paper_preset_is_frozen():
    assert resolve("paper", Shape("classification", 5000, 8, True), {}).as_json() == {
        "variant": "tabm",
        "k": 32,
        "n_blocks": 2,
        "d_block": 512,
        "dropout": 0.1,
        "embedding": "piecewise",
        "n_bins": 48,
        "merges_slivers": False,
        "d_embedding": 16,
        "n_frequencies": 48,
        "frequency_scale": 0.01,
        "numerical_transform": "quantile",
        "missing_flags": False,
        "binary_columns": 2,
        "min_level_count": 1,
        "max_levels": 20_000,
        "category_statistics": False,
        "statistics_from": 0,
        "max_pairs": 0,
        "value_statistics": False,
        "optimizer": "adamw",
        "learning_rate": 0.002,
        "muon_rate_ratio": 10,
        "muon_rounds": 4,
        "weight_decay": 0.0003,
        "bin_decay": 0,
        "gradient_clip": 1,
        "batch_size": 256,
        "share_batches": False,
        "max_epochs": 10_000,
        "patience": 16,
        "schedule": "constant",
        "average_steps": 0,
        "n_bags": 1,
        "most_epochs_in_all": 0,
        "cross_validate": False,
        "variations": [],
        "validation_fraction": 0.2,
        "refit": False,
        "metric": "accuracy",
        "loss": "log_loss",
    }


def test_the_paper_has_three_blocks_without_embeddings():
    assert resolve("paper", Shape("regression", 50, 8, True), {"embedding": "none"}).n_blocks == 3


@pytest.mark.parametrize("preset", ["fast", "default", "best", "paper"])
def test_off_is_a_value_and_not_a_gap(preset):
    chosen = {"patience": 0, "dropout": 0.0, "gradient_clip": 0.0, "embedding": "none"}
    config = resolve(preset, Shape("classification", 500, 8, True), chosen)
    for number in range(config.n_bags):
        assert chosen.items() <= config.of_network(number).as_json().items()


@pytest.mark.parametrize(
    "n_rows, n_bags, has_folds", [(29_999, 4, True), (30_000, 2, False), (200_000, 1, False)]
)
def test_the_default_bag_shrinks_as_tables_grow(n_rows, n_bags, has_folds):
    config = resolve("default", Shape("regression", n_rows, 8, True), {})
    assert (config.n_bags, config.cross_validate) == (n_bags, has_folds)
