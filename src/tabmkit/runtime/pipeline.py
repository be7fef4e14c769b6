"""One network of a model, with what comes before and after it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tabmkit.features.encoder import Encoder
from tabmkit.network.spec import Network


class Points(NamedTuple):
    """Embedded rows, or means of them."""

    inputs: np.ndarray  # float32 (points, d_in): what the first block reads
    terms: np.ndarray  # float64 (points, lines + 2): what passes the network by
    numeric: np.ndarray  # float32 (points, n_numeric): the inputs before their embedding


@dataclass(frozen=True)
class Pipeline:
    """An encoder, the network that reads it, and a target scaling. A model averages several."""

    encoder: Encoder
    network: Network
    # Regression predicts output * target_scale + target_offset, in float64 (outputs).
    # A classifier's outputs are one logit per class, and these are zeros and ones.
    target_offset: np.ndarray
    target_scale: np.ndarray
    member_weights: np.ndarray  # float64 (k); over a model's pipelines they sum to 1
    centres: Points | None = None  # of the model's background
