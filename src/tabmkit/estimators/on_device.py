"""Large batches through torch, for an estimator whose `device` names a GPU."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from tabmkit.backends.torch.devices import choose_device, running_on, turn
from tabmkit.backends.torch.folded import Folded
from tabmkit.backends.torch.modules import module_name, to_module
from tabmkit.backends.torch.step import rows_at_once
from tabmkit.runtime import Predictor
from tabmkit.runtime.ensemble import Ensemble, Forward
from tabmkit.runtime.pipeline import Pipeline
from tabmkit.tables.typed import TypedTable

CHUNK_ROWS = 16_384  # since each call to a GPU has a high fixed cost


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class DevicePredictor(Predictor):
    """Made for one call. The estimator keeps none, so that its state holds nothing of torch."""

    device: torch.device

    @cached_property
    def _single(self) -> Ensemble:
        return Ensemble(self.parts, self.objective, self.schema.offsets, self._kernel, CHUNK_ROWS)

    def _kernel(self, pipeline: Pipeline) -> Forward:
        spec = pipeline.network.spec
        with turn, running_on(self.device, None):
            module = to_module(pipeline.network).to(self.device).eval()
            folded, n_rows = Folded(module, spec), rows_at_once(spec)
        weights = {n: module.get_parameter(module_name(spec, n)) for n in pipeline.network.weights}

        def forward(table: TypedTable) -> np.ndarray:
            arrays = pipeline.encoder.transform(table)
            with turn, running_on(self.device, None), torch.no_grad():
                inputs = (
                    torch.tensor(a[None], device=self.device).split(n_rows, 1) for a in arrays
                )
                outputs = [folded(weights, *batch) for batch in zip(*inputs, strict=True)]
                return torch.cat(outputs, 1).transpose(0, 1).contiguous().cpu().numpy()

        return forward


def on_device(predictor: Predictor, device: str) -> Predictor:
    """`predictor` as it is, if `device` names a GPU and this machine has none."""
    if device.startswith("cuda") and not torch.cuda.is_available():
        return predictor
    return DevicePredictor(device=choose_device(device), **predictor.__getstate__())
