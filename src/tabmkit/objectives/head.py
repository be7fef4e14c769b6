"""What lies between a network's outputs and its loss or link, given offsets or constraints.

    output + shift + sum(softplus(slope) * ramp)

The network gives the output and the slopes, and the row gives its *terms*: the shift and the
ramps. A ramp is monotone in one or two columns, which the network itself never reads. So the
sum is monotone in each of them, whatever the weights and the other columns are.

`backends/torch/losses.py`, `csrc/losses.cpp` and the ONNX export compute the same.
"""

from dataclasses import dataclass

import numpy as np


def softplus(x: np.ndarray) -> np.ndarray:
    """Several times as fast as np.logaddexp."""
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


@dataclass(frozen=True)
class Head:
    """A network gives `n_outputs` outputs, then `n_ramps` slopes for each of the last `n_moved`.

    A row's terms are a shift for each moved output, then its ramps. In training they follow the
    row's targets, or its class as a number, in one array, so steps and files need not know them.
    """

    n_outputs: int
    n_moved: int  # all of a regressor's outputs, or the second of a classifier's two
    n_ramps: int

    @property
    def n_terms(self) -> int:
        return self.n_moved + self.n_ramps

    @property
    def width(self) -> int:
        """Of the network's last layer."""
        return self.n_outputs + self.n_moved * self.n_ramps

    def terms(self, shifts: np.ndarray | float, ramps: np.ndarray) -> np.ndarray:
        """float64 (rows, n_terms)"""
        return np.hstack([np.broadcast_to(shifts, (len(ramps), self.n_moved)), ramps])

    def combine(self, outputs: np.ndarray, terms: np.ndarray) -> np.ndarray:
        """(rows, k, width) -> (rows, k, n_outputs), in the precision of `terms`."""
        combined = outputs[..., : self.n_outputs].astype(terms.dtype)
        slopes = softplus(outputs[..., self.n_outputs :])
        slopes = slopes.reshape(*outputs.shape[:2], self.n_moved, self.n_ramps)
        rises = (slopes * terms[:, None, None, self.n_moved :]).sum(-1)
        combined[..., -self.n_moved :] += terms[:, None, : self.n_moved] + rises
        return combined
