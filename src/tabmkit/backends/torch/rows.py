"""Encoded rows on the training device."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Rows:
    numeric: Tensor  # (rows, n_numeric)
    categorical: Tensor  # (rows, n_categorical) of codes, -1 for none
    target: Tensor | None = None  # class indices (rows), or standardised (rows, targets)
    weight: Tensor | None = None  # (rows), with mean 1

    @classmethod
    def from_arrays(
        cls,
        device: torch.device,
        numeric: np.ndarray,
        codes: np.ndarray,
        *labels: np.ndarray | None,
    ) -> Self:
        """On the CPU the inputs share the arrays' memory. The labels are copied."""
        inputs = (torch.from_numpy(array).to(device) for array in (numeric, codes))
        return cls(
            *inputs, *(None if a is None else torch.tensor(a, device=device) for a in labels)
        )

    def overwrite(self, *arrays: np.ndarray | None) -> None:
        tensors = self.numeric, self.categorical, self.target, self.weight
        for tensor, array in zip(tensors, arrays, strict=True):
            if tensor is not None:
                tensor.copy_(torch.from_numpy(array))

    def __len__(self) -> int:
        return len(self.numeric)
