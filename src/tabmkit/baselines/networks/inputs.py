"""A network's input features, and two layers that read a row: as one vector, or as tokens."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from tabmkit.backends.torch.rows import Rows
from tabmkit.nn.embeddings import NumericEmbedding
from tabmkit.nn.initialisation import uniform


@dataclass(frozen=True)
class Features:
    rows: Rows  # the training rows, with their targets
    cardinalities: Sequence[int]
    n_classes: int  # 0 in regression
    embedding: NumericEmbedding | None = None  # of the numbers, where the settings ask for one
    learning_rate: float = 1e-3

    @property
    def n_numeric(self) -> int:
        return self.rows.numeric.shape[1]

    @property
    def n_features(self) -> int:
        return self.n_numeric + len(self.cardinalities)

    @property
    def d_out(self) -> int:
        return self.n_classes or 1


class Categories(nn.Module):
    """Codes (batch, features) -> (batch, features, d). An unseen level gives zeros."""

    undecayed = ("weight",)
    starts: Tensor

    def __init__(self, cardinalities: Sequence[int], d: int) -> None:
        super().__init__()
        self.weight = uniform(sum(cardinalities), d, fan_in=d)
        self.register_buffer("starts", _starts(cardinalities))

    def forward(self, codes: Tensor) -> Tensor:
        found = functional.embedding(self.starts + codes.clamp(min=0), self.weight)
        return found * (codes >= 0)[..., None]


class Flat(nn.Module):
    """(batch, d_out): the numbers, raw or embedded, then the categories.

    These are one-hot, or with `d_category` embedded at that width.
    """

    starts: Tensor

    def __init__(self, features: Features, d_category: int = 0) -> None:
        super().__init__()
        self.embedding, cardinalities = features.embedding, features.cardinalities
        self.categories = Categories(cardinalities, d_category) if d_category else None
        self.register_buffer("starts", _starts(cardinalities))
        self.n_levels = sum(cardinalities)
        d_number = 1 if self.embedding is None else self.embedding.d_embedding
        d_categories = d_category * len(cardinalities) if d_category else self.n_levels
        self.d_out = features.n_numeric * d_number + d_categories

    def forward(self, numeric: Tensor, categorical: Tensor) -> Tensor:
        if self.embedding is not None:
            numeric = self.embedding(numeric).flatten(1)
        if self.categories is not None:
            return torch.cat([numeric, self.categories(categorical).flatten(1)], 1)
        columns, is_known = self.starts + categorical.clamp(min=0), categorical >= 0
        one_hot = numeric.new_zeros(len(numeric), self.n_levels)
        return torch.cat([numeric, one_hot.scatter_(1, columns, is_known.to(numeric.dtype))], 1)


class Tokens(nn.Module):
    """(batch, n_tokens, d): a learned CLS token if asked for, the numbers, the categories."""

    undecayed = ("cls", "weight")

    def __init__(self, features: Features, d: int, *, cls: bool, bias: bool = True) -> None:
        super().__init__()
        self.n_tokens = cls + features.n_features
        self.cls = uniform(int(cls), d, fan_in=d)
        self.weight = uniform(features.n_numeric, d, fan_in=d)
        self.categories = Categories(features.cardinalities, d)
        self.bias = uniform(features.n_features, d, fan_in=d) if bias else None

    def forward(self, numeric: Tensor, categorical: Tensor) -> Tensor:
        x = torch.cat([self.weight * numeric[..., None], self.categories(categorical)], 1)
        if self.bias is not None:
            x = x + self.bias
        return torch.cat([self.cls.expand(len(x), -1, -1), x], 1)


def _starts(cardinalities: Sequence[int]) -> Tensor:
    return torch.tensor([0, *cardinalities]).cumsum(0)[:-1]
