from functools import partial

import numpy as np
import pytest

from tabmkit.fitting.dataset import read_dataset
from tabmkit.fitting.model import prepare
from tabmkit.fitting.plan import FitOptions

X = np.random.default_rng(0).normal(size=(100, 2))


def pinball(outputs, target, q):
    """On tensors a loss, and on arrays a metric."""
    losses = abs(target - outputs) / 2 + (q - 0.5) * (target - outputs)
    return losses.mean() if isinstance(losses, np.ndarray) else losses


def as_closure(q):
    calls = []

    def counting(outputs, target):
        calls.append(q)
        return pinball(outputs, target, q)

    return counting


def claim(folder, **overrides):
    options = FitOptions(overrides=overrides, checkpoint_dir=folder, device="cpu")
    with prepare(read_dataset(X, X.sum(1), "regression"), options, "fit") as (_, resources, _):
        return resources.checkpoints.path_for(0)


@pytest.mark.parametrize("role", ["loss", "metric"])
@pytest.mark.parametrize(
    "make",
    [lambda q: partial(pinball, q=q), as_closure],
)
def test_a_folder_serves_the_same_function_and_no_other(tmp_path, role, make):
    first = make(0.1)
    path = claim(tmp_path, **{role: first})
    assert claim(tmp_path, **{role: first}) == claim(tmp_path, **{role: make(0.1)}) == path
    with pytest.raises(ValueError, match=f"another function as the {role}"):
        claim(tmp_path, **{role: make(0.11)})


def test_losses_that_differ_only_in_their_gradient(tmp_path):
    claim(tmp_path, loss=lambda outputs, target: (outputs - target) * (outputs - target))
    with pytest.raises(ValueError, match="another function"):
        claim(
            tmp_path, loss=lambda outputs, target: (outputs - target) * (outputs.detach() - target)
        )
