"""The constructor's arguments, and what each may be in scikit-learn's notation."""

# ruff: noqa: RUF009 (`_argument` and `_setting` give fields)

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from os import PathLike
from typing import Any

import numpy as np
from sklearn.utils._param_validation import HasMethods, Interval, StrOptions

from tabmkit.backends.choice import PRECISIONS
from tabmkit.features.numbers import TRANSFORMS
from tabmkit.fitting.presets import PRESETS
from tabmkit.network.embeddings import EMBEDDINGS
from tabmkit.network.spec import VARIANTS

_COUNT = Interval(Integral, 1, None, closed="left")
_POSITIVE = Interval(Real, 0, None, closed="neither")
_NOT_NEGATIVE = Interval(Real, 0, None, closed="left")


def _argument(default: Any, *allowed: Any) -> Any:
    return field(default=default, metadata={"allowed": [*allowed, *[None] * (default is None)]})


def _setting(*allowed: Any) -> Any:
    """Also a field of `Config`. None means "as the preset decides"."""
    return field(default=None, metadata={"allowed": [*allowed, None], "setting": [*allowed]})


@dataclass(kw_only=True, eq=False, repr=False)
class Arguments:
    preset: str = _argument("default", StrOptions(set(PRESETS)))
    variant: str | None = _setting(StrOptions(set(VARIANTS)))
    k: int | None = _setting(_COUNT)
    n_blocks: int | None = _setting(_COUNT)
    d_block: int | None = _setting(_COUNT)
    dropout: float | None = _setting(Interval(Real, 0, 1, closed="left"))
    numerical_transform: str | None = _setting(StrOptions(set(TRANSFORMS)))
    embedding: str | None = _setting(StrOptions(set(EMBEDDINGS)))
    n_bins: int | None = _setting(Interval(Integral, 1, 4096, closed="both"))
    d_embedding: int | None = _setting(_COUNT)
    n_frequencies: int | None = _setting(_COUNT)
    frequency_scale: float | None = _setting(_POSITIVE)
    share_batches: bool | None = _setting("boolean")
    optimizer: str | None = _setting(StrOptions({"adamw", "muon"}))
    learning_rate: float | None = _setting(_POSITIVE)
    weight_decay: float | None = _setting(_NOT_NEGATIVE)
    gradient_clip: float | None = _setting(_NOT_NEGATIVE)
    batch_size: int | None = _setting(_COUNT)
    max_epochs: int | None = _setting(_COUNT)
    patience: int | None = _setting(Interval(Integral, 0, None, closed="left"))
    n_bags: int | None = _setting(_COUNT)
    metric: str | Callable[..., float] | None = _setting(str, callable)
    loss: str | Callable[..., Any] | None = _setting(str, callable)
    categorical_features: Sequence[str | int] | None = _argument(None, "array-like")
    class_weight: dict[Any, float] | str | None = _argument(
        None, HasMethods(["items"]), StrOptions({"balanced"})
    )
    validation_fraction: float | None = _setting(Interval(Real, 0, 1, closed="neither"))
    refit: bool | None = _setting("boolean")
    exposure: str | int | None = _argument(None, str, Integral)
    offset: str | int | None = _argument(None, str, Integral)
    monotonic_cst: dict[str, int] | Sequence[int] | None = _argument(None, dict, "array-like")
    time_limit: float | None = _argument(None, _POSITIVE)
    checkpoint_dir: str | PathLike[str] | None = _argument(None, str, PathLike)
    ray_address: str | None = _argument(None, str)
    device: str = _argument("auto", str)
    precision: str = _argument("auto", StrOptions(set(PRECISIONS)))
    n_jobs: int | None = _argument(None, _COUNT, Interval(Integral, None, -1, closed="right"))
    random_state: int | np.random.RandomState | None = _argument(None, "random_state")
    verbose: int = _argument(0, "verbose")
    category_statistics: bool | None = _setting("boolean")
    text_features: Sequence[str | int] | None = _argument(None, "array-like")
    min_support: int = _argument(3, _COUNT)


CONSTRAINTS = {each.name: each.metadata["allowed"] for each in fields(Arguments)}
SETTINGS = {f.name: f.metadata["setting"] for f in fields(Arguments) if "setting" in f.metadata}
# These name something on one machine or network, so a model file does not hold them.
PLACES = ("checkpoint_dir", "ray_address")
