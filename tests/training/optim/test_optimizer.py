import copy

import pytest
import torch
from tabmkit.training.scratch import Scratch
from torch.testing import assert_close

from tabmkit import nn
from tabmkit.backends.settings import TrainingSettings
from tabmkit.backends.torch.muon import orthogonalise
from tabmkit.backends.torch.optimizer import Optimizer
from tabmkit.backends.torch.parameters import FlatParameters


def make_model(variant="tabm"):
    torch.manual_seed(0)
    embedding = nn.PiecewiseLinearEmbedding(nn.quantile_edges(torch.randn(50, 2), 4), 3)
    size = {"d_out": 2, "k": 3, "n_blocks": 2, "d_block": 8}
    return nn.TabM(n_numeric=2, cardinalities=[2, 60], embedding=embedding, variant=variant, **size)


def names_in(model, flat, span):
    flat.values.zero_()[span] = 1
    return {name for name, parameter in model.named_parameters() if parameter.any()}


def test_the_paper_decays_neither_biases_nor_the_linear_embedding():
    model = make_model()
    flat = FlatParameters(model, muon=False)
    assert names_in(model, flat, flat.undecayed) == {
        "embedding.weight",
        "embedding.bias",
        "blocks.0.bias",
        "blocks.1.bias",
        "head.bias",
    }


@pytest.mark.parametrize("variant, n_rows", [("tabm", 8), ("mini", 8), ("packed", 68)])
def test_muon_gets_the_blocks_weights_without_their_looked_up_rows(variant, n_rows):
    model = make_model(variant)
    flat = FlatParameters(model, muon=True)
    assert names_in(model, flat, flat.matrices) == {"blocks.0.weight", "blocks.1.weight"}
    first = model.blocks[0].weight
    assert first[..., :n_rows, :].all() and not first[..., n_rows:, :].any()


@pytest.mark.parametrize("clip", [0.0, 1.0])
def test_adamw_with_clipping_equals_torch(clip):
    model = make_model()
    twin = copy.deepcopy(model)
    settings = TrainingSettings(learning_rate=0.02, weight_decay=0.3, gradient_clip=clip)
    ours = Optimizer(model, settings, torch.float32)
    ours.rate_factor.fill_(0.5)
    groups = [
        {"params": [p], "weight_decay": 0 if "bias" in name or name == "embedding.weight" else 0.3}
        for name, p in twin.named_parameters()
    ]
    theirs = torch.optim.AdamW(groups, lr=0.01)
    for scale in (1e-3, 5, 1, 0.01):
        for own, other in zip(model.parameters(), twin.parameters(), strict=True):
            other.grad = own.grad.normal_(0, scale).clone()
        torch.nn.utils.clip_grad_norm_(twin.parameters(), clip or torch.inf)
        ours.step()
        theirs.step()
    assert_close(model.state_dict(), twin.state_dict())


@pytest.mark.parametrize("shape", [(2, 16, 16), (1, 8, 40), (3, 40, 8)])
def test_orthogonalising_keeps_directions_and_evens_out_their_sizes(shape):
    torch.manual_seed(0)
    u, sizes, v = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    sizes = torch.logspace(0, -1.3, sizes.shape[1]).expand_as(sizes)
    result = u.mT @ orthogonalise(u @ sizes.diag_embed() @ v, Scratch(u)) @ v.mT
    new_sizes = result.diagonal(dim1=1, dim2=2)
    assert_close(result, new_sizes.diag_embed(), atol=1e-3, rtol=0)
    assert new_sizes.min() > 0.5 and new_sizes.max() < 1.5
