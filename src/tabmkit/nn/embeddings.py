"""Embeddings of numeric features. Each maps (..., n_features) to (..., n_features, d_embedding)."""

import math

import torch
from torch import Tensor, nn

from tabmkit.docstrings import with_sections
from tabmkit.nn.initialisation import uniform


class NumericEmbedding(nn.Module):
    # For a baseline's optimizer: the parameters without weight decay, besides biases.
    undecayed: tuple[str, ...] = ()

    def __init__(self, n_features: int, d_embedding: int) -> None:
        super().__init__()
        self.n_features = n_features
        self.d_embedding = d_embedding


class LinearReLUEmbedding(NumericEmbedding):
    """Embeds each feature as relu(weight * x + bias).

    Parameters
    ----------
    n_features : int
        The number of numeric features.
    d_embedding : int, default=32
        The width of each feature's embedding.
    """

    def __init__(self, n_features: int, d_embedding: int = 32) -> None:
        super().__init__(n_features, d_embedding)
        self.weight = uniform(n_features, d_embedding, fan_in=d_embedding)
        self.bias = uniform(n_features, d_embedding, fan_in=d_embedding)

    @with_sections
    def forward(self, x: Tensor) -> Tensor:
        """{embedding_forward}"""
        return torch.addcmul(self.bias, self.weight, x[..., None]).relu()


class PeriodicEmbedding(NumericEmbedding):
    """Embeds each feature as relu([cos 2 pi f x, sin 2 pi f x] @ weight + bias).

    Parameters
    ----------
    n_features : int
        The number of numeric features.
    d_embedding : int, default=24
        The width of each feature's embedding.
    n_frequencies : int, default=48
        The number of learnt frequencies f for each feature.
    frequency_scale : float, default=0.01
        The standard deviation of the initial frequencies.
    lite : bool, default=False
        Whether all features share one weight and bias.
    """

    def __init__(
        self,
        n_features: int,
        d_embedding: int = 24,
        *,
        n_frequencies: int = 48,
        frequency_scale: float = 0.01,
        lite: bool = False,
    ) -> None:
        super().__init__(n_features, d_embedding)
        self.lite = lite
        self.frequency = _frequencies(n_features, n_frequencies, frequency_scale)
        per_feature = () if lite else (n_features,)
        self.weight = uniform(
            *per_feature, 2 * n_frequencies, d_embedding, fan_in=2 * n_frequencies
        )
        self.bias = uniform(*per_feature, d_embedding, fan_in=2 * n_frequencies)

    @with_sections
    def forward(self, x: Tensor) -> Tensor:
        """{embedding_forward}"""
        angle = 2 * math.pi * self.frequency * x[..., None]
        waves = torch.cat([angle.cos(), angle.sin()], -1)
        if self.lite:
            return (waves @ self.weight + self.bias).relu()
        return (torch.einsum("...mf,mfe->...me", waves, self.weight) + self.bias).relu()


class CosineEmbedding(NumericEmbedding):
    """Embeds each feature as weight * [x, cos 2 pi (frequency * x + phase)] + bias.

    From TabPack (arXiv 2607.05380). Initially x passes unchanged and the cosines have weight zero.

    Parameters
    ----------
    n_features : int
        The number of numeric features.
    d_embedding : int, default=16
        The width of each feature's embedding: x and `d_embedding - 1` cosines.
    frequency_scale : float, default=0.3
        The standard deviation of the initial frequencies.
    """

    def __init__(
        self, n_features: int, d_embedding: int = 16, *, frequency_scale: float = 0.3
    ) -> None:
        super().__init__(n_features, d_embedding)
        self.frequency = _frequencies(n_features, d_embedding - 1, frequency_scale)
        self.phase = nn.Parameter(torch.zeros(n_features, d_embedding - 1))
        self.weight = nn.Parameter(torch.eye(1, d_embedding).repeat(n_features, 1))
        self.bias = nn.Parameter(torch.zeros(n_features, d_embedding))

    @with_sections
    def forward(self, x: Tensor) -> Tensor:
        """{embedding_forward}"""
        x = x[..., None]
        waves = torch.cos(2 * math.pi * torch.addcmul(self.phase, self.frequency, x))
        return torch.addcmul(self.bias, self.weight, torch.cat([x, waves], -1))


def _frequencies(n_features: int, n_frequencies: int, scale: float) -> nn.Parameter:
    values = torch.empty(n_features, n_frequencies)
    return nn.Parameter(nn.init.trunc_normal_(values, 0.0, scale, -3 * scale, 3 * scale))
