"""Seeded awkward networks, and what PyTorch's plain step makes of them.

With TABMKIT_REFERENCES naming a folder, PyTorch's answers are kept there. The runs under the
sanitizers and under QEMU read them back, and so need no PyTorch.
"""

import hashlib
import os
import pickle
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pytest

from tabmkit.backends.interface import EncodedRows
from tabmkit.backends.native.backend import NativeStep
from tabmkit.backends.native.core import core, why_missing
from tabmkit.fitting.presets import Config
from tabmkit.network.spec import Network
from tabmkit.objectives.objective import get_objective

assert core is not None, f"These tests need the native core, but {why_missing}."

N_ROWS, SEED = 300, 7


@dataclass
class Case:
    n_numeric: int = 5
    cardinalities: tuple = (3, 1, 60, 70)
    d_out: int = 3
    batch_size: int = 37
    weighted: bool = False
    is_multilabel: bool = False
    n_ramps: int | None = None  # None: without a head
    settings: dict = field(default_factory=dict)

    def __post_init__(self):
        rng = np.random.default_rng(0)
        usual = {"k": 3, "n_blocks": 3, "d_block": 19, "d_embedding": 3, "n_bins": 6, "dropout": 0}
        usual |= {"frequency_scale": 1.5, "share_batches": False, "loss": "log_loss", "metric": ""}
        self.config = config = Config(**usual | self.settings, batch_size=self.batch_size)
        is_class = config.loss in ("log_loss", "brier")
        task = (
            "classification"
            if is_class
            else "survival"
            if config.loss == "survival"
            else "regression"
        )
        self.objective = get_objective(config.loss, "multilabel" if self.is_multilabel else task)
        numeric = rng.normal(size=(N_ROWS, self.n_numeric)).astype(np.float32)
        numeric[:, :1] = numeric[:, :1].round()  # fewer bins, and values on their edges
        sizes = np.array(self.cardinalities, int)
        n_targets = 1 if self.objective.quantiles else self.d_out
        self.rows = EncodedRows(
            numeric,
            rng.integers(-1, sizes, (N_ROWS, len(sizes))).astype(np.int32),
            rng.integers(self.d_out, size=N_ROWS)
            if is_class
            else rng.normal(size=(N_ROWS, n_targets)).astype(np.float32),
            2 * rng.random(N_ROWS, np.float32) if self.weighted else None,
        )
        if self.is_multilabel:
            labels = rng.choice([0, 1, np.nan], size=(N_ROWS, self.d_out))
            self.rows = self.rows._replace(target=labels.astype(np.float32))
        if task == "survival":  # at time 0, on knots, between them and after the last
            labels = np.c_[
                rng.integers(2, size=N_ROWS), rng.integers(3 * self.d_out, size=N_ROWS) / 3
            ]
            self.rows = self.rows._replace(target=labels.astype(np.float32))
        if self.objective.power:
            target = np.exp(self.rows.target)
            target[::3] *= self.objective.power == 2
            self.rows = self.rows._replace(target=target)
        self.width = self.d_out
        if self.n_ramps is not None:
            head = self.objective.head_for(self.d_out, self.n_ramps)
            self.objective, self.width = replace(self.objective, head=head), head.width
            labels = np.column_stack([self.rows.target, rng.normal(0, 0.3, (N_ROWS, head.n_terms))])
            self.rows = self.rows._replace(target=labels.astype(np.float32))
        embedding = config.fit_embedding(numeric[:30])  # so that the outer bins extrapolate
        self.spec = config.spec(embedding, sizes, self.width)
        start = self.spec.untrained(0).weights
        spread = 0.8 / np.sqrt(config.d_block)
        self.weights = {
            name: (array + spread * rng.normal(size=array.shape)).astype(np.float32)
            for name, array in start.items()
        }
        n_orders = 1 if config.share_batches else config.k
        self.orders = np.array([rng.permutation(N_ROWS) for _ in range(n_orders)], np.int32)

    def native(self, isa="baseline", n_threads=1, **changes):
        arguments = {"rows": self.rows, "objective": self.objective, "settings": self.config}
        arguments |= {"seed": SEED, "isa": isa, "pool": core.ThreadPool(n_threads)} | changes
        return NativeStep(Network(self.spec, self.weights), **arguments)

    def plain(self):
        import torch

        from tabmkit.backends.torch.modules import to_module
        from tabmkit.backends.torch.rows import Rows
        from tabmkit.backends.torch.step import TorchStep

        module = to_module(Network(self.spec, self.weights), self.config.dropout)
        rows = Rows.from_arrays(torch.device("cpu"), *self.rows)
        return TorchStep(
            module, rows, self.objective, self.config, torch.float32, 0, spec=self.spec
        )


@pytest.fixture
def case():
    def make(**given):
        fields = {name: given.pop(name) for name in [*given] if name in Case.__annotations__}
        return Case(**fields, settings=given)

    return make


@pytest.fixture(params=core.instruction_sets())
def isa(request):
    return request.param


@pytest.fixture(scope="session")
def reference():
    """`reference(function, case)` is `function(case)`, computed once for all instruction sets."""
    known, folder = {}, os.environ.get("TABMKIT_REFERENCES")

    def recall(function, case):
        key = hashlib.sha256(f"{function.__name__}{case}".encode()).hexdigest()
        path = Path(folder or "", key)
        if folder and path.exists():
            return pickle.loads(path.read_bytes())
        if key not in known:
            known[key] = function(case)
        if folder:
            path.write_bytes(pickle.dumps(known[key]))
        return known[key]

    return recall
