"""Layers that hold k ensemble members. Each maps (batch, k, d_in) to (batch, k, d_out)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from tabmkit.nn.initialisation import adapter, uniform


class MemberScale(nn.Module):
    """x * r: one scale per member and column, the only adapter of TabM-mini.

    `init` is "signs", "normal" or "ones". With `feature_widths`, each run of that many
    columns starts from a single draw.
    """

    def __init__(
        self, d: int, *, k: int, init: str = "signs", feature_widths: Sequence[int] | None = None
    ) -> None:
        super().__init__()
        self.r = nn.Parameter(adapter(k, d, init, feature_widths))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.r


class BatchEnsembleLinear(nn.Module):
    """((x * r) @ weight) * s + bias: the weight is shared, and r, s and bias are per member.

    `r_init`, `s_init` and `feature_widths` (which applies to r) are as in `MemberScale`.
    """

    def __init__(
        self,
        d_in: int,
        d_out: int,
        *,
        k: int,
        r_init: str = "signs",
        s_init: str = "ones",
        feature_widths: Sequence[int] | None = None,
    ) -> None:
        super().__init__()
        self.weight = uniform(d_in, d_out, fan_in=d_in)
        self.r = nn.Parameter(adapter(k, d_in, r_init, feature_widths))
        self.s = nn.Parameter(adapter(k, d_out, s_init))
        self.bias = nn.Parameter(uniform(d_out, fan_in=d_in).detach().repeat(k, 1))

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.bias, (x * self.r) @ self.weight, self.s)


class PackedLinear(nn.Module):
    """An independent linear map for each member."""

    def __init__(self, d_in: int, d_out: int, *, k: int) -> None:
        super().__init__()
        self.weight = uniform(k, d_in, d_out, fan_in=d_in)
        self.bias = uniform(k, d_out, fan_in=d_in)

    def forward(self, x: Tensor) -> Tensor:
        return torch.einsum("bki,kio->bko", x, self.weight) + self.bias


class SharedLinear(nn.Module):
    """One linear map for all members, with its weight laid out as in the other layers."""

    def __init__(self, d_in: int, d_out: int) -> None:
        super().__init__()
        self.weight = uniform(d_in, d_out, fan_in=d_in)
        self.bias = uniform(d_out, fan_in=d_in)

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.linear(x, self.weight.T, self.bias)
