"""A fit's settings. The presets take them from a table's size and task, never from its name."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import Any

from tabmkit.backends.settings import TrainingSettings
from tabmkit.features.feature import EncoderSettings
from tabmkit.network.spec import NetworkSettings
from tabmkit.objectives.objective import default_objective, get_objective
from tabmkit.training.schedules import COOLING_SHARE

PRESETS = ("default", "fast", "best", "paper")

# What "fast", "default" and "best" share. docs/accuracy.md shows what each part is worth.
RECIPE: dict[str, Any] = {
    "numerical_transform": "robust",
    "missing_flags": True,
    "binary_columns": 1,
    "min_level_count": 5,
    "max_levels": 1000,
    "category_statistics": True,
    "statistics_from": 32,
    "max_pairs": 12,
    "value_statistics": True,
    "max_contrasts": 4,
    "relevance_from": 16,
    "selects_columns": True,
    "dropout": 0.0,
    "merges_slivers": True,
    "frequency_scale": 0.7,
    "share_batches": False,
    "optimizer": "muon",
    "learning_rate": 0.005,
    "muon_rate_ratio": 4.0,
    "weight_decay": 0.1,
    "bin_decay": 1.5,
    "schedule": "adaptive",
    "average_steps": 50,
}
COSINE: dict[str, Any] = {
    "embedding": "cosine",
    "d_embedding": 8,
    "numerical_transform": "quantile",
}
# From this many rows on: the value.
BATCH_SIZES = {0: 64, 1_500: 128, 6_000: 256, 100_000: 512, 1_000_000: 1024}
FAST_BATCH_SIZES = {50_000: 512}
# The default's networks on a small table grow by steps towards the cost of those on a large one.
SMALL_WIDTHS, SMALL_K = {0: 96, 15_000: 128}, {0: 3, 22_000: 4}
# A GPU's time goes by the number of steps. These leave a fit at least about 4,000.
GPU_BATCH_SIZES = {300_000: 1024, 1_000_000: 2048, 4_000_000: 8192}
SMALL_TABLE_ROWS = 30_000
# On a table of so many rows, the default's first network takes at most so many epochs, and others
# follow if all then take no more than so many. More rows need fewer passes, by these powers.
USUAL_ROWS, FIRST_EPOCHS, EPOCHS_IN_ALL = 100_000, (20, -0.35), (8, -0.7)
MOST_VALIDATION_ROWS = 40_000
LEAST_ROWS_TO_FOLD = 20
MOST_EPOCHS = 200
# "best" has so many networks without a time limit, and with one. They are wider and train longer.
BEST_NETWORKS, BEST_WIDTH, BEST_LENGTH = (16, 64), 1.5, 2


@dataclass(frozen=True, kw_only=True)
class Config(EncoderSettings, NetworkSettings, TrainingSettings):
    """The defaults are the paper's, and frozen with its preset."""

    n_bags: int = 1
    n_rounds: int = 1  # each trains a further network on every fold, while time lasts
    # If the first network shows that all would take more epochs than this together, fewer follow.
    most_epochs_in_all: int = 0  # 0: off
    cross_validate: bool = False  # whether each network of a bag validates on its own fold
    # What a bag's networks after the first do differently, since unlike errors average out.
    variations: list[dict[str, Any]] = field(default_factory=list)
    validation_fraction: float = 0.2
    refit: bool = False  # whether each network goes on to learn its validation rows too
    metric: str | Callable[..., float]
    loss: str | Callable[..., Any]

    @property
    def n_networks(self) -> int:
        return self.n_bags * self.n_rounds

    def of_network(self, number: int) -> "Config":
        kinds = [{}, *self.variations]
        return replace(self, **kinds[number % len(kinds)])

    def first_alike(self, number: int) -> int:
        """The first network of a bag that has the same encoded rows as this one."""
        if self.cross_validate:
            return number
        configs = map(self.of_network, range(number % (1 + len(self.variations)) + 1))
        settings = [[getattr(each, f.name) for f in fields(EncoderSettings)] for each in configs]
        return settings.index(settings[-1])

    def as_json(self) -> dict[str, Any]:
        return {f.name: describable(getattr(self, f.name)) for f in fields(self)}


