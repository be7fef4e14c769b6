"""Converts a model file of format 1 or 2, once, as it loads."""

from itertools import count, groupby, takewhile
from typing import Any

import numpy as np

from tabmkit.features.encoder import Encoder
from tabmkit.features.feature import Feature
from tabmkit.features.ramps import Lines
from tabmkit.features.spikes import Spikes
from tabmkit.features.text import Bag
from tabmkit.runtime.background import with_centres
from tabmkit.runtime.consistency import check_model, check_rows
from tabmkit.runtime.layout import unpack_model
from tabmkit.runtime.model import Model
from tabmkit.tables.tokens import TOKEN_TYPE
from tabmkit.tables.typed import TypedTable

Tensors = dict[str, np.ndarray]


def migrate(description: dict[str, Any], tensors: Tensors) -> Model:
    has_rows = description.pop("background", None)
    description["profile"] = None
    for column in description["schema"]["columns"]:
        # Format 1 folded its levels, and a cell matches a folded level like any other.
        column.pop("is_exact", None)
    for number, part in enumerate(description["parts"]):
        prefix = f"parts.{number}."
        names = [name for name in tensors if name.startswith(prefix)]
        own = {name.removeprefix(prefix): tensors.pop(name) for name in names}
        _describe_network(part, own)
        _split_blocks(own)
        tensors |= {prefix + name: tensor for name, tensor in own.items()}
    model = unpack_model(description, tensors)
    return _with_centres_of_rows(model, tensors) if has_rows else model


def _with_centres_of_rows(model: Model, tensors: Tensors) -> Model:
    """Format 2 held training rows as its background."""
    texts = None
    if (sizes := tensors.get("background.n_tokens")) is not None:
        cells = np.split(tensors["background.tokens"].astype(TOKEN_TYPE), sizes.cumsum()[:-1])
        texts = np.array([cell.tobytes() for cell in cells], object).reshape(sizes.shape)
    rows = TypedTable(tensors["background.numbers"], tensors["background.codes"], texts)
    check_model(model)
    check_rows(rows, model.schema)
    return with_centres(model, rows, np.zeros((len(rows), 1)))


def _describe_network(part: dict[str, Any], tensors: Tensors) -> None:
    """These formats left a network's shape to be read off its tensors."""
    names = [name for name in tensors if name.startswith(("embedding.", "blocks.", "head."))]
    weights = {name: tensors.pop(name) for name in names}
    k, d_block, d_out = weights["head.weight"].shape
    n_one_hot = tensors["flags.index"][:, -1].sum() + tensors["levels.index"][:, -1].sum()
    d_embedded = weights["blocks.0.weight"].shape[-2] - int(n_one_hot)
    if (kind := part.pop("embedding")) == "piecewise":
        lines = (weights.pop(f"embedding.{name}") for name in ("edges", "slope", "intercept"))
        weights |= _steps_of_lines(*lines)
    width = 1 if kind == "none" else weights["embedding.bias"].shape[-1]
    embedding = {"kind": kind, "n_features": d_embedded // width, "width": width}
    if (frequency := weights.get("embedding.frequency")) is not None and frequency.size:
        embedding |= {
            "n_frequencies": frequency.shape[1],
            "frequency_scale": float(frequency.std()),
        }
    # "naive" differs from "tabm" only in its start values.
    variant = "tabm" if "blocks.0.s" in weights else "mini" if "blocks.0.r" in weights else "packed"
    shape = {"d_out": d_out, "variant": variant, "k": k, "d_block": d_block}
    part["network"] = shape | {"n_blocks": part.pop("n_blocks"), "embedding": embedding}
    tensors |= {f"network.{name}": array for name, array in weights.items()}


def _steps_of_lines(inner: np.ndarray, slope: np.ndarray, intercept: np.ndarray) -> Tensors:
    """A piecewise embedding was kept as each bin's line, without the outer edges. The outer bins
    extrapolate, so any edges for them give the same function."""
    all_edges, steps = [], np.zeros(slope.shape)
    weight, bias = np.empty((2, len(slope), slope.shape[-1]))
    for feature, padded in enumerate(inner):
        edges = padded[np.isfinite(padded)]
        edges = np.r_[edges[0] - 1, edges, edges[-1] + 1] if len(edges) else np.arange(2)
        all_edges.append(edges := edges.astype(np.float32))
        x, bins = edges.astype(np.float64)[:, None], np.arange(len(edges)).clip(max=len(edges) - 2)
        heights = slope[feature, bins] * x + intercept[feature, bins]
        widths, rises = np.diff(x[:, 0]), np.diff(heights, axis=0)
        # Any common slope would do. This one leaves the smallest steps, as their decay does.
        weight[feature] = widths @ rises / (widths @ widths)
        bias[feature] = heights[0] - weight[feature] * x[0]
        steps[feature, : len(widths)] = rises - widths[:, None] * weight[feature]
    sizes = np.array(list(map(len, all_edges)), np.int64)
    arrays = {"weight": weight, "bias": bias, "steps": steps[:, : sizes.max() - 1]}
    weights = {f"embedding.{name}": array.astype(np.float32) for name, array in arrays.items()}
    return weights | {"edges": np.concatenate(all_edges), "n_edges": sizes}


def _split_blocks(tensors: Tensors) -> None:
    names = [name for name in tensors if name.startswith(("curves.", "bags.", "ramps."))]
    old = {name: tensors.pop(name) for name in names}
    tensors |= Encoder((*_curves_and_spikes(old), *_bags(old), *_ramps(old))).to_stored()
    tensors["lookups.meaning"] = np.zeros(4 * tensors["lookups.index"][:, -1].sum())
    # Right for 0 and 1. For other flags, an update adds a curve that it could do without.
    tensors["flags.seen"] = np.add.outer(tensors["flags.threshold"], [-0.5, 0.5]).ravel()


def _curves_and_spikes(old: Tensors) -> list[Feature]:
    """Any further curves of a number came after all first ones, and held its spikes."""
    stored = {name: tensor for name, tensor in old.items() if name.startswith("curves.")}
    curves = Encoder.from_stored(stored).blocks["curves"]
    features = curves[: len({curve.columns for curve in curves})]
    for columns, group in groupby(curves[len(features) :], lambda curve: curve.columns):
        own = list(group)
        values = np.array([[c.if_missing, *c.values[1::4], c.values[0]] for c in own], np.float32)
        features.append(
            Spikes(columns, own[0].knots.reshape(-1, 4), values.T, np.zeros((4, len(own))))
        )
    return features


def _bags(old: Tensors) -> list[Feature]:
    texts = takewhile(lambda at: f"bags.{at}.vectors" in old, count())
    bags = ((at, old[f"bags.{at}.vectors"], old[f"bags.{at}.scaling"]) for at in texts)
    return [Bag((at,), each, scaling, np.full(each.shape[1], -1), 0) for at, each, scaling in bags]


def _ramps(old: Tensors) -> list[Feature]:
    """All single lines were one list, and the products' lines two more."""
    features: list[Feature] = []
    for names in ["single"], ["left", "right"]:
        if f"ramps.{names[0]}.columns" in old:
            columns = np.column_stack([old[f"ramps.{name}.columns"] for name in names]).tolist()
            points = np.stack([old[f"ramps.{name}.points"] for name in names])
            for read, ramps in groupby(range(len(columns)), columns.__getitem__):
                features.append(Lines(tuple(read), points[..., list(ramps)]))
    return features
