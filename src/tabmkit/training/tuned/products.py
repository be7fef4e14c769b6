"""Matrix products into existing buffers."""

import torch
from torch import Tensor


def multiply(a: Tensor, b: Tensor, *, out: Tensor) -> None:
    """out = a @ b for stacks of matrices; a two-dimensional b is shared by the stack."""
    if b.ndim == 2:
        torch.mm(a.flatten(0, 1), b, out=out.flatten(0, 1))
    else:
        torch.bmm(a, b, out=out)


def add_weight_gradient(x: Tensor, gradient: Tensor, *, out: Tensor) -> None:
    """out += x.T @ gradient, per member, or summed over them for a two-dimensional out."""
    if out.ndim == 3:
        out.add_(x.mT @ gradient)
    elif out.dtype == x.dtype:
        out.addmm_(x.flatten(0, 1).T, gradient.flatten(0, 1))
    else:
        out.add_(x.flatten(0, 1).T @ gradient.flatten(0, 1))