def describable(value: Any) -> Any:
    """A setting as JSON can hold it. Functions are not stored, only named."""
    if callable(value):
        return f"<{getattr(value, '__name__', type(value).__name__)}>"
    return value.tolist() if hasattr(value, "tolist") else value


@dataclass(frozen=True)
class Shape:
    task: str
    n_rows: int
    n_numeric: int
    is_foldable: bool  # neither validation rows, times nor large groups were given
    # Not with validation rows that were given, nor if streaming holds out only a small sample.
    wants_refit: bool = False
    n_classes: int = 0
    is_for_gpu: bool = False
    n_sampled_rows: int = 0  # those in memory, which give the validation rows; 0: all


def resolve(preset: str, shape: Shape, overrides: dict[str, Any]) -> Config:
    """The preset's settings, except where the user has given `overrides`."""
    loss = overrides.get("loss", default_objective(shape.task).name)
    metric = get_objective(loss, shape.task).default_metric
    if preset == "paper" and shape.task == "classification" and not callable(loss):
        metric = "accuracy"
    settings = _paper(shape, overrides) if preset == "paper" else _modern(preset, shape, overrides)
    settings |= {"loss": loss, "metric": metric}
    settings |= overrides
    # Use folds by default only where they cannot fail, nor train on half of a time series.
    may_fold = shape.is_foldable and LEAST_ROWS_TO_FOLD <= shape.n_rows < SMALL_TABLE_ROWS
    folds = "n_bags" in overrides or (may_fold and "validation_fraction" not in overrides)
    settings.setdefault("cross_validate", folds and settings.get("n_bags", 1) > 1)
    return Config(**settings)


def _paper(shape: Shape, overrides: dict[str, Any]) -> dict[str, Any]:
    embedding = overrides.get("embedding", "piecewise")
    return {
        "share_batches": False,
        "statistics_from": RECIPE["statistics_from"] if overrides.get("category_statistics") else 0,
        "n_blocks": 3 if embedding == "none" or not shape.n_numeric else 2,
        "d_embedding": {"periodic": 24, "periodic-lite": 24, "linear-relu": 32}.get(embedding, 16),
    }


