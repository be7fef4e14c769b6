"""What makes each architecture itself."""

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from tabmkit import nn
from tabmkit.backends.settings import TrainingSettings
from tabmkit.backends.torch.optimizer import Optimizer
from tabmkit.backends.torch.parameters import FlatParameters
from tabmkit.baselines.networks import trompt
from tabmkit.baselines.networks.autoint import AutoInt
from tabmkit.baselines.networks.dcnv2 import DCNv2
from tabmkit.baselines.networks.excelformer import ExcelFormer
from tabmkit.baselines.networks.ft_transformer import FTTransformer
from tabmkit.baselines.networks.inputs import Features, Flat, Tokens
from tabmkit.baselines.networks.mlp_mixer import Mixing
from tabmkit.baselines.networks.snn import SNN
from tabmkit.baselines.networks.t2g_former import Graph, GraphAttention


def tokens_read(function, n_tokens, d):
    """(outputs, inputs): whether an output token depends on an input token."""
    x = torch.randn(1, n_tokens, d, dtype=torch.float64)
    jacobian = torch.autograd.functional.jacobian(lambda x: function(x).square().sum(2)[0], x)
    return jacobian[:, 0].any(2)


@pytest.mark.parametrize(
    ("name", "kind", "is_lite"),
    [
        ("mlp-ple", nn.PiecewiseLinearEmbedding, False),
        ("mlp-plr", nn.PeriodicEmbedding, False),
        ("mlp-plr-lite", nn.PeriodicEmbedding, True),
        ("tabr-plr", nn.PeriodicEmbedding, True),
        ("modernnca-plr", nn.PeriodicEmbedding, True),
        ("mlp", type(None), False),
    ],
)
def test_names_choose_the_embedding(name, kind, is_lite, small, table):
    model = small(name, "regression", max_epochs=1).fit(*table)
    embedding = model._predict.module.input.embedding
    assert (type(embedding), getattr(embedding, "lite", False)) == (kind, is_lite)


def test_an_unseen_level_reads_as_zeros(build):
    _, rows = build(SNN, "snn")
    features, codes = Features(rows, [2, 4], 0), torch.tensor([[1, -1]], dtype=torch.int32)
    numeric = torch.ones(1, 3)
    assert Flat(features)(numeric, codes).tolist() == [[1, 1, 1, 0, 1, 0, 0, 0, 0]]
    tokens = Tokens(features, 4, cls=False, bias=False)(numeric, codes)
    assert tokens[0].any(1).tolist() == [True, True, True, True, False]


def test_snn_keeps_its_activations_normalised_at_depth(build):
    module, _ = build(SNN, "snn", n_blocks=16, d_block=128, dropout=0.05)
    hidden = module.blocks(3 * torch.randn(200, 9, dtype=torch.float64))
    assert (hidden.mean().item(), hidden.std().item()) == pytest.approx((0, 1), abs=0.15)


@pytest.mark.parametrize("n_layers", [1, 3])
def test_each_cross_layer_raises_the_degree_by_one(n_layers, build):
    module, _ = build(DCNv2, "dcnv2", n_cross_layers=n_layers)
    line = torch.arange(8.0, dtype=torch.float64)[:, None] * torch.randn(16)
    crossed = module.cross(line)
    assert crossed.diff(n_layers + 1, dim=0).abs().max() > 0.01
    assert crossed.diff(n_layers + 2, dim=0).abs().max() < 1e-8


def test_an_autoint_layer_is_attention_beside_a_learned_skip(build):
    layer = build(AutoInt, "autoint")[0].blocks[0]
    x, attention = torch.randn(2, 5, 8, dtype=torch.float64), layer.attention
    q, k, v = (own(x).chunk(2, -1) for own in (attention.query, attention.key, attention.value))
    heads = [(q[h] @ k[h].mT / 2).softmax(-1) @ v[h] for h in range(2)]
    expected = functional.layer_norm(layer.skip(x) + torch.cat(heads, -1), [8]).relu()
    assert_close(layer(x), expected)


