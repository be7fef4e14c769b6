"""Large batches through torch, for an estimator whose `device` names a GPU."""

from dataclasses import dataclass

import numpy as np
import torch

from tabmkit.backends.torch.devices import choose_device, default_device
from tabmkit.backends.torch.modules import to_module
from tabmkit.runtime import Predictor
from tabmkit.runtime.ensemble import Forward
from tabmkit.runtime.pipeline import Pipeline
from tabmkit.tables.typed import TypedTable


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class DevicePredictor(Predictor):
    """Made for one call. The estimator keeps none, so that its state holds nothing of torch."""

    device: torch.device

    def _kernel(self, pipeline: Pipeline, dtype: type[np.floating]) -> Forward:
        with default_device(torch.device("cpu")):
            module = to_module(pipeline.network).to(self.device).eval()

        @torch.no_grad()
        def forward(table: TypedTable) -> np.ndarray:
            inputs = pipeline.encoder.transform(table)
            outputs = module(*(torch.tensor(array, device=self.device) for array in inputs))
            return outputs.cpu().numpy()

        return forward


def on_device(predictor: Predictor, device: str) -> Predictor:
    """`predictor` as it is, if `device` names a GPU and this machine has none."""
    if device.startswith("cuda") and not torch.cuda.is_available():
        return predictor
    return DevicePredictor(device=choose_device(device), **predictor.__getstate__())
