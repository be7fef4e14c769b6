"""One network of a model, with what comes before and after it."""

from dataclasses import dataclass

import numpy as np

from tabmkit.features.encoder import Encoder
from tabmkit.network.spec import Network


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
