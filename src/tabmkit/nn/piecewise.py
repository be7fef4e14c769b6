"""Piecewise-linear embeddings, in the version that the TabM paper uses."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from tabmkit.docstrings import with_sections
from tabmkit.network.embeddings import bin_edges
from tabmkit.nn.embeddings import NumericEmbedding
from tabmkit.nn.initialisation import uniform


class PiecewiseLinearEmbedding(NumericEmbedding):
    """Embeds each feature as weight * x + bias + fill(x) @ steps.

    fill(x) is the fraction of each bin that lies below x. The outer bins extrapolate.

    Parameters
    ----------
    edges : sequence of Tensor
        For each feature, two or more strictly increasing bin edges. See `quantile_edges`.
    d_embedding : int, default=16
        The width of each feature's embedding.
    """

    edges: Tensor  # (n_features, max bins + 1); shorter lists are padded in steps of one
    n_bins: Tensor  # (n_features)

    def __init__(self, edges: Sequence[Tensor], d_embedding: int = 16) -> None:
        super().__init__(len(edges), d_embedding)
        for feature, knots in enumerate(edges):
            if len(knots) < 2 or not (knots.isfinite().all() and (knots.diff() > 0).all()):
                raise ValueError(
                    f"Feature {feature} needs at least two finite, strictly increasing edges."
                )
        n_edges = max(map(len, edges))
        padded = [torch.cat([e, e[-1] + 1 + torch.arange(n_edges - len(e))]) for e in edges]
        self.register_buffer("edges", torch.stack(padded).to(torch.get_default_dtype()))
        self.register_buffer("n_bins", torch.tensor([len(knots) - 1 for knots in edges]))
        self.weight = uniform(len(edges), d_embedding, fan_in=d_embedding)
        self.bias = uniform(len(edges), d_embedding, fan_in=d_embedding)
        self.steps = nn.Parameter(torch.zeros(len(edges), n_edges - 1, d_embedding))

    @with_sections
    def forward(self, x: Tensor) -> Tensor:
        """{embedding_forward}"""
        x = x[..., None]
        position = torch.arange(self.steps.shape[1], device=x.device)
        last = self.n_bins[:, None] - 1
        fill = (x - self.edges[:, :-1]) / torch.where(position > last, 1, self.edges.diff())
        fill = torch.where(position == 0, fill, fill.clamp(min=0))
        fill = torch.where(position == last, fill, fill.clamp(max=1)) * (position <= last)
        linear = torch.addcmul(self.bias, self.weight, x)
        return linear + torch.einsum("...mt,mte->...me", fill, self.steps)


def quantile_edges(x: Tensor, n_bins: int = 48, *, value_aware: bool = False) -> list[Tensor]:
    """Computes the bin edges for a `PiecewiseLinearEmbedding`.

    Parameters
    ----------
    x : Tensor of shape (rows, n_features)
        The training rows, without missing values.
    n_bins : int, default=48
        The most bins for one feature. Tied values give fewer.
    value_aware : bool, default=False
        Plain quantiles lose rare values, as in a column that is mostly zero. If True, every
        distinct value is an edge where `n_bins` allows it; where it does not, half of the bins
        are quantiles of the distinct values.

    Returns
    -------
    list of Tensor
        Each feature's increasing edges.
    """
    if n_bins < 1:
        raise ValueError(f"n_bins must be at least 1, not {n_bins}.")
    columns = x.detach().cpu().numpy().T
    return [torch.from_numpy(bin_edges(column, n_bins, value_aware)) for column in columns]
