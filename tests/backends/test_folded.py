"""The rearranged network answers to `nn.TabM` on the CPU."""

import pytest
import torch
from numpy.testing import assert_allclose
from torch.testing import assert_close

from tabmkit.backends.torch.folded import FoldedStep
from tabmkit.backends.torch.step import TorchStep
from tabmkit.network.embeddings import EMBEDDINGS
from tabmkit.network.spec import VARIANTS, WITHOUT_FIRST_ADAPTER


def loss_and_gradients(step, n_rows):
    generator = torch.Generator().manual_seed(n_rows)
    indices = torch.randint(step.n_rows, (step.n_orders, n_rows), generator=generator)
    loss = step.compute_gradients(indices.to(step.device))
    return loss.cpu(), step.parameters.by_name(step.parameters.gradients.cpu())


def assert_agree(problem, device):
    plain, folded = problem.step(TorchStep), problem.step(FoldedStep, device)
    for n_rows in (300, 5, 1):  # Only a large batch folds the adapters.
        found, expected = (loss_and_gradients(step, n_rows) for step in (folded, plain))
        assert_close(found, expected, rtol=1e-3, atol=2e-5)
    assert_allclose(folded.predict(folded.rows), plain.predict(plain.rows), atol=1e-5)


@pytest.mark.parametrize("share_batches", [True, False])
@pytest.mark.parametrize("cardinalities", [(3, 1, 60, 70), (3, 5000)])
@pytest.mark.parametrize("variant", [*VARIANTS, WITHOUT_FIRST_ADAPTER])
def test_every_variant(variant, cardinalities, share_batches, problem, device):
    given = {"cardinalities": cardinalities, "share_batches": share_batches}
    assert_agree(problem(variant=variant, **given), device)


@pytest.mark.parametrize("embedding", EMBEDDINGS)
def test_every_embedding(embedding, problem, device):
    assert_agree(problem(embedding=embedding), device)


@pytest.mark.parametrize(
    "n_numeric, cardinalities", [(1, ()), (0, (2,)), (0, (60, 5000)), (2, (60, 3)), (0, ())]
)
def test_every_kind_of_input(n_numeric, cardinalities, problem, device):
    assert_agree(problem(n_numeric, cardinalities, n_blocks=1, n_bins=1), device)


@pytest.mark.parametrize("variant", VARIANTS)
def test_bfloat16_stays_close_as_the_weights_move(variant, problem, device):
    given = problem(variant=variant, cardinalities=(3, 5000), loss="mse", learning_rate=0.01)
    plain, lowered = given.step(TorchStep), given.step(FoldedStep, device, torch.bfloat16)
    given.train(plain, [0])
    lowered.load_weights(plain.weights())
    (loss, gradients), (found, rounded) = (loss_and_gradients(s, 300) for s in (plain, lowered))
    assert_close(found, loss, rtol=0.01, atol=0)
    # Rounding flips a few ReLUs, so single entries may differ by far more than it does.
    for name, expected in gradients.items():
        assert (rounded[name] - expected).norm() < 0.2 * expected.norm(), name
