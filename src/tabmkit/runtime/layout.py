"""Which tensor and which JSON key holds what."""

import json
import warnings
from typing import Any

import numpy as np

from tabmkit.features.encoder import Encoder
from tabmkit.network.spec import Network
from tabmkit.objectives.objective import default_objective
from tabmkit.runtime.conformal import Calibration
from tabmkit.runtime.model import Background, Model
from tabmkit.runtime.noise import NoiseModel
from tabmkit.runtime.pipeline import Pipeline, Points
from tabmkit.tables import Schema, Target
from tabmkit.tables.profile import Profile

Tensors = dict[str, np.ndarray]
Stored = tuple[dict[str, Any], Tensors]

NOISE_TENSORS = ("features", "low", "high", "leaves")
NOISE_NUMBERS = ("floor", "power", "intercept")
PIPELINE_TENSORS = ("target_offset", "target_scale", "member_weights")


def pack_model(model: Model) -> Stored:
    # A long history would crowd the header, and its NaN scores are not strict JSON.
    metadata = json.dumps(model.metadata, default=_plain).encode()
    tensors = {"metadata": np.frombuffer(metadata, np.uint8)}

    def put(prefix: str, stored: Stored) -> dict[str, Any]:
        tensors.update(_prefixed(prefix, stored[1]))
        return stored[0]

    calibration = model.calibration
    description: dict[str, Any] = {
        "schema": put("schema", model.schema.to_stored()),
        "target": put("target", model.target.to_stored()),
        "quantiles": model.quantiles,
        "parts": [put(f"parts.{i}", _pack_pipeline(each)) for i, each in enumerate(model.parts)],
        "calibration": calibration and put("calibration", _pack_calibration(calibration)),
        "decision_threshold": model.decision_threshold,
        "background": None,
        "profile": model.profile and put("profile", model.profile.to_stored()),
    }
    if (background := model.background) and background.is_supported:
        description["background"] = {"n_centres": len(background.weights)}
        tensors["background.weights"], tensors["background.importances"], _ = background
        for i, part in enumerate(model.parts):
            assert part.centres is not None
            tensors |= _prefixed(f"parts.{i}.centres", part.centres._asdict())
    elif background:
        warnings.warn(
            f"The background comes from fewer than {model.min_support} rows or groups, which a "
            "file would give away, so it is left out. To keep one, call with_background on more.",
            stacklevel=4,
        )
    if (link := model.objective.link) != default_objective(model.target.task).link:
        description["link"] = link.name
    return description, tensors


def unpack_model(description: dict[str, Any], tensors: Tensors) -> Model:
    calibration, background, profile = description["calibration"], None, description["profile"]
    if description.get("background"):
        background = Background(tensors["background.weights"], tensors["background.importances"])
    return Model(
        schema=Schema.from_stored(description["schema"], _under("schema", tensors)),
        target=Target.from_stored(description["target"], _under("target", tensors)),
        quantiles=tuple(description["quantiles"]),
        link=description.get("link"),
        parts=tuple(
            _unpack_pipeline(pipeline, _under(f"parts.{i}", tensors))
            for i, pipeline in enumerate(description["parts"])
        ),
        calibration=None
        if calibration is None
        else _unpack_calibration(calibration, _under("calibration", tensors)),
        decision_threshold=description.get("decision_threshold"),
        background=background,
        profile=profile and Profile(profile["n_rows"], **_under("profile", tensors)),
        metadata=json.loads(tensors["metadata"].tobytes()),
    )


def _pack_pipeline(pipeline: Pipeline) -> Stored:
    network, weights = pipeline.network.to_stored()
    tensors = _prefixed("network", weights)
    tensors |= {name: np.asarray(getattr(pipeline, name), np.float64) for name in PIPELINE_TENSORS}
    return {"network": network}, tensors | pipeline.encoder.to_stored()


def _unpack_pipeline(description: dict[str, Any], tensors: Tensors) -> Pipeline:
    encoder, weights = Encoder.from_stored(tensors), _under("network", tensors)
    network = Network.from_stored(description["network"], weights, encoder.cardinalities)
    arrays, centres = {key: tensors[key] for key in PIPELINE_TENSORS}, _under("centres", tensors)
    return Pipeline(encoder, network, **arrays, centres=Points(**centres) if centres else None)


def _pack_calibration(calibration: Calibration) -> Stored:
    tensors = {"scores": calibration.scores}
    if calibration.classes is not None:
        tensors["classes"] = calibration.classes
    for i, noise in enumerate(calibration.noise):
        tensors |= _prefixed(f"noise.{i}", {name: getattr(noise, name) for name in NOISE_TENSORS})
    numbers = [{name: getattr(each, name) for name in NOISE_NUMBERS} for each in calibration.noise]
    described = {"guaranteed": calibration.guaranteed, "noise": numbers}
    return described | {"has_classes": "classes" in tensors}, tensors


def _unpack_calibration(description: dict[str, Any], tensors: Tensors) -> Calibration:
    noise = tuple(
        NoiseModel(**(numbers | _under(f"noise.{i}", tensors)))
        for i, numbers in enumerate(description["noise"])
    )
    classes = tensors["classes"] if description.get("has_classes") else None
    return Calibration(tensors["scores"], description["guaranteed"], noise, classes)


def _prefixed(prefix: str, tensors: Tensors) -> Tensors:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def _under(prefix: str, tensors: Tensors) -> Tensors:
    start = f"{prefix}."
    return {name.removeprefix(start): t for name, t in tensors.items() if name.startswith(start)}


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"A model's metadata must be plain JSON, but it holds {value!r}.")
