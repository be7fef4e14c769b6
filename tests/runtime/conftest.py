"""Untrained models of every shape, and the plain formulas that they must agree with."""

import numpy as np
import pandas as pd
import pytest

from tabmkit.features.encoder import Encoder
from tabmkit.features.flags import Flag
from tabmkit.features.levels import Levels
from tabmkit.features.numbers import Curve
from tabmkit.features.statistics import Lookup, lookup_keys
from tabmkit.network.spec import Network, NetworkSettings
from tabmkit.runtime import Predictor
from tabmkit.runtime.pipeline import Pipeline
from tabmkit.tables import infer_schema, infer_target

VARIANTS = ["tabm", "mini", "packed", "naive"]
EMBEDDINGS = ["none", "piecewise", "periodic", "periodic-lite", "linear-relu", "cosine"]
TASKS = ["binary", "multiclass", "regression", "multi-target", "quantile", "quantiles"]
QUANTILES = {"quantile": (0.9,), "quantiles": (0.1, 0.5, 0.9)}


def draw_frame(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "size": rng.normal(size=n_rows),
            "rooms": rng.integers(1, 6, n_rows).astype(float),
            "offset": 1e12 + rng.normal(size=n_rows),
            "town": rng.choice(["Oslo", "Lima", "Zürich", "Pune", None], n_rows),
            "plan": rng.choice(["basic", "plus", "pro"], n_rows),
            "sold": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(rng.integers(0, 10**8, n_rows), unit="s"),
        }
    )
    frame.loc[rng.random(n_rows) < 0.1, "size"] = np.nan
    frame.loc[rng.random(n_rows) < 0.1, "sold"] = pd.NaT
    return frame


def draw_target(task, n_rows, seed=0):
    rng = np.random.default_rng(seed)
    if task == "binary":
        return rng.choice(["no", "yes"], n_rows)
    if task == "multiclass":
        return rng.choice([3, 5, 8], n_rows)
    return 1e6 + rng.normal(size=(n_rows, 2) if task == "multi-target" else n_rows)


def draw_encoder(rng, table, n_levels):
    curves, flags = [], []
    for column, values in enumerate(table.numbers.T):
        knots = np.unique(np.nanquantile(values, np.linspace(0.05, 0.95, rng.integers(3, 9))))
        if len(knots) > 1:
            heights = np.sort(rng.normal(size=len(knots)))
            curves.append(Curve((column,), knots, heights, rng.normal()))
        if rng.random() < 0.6:
            flags.append(Flag((column,), knots[0], (0, 1, int(rng.choice([-1, 2]))), 3))
    lookups = []
    singles = [(column,) for column in range(len(n_levels))]
    for columns in singles + [(1, 0)] * (len(n_levels) > 1):
        keys = np.unique(lookup_keys(table.codes[:8], columns))
        values = rng.normal(size=(len(keys) + 1, rng.integers(1, 4))).astype(np.float32)
        lookups.append(Lookup(columns, keys, values, np.zeros((4, values.shape[1]))))
    levels = [
        Levels((column,), rng.integers(-1, n, n + 1, dtype=np.int32), n)
        for column, n in enumerate(n_levels)
    ]
    return Encoder((*curves, *lookups, *flags, *levels))


def draw_network(rng, m, cardinalities, n_outputs, variant="tabm", embedding="piecewise", k=3):
    shape = {"d_block": 11, "d_embedding": 4, "n_frequencies": 3, "n_bins": 5, "frequency_scale": 1}
    settings = NetworkSettings(variant=variant, embedding=embedding, k=k, **shape)
    numeric = rng.normal(size=(20, m)).astype(np.float32)
    numeric[:, ::2] = numeric[:, ::2].round()  # fewer bins
    spec = settings.spec(settings.fit_embedding(numeric), cardinalities, n_outputs)
    weights = {
        # In column order, as torch's transposed weights are.
        name: (array + 0.2 * rng.normal(size=array.shape)).astype(np.float32, order="F")
        for name, array in spec.untrained(rng.integers(2**31)).weights.items()
    }
    return Network(spec, weights)


