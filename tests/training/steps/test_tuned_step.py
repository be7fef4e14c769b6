import copy

import pytest
import torch
from tabmkit.training.steps.cuda_graph import CudaGraphStep
from tabmkit.training.steps.plain import PlainStep
from tabmkit.training.steps.tuned import TunedStep
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from tabmkit import nn
from tabmkit.backends.settings import TrainingSettings
from tabmkit.backends.torch.losses import get_loss
from tabmkit.backends.torch.rows import Rows
from tabmkit.objectives.objective import get_objective

N_ROWS, K = 50, 5
EMBEDDINGS = {
    "none": lambda x: None,
    "piecewise": lambda x: nn.PiecewiseLinearEmbedding(nn.quantile_edges(x[:30], 6), 3),
    "periodic": lambda x: nn.PeriodicEmbedding(x.shape[1], 3, n_frequencies=4, frequency_scale=1),
    "cosine": lambda x: nn.CosineEmbedding(x.shape[1], 3),
}


class BlocksOfTwo(TunedStep):
    def block_size(self, n_rows):
        return 2


def make_steps(
    *,
    variant="tabm",
    embedding="piecewise",
    n_numeric=4,
    cardinalities=(3, 1, 60, 70),
    loss="log_loss",
    d_out=3,
    n_blocks=3,
    dropout=0.0,
    weighted=False,
    dtype=torch.float64,
    tuned=BlocksOfTwo,
    device="cpu",
    **settings,
):
    """The plain and a tuned step, on copies of one network with every parameter randomised."""
    torch.manual_seed(0)
    storage = torch.float64 if dtype == torch.float64 else torch.float32
    numeric = torch.randn(N_ROWS, n_numeric, dtype=storage)
    numeric[:, :1] = numeric[:, :1].round()
    categorical = torch.empty(N_ROWS, len(cardinalities), dtype=torch.int32)
    for column, cardinality in zip(categorical.T, cardinalities, strict=True):
        column.random_(-1, cardinality)
    task = "classification" if loss in ("log_loss", "brier") else "regression"
    objective, loss = get_objective(loss, task), get_loss(loss, task)
    if task == "classification":
        target = torch.randint(d_out, (N_ROWS,))
    else:
        target = torch.randn(N_ROWS, 1 if objective.quantiles else d_out, dtype=storage)
    weight = 2 * torch.rand(N_ROWS, dtype=storage).to(device) if weighted else None
    rows = Rows(numeric.to(device), categorical.to(device), target.to(device), weight)
    model = nn.TabM(
        n_numeric=n_numeric,
        cardinalities=cardinalities,
        d_out=d_out,
        embedding=EMBEDDINGS[embedding](numeric) if n_numeric else None,
        variant=variant,
        k=K,
        n_blocks=n_blocks,
        d_block=19,
        dropout=dropout,
    ).to(storage)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.2 * torch.randn_like(parameter))
    settings = TrainingSettings(**settings)
    return [
        step(copy.deepcopy(model).to(device), rows, loss, settings, precision, torch.Generator())
        for step, precision in ((PlainStep, storage), (tuned, dtype))
    ]


def batch(step, n_rows=37):
    return torch.randint(N_ROWS, (step.n_orders, n_rows), dtype=torch.int32, device=step.device)


def gradients(step):
    return {name: parameter.grad for name, parameter in step.module.named_parameters()}


def assert_steps_agree(plain, tuned):
    for n_rows in (37, 1, 37):
        indices = batch(plain, n_rows)
        assert_close(tuned.compute_gradients(indices), plain.compute_gradients(indices))
        assert_close(gradients(tuned), gradients(plain))
    assert_close(list(tuned.outputs(tuned.rows)), list(plain.outputs(plain.rows)))


@pytest.mark.parametrize("share_batches", [True, False])
@pytest.mark.parametrize("embedding", EMBEDDINGS)
@pytest.mark.parametrize("variant", ["tabm", "mini", "packed", "naive"])
def test_every_network_matches_the_plain_step(variant, embedding, share_batches):
    assert_steps_agree(
        *make_steps(variant=variant, embedding=embedding, share_batches=share_batches)
    )


@pytest.mark.parametrize("share_batches", [True, False])
@pytest.mark.parametrize("weighted", [True, False])
@pytest.mark.parametrize(
    "loss, d_out",
    [
        ("log_loss", 2),
        ("brier", 3),
        ("mse", 1),
        ("mse", 3),
        ("mae", 2),
        ("huber", 1),
        ("quantile:0.1,0.9", 2),
        (lambda outputs, target: (outputs - target).cosh().log().sum(1), 2),
    ],
)
def test_every_loss_matches_the_plain_step(loss, d_out, weighted, share_batches):
    assert_steps_agree(
        *make_steps(loss=loss, d_out=d_out, weighted=weighted, share_batches=share_batches)
    )


@pytest.mark.parametrize("share_batches", [True, False])
@pytest.mark.parametrize("n_blocks", [1, 2])
@pytest.mark.parametrize(
    "n_numeric, cardinalities", [(1, ()), (0, (2,)), (0, (60, 70)), (2, (60, 3)), (0, ())]
)
def test_every_input_matches_the_plain_step(n_numeric, cardinalities, n_blocks, share_batches):
    assert_steps_agree(
        *make_steps(
            n_numeric=n_numeric,
            cardinalities=cardinalities,
            n_blocks=n_blocks,
            share_batches=share_batches,
        )
    )


