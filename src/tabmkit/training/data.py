"""Encoded rows on the training device, and the order in which they are visited."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Rows:
    numeric: Tensor  # (rows, n_numeric)
    categorical: Tensor  # (rows, n_categorical) of codes, -1 for none
    target: Tensor | None = None  # class indices (rows), or standardised (rows, targets)
    weight: Tensor | None = None  # (rows), with mean 1

    def __len__(self) -> int:
        return len(self.numeric)


def batches(
    n_rows: int, batch_size: int, n_orders: int, generator: torch.Generator, device: torch.device
) -> tuple[Tensor, ...]:
    """One epoch of row indices (n_orders, batch): one order if shared, else one per member."""
    orders = torch.empty(n_orders, n_rows, dtype=torch.int32)
    for order in orders:
        torch.randperm(n_rows, generator=generator, out=order)
    return orders.to(device).split(batch_size, dim=1)