def _modern(preset: str, shape: Shape, overrides: dict[str, Any]) -> dict[str, Any]:
    n_rows = max(shape.n_rows, 1)
    is_small, is_fast = n_rows < SMALL_TABLE_ROWS, preset == "fast"
    sizes = BATCH_SIZES | (FAST_BATCH_SIZES if is_fast else {})
    sizes |= GPU_BATCH_SIZES if shape.is_for_gpu else {}
    batch_size = overrides.get("batch_size", _by_rows(n_rows, sizes))
    steps_per_epoch = math.ceil(n_rows / batch_size)
    longer = BEST_LENGTH if preset == "best" else 1
    length = 2 if shape.n_classes > 2 else 1  # more classes take longer to learn
    least_epochs = 12 if is_small else max(_for_rows(n_rows, *FIRST_EPOCHS), 4)
    max_epochs = max(math.ceil(1200 * length / steps_per_epoch), 6 if is_fast else least_epochs)
    max_epochs = min(max_epochs * longer, MOST_EPOCHS)
    stalled_steps, stalled_epochs = (100, 3) if is_small and not is_fast else (60, 2)
    patience = max(stalled_epochs, math.ceil(stalled_steps * length / steps_per_epoch))
    if refit := overrides.get("refit", shape.wants_refit):
        max_epochs = int(max_epochs * (1 - COOLING_SHARE))  # the refit does the cooling
    most_held_out = MOST_VALIDATION_ROWS / (shape.n_sampled_rows or n_rows)
    first, *others = _networks(preset, shape, steps_per_epoch)
    settings = RECIPE | first
    settings |= {
        "n_bins": min(max(n_rows // 48, 8), 128),
        "batch_size": batch_size,
        # With small batches or networks, orthogonalising is most of a step.
        "muon_rounds": 3 if batch_size < 256 or is_fast else 4,
        "patience": patience * longer,
        "adapts_patience": "patience" not in overrides,
        "max_epochs": max_epochs,
        "refit": refit,
        "validation_fraction": min(max(4000 / n_rows, 0.1), 0.2, most_held_out),
    }
    if is_fast:
        return settings
    if not is_small and preset == "default" and "n_bags" not in overrides:
        settings["most_epochs_in_all"] = max(_for_rows(n_rows, *EPOCHS_IN_ALL), 1)
    # The settings beside the cosine embedding suit only that one.
    others = [{} if "embedding" in kind.keys() & overrides else kind for kind in others]
    variations = [{name: kind[name] for name in kind if name not in overrides} for kind in others]
    # On a single split, the networks of "best" take the time one after another.
    is_in_turn = preset == "best" and not (is_small and shape.is_foldable)
    return settings | {"n_bags": 1 if is_in_turn else 1 + len(others), "variations": variations}


def _networks(preset: str, shape: Shape, steps_per_epoch: int) -> list[dict[str, Any]]:
    """The first network, and what each of the others does differently."""
    is_small = shape.n_rows < SMALL_TABLE_ROWS
    first: dict[str, Any] = {"k": 4, "n_blocks": 2, "d_block": 128, "d_embedding": 4}
    if preset == "fast":
        return [first if is_small else first | {"k": 2, "n_blocks": 3, "d_block": 96}]
    # A level is forgotten in about an epoch, unless its rows keep saying the same. That helps on
    # noisy tables and harms on clean ones, so only some networks do it.
    forgetful = {"level_decay": min(250 / steps_per_epoch, 10.0)}
    if is_small:
        if preset == "default" and shape.n_classes <= 2:
            first |= {"k": _by_rows(shape.n_rows, SMALL_K)}
            first |= {"d_block": _by_rows(shape.n_rows, SMALL_WIDTHS)}
        # A contrast that misleads then misleads only half of the bag.
        cosine = COSINE | forgetful | {"max_contrasts": 0}
        others: list[dict[str, Any]] = [
            cosine | {"frequency_scale": 2.0, "numerical_transform": "robust"},
            {"variant": "mini", "n_blocks": 3, "d_block": 96, "d_embedding": 8, "bin_decay": 0.3},
            cosine | {"d_block": 64, "value_statistics": False, "selects_columns": False},
        ]
    else:
        # Where there is little noise, steps and width are worth more than members.
        first |= {"k": 2, "n_blocks": 3, "d_block": 160}
        first |= {"d_embedding": 8 if shape.n_numeric <= 16 else 4}
        if shape.is_for_gpu:  # which that network would leave almost idle
            first |= {"k": 4, "d_block": 256}
        # These follow only on noisy tables. They share the first network's encoded rows.
        small = {"k": 4, "d_block": 128, "d_embedding": 4} | forgetful
        cosine = {"embedding": "cosine", "d_embedding": 8, "frequency_scale": 1.0, "d_block": 96}
        others = [small, small | cosine, small | {"variant": "mini", "n_blocks": 2}]
    wider = BEST_WIDTH if preset == "best" else 1
    return [
        kind | {"d_block": round(wider * kind.get("d_block", first["d_block"]))}
        for kind in (first, *others)
    ]


def _for_rows(n_rows: int, usual: float, power: float) -> int:
    return round(usual * (n_rows / USUAL_ROWS) ** power)


def _by_rows(n_rows: int, from_rows: dict[int, int]) -> int:
    return from_rows[max(least for least in from_rows if least <= n_rows)]
