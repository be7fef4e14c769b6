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
        "max_contrasts": 0,
        "relevance_from": 0,
        "selects_columns": False,
        "optimizer": "adamw",
        "learning_rate": 0.002,
        "muon_rate_ratio": 10,
        "muon_rounds": 4,
        "weight_decay": 0.0003,
        "bin_decay": 0,
        "level_decay": 0,
        "gradient_clip": 1,
        "batch_size": 256,
        "share_batches": False,
        "max_epochs": 10_000,
        "patience": 16,
        "schedule": "constant",
        "average_steps": 0,
        "n_bags": 1,
        "n_rounds": 1,
        "adapts_patience": False,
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


def test_large_tables_share_one_split_and_get_fewer_passes_without_a_jump():
    sizes = [29_999, 30_000, 199_999, 200_000, 10**7]
    configs = [resolve("default", Shape("regression", n, 8, True), {}) for n in sizes]
    assert [config.cross_validate for config in configs] == [True] + [False] * 4
    assert [config.first_alike(3) for config in configs] == [3] + [0] * 4
    for name in "max_epochs", "most_epochs_in_all":
        _, small, below, above, huge = (getattr(config, name) for config in configs)
        assert small > below == above > huge > 0
