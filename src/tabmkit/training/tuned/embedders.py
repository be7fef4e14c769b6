"""Numeric features (features, rows) to embedded columns (features, e, rows), and back."""

import torch
from torch import Tensor

from tabmkit.nn import PiecewiseLinearEmbedding
from tabmkit.nn.embeddings import NumericEmbedding
from tabmkit.training.data import Rows
from tabmkit.training.tuned.layers import gradient_of


class AutogradEmbedder:
    """Any embedding, run as the module it is."""

    def __init__(self, embedding: NumericEmbedding) -> None:
        self.embedding = embedding

    def load(self, *, training: bool) -> None:
        self.training = training

    def forward(self, rows: Rows, indices: Tensor, *, out: Tensor) -> None:
        with torch.set_grad_enabled(self.training):
            self.embedded = self.embedding(rows.numeric.index_select(0, indices))
        out.copy_(self.embedded.permute(1, 2, 0))

    def backward(self, gradient: Tensor) -> None:
        self.embedded.backward(gradient.permute(2, 0, 1).contiguous())

    def finish(self) -> None:
        pass


class PiecewiseEmbedder:
    """Two look-ups instead of a product over all bins.

    The embedding is linear within a bin, so it is a blend of its values at the bin's two edges.
    """

    def __init__(self, embedding: PiecewiseLinearEmbedding) -> None:
        self.embedding = embedding
        self.left, self.inverse_width = embedding.edges[:, :-1], 1 / embedding.edges.diff()
        n_features, n_bins, d_embedding = embedding.steps.shape
        self.at_edges = embedding.edges.new_empty(n_features, d_embedding, n_bins + 1)
        self.edge_gradient = torch.empty_like(self.at_edges)
        self.bins_of: dict[Rows, Tensor] = {}

    def load(self, *, training: bool) -> None:
        embedding = self.embedding
        bias, weight = embedding.bias[..., None], embedding.weight[..., None]
        torch.addcmul(bias, weight, embedding.edges[:, None], out=self.at_edges)
        self.at_edges[..., 1:].add_(embedding.steps.mT.cumsum(2))
        self.edge_gradient.zero_()

    def forward(self, rows: Rows, indices: Tensor, *, out: Tensor) -> None:
        if rows not in self.bins_of:
            self.bins_of[rows] = self._find_bins(rows.numeric)
        bins = self.bins_of[rows].index_select(0, indices).T
        bins = bins.to(torch.int64, memory_format=torch.contiguous_format)
        share = self.left.gather(1, bins).neg_().add_(rows.numeric.index_select(0, indices).T)
        self.share = share.mul_(self.inverse_width.gather(1, bins))[:, None]
        self.bins = bins[:, None].expand(out.shape)
        low, high = self.at_edges.gather(2, self.bins), self.at_edges[..., 1:].gather(2, self.bins)
        if out.dtype == low.dtype:
            torch.lerp(low, high, self.share, out=out)
        else:
            out.copy_(low.lerp_(high, self.share))

    def backward(self, gradient: Tensor) -> None:
        high = gradient * self.share
        self.edge_gradient[..., 1:].scatter_add_(2, self.bins, high)
        self.edge_gradient.scatter_add_(2, self.bins, gradient.sub_(high))

    def finish(self) -> None:
        embedding = self.embedding
        up_to = self.edge_gradient.cumsum(2)
        gradient_of(embedding.bias).copy_(up_to[..., -1])
        torch.sub(up_to[..., -1:], up_to[..., :-1], out=gradient_of(embedding.steps).mT)
        weighted = self.edge_gradient.mul_(embedding.edges[:, None])
        torch.sum(weighted, 2, out=gradient_of(embedding.weight))

    def _find_bins(self, numeric: Tensor) -> Tensor:
        inner = inner_edges(self.embedding)
        bins = torch.empty_like(numeric, dtype=torch.int16)
        for values, found in zip(numeric.split(4096), bins.split(4096), strict=True):
            found.copy_(torch.searchsorted(inner, values.T.contiguous(), right=True).T)
        return bins


def inner_edges(embedding: PiecewiseLinearEmbedding) -> Tensor:
    """The edges between bins, padded with infinity: a value's bin is how many it has reached."""
    inner = embedding.edges[:, 1:-1]
    position = torch.arange(1, inner.shape[1] + 1, device=inner.device)
    return inner.masked_fill(position >= embedding.n_bins[:, None], torch.inf).contiguous()
