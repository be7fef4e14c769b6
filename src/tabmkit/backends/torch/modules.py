"""A network as a module of `tabmkit.nn`."""

import torch

from tabmkit import nn
from tabmkit.backends.torch.devices import seeded
from tabmkit.network.embeddings import Embedding
from tabmkit.network.spec import WITHOUT_FIRST_ADAPTER, Network, NetworkSpec
from tabmkit.nn.embeddings import NumericEmbedding


def to_module(network: Network, dropout: float = 0.0) -> nn.TabM:
    """On the CPU, with its parameters named by `module_name`."""
    spec = network.spec
    with seeded(0, torch.device("cpu")):  # start values are drawn, then overwritten
        module = nn.TabM(
            n_numeric=spec.embedding.n_features,
            cardinalities=spec.cardinalities,
            d_out=spec.d_out,
            embedding=build_embedding(spec.embedding),
            variant="naive" if spec.variant == WITHOUT_FIRST_ADAPTER else spec.variant,
            k=spec.k,
            n_blocks=spec.n_blocks,
            d_block=spec.d_block,
            dropout=dropout,
        ).float()
    if spec.variant == WITHOUT_FIRST_ADAPTER:
        del module.blocks[0].r
        module.blocks[0].register_buffer("r", torch.ones(spec.k, spec.d_in), persistent=False)
    for name, array in network.weights.items():
        module.get_parameter(module_name(spec, name)).data = torch.tensor(array)
    return module


def module_name(spec: NetworkSpec, name: str) -> str:
    return "adapter.r" if (spec.variant, name) == ("mini", "blocks.0.r") else name


def build_embedding(embedding: Embedding) -> NumericEmbedding | None:
    m, e, scale = embedding.n_features, embedding.width, embedding.frequency_scale or 1.0
    module: NumericEmbedding
    match embedding.kind:
        case "piecewise":
            module = nn.PiecewiseLinearEmbedding(list(map(torch.tensor, embedding.edges)), e)
        case "periodic" | "periodic-lite":
            f, lite = embedding.n_frequencies, embedding.kind == "periodic-lite"
            module = nn.PeriodicEmbedding(m, e, n_frequencies=f, frequency_scale=scale, lite=lite)
        case "linear-relu":
            module = nn.LinearReLUEmbedding(m, e)
        case "cosine":
            module = nn.CosineEmbedding(m, e, frequency_scale=scale)
        case _:
            return None
    module.undecayed = tuple(p.name for p in embedding.parameters() if p.role == "undecayed")
    return module