@pytest.mark.parametrize("variant", ["tabm", "mini", "packed"])
def test_dropout_matches_the_plain_step_given_the_same_masks(variant):
    plain, tuned = make_steps(variant=variant, dropout=0.3)
    drawn, apply = [], tuned.activation.apply

    def record(bits):
        hidden = bits.view(tuned.dtype)
        signs = torch.where(hidden > 0, 1, -1).to(tuned.dtype)
        mask = torch.ones_like(hidden)
        starts = list(tuned.activation.starts)
        apply(mask.view(bits.dtype))
        tuned.activation.starts = starts  # The next mask is the same one.
        apply(bits)
        drawn.append(mask)
        assert torch.equal(hidden > 0, signs * mask > 0)

    tuned.activation.apply = record
    indices = batch(plain)
    loss = tuned.compute_gradients(indices)
    by_layer = [torch.cat(drawn[depth::3]).transpose(0, 1) for depth in range(3)]
    assert torch.cat(by_layer).mean() == pytest.approx(0.7, abs=0.02)
    assert not torch.equal(by_layer[0], by_layer[1])
    plain.module.dropout.forward = lambda x: x * by_layer.pop(0) / 0.7

    assert_close(loss, plain.compute_gradients(indices))
    assert_close(gradients(tuned), gradients(plain))


@pytest.mark.parametrize("share_batches", [True, False])
@pytest.mark.parametrize("variant", ["tabm", "mini", "packed"])
def test_bfloat16_stays_close_to_float32(variant, share_batches):
    plain, tuned = make_steps(variant=variant, share_batches=share_batches, dtype=torch.bfloat16)
    indices = batch(plain, 200)
    losses = [step.compute_gradients(indices) for step in (plain, tuned)]
    assert_close(*losses, rtol=0.01, atol=0)
    # Rounding flips a few ReLUs, so single entries may differ by far more than it does.
    for name, expected in gradients(plain).items():
        assert (gradients(tuned)[name] - expected).norm() < 0.2 * expected.norm(), name


def test_an_adapter_at_zero_gives_finite_gradients():
    _, tuned = make_steps()
    tuned.module.blocks[1].s.data[0, :5] = 0
    tuned.compute_gradients(batch(tuned))
    assert tuned.optimizer.parameters.gradients.isfinite().all()


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_many_updates_end_at_the_same_weights(optimizer):
    plain, tuned = make_steps(optimizer=optimizer)
    for _ in range(20):
        indices = batch(plain)
        plain.update(indices)
        tuned.update(indices)
    assert_close(tuned.module.state_dict(), plain.module.state_dict(), rtol=1e-5, atol=1e-5)


class RehearsedGraph(CudaGraphStep):
    """Stands in for CUDA: a replay runs the very call that was recorded, on the same tensors."""

    def warm_up(self, update):
        return update()

    def record(self, update):
        return update


def assert_training_agrees(plain, graphed, tolerance):
    for number in range(24):
        indices = batch(plain, 37 if number % 4 else 13)
        losses = []
        for step in (plain, graphed):
            step.optimizer.rate_factor.fill_(1 - number / 24)
            losses.append(step.update(indices).clone())
        assert_close(*losses, rtol=tolerance, atol=0)
    assert set(graphed.recordings) == {13, 37}
    states = (step.module.state_dict() for step in (plain, graphed))
    assert_close(*states, rtol=tolerance, atol=tolerance)


GRAPHED = [
    {"optimizer": "muon"},
    {"share_batches": False, "variant": "mini", "weighted": True},
    {"embedding": "periodic", "loss": "quantile:0.2,0.7", "d_out": 2},
]


@pytest.mark.parametrize("arguments", GRAPHED)
def test_the_graph_step_is_fed_new_rows_and_rates(arguments):
    assert_training_agrees(*make_steps(tuned=RehearsedGraph, **arguments), 1e-5)


@pytest.mark.parametrize("arguments", GRAPHED)
def test_a_recorded_update_is_a_fixed_list_of_kernels_that_reads_nothing_back(arguments):
    _, step = make_steps(tuned=RehearsedGraph, dropout=0.1, **arguments)
    for _ in range(5):
        step.update(batch(step))

    class Trace(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            calls.append((str(function), [a for a in args if isinstance(a, int | float)]))
            return function(*args, **kwargs or {})

    traces = []
    for rate in (1.0, 0.5):
        calls, indices = [], batch(step)
        step.optimizer.rate_factor.fill_(rate)
        with Trace():
            step.update(indices)
        traces.append(calls)
    assert traces[0] == traces[1]
    reads_back = ("_local_scalar_dense", "nonzero", "masked_select", "unique", "lift_fresh")
    assert not [name for name, _ in traces[0] if any(word in name for word in reads_back)]


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("arguments", GRAPHED)
def test_the_graph_step_on_a_gpu(arguments):
    steps = make_steps(tuned=CudaGraphStep, device="cuda", dtype=torch.float32, **arguments)
    assert_training_agrees(*steps, 5e-3)
