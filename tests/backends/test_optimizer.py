import numpy as np
import pytest
import torch
from torch.testing import assert_close

from tabmkit.backends.settings import TrainingSettings
from tabmkit.backends.torch.modules import to_module
from tabmkit.backends.torch.muon import orthogonalise
from tabmkit.backends.torch.optimizer import Optimizer
from tabmkit.backends.torch.parameters import FlatParameters
from tabmkit.network.spec import NetworkSettings


def make_network(variant="tabm"):
    settings = NetworkSettings(variant=variant, k=3, d_block=8, n_bins=4, d_embedding=3)
    numeric = np.random.default_rng(0).normal(size=(50, 2)).astype(np.float32)
    return settings.spec(settings.fit_embedding(numeric), [2, 60], 2).untrained(0)


def flatten(network, muon):
    return FlatParameters(to_module(network), network.spec, muon=muon)


def names_in(flat, span):
    flat.values.zero_()[span] = 1
    return {name for name, tensor in flat.by_name(flat.values).items() if tensor.any()}


def test_the_paper_decays_neither_biases_nor_the_linear_embedding():
    flat = flatten(make_network(), muon=False)
    assert names_in(flat, flat.undecayed) == {
        "embedding.weight",
        "embedding.bias",
        "blocks.0.bias",
        "blocks.1.bias",
        "head.bias",
    }


@pytest.mark.parametrize("variant, n_rows", [("tabm", 8), ("mini", 8), ("packed", 68)])
def test_muon_gets_the_blocks_weights_without_their_looked_up_rows(variant, n_rows):
    flat = flatten(make_network(variant), muon=True)
    assert names_in(flat, flat.matrices) == {"blocks.0.weight", "blocks.1.weight"}
    first = flat.by_name(flat.values)["blocks.0.weight"]
    assert first[..., :n_rows, :].all() and not first[..., n_rows:, :].any()


@pytest.mark.parametrize("clip", [0.0, 1.0])
def test_adamw_with_clipping_equals_torch(clip):
    flat = flatten(make_network(), muon=False)
    own, gradients = flat.by_name(flat.values), flat.by_name(flat.gradients)
    twin = {name: tensor.clone().requires_grad_() for name, tensor in own.items()}
    settings = TrainingSettings(learning_rate=0.02, weight_decay=0.3, gradient_clip=clip)
    ours = Optimizer(flat, settings, torch.float32)
    ours.rate_factor.fill_(0.5)
    groups = [
        {"params": [p], "weight_decay": 0 if "bias" in name or name == "embedding.weight" else 0.3}
        for name, p in twin.items()
    ]
    theirs = torch.optim.AdamW(groups, lr=0.01)
    for scale in (1e-3, 5, 1, 0.01):
        for name, other in twin.items():
            other.grad = gradients[name].normal_(0, scale).clone()
        torch.nn.utils.clip_grad_norm_(twin.values(), clip or torch.inf)
        ours.step()
        theirs.step()
    assert_close(own, twin)


@pytest.mark.parametrize("shape", [(2, 16, 16), (1, 8, 40), (3, 40, 8)])
def test_orthogonalising_keeps_directions_and_evens_out_their_sizes(shape):
    torch.manual_seed(0)
    u, sizes, v = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    sizes = torch.logspace(0, -1.3, sizes.shape[1]).expand_as(sizes)
    result = u.mT @ orthogonalise(u @ sizes.diag_embed() @ v, torch.float32) @ v.mT
    new_sizes = result.diagonal(dim1=1, dim2=2)
    assert_close(result, new_sizes.diag_embed(), atol=1e-3, rtol=0)
    assert new_sizes.min() > 0.5 and new_sizes.max() < 1.5
