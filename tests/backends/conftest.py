"""Small awkward networks, and steps on PyTorch that train them."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch

from tabmkit.backends.interface import EncodedRows
from tabmkit.backends.torch import devices
from tabmkit.backends.torch.modules import to_module
from tabmkit.backends.torch.rows import Rows
from tabmkit.fitting.presets import Config
from tabmkit.network.spec import Network
from tabmkit.objectives.objective import get_objective

USUAL = {"k": 3, "n_blocks": 3, "d_block": 19, "d_embedding": 3, "n_bins": 6, "n_frequencies": 4}
USUAL |= {"frequency_scale": 1.0, "dropout": 0.0, "batch_size": 37, "share_batches": False}
USUAL |= {"loss": "log_loss", "metric": ""}


class Problem:
    """Random rows, and a network with every parameter moved off its start value."""

    n_rows = 100

    def __init__(self, n_numeric=4, cardinalities=(3, 1, 60, 70), weighted=False, **settings):
        n_ramps, rng, n = settings.pop("n_ramps", None), np.random.default_rng(0), self.n_rows
        task = settings.pop("task", None)
        self.config = config = Config(**USUAL | settings)
        task = task or ("classification" if config.loss in ("log_loss", "brier") else "regression")
        self.objective = get_objective(config.loss, task)
        d_out = len(self.objective.quantiles) or 3
        target = rng.random((n, 1 if self.objective.quantiles else d_out), np.float32) + 0.01
        if task == "classification":
            target = rng.integers(d_out, size=n)
        if task == "survival":
            target = np.float32([target[:, 0] > 0.5, 3 * target[:, 1]]).T.copy()
        if n_ramps is not None:
            head = self.objective.head_for(d_out, n_ramps)
            self.objective, d_out = replace(self.objective, head=head), head.width
            target = np.column_stack([target, rng.normal(0, 0.3, (n, head.n_terms))]).astype("f")
        numeric = rng.normal(size=(n, n_numeric)).astype(np.float32)
        numeric[:, :1] = numeric[:, :1].round()  # fewer bins, and values on their edges
        codes = rng.integers(-1, np.array(cardinalities, int), (n, len(cardinalities)), np.int32)
        weight = 2 * rng.random(n, np.float32) if weighted else None
        self.rows = EncodedRows(numeric, codes, target, weight)
        # From a few rows, so that the outer bins extrapolate.
        spec = config.spec(config.fit_embedding(numeric[:30]), cardinalities, d_out)
        start = spec.untrained(0).weights
        moved = {name: (a + rng.normal(0, 0.1, a.shape)).astype("f") for name, a in start.items()}
        self.network = Network(spec, moved)

    def step(self, kind, device="cpu", dtype=torch.float32, **more):
        if device == "cpu as a gpu":
            with mock.patch.object(devices, "is_gpu", lambda device: True):
                return self.step(kind, "cpu", dtype, **more)
        module = to_module(self.network, self.config.dropout).to(device)
        given = Rows.from_arrays(torch.device(device), *self.rows), self.objective, self.config
        return kind(module, *given, dtype, 0, spec=self.network.spec, **more)

    def train(self, step, epochs=range(3)):
        """The losses. Each epoch ends with a short batch, and the rate falls."""
        losses, size = [], self.config.batch_size
        n_steps = -(-self.n_rows // size)
        for epoch in epochs:
            rng, done = np.random.default_rng(epoch), 0
            orders = np.array([rng.permutation(self.n_rows) for _ in range(step.n_orders)])
            while done < n_steps:
                counts = range(epoch * n_steps + done, (epoch + 1) * n_steps)
                found = step.train(orders, done * size, counts[0], [0.9**n for n in counts], 1e9)
                losses, done = losses + found, done + len(found)
        return losses


@pytest.fixture
def problem():
    return Problem


needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture(
    params=["cpu", "cpu as a gpu", pytest.param("cuda", marks=[pytest.mark.gpu, needs_gpu])]
)
def device(request):
    return request.param
