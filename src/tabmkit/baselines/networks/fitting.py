"""Makes a `Model` of an architecture, with the encoder and training loop that TabM uses."""

import copy
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from sklearn.utils._param_validation import Interval
from torch import nn

from tabmkit.backends.torch.devices import choose_device, running_on, seeded
from tabmkit.backends.torch.modules import build_embedding
from tabmkit.backends.torch.rows import Rows
from tabmkit.backends.torch.step import TorchStep
from tabmkit.baselines import stopping
from tabmkit.baselines.model import FitRequest, Fitted, Model, Settings
from tabmkit.baselines.networks.inputs import Features
from tabmkit.baselines.tabm import NETWORK_PROTOCOLS
from tabmkit.estimators.constraints import SETTINGS
from tabmkit.features.encoder import Encoder
from tabmkit.fitting.encoding import encode
from tabmkit.fitting.presets import Config
from tabmkit.fitting.scoring import stopping_error
from tabmkit.objectives.metrics import METRICS
from tabmkit.objectives.objective import Objective, Scaling, default_objective
from tabmkit.tables import TypedTable
from tabmkit.training.loop import Trainer
from tabmkit.tuning.spaces import Space

TRAINING: Settings = {
    "numerical_transform": "quantile",
    "learning_rate": 1e-3,
    "weight_decay": 0.0,
    "gradient_clip": 1.0,
    "batch_size": 256,
    "max_epochs": 10_000,
    "patience": 16,
}
EMBEDDING = ("embedding", "n_bins", "d_embedding", "n_frequencies", "frequency_scale")
PREDICTION_BATCH = 256


def network(
    architecture: Callable[..., nn.Module],
    spaces: Mapping[str, Space] | None = None,
    *,
    defaults: Settings | None = None,
    protocols: Mapping[str, Settings] | None = None,
    encoding: Settings | None = None,
    may_be_zero: tuple[str, ...] = (),
) -> Model:
    """`architecture` takes `Features`, and its settings as keywords with their defaults.

    Its module maps (numeric, categorical) to (batch, 1, d_out). `defaults` adds or overrides
    settings, `encoding` changes the encoder's, and `may_be_zero` names integers that accept 0.
    """
    keywords = inspect.getfullargspec(architecture).kwonlydefaults or {}
    defaults = {**TRAINING, **keywords, **(defaults or {})}
    return Model(
        fit=partial(_fit, architecture, encoding or {}),
        constraints={name: _constraints(name, v, may_be_zero) for name, v in defaults.items()},
        defaults=defaults,
        stopping=stopping.network,
        spaces=spaces or {},
        protocols={
            name: {**shared, **(protocols or {}).get(name, {})}
            for name, shared in NETWORK_PROTOCOLS.items()
        },
    )


def _constraints(name: str, default: Any, may_be_zero: tuple[str, ...]) -> list[Any]:
    if name in TRAINING or name in EMBEDDING:
        return SETTINGS[name]
    if name.endswith("dropout"):
        return SETTINGS["dropout"]
    if isinstance(default, bool | str):
        return ["boolean" if isinstance(default, bool) else str]
    kind = Integral if isinstance(default, int) else Real
    allows_zero = default == 0 or name in may_be_zero
    return [Interval(kind, 0, None, closed="left" if allows_zero else "neither")]


@dataclass(frozen=True)
class TrainedNetwork:
    """Kept on the CPU, so that it unpickles anywhere."""

    encoder: Encoder
    module: nn.Module
    objective: Objective
    scaling: Scaling
    device: torch.device
    n_jobs: int | None

    def __call__(self, table: TypedTable) -> np.ndarray:
        # A machine that lacks the GPU it was trained on predicts on its CPU.
        has_gpu = self.device.type == "cuda" and self.device.index < torch.cuda.device_count()
        device = self.device if has_gpu else torch.device("cpu")
        module = copy.deepcopy(self.module).to(device) if has_gpu else self.module
        with running_on(device, self.n_jobs):
            rows = Rows.from_arrays(device, *self.encoder.transform(table))
            return self.objective.predict(_raw_prediction(module, rows), *self.scaling)


@torch.no_grad()
def _raw_prediction(module: nn.Module, rows: Rows) -> np.ndarray:
    batches = (inputs.split(PREDICTION_BATCH) for inputs in (rows.numeric, rows.categorical))
    outputs = torch.cat([module(*batch)[:, 0] for batch in zip(*batches, strict=True)])
    return outputs.cpu().double().numpy()


def _fit(architecture: Callable[..., nn.Module], encoding: Settings, request: FitRequest) -> Fitted:
    shared = {name: v for name, v in request.settings.items() if name in (*TRAINING, *EMBEDDING)}
    arguments = {name: v for name, v in request.settings.items() if name not in shared}
    objective = default_objective(request.dataset.target.task)
    loss, default_metric = objective.name, objective.default_metric
    config = Config(**{"embedding": "none", **encoding, **shared}, loss=loss, metric=default_metric)
    metric, device = request.metric or METRICS[default_metric], choose_device(request.device)

    fitted = encode(request.dataset, request.train, objective, config, request.seed)
    encoder, encoded = fitted.encoder, fitted.rows
    if not (encoder.n_numeric or encoder.cardinalities):
        return request.constant()
    scaling = fitted.labeller.scaling
    rows = Rows.from_arrays(device, *encoded)
    validation_rows = Rows.from_arrays(device, *encoder.transform(request.validation.table))
    error_of = stopping_error(metric, request.validation, encoded.target)

    def validate() -> float:
        raw_prediction = _raw_prediction(module.eval(), validation_rows)
        return error_of(objective.predict(raw_prediction, *scaling))

    with running_on(device, request.n_jobs), seeded(request.seed, device):
        embedding = build_embedding(config.fit_embedding(encoded.numeric))
        features = Features(
            rows, encoder.cardinalities, request.n_classes, embedding, config.learning_rate
        )
        module = architecture(features, **arguments).to(device, torch.float32)
        step = TorchStep(module, rows, objective, config, torch.float32, request.seed)
        outcome = Trainer(step, validate, budget=request.budget).run()
    trained = TrainedNetwork(encoder, _detached(module), objective, scaling, device, request.n_jobs)
    history = [
        {
            "epoch": e.number,
            "train_loss": e.train_loss,
            "validation_score": metric.as_error(e.error),
        }
        for e in outcome.epochs
    ]
    report = {
        "best_epoch": outcome.best_epoch,
        "n_epochs": len(outcome.epochs),
        "n_steps": outcome.n_steps,
        "stopped_by": outcome.stopped_by,
        "n_parameters": sum(parameter.numel() for parameter in module.parameters()),
        "metric": metric.name,
    }
    return Fitted(trained, report, history)


def _detached(module: nn.Module) -> nn.Module:
    """The optimizer left views of one buffer, which pickle would store whole for each."""
    for parameter in module.parameters():
        parameter.data, parameter.grad = parameter.data.clone(), None
    return module.eval().cpu()
