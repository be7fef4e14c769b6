"""TabM: k MLPs that are trained side by side and share most of their weights."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from tabmkit.network.spec import VARIANTS
from tabmkit.nn.embeddings import NumericEmbedding
from tabmkit.nn.layers import BatchEnsembleLinear, MemberScale, PackedLinear, SharedLinear


class TabM(nn.Module):
    """An ensemble of k MLPs that share most of their weights (Gorishniy et al., 2025).

    Train on the mean of the members' losses, and predict with the mean of their probabilities.

    Parameters
    ----------
    n_numeric : int, default=0
        The number of numeric features.
    cardinalities : sequence of int, default=()
        The number of levels of each categorical feature.
    d_out : int
        The number of outputs, such as classes or targets.
    embedding : Module, optional
        One of this package's embeddings, for `n_numeric` features.
    variant : {"tabm", "naive", "mini", "packed"}, default="tabm"
        "tabm" has three adapters in each layer, and initialises only the very first at random.
        "naive" initialises every r and s at random. "mini" keeps only the very first. "packed"
        shares nothing but the embedding.
    k : int, default=32
        The number of members.
    n_blocks : int, default=3
        The number of hidden layers.
    d_block : int, default=512
        Their width.
    dropout : float, default=0.1
        The dropout rate after each of them.
    """

    def __init__(
        self,
        *,
        n_numeric: int = 0,
        cardinalities: Sequence[int] = (),
        d_out: int,
        embedding: NumericEmbedding | None = None,
        variant: str = "tabm",
        k: int = 32,
        n_blocks: int = 3,
        d_block: int = 512,
        dropout: float = 0.1,
    ) -> None:
        super().__init__()
        if variant not in VARIANTS:
            raise ValueError(f"Unknown variant {variant!r}. Use one of: {', '.join(VARIANTS)}.")
        if min(k, n_blocks, d_block, d_out) < 1:
            raise ValueError("k, n_blocks, d_block and d_out must each be at least 1.")
        if embedding is not None and embedding.n_features != n_numeric:
            raise ValueError(
                f"The embedding has {embedding.n_features} features, but n_numeric={n_numeric}."
            )
        self.n_numeric, self.cardinalities = n_numeric, tuple(cardinalities)
        self.variant, self.k, self.embedding = variant, k, embedding

        d_numeric = 1 if embedding is None else embedding.d_embedding
        feature_widths = [d_numeric] * n_numeric + list(cardinalities)
        d_in = sum(feature_widths)
        first_init = "signs" if embedding is None or variant == "naive" else "normal"
        self.adapter = None
        if variant == "mini":
            self.adapter = MemberScale(d_in, k=k, init=first_init, feature_widths=feature_widths)
        later_init = "signs" if variant == "naive" else "ones"

        def layer(d_in: int, r_init: str, widths: list[int] | None = None) -> nn.Module:
            if variant == "mini":
                return SharedLinear(d_in, d_block)
            if variant == "packed":
                return PackedLinear(d_in, d_block, k=k)
            return BatchEnsembleLinear(
                d_in, d_block, k=k, r_init=r_init, s_init=later_init, feature_widths=widths
            )

        self.blocks = nn.ModuleList([layer(d_in, first_init, feature_widths)])
        self.blocks.extend(layer(d_block, later_init) for _ in range(n_blocks - 1))
        self.dropout = nn.Dropout(dropout)
        self.head = PackedLinear(d_block, d_out, k=k)

    def forward(self, numeric: Tensor | None = None, categorical: Tensor | None = None) -> Tensor:
        """Computes every member's output.

        Parameters
        ----------
        numeric : Tensor of shape (batch, n_numeric) or (batch, k, n_numeric), optional
            The numeric features. The second shape gives each member a different batch.
        categorical : Tensor of shape (batch, n_categorical) or (batch, k, n_categorical), optional
            Integer codes below each feature's cardinality, or -1 for an unknown level.

        Returns
        -------
        Tensor of shape (batch, k, d_out)
            Logits or values.
        """
        x = self._features(numeric, categorical)
        if x.ndim == 2:
            x = x[:, None].expand(-1, self.k, -1)
        if self.adapter is not None:
            x = self.adapter(x)
        for block in self.blocks:
            x = self.dropout(block(x).relu())
        return self.head(x)

    def _features(self, numeric: Tensor | None, categorical: Tensor | None) -> Tensor:
        _check_width("numeric", numeric, self.n_numeric)
        _check_width("categorical", categorical, len(self.cardinalities))
        columns = []
        if numeric is not None:
            embedded = numeric if self.embedding is None else self.embedding(numeric).flatten(-2)
            columns.append(embedded)
        if categorical is not None:
            for codes, cardinality in zip(categorical.unbind(-1), self.cardinalities, strict=True):
                levels = torch.arange(cardinality, device=codes.device)
                columns.append((codes[..., None] == levels).to(self.head.weight.dtype))
        return torch.cat(columns, -1)


def _check_width(name: str, x: Tensor | None, expected: int) -> None:
    found = 0 if x is None else x.shape[-1]
    if found != expected:
        raise ValueError(f"The model takes {expected} {name} features, but was given {found}.")
