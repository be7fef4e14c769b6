"""A bag of tokens to a few numeric inputs."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tabmkit.tables.tokens import TOKEN_TYPE
from tabmkit.tables.typed import TypedTable

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True)
class Bag:
    """A text -> numeric inputs: the sum of its tokens' vectors, normalised as TF-IDF is."""

    column: int
    vectors: np.ndarray  # float32 (tokens, inputs); the first input is the token's squared weight
    scaling: np.ndarray  # float32 (4, inputs): low, high, centre and scale

    def transform(self, table: TypedTable) -> np.ndarray:
        assert table.texts is not None
        tokens = token_matrix(table.texts[:, self.column], len(self.vectors))
        return self.scaled(normalised(tokens @ self.vectors))

    def scaled(self, features: np.ndarray) -> np.ndarray:
        low, high, centre, scale = self.scaling
        return (features.clip(low, high) - centre) / scale


def normalised(sums: np.ndarray) -> np.ndarray:
    """The logarithm of the text's squared length, and the other sums over that length."""
    squared_length = np.maximum(sums[:, :1], 1)
    return np.hstack([np.log(squared_length), sums[:, 1:] / np.sqrt(squared_length)])


def token_matrix(cells: np.ndarray, n_tokens: int) -> "csr_array":
    """float32 (rows, tokens) of ones and zeros, from a column of `TypedTable.texts`."""
    from scipy.sparse import csr_array

    positions = np.frombuffer(b"".join(cells), TOKEN_TYPE).astype(np.int32)
    ends = np.cumsum([0, *map(len, cells)], dtype=np.int32) // TOKEN_TYPE.itemsize
    return csr_array((np.ones(len(positions), np.float32), positions, ends), (len(cells), n_tokens))
