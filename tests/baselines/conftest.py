import numpy as np
import pandas as pd
import pytest
import torch

from tabmkit.backends.torch.rows import Rows
from tabmkit.baselines import make_baseline
from tabmkit.baselines.networks.fitting import EMBEDDING, TRAINING
from tabmkit.baselines.networks.inputs import Features

SMALL = {
    "n_estimators": 15,
    "max_epochs": 4,
    "batch_size": 32,
    "k": 2,
    "n_bags": 1,
    "n_blocks": 1,
    "d_block": 16,
    "d_token": 8,
    "d_key": 8,
    "d_embedding": 4,
    "n_bins": 4,
    "n_frequencies": 4,
    "n_heads": 2,
    "n_prompts": 4,
    "context_size": 8,
    "ffn_dropout": 0.1,
    "learning_rate_init": 0.03,
    "n_jobs": 1,
    "device": "cpu",
}


@pytest.fixture
def small():
    """Makes the named model at a size that trains in a moment."""

    def make(name, task="classification", random_state=0, **settings):
        model = make_baseline(name, task, random_state)
        own = model.get_params()
        quick = {"learning_rate": 0.02} if "max_epochs" in own else {}
        return model.set_params(**{n: v for n, v in SMALL.items() if n in own} | quick | settings)

    return make


@pytest.fixture
def table():
    """A raw frame, and a target that needs both a number and a category."""
    rng, n = np.random.default_rng(0), 200
    X = pd.DataFrame(
        {
            "plan": rng.choice(["basic", "plus", "pro", None], n),
            "size": rng.normal(size=n),
            "gappy": np.where(rng.random(n) < 0.2, np.nan, rng.normal(size=n)),
            "joined": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 9, n), "D"),
            "active": rng.random(n) < 0.5,
            "same": 1.0,
        }
    )
    return X, X["size"].to_numpy() + 2.0 * (X["plan"] == "pro").to_numpy(float)


@pytest.fixture
def build():
    """Makes an untrained float64 module on 40 rows of 3 numbers and 2 categories."""

    def make(architecture, name, n_classes=0, **settings):
        torch.manual_seed(0)
        numeric = torch.randn(40, 3, dtype=torch.float64)
        categorical = torch.stack([torch.randint(n, (40,), dtype=torch.int32) for n in (2, 4)], 1)
        target = torch.randint(n_classes, (40,)) if n_classes else 2 * numeric[:, 1:2]
        rows = Rows(numeric, categorical, target)
        own = {n: SMALL.get(n, v) for n, v in make_baseline(name)._model().defaults.items()}
        own = {n: 0.0 if n.endswith("dropout") else v for n, v in own.items()}
        own = {n: v for n, v in own.items() if n not in (*TRAINING, *EMBEDDING)}
        return architecture(Features(rows, [2, 4], n_classes), **own | settings).double(), rows

    with torch.random.fork_rng([]):
        yield make
