"""Every instruction set against autograd and the reference optimizer."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tabmkit.objectives.head import Head

STEP = 5


def dropout_mask(case, member, depth, seed=7):
    """The core's counter-based mask (batch, width), written out again."""
    key = seed
    for part in (STEP, member, depth):
        key = (key + part) * 0x9E3779B97F4A7C15 % 2**64
        key ^= key >> 32
    width = case.config.d_block
    x = np.arange(case.batch_size * -(-width // 16) * 16, dtype=np.uint32) + np.uint32(key % 2**32)
    x *= np.uint32(0x9E3779B1)
    x = (x ^ x >> 15) * np.uint32(0x85EBCA6B)
    x = (x ^ x >> 13) * np.uint32(0xC2B2AE35)
    return (x >= case.config.dropout * 2**32).reshape(case.batch_size, -1)[:, :width]


def autograd(case):
    import torch

    step, config, depths = case.plain(), case.config, iter(range(case.config.n_blocks))
    outputs = step.module.eval()(step.rows.numeric, step.rows.categorical).detach().numpy()

    def drop(x):
        depth = next(depths)
        masks = np.stack([dropout_mask(case, member, depth) for member in range(config.k)], 1)
        return x * torch.from_numpy(masks) / (1 - config.dropout)

    step.module.dropout.forward = drop
    loss = step.compute_gradients(torch.from_numpy(case.orders[:, : case.batch_size]))
    gradients = step.parameters.by_name(step.parameters.gradients)
    return outputs, loss.item(), {name: gradients[name].numpy() for name in gradients}


def assert_near(found, expected, tolerance, slack=1e-7):
    assert found.keys() <= expected.keys()
    for name, array in found.items():
        assert array.shape == expected[name].shape, name
        error = np.linalg.norm(array - expected[name])
        assert error <= tolerance * np.linalg.norm(expected[name]) + slack, name


def check_gradients(case, isa, reference):
    outputs, loss, gradients = reference(autograd, case)
    # Rounding to bfloat16 flips a few ReLUs and signs, which moves a gradient by far more than it
    # does. test_products.py holds those products to exact answers.
    tolerance, gradient_tolerance = (0.02, 0.25) if "bf16" in isa else (1e-5, 1e-4)
    step = case.native(isa)
    assert_near({"": step.network.predict(*case.rows[:2])}, {"": outputs}, tolerance)
    for n_rows in (1, 299, case.batch_size):  # Nothing may remain of an earlier batch.
        found = step.trainer.compute_gradients(case.orders[:, :n_rows], STEP)
    assert found == pytest.approx(loss, rel=tolerance)
    assert step.layout.parameters.keys() == gradients.keys()
    slack = tolerance * np.linalg.norm(step.gradients) if "bf16" in isa else 1e-7
    assert_near(step.layout.read(step.gradients), gradients, gradient_tolerance, slack)


@pytest.mark.parametrize("embedding", ["none", "piecewise", "cosine"])
@pytest.mark.parametrize("variant", ["tabm", "mini", "packed", "naive"])
def test_every_network(variant, embedding, case, isa, reference):
    check_gradients(case(variant=variant, embedding=embedding, dropout=0.3), isa, reference)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "loss",
    [
        "log_loss",
        "brier",
        "mse",
        "mae",
        "huber",
        "quantile:0.1,0.5,0.8",
        "poisson",
        "gamma",
        "tweedie:1.3",
    ],
)
def test_every_loss(loss, weighted, case, isa, reference):
    check_gradients(case(loss=loss, weighted=weighted, share_batches=weighted), isa, reference)


@pytest.mark.parametrize("weighted", [False, True])
def test_several_labels(weighted, case, isa, reference):
    check_gradients(case(is_multilabel=True, weighted=weighted), isa, reference)


@pytest.mark.parametrize("d_out", [2, 9])
def test_survival(d_out, case, isa, reference):
    check_gradients(case(loss="survival", d_out=d_out, weighted=True), isa, reference)


HEADS = [
    {"loss": "log_loss", "d_out": 2, "n_ramps": 5},
    {"loss": "brier", "d_out": 2, "n_ramps": 0},
    {"loss": "mse", "d_out": 3, "n_ramps": 7, "weighted": True},
    {"loss": "quantile:0.1,0.5,0.8", "n_ramps": 2},
    {"loss": "poisson", "d_out": 1, "n_ramps": 24, "share_batches": True},
]


@pytest.mark.parametrize("head", HEADS, ids=str)
def test_every_head(head, case, isa, reference):
    check_gradients(case(**head), isa, reference)


@pytest.mark.parametrize("n_moved, n_ramps", [(3, 1), (1, 7), (4, 0), (0, 1), (-1, 0), (1, 2**62)])
def test_a_head_that_does_not_fit_is_refused(n_moved, n_ramps, case):
    wrong = case(loss="mse", d_out=1, n_ramps=2)
    wrong.objective = replace(wrong.objective, head=Head(1, n_moved, n_ramps))
    with pytest.raises(ValueError, match="head"):
        wrong.native()


@pytest.mark.parametrize(
    "shape",
    [
        {"k": 1, "n_blocks": 1, "d_block": 1, "d_embedding": 1, "batch_size": 3},
        {"n_numeric": 0},
        {"cardinalities": (), "d_embedding": 4, "n_bins": 1},
        {"n_numeric": 0, "cardinalities": (), "loss": "mse", "d_out": 1},
        {"embedding": "cosine", "d_embedding": 1},
        {"embedding": "cosine", "d_embedding": 12, "d_block": 64, "batch_size": 64},
        {"k": 19, "d_embedding": 8, "d_out": 8, "variant": "mini"},
        {"k": 18, "d_embedding": 12, "d_out": 75, "d_block": 33, "variant": "packed"},
        {"d_block": 130, "batch_size": 261, "dropout": 0.5, "n_numeric": 23},
        {"d_block": 290, "n_blocks": 2, "k": 2, "batch_size": 270, "n_numeric": 91, "d_out": 2},
    ],
    ids=str,
)
def test_awkward_shapes(shape, case, isa, reference):
    check_gradients(case(**shape), isa, reference)


def test_dropout_keeps_its_share_and_differs_between_members_and_blocks(case):
    wide = case(dropout=0.3, d_block=128, batch_size=256)
    masks = np.array([dropout_mask(wide, *place) for place in np.ndindex(3, 3)])
    assert masks.mean() == pytest.approx(0.7, abs=0.003)
    neighbours = [np.roll(masks[0], 1, axis) for axis in (0, 1)]
    correlations = np.corrcoef(np.concatenate([masks, neighbours]).reshape(11, -1))
    assert np.abs(correlations - np.eye(11)).max() < 0.02


RATES = [0.5, 1, 0.25]


def after_training(step, case):
    # Three batches, of which the last is ragged.
    losses = step.train(case.orders[:, : 2 * case.batch_size + 20], 0, 0, RATES, np.inf)
    weights = step.weights()
    moved = {name: weights[name] - start for name, start in case.weights.items()}
    return losses, moved, step.state()


def reference_optimizer(case):
    return after_training(case.plain(), case)


@pytest.mark.parametrize(
    "settings",
    [
        {"gradient_clip": 0},
        {"gradient_clip": 0.1, "average_steps": 30, "embedding": "cosine"},
        {"optimizer": "muon", "average_steps": 30, "muon_rounds": 3},
        {"optimizer": "muon", "variant": "packed", "gradient_clip": 0.1},
        {"optimizer": "muon", "variant": "mini", "d_block": 70, "embedding": "cosine"},
        {"optimizer": "muon", "d_block": 1, "n_blocks": 2, "k": 9},  # entries at their bounds
        {"optimizer": "muon", "n_numeric": 0, "cardinalities": (60,)},
        {"optimizer": "muon", "n_numeric": 100, "d_block": 270, "n_blocks": 2, "k": 2},
    ],
    ids=str,
)
def test_updates_are_the_reference_optimizers(settings, case, isa, reference):
    trained = case(
        learning_rate=0.001, weight_decay=3.0, bin_decay=20.0, level_decay=10.0, **settings
    )
    expected_losses, expected_moves, expected_state = reference(reference_optimizer, trained)
    losses, moves, state = after_training(trained.native(isa), trained)
    is_fixed_point = isa == "avx2" and "optimizer" in settings  # in Muon's products
    tolerance = 0.35 if "bf16" in isa else 0.05 if is_fixed_point else 5e-3
    assert_allclose(losses, expected_losses, rtol=tolerance / 20)
    # Adam takes a full step on even the smallest gradient, whose sign bfloat16 may flip.
    assert_near(moves, expected_moves, tolerance, 3e-3 if "bf16" in isa else 1e-7)
    for name, arrays in state.items():
        assert_near(
            arrays, expected_state[name], tolerance if name != "average" else 1e-2 * tolerance
        )


@pytest.mark.parametrize(
    "shape",
    [
        {"k": 5, "batch_size": 140, "n_numeric": 40},
        {"k": 19, "batch_size": 64, "variant": "mini", "embedding": "cosine"},
        {"k": 3, "batch_size": 64, "variant": "packed", "d_out": 9},
    ],
    ids=str,
)
def test_the_number_of_threads_changes_no_bit(shape, case, isa):
    large = case(**shape, d_block=80, optimizer="muon", dropout=0.2)
    alone, *together = (large.native(isa, n_threads) for n_threads in (1, 2, 7))
    losses = after_training(alone, large)[0]
    for step in together:
        assert after_training(step, large)[0] == losses
        assert_array_equal(step.values, alone.values)


def test_a_recorded_step_is_the_real_one_with_a_task_for_each_tile(case):
    large = case(k=5, d_block=80, batch_size=300, optimizer="muon")
    real, recorded = large.native(), large.native(n_threads=4)
    recorded.pool.record = []
    for step in (real, recorded):
        step.train(large.orders, 0, 0, [1], np.inf)
    assert_array_equal(recorded.values, real.values)
    assert 5 * 3 in map(len, recorded.pool.record)


def test_a_rows_prediction_does_not_depend_on_its_batch(case, isa):
    large = case(d_block=100, d_out=70, k=2)
    network, (numeric, codes) = large.native(isa).network, large.rows[:2]
    whole = network.predict(numeric, codes)
    for rows in (slice(0, 1), slice(3, 10), slice(100, 150)):
        assert_array_equal(network.predict(numeric[rows], codes[rows]), whole[rows])
