"""Fast TabM: a raw table in, an accurate and deployable model out."""

import warnings
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tabmkit._version import __version__ as __version__

if TYPE_CHECKING:
    from tabmkit.estimators import TabMClassifier, TabMRegressor, TabMSurvival, load, tune
    from tabmkit.io.files.reading import read_table
    from tabmkit.runtime import Predictor

__all__ = [
    "Predictor",
    "TabMClassifier",
    "TabMRegressor",
    "TabMSurvival",
    "load",
    "read_table",
    "tune",
]

_HOMES = {"Predictor": "runtime", "read_table": "io.files.reading"}

_site = Path(__file__).parents[1]
if any(_site.glob("tabmkit_cpu-*.dist-info")) and any(_site.glob("tabmkit-*.dist-info")):
    warnings.warn(
        "tabmkit and tabmkit-cpu are both installed, and overwrite each other's files. Run `pip "
        "uninstall tabmkit tabmkit-cpu`, then install one of them.",
        stacklevel=2,
    )


def __getattr__(name: str) -> Any:
    # Imported on first use, so that prediction never pays for torch or scikit-learn.
    if name == "mlflow":
        return import_module("tabmkit.mlflow")
    if name not in __all__:
        raise AttributeError(f"module 'tabmkit' has no attribute {name!r}")
    return getattr(import_module(f"tabmkit.{_HOMES.get(name, 'estimators')}"), name)


def __dir__() -> list[str]:
    return __all__
