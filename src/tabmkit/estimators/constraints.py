"""What each constructor argument may be, in scikit-learn's notation."""

from numbers import Integral, Real
from os import PathLike
from typing import Any

from sklearn.utils._param_validation import HasMethods, Interval, StrOptions

from tabmkit.backends.choice import PRECISIONS
from tabmkit.features.numbers import TRANSFORMS
from tabmkit.fitting.presets import PRESETS
from tabmkit.network.embeddings import EMBEDDINGS
from tabmkit.network.spec import VARIANTS

_COUNT = Interval(Integral, 1, None, closed="left")
_POSITIVE = Interval(Real, 0, None, closed="neither")
_NOT_NEGATIVE = Interval(Real, 0, None, closed="left")

# These are fields of `Config` too. For each, None means "as the preset decides".
SETTINGS: dict[str, list[Any]] = {
    "variant": [StrOptions(set(VARIANTS))],
    "k": [_COUNT],
    "n_blocks": [_COUNT],
    "d_block": [_COUNT],
    "dropout": [Interval(Real, 0, 1, closed="left")],
    "numerical_transform": [StrOptions(set(TRANSFORMS))],
    "embedding": [StrOptions(set(EMBEDDINGS))],
    "n_bins": [Interval(Integral, 1, 4096, closed="both")],
    "d_embedding": [_COUNT],
    "n_frequencies": [_COUNT],
    "frequency_scale": [_POSITIVE],
    "share_batches": ["boolean"],
    "optimizer": [StrOptions({"adamw", "muon"})],
    "learning_rate": [_POSITIVE],
    "weight_decay": [_NOT_NEGATIVE],
    "gradient_clip": [_NOT_NEGATIVE],
    "batch_size": [_COUNT],
    "max_epochs": [_COUNT],
    "patience": [Interval(Integral, 0, None, closed="left")],
    "n_bags": [_COUNT],
    "metric": [str, callable],
    "loss": [str, callable],
    "validation_fraction": [Interval(Real, 0, 1, closed="neither")],
    "refit": ["boolean"],
    "category_statistics": ["boolean"],
}

# These name something on one machine or network, so a model file does not hold them.
PLACES = ("checkpoint_dir", "ray_address")

CONSTRAINTS: dict[str, list[Any]] = {
    "preset": [StrOptions(set(PRESETS))],
    **{name: [*allowed, None] for name, allowed in SETTINGS.items()},
    "categorical_features": ["array-like", None],
    "text_features": ["array-like", None],
    "min_support": [_COUNT],
    "class_weight": [HasMethods(["items"]), StrOptions({"balanced"}), None],
    "exposure": [str, Integral, None],
    "offset": [str, Integral, None],
    "monotonic_cst": [dict, "array-like", None],
    "time_limit": [_POSITIVE, None],
    "checkpoint_dir": [str, PathLike, None],
    "ray_address": [str, None],
    "device": [str],
    "precision": [StrOptions(set(PRECISIONS))],
    "n_jobs": [_COUNT, Interval(Integral, None, -1, closed="right"), None],
    "random_state": ["random_state"],
    "verbose": ["verbose"],
}
