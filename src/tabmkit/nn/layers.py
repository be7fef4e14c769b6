"""Layers that hold k ensemble members. Each maps (batch, k, d_in) to (batch, k, d_out)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from tabmkit.docstrings import with_sections
from tabmkit.nn.initialisation import adapter, uniform


class MemberScale(nn.Module):
    """Computes x * r, with a scale for each member and column: TabM-mini's only adapter.

    Parameters
    ----------
    d : int
        The width of the input.
    k : int
        The number of members.
    init : {"signs", "normal", "ones"}, default="signs"
        How r is initialised.
    feature_widths : sequence of int, optional
        How many input columns each feature has. Its columns share one initial value of r.
    """

    def __init__(
        self, d: int, *, k: int, init: str = "signs", feature_widths: Sequence[int] | None = None
    ) -> None:
        super().__init__()
        self.r = nn.Parameter(adapter(k, d, init, feature_widths))

    def forward(self, x: Tensor) -> Tensor:
        """Scales each member's inputs.

        Parameters
        ----------
        x : Tensor of shape (batch, k, d)
            The inputs.

        Returns
        -------
        Tensor of shape (batch, k, d)
        """
        return x * self.r


class BatchEnsembleLinear(nn.Module):
    """Computes ((x * r) @ weight) * s + bias, where the members share only the weight.

    Parameters
    ----------
    d_in, d_out : int
        The widths of the input and the output.
    k : int
        The number of members.
    r_init : {"signs", "normal", "ones"}, default="signs"
        How the input adapter r is initialised.
    s_init : {"signs", "normal", "ones"}, default="ones"
        How the output adapter s is initialised.
    feature_widths : sequence of int, optional
        How many input columns each feature has. Its columns share one initial value of r.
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

    @with_sections
    def forward(self, x: Tensor) -> Tensor:
        """{linear_forward}"""
        return torch.addcmul(self.bias, (x * self.r) @ self.weight, self.s)


class PackedLinear(nn.Module):
    """An independent linear map for each member.

    Parameters
    ----------
    d_in, d_out : int
        The widths of the input and the output.
    k : int
        The number of members.
    """

    def __init__(self, d_in: int, d_out: int, *, k: int) -> None:
        super().__init__()
        self.weight = uniform(k, d_in, d_out, fan_in=d_in)
        self.bias = uniform(k, d_out, fan_in=d_in)

    @with_sections
    def forward(self, x: Tensor) -> Tensor:
        """{linear_forward}"""
        return torch.einsum("bki,kio->bko", x, self.weight) + self.bias


class SharedLinear(nn.Module):
    """One linear map for all members, with its weight laid out as in the other layers."""

    def __init__(self, d_in: int, d_out: int) -> None:
        super().__init__()
        self.weight = uniform(d_in, d_out, fan_in=d_in)
        self.bias = uniform(d_out, fan_in=d_in)

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.linear(x, self.weight.T, self.bias)
