"""An MLflow flavour that stores the model file, so that loading runs no stored code."""

import json
import sys
from importlib.metadata import distributions
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from tabmkit._version import __version__
from tabmkit.extras import importing_extra
from tabmkit.runtime import Predictor

with importing_extra("tabmkit.mlflow needs MLflow", "mlflow"):
    import mlflow
    import yaml
    from mlflow.models import Model, ModelSignature, infer_signature
    from mlflow.models.utils import _save_example  # MLflow has no public way for a flavour.
    from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
    from mlflow.types.schema import AnyType

__all__ = ["load_model", "log_model", "save_model"]

FLAVOR_NAME, MODEL_FILE = "tabmkit", "model.tabm"
METHODS = ("predict", "predict_proba", "predict_interval", "predict_set", "predict_spread")


def save_model(
    model: Any,
    path: str | PathLike[str],
    *,
    method: str = "predict",
    signature: ModelSignature | None = None,
    input_example: Any = None,
    pip_requirements: list[str] | None = None,
    mlflow_model: Model | None = None,
) -> None:
    """Write a model as an MLflow folder.

    Parameters
    ----------
    model : estimator or Predictor
        The fitted model.
    path : str or path-like
        A folder that is empty or does not exist.
    method : str, default="predict"
        What the `pyfunc` model gives, unless a call's ``params={"method": ...}`` says otherwise:
        "predict", "predict_proba", "predict_interval", "predict_set" or "predict_spread".
    signature : mlflow.models.ModelSignature, default=None
        None names the model's columns, and leaves checking their types to the model.
    input_example : data frame or array, default=None
        Rows that MLflow stores as they are, and shows with the model.
    pip_requirements : list of str, default=None
        None is MLflow, and tabmkit from where it was installed.
    mlflow_model : mlflow.models.Model, default=None
        The description to add to, which `log_model` gives.
    """
    predictor = model if isinstance(model, Predictor) else model._predictor()
    folder, described = Path(path).expanduser(), mlflow_model or Model()
    if folder.exists() and any(folder.iterdir()):
        raise FileExistsError(f"The folder {folder} is not empty. Give a new one.")
    # This also refuses a method that the model lacks, before anything is written.
    usual = _signature(predictor, method)
    described.signature = signature or usual
    needs = pip_requirements or [f"mlflow=={mlflow.__version__}", _own_requirement()]
    python = ".".join(map(str, sys.version_info[:3]))
    environments = {
        "conda.yaml": {
            "channels": ["conda-forge"],
            "dependencies": [f"python={python}", "pip", {"pip": needs}],
        },
        "python_env.yaml": {
            "python": python,
            "build_dependencies": ["pip"],
            "dependencies": ["-r requirements.txt"],
        },
    }
    folder.mkdir(parents=True, exist_ok=True)
    predictor.save(folder / MODEL_FILE)
    (folder / "requirements.txt").write_text("\n".join(needs) + "\n", "utf-8")
    for name, environment in environments.items():
        (folder / name).write_text(yaml.safe_dump(environment), "utf-8")
    if input_example is not None:
        _save_example(described, input_example, str(folder))
    described.add_flavor(FLAVOR_NAME, data=MODEL_FILE, tabmkit_version=__version__)
    mlflow.pyfunc.add_to_model(
        described,
        __name__,
        MODEL_FILE,
        conda_env="conda.yaml",
        python_env="python_env.yaml",
        model_config={"method": method},
    )
    described.save(folder / "MLmodel")  # Last, since MLflow knows a model by it.


def log_model(model: Any, name: str = "model", **options: Any) -> Any:
    """Log a model to the active MLflow experiment.

    Parameters
    ----------
    model : estimator or Predictor
        The fitted model.
    name : str, default="model"
        Its name in MLflow.
    **options : dict
        Those of `save_model`, and MLflow's own, such as `registered_model_name` and `tags`.

    Returns
    -------
    mlflow.models.model.ModelInfo
        Its `model_uri` is what `load_model` and `mlflow.pyfunc.load_model` take.
    """
    return Model.log(None, sys.modules[__name__], name=name, model=model, **options)


def load_model(model_uri: str | PathLike[str]) -> Any:
    """Read a model back from MLflow.

    Parameters
    ----------
    model_uri : str or path-like
        Such as "models:/churn/1", or a folder that `save_model` wrote.

    Returns
    -------
    estimator
        As from `tabmkit.load`.
    """
    from tabmkit.estimators import load

    folder = Path(mlflow.artifacts.download_artifacts(str(model_uri)))
    if FLAVOR_NAME not in Model.load(folder).flavors:
        raise ValueError(f"{model_uri} is not a tabmkit model. Load it with its own flavour.")
    return load(folder / MODEL_FILE)


class _PythonFunction:
    def __init__(self, predictor: Predictor, method: str) -> None:
        self.predictor, self.method = predictor, method

    def get_raw_model(self) -> Predictor:
        return self.predictor

    def predict(self, X: Any, params: dict[str, Any] | None = None) -> np.ndarray:
        given = {"method": self.method, "coverage": 0.9} | (params or {})
        if (method := given["method"]) not in METHODS:
            raise ValueError(f"The method must be one of {', '.join(METHODS)}, not {method!r}.")
        coverage = [given["coverage"]] if method in ("predict_interval", "predict_set") else []
        return getattr(self.predictor, method)(X, *coverage)


def _load_pyfunc(path: str, model_config: dict[str, Any]) -> _PythonFunction:
    """MLflow calls this by name."""
    return _PythonFunction(Predictor.load(path), model_config["method"])


def _own_requirement() -> str:
    """By its address, if it has one. A bare name would fetch whatever an index holds under it."""
    installed = next(chain(distributions(name="tabmkit-cpu"), distributions(name="tabmkit")))
    if (text := installed.read_text("direct_url.json")) is None:
        return f"{installed.name}=={installed.version}"
    origin = json.loads(text)
    url = origin["url"]
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    place = f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
    return f"{installed.name} @ {url}{place}"


def _signature(predictor: Predictor, method: str) -> ModelSignature:
    """MLflow's own types would refuse what the model reads: integers for doubles, pandas'
    categories for strings, and dates with a zone."""
    schema = predictor.schema
    names = [c.name for c in schema.used] if schema.has_names else [None] * len(schema.columns)
    empty = _PythonFunction(predictor, method).predict([])
    params = [ParamSpec("method", "string", method), ParamSpec("coverage", "double", 0.9)]
    inputs = Schema([ColSpec(AnyType(), name) for name in names])
    return ModelSignature(inputs, infer_signature(empty).inputs, ParamSchema(params))