def draw_predictor(task="binary", networks=(("tabm", "piecewise"),), X=None, y=None, seed=0):
    rng = np.random.default_rng(seed)
    schema, table = infer_schema(draw_frame(200) if X is None else X)
    classifies = task in ("binary", "multiclass")
    target, _ = infer_target(
        draw_target(task, len(table)) if y is None else y,
        "classification" if classifies else "regression",
    )
    quantiles = QUANTILES.get(task, ())
    n_outputs = len(quantiles) or len(target.classes if classifies else target.names)
    parts = []
    for index, (variant, embedding) in enumerate(networks):
        encoder, k = draw_encoder(rng, table, schema.n_levels), 3 + index
        sizes = encoder.n_numeric, encoder.cardinalities, n_outputs
        parts.append(
            Pipeline(
                encoder,
                draw_network(rng, *sizes, variant, embedding, k),
                np.zeros(n_outputs) if classifies else 1e6 + rng.normal(size=n_outputs),
                np.ones(n_outputs) if classifies else rng.uniform(1, 2, n_outputs),
                rng.dirichlet(np.ones(k)) / len(networks),
            )
        )
    return Predictor(schema=schema, target=target, parts=parts, metadata={}, quantiles=quantiles)


def plain_embedding(network, x):
    """One row's inputs, one at a time, as the embeddings' docstrings have it."""
    embedding = network.spec.embedding
    a = {name: array.astype(float) for name, array in network.under("embedding").items()}
    for j, value in enumerate(x.astype(float)):
        if embedding.kind == "none":
            yield value
        elif embedding.kind == "piecewise":
            edges = embedding.edges[j].astype(float)
            fill = (value - edges[:-1]) / np.diff(edges)
            fill[:-1] = fill[:-1].clip(max=1)
            fill[1:] = fill[1:].clip(min=0)
            yield from a["weight"][j] * value + a["bias"][j] + fill @ a["steps"][j, : len(fill)]
        elif embedding.kind == "linear-relu":
            yield from np.maximum(a["weight"][j] * value + a["bias"][j], 0)
        elif embedding.kind == "cosine":
            waves = np.cos(2 * np.pi * (a["frequency"][j] * value + a["phase"][j]))
            yield from a["weight"][j] * np.append(value, waves) + a["bias"][j]
        else:
            at = j if embedding.kind == "periodic" else ...
            angles = 2 * np.pi * a["frequency"][j] * value
            waves = np.append(np.cos(angles), np.sin(angles))
            yield from np.maximum(waves @ a["weight"][at] + a["bias"][at], 0)


def plain_forward(network, cardinalities, inputs):
    """One member at a time, in float64, with the one-hot columns written out."""
    embedded = np.array([list(plain_embedding(network, x)) for x in inputs.numeric])
    one_hot = [
        codes[:, None] == np.arange(n)
        for codes, n in zip(inputs.categorical.T, cardinalities, strict=True)
    ]
    outputs = []
    for i in range(network.k):
        x = np.hstack([embedded, *one_hot])
        for depth, layer in enumerate(network.layers()):
            x = x if layer.r is None else x * layer.r[i]
            x = x @ (layer.weight[i] if layer.weight.ndim == 3 else layer.weight)
            x = x if layer.s is None else x * layer.s[i]
            x = x + (layer.bias[i] if layer.bias.ndim == 2 else layer.bias)
            x = x if depth == network.spec.n_blocks else np.maximum(x, 0)
        outputs.append(x)
    return np.stack(outputs, axis=1)


@pytest.fixture(params=VARIANTS)
def variant(request):
    return request.param


@pytest.fixture(params=EMBEDDINGS)
def embedding(request):
    return request.param


@pytest.fixture(params=TASKS)
def task(request):
    return request.param


@pytest.fixture
def bag():
    """Networks for `draw_predictor` that hold every variant and embedding."""
    return list(zip(VARIANTS * 2, EMBEDDINGS, strict=False))


def _as_fixture(function):
    return pytest.fixture(lambda: function, name=function.__name__)


_frame = _as_fixture(draw_frame)
_target = _as_fixture(draw_target)
_encoder = _as_fixture(draw_encoder)
_network = _as_fixture(draw_network)
_predictor = _as_fixture(draw_predictor)
_forward = _as_fixture(plain_forward)
