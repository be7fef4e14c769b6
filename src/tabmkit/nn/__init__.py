"""TabM and its parts as plain PyTorch. Ensemble layers map (batch, k, d_in) to (batch, k, d_out)."""

from tabmkit.nn.embeddings import CosineEmbedding, LinearReLUEmbedding, PeriodicEmbedding
from tabmkit.nn.layers import BatchEnsembleLinear, MemberScale, PackedLinear
from tabmkit.nn.piecewise import PiecewiseLinearEmbedding, quantile_edges
from tabmkit.nn.tabm import TabM

__all__ = [
    "BatchEnsembleLinear",
    "CosineEmbedding",
    "LinearReLUEmbedding",
    "MemberScale",
    "PackedLinear",
    "PeriodicEmbedding",
    "PiecewiseLinearEmbedding",
    "TabM",
    "quantile_edges",
]