def test_the_mixer_joins_features_only_by_its_token_mlp():
    block = Mixing(4, 8, 2.0, 0.0).double()
    assert tokens_read(block, 4, 8).all()
    block.across_tokens[0].weight.data.zero_()
    assert torch.equal(tokens_read(block, 4, 8), torch.eye(4, dtype=torch.bool))


def test_ft_transformer_decays_only_its_matrices(build):
    module, _ = build(FTTransformer, "ft-transformer", n_blocks=2)
    flat = FlatParameters(module, None, muon=False)
    matrices = [own.weight for own in module.modules() if isinstance(own, torch.nn.Linear)]
    assert len(flat.values[flat.decayed]) == sum(matrix.numel() for matrix in matrices)


def test_t2g_attends_along_the_edges_of_its_graph():
    torch.manual_seed(0)
    attention = GraphAttention(8, 1, 0.0, n_nodes=8, rate_ratio=50).double()
    [edges] = attention.graph().bool()
    assert not edges.diagonal().any()
    assert not edges[:, 0].any()
    assert edges.any(1).all()
    # A node is also its own query.
    assert torch.equal(tokens_read(attention, 8, 8), edges | torch.eye(8, dtype=torch.bool))


def test_t2g_learns_its_hard_graph_at_a_rate_of_its_own():
    graph = Graph(5, 2, rate_ratio=50)
    flat = FlatParameters(graph, None, muon=False)
    optimizer = Optimizer(flat, TrainingSettings(learning_rate=1e-4), torch.float32)
    before = 50 * graph.columns.detach()
    edges = graph()
    (edges * torch.randn(2, 5, 5)).sum().backward()
    optimizer.step()
    assert set(edges.flatten().tolist()) == {0, 1}
    # Adam's first step moves every value by the learning rate.
    assert (50 * graph.columns - before).abs().max().item() == pytest.approx(5e-3, rel=1e-3)


def test_excelformer_ranks_features_and_hides_the_less_informative(build):
    module, rows = build(ExcelFormer, "excelformer", n_blocks=2)
    assert_close(module.input(rows.numeric, rows.categorical)[:, 0], rows.target[:, 0] / 2)
    assert torch.equal(tokens_read(module.blocks, 4, 8), torch.ones(4, 4).tril().bool())


def test_excelformer_ranks_a_category_by_its_target_statistics(small, table):
    X, _ = table
    y = X["plan"].map({"basic": 5.0, "plus": 0.0, "pro": 9.0}).fillna(2)
    model = small("excelformer", "regression", max_epochs=1).fit(X[["size", "plan"]], y)
    assert model._predict.module.input.order[-1] == 0


def test_trompts_expansion_is_the_papers_formula_in_chunks(monkeypatch):
    monkeypatch.setattr(trompt, "CHUNK_VALUES", 2 * 4 * 3 * 6)
    expansion = trompt.Expansion(4).double()
    for parameter in expansion.parameters():
        parameter.data.normal_()
    x = torch.randn(5, 3, 6, dtype=torch.float64, requires_grad=True)
    importances = torch.randn(5, 4, 3, dtype=torch.float64).softmax(2)
    widened = (expansion.weight * x[:, None] + expansion.bias).relu()
    versions = x[:, None] + functional.group_norm(
        widened, 2, expansion.gain[:, 0], expansion.shift[:, 0]
    )
    found, expected = expansion(x, importances), (importances[..., None] * versions).sum(2)
    assert_close(found, expected)
    inputs = [x, *expansion.parameters()]
    assert_close(*(torch.autograd.grad(y.square().sum(), inputs) for y in (found, expected)))


def test_trompt_trains_every_cell_and_predicts_their_mean(build):
    module, rows = build(trompt.Trompt, "trompt", n_classes=2, n_blocks=3)
    inputs = rows.numeric, rows.categorical
    outputs = module(*inputs)
    assert outputs.shape == (40, 3, 2)
    assert_close(module.eval()(*inputs)[:, 0], outputs.mean(1))
    importances = module.cells[1].importances(module.cells[0](*inputs, module.start))
    assert not torch.allclose(importances[0], importances[1])
