"""Which tensor and which JSON key holds what."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from tabmkit.features.bags import Bag
from tabmkit.features.encoder import Curve, Encoder, Flag, Levels, Lookup
from tabmkit.features.ramps import Lines, Ramps
from tabmkit.network.spec import Network
from tabmkit.objectives.objective import default_objective
from tabmkit.runtime.conformal import Calibration
from tabmkit.runtime.model import Model
from tabmkit.runtime.noise import NoiseModel
from tabmkit.runtime.pipeline import Pipeline
from tabmkit.tables import Schema, Target, TypedTable
from tabmkit.tables.tokens import TOKEN_TYPE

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
        "background": model.background and put("background", _pack_rows(model.background)),
    }
    if (link := model.objective.link) != default_objective(model.target.task).link:
        description["link"] = link.name
    return description, tensors


def unpack_model(description: dict[str, Any], tensors: Tensors) -> Model:
    calibration, background = description["calibration"], description.get("background")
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
        background=background and _unpack_rows(_under("background", tensors)),
        metadata=json.loads(tensors["metadata"].tobytes()),
    )


def _pack_pipeline(pipeline: Pipeline) -> Stored:
    network, weights = pipeline.network.to_stored()
    tensors = _prefixed("network", weights)
    tensors |= {name: np.asarray(getattr(pipeline, name), np.float64) for name in PIPELINE_TENSORS}
    tensors |= _pack_encoder(pipeline.encoder)
    for name, lines in vars(pipeline.encoder.ramps).items():
        tensors |= _prefixed(f"ramps.{name}", vars(lines)) if len(lines) else {}
    for bag in pipeline.encoder.bags:
        tensors |= _prefixed(f"bags.{bag.column}", {"vectors": bag.vectors, "scaling": bag.scaling})
    return {"network": network}, tensors


def _unpack_pipeline(description: dict[str, Any], tensors: Tensors) -> Pipeline:
    encoder, weights = _unpack_encoder(tensors), _under("network", tensors)
    network = Network.from_stored(description["network"], weights, encoder.cardinalities)
    return Pipeline(encoder, network, *(tensors[key] for key in PIPELINE_TENSORS))


def _pack_encoder(encoder: Encoder) -> Tensors:
    """A fixed set of tensors, so that the header does not grow with the number of columns."""
    curves, lookups, flags, levels = encoder.curves, encoder.lookups, encoder.flags, encoder.levels
    return {
        "curves.index": _index([(c.column, len(c.knots)) for c in curves], 2),
        "curves.knots": _joined((c.knots for c in curves), np.float64),
        "curves.values": _joined((c.values for c in curves), np.float64),
        "curves.if_missing": np.array([c.if_missing for c in curves], np.float64),
        "lookups.index": _index(
            [(len(f.columns), len(f.keys), f.values.shape[1]) for f in lookups], 3
        ),
        "lookups.columns": _joined((f.columns for f in lookups), np.int64),
        "lookups.keys": _joined((f.keys for f in lookups), np.int64),
        "lookups.values": _joined((f.values for f in lookups), np.float32),
        "flags.index": _index([(f.column, *f.codes, f.cardinality) for f in flags], 5),
        "flags.threshold": np.array([f.threshold for f in flags], np.float64),
        "levels.index": _index([(f.column, len(f.codes), f.cardinality) for f in levels], 3),
        "levels.codes": _joined((f.codes for f in levels), np.int32),
    }


def _unpack_encoder(tensors: Tensors) -> Encoder:
    columns, n_knots = tensors["curves.index"].T
    curves = zip(
        columns.tolist(),
        _pieces(tensors["curves.knots"], n_knots),
        _pieces(tensors["curves.values"], n_knots),
        tensors["curves.if_missing"].tolist(),
        strict=True,
    )
    n_columns, n_keys, n_inputs = tensors["lookups.index"].T
    lookups = zip(
        _pieces(tensors["lookups.columns"], n_columns),
        _pieces(tensors["lookups.keys"], n_keys),
        _pieces(tensors["lookups.values"], (n_keys + 1) * n_inputs),
        strict=True,
    )
    flags = zip(tensors["flags.index"].tolist(), tensors["flags.threshold"].tolist(), strict=True)
    columns, n_codes, cardinalities = tensors["levels.index"].T
    codes = _pieces(tensors["levels.codes"], n_codes)
    return Encoder(
        tuple(Curve(*curve) for curve in curves),
        tuple(
            Lookup(tuple(read.tolist()), keys, values.reshape(len(keys) + 1, -1))
            for read, keys, values in lookups
        ),
        tuple(
            Flag(column, threshold, (below, above, missing), cardinality)
            for (column, below, above, missing, cardinality), threshold in flags
        ),
        tuple(map(Levels, columns.tolist(), codes, cardinalities.tolist())),
        ramps=Ramps(*(Lines(**_under(f"ramps.{f.name}", tensors)) for f in fields(Ramps))),
        bags=tuple(
            Bag(i, **_under(f"bags.{i}", tensors)) for i in range(len(_under("bags", tensors)) // 2)
        ),
    )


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


def _pack_rows(rows: TypedTable) -> Stored:
    tensors = {"numbers": rows.numbers, "codes": rows.codes}
    if rows.texts is not None:
        tensors["tokens"] = np.frombuffer(b"".join(rows.texts.flat), TOKEN_TYPE)
        tensors["n_tokens"] = np.vectorize(len)(rows.texts) // TOKEN_TYPE.itemsize
    return {"n_rows": len(rows)}, tensors


def _unpack_rows(tensors: Tensors) -> TypedTable:
    texts = None
    if (sizes := tensors.get("n_tokens")) is not None:
        cells = np.split(tensors["tokens"].astype(TOKEN_TYPE), sizes.cumsum()[:-1])
        texts = np.array([cell.tobytes() for cell in cells], object).reshape(sizes.shape)
    return TypedTable(tensors["numbers"], tensors["codes"], texts)


def _index(rows: Sequence[tuple[int, ...]], width: int) -> np.ndarray:
    return np.array(rows, np.int64).reshape(len(rows), width)


def _joined(arrays: Iterable[Any], dtype: type) -> np.ndarray:
    return np.concatenate([np.empty(0, dtype), *map(np.ravel, arrays)]).astype(dtype)


def _pieces(joined: np.ndarray, sizes: np.ndarray) -> list[np.ndarray]:
    if joined.shape != (sizes.sum(),) or (sizes < 1).any():
        raise ValueError("an encoder's index does not match its tensors")
    return np.split(joined, np.cumsum(sizes))[:-1]


def _prefixed(prefix: str, tensors: Tensors) -> Tensors:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def _under(prefix: str, tensors: Tensors) -> Tensors:
    start = f"{prefix}."
    return {name.removeprefix(start): t for name, t in tensors.items() if name.startswith(start)}


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"A model's metadata must be plain JSON, but it holds {value!r}.")
