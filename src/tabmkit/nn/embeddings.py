"""Embeddings of numeric features. Each maps (..., n_features) to (..., n_features, d_embedding)."""

import math

import torch
from torch import Tensor, nn

from tabmkit.nn.initialisation import uniform


class NumericEmbedding(nn.Module):
    # Names of the parameters that the paper keeps free of weight decay, besides biases.
    undecayed: tuple[str, ...] = ()

    def __init__(self, n_features: int, d_embedding: int) -> None:
        super().__init__()
        self.n_features = n_features
        self.d_embedding = d_embedding


class LinearReLUEmbedding(NumericEmbedding):
    """relu(weight * x + bias)."""

    undecayed = ("weight",)

    def __init__(self, n_features: int, d_embedding: int = 32) -> None:
        super().__init__(n_features, d_embedding)
        self.weight = uniform(n_features, d_embedding, fan_in=d_embedding)
        self.bias = uniform(n_features, d_embedding, fan_in=d_embedding)

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.bias, self.weight, x[..., None]).relu()


class PeriodicEmbedding(NumericEmbedding):
    """relu([cos 2 pi f x, sin 2 pi f x] @ weight + bias); `lite` shares weight and bias."""

    undecayed = ("frequency",)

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

    def forward(self, x: Tensor) -> Tensor:
        angle = 2 * math.pi * self.frequency * x[..., None]
        waves = torch.cat([angle.cos(), angle.sin()], -1)
        if self.lite:
            return (waves @ self.weight + self.bias).relu()
        return (torch.einsum("...mf,mfe->...me", waves, self.weight) + self.bias).relu()


class CosineEmbedding(NumericEmbedding):
    """weight * [x, cos 2 pi (frequency * x + phase)] + bias, from TabPack (arXiv 2607.05380).

    The waves start switched off, and x starts passing through unchanged.
    """

    undecayed = ("frequency", "phase")

    def __init__(
        self, n_features: int, d_embedding: int = 16, *, frequency_scale: float = 0.3
    ) -> None:
        super().__init__(n_features, d_embedding)
        self.frequency = _frequencies(n_features, d_embedding - 1, frequency_scale)
        self.phase = nn.Parameter(torch.zeros(n_features, d_embedding - 1))
        self.weight = nn.Parameter(torch.eye(1, d_embedding).repeat(n_features, 1))
        self.bias = nn.Parameter(torch.zeros(n_features, d_embedding))

    def forward(self, x: Tensor) -> Tensor:
        x = x[..., None]
        waves = torch.cos(2 * math.pi * torch.addcmul(self.phase, self.frequency, x))
        return torch.addcmul(self.bias, self.weight, torch.cat([x, waves], -1))


def _frequencies(n_features: int, n_frequencies: int, scale: float) -> nn.Parameter:
    values = torch.empty(n_features, n_frequencies)
    return nn.Parameter(nn.init.trunc_normal_(values, 0.0, scale, -3 * scale, 3 * scale))
