import pytest
import torch
from torch.testing import assert_close

from tabmkit import nn


def test_each_member_of_a_batch_ensemble_is_a_linear_map():
    layer = nn.BatchEnsembleLinear(4, 3, k=5, r_init="normal", s_init="signs")
    x = torch.randn(6, 5, 4)
    for i in range(5):
        weight = layer.r[i, :, None] * layer.weight * layer.s[i]
        assert_close(layer(x)[:, i], x[:, i] @ weight + layer.bias[i])


def test_the_first_adapter_is_drawn_per_feature():
    embedding = nn.LinearReLUEmbedding(2, 3)
    r = nn.TabM(n_numeric=2, cardinalities=[4], embedding=embedding, d_out=1).blocks[0].r
    assert [len(part.unique()) for part in r[0].split([3, 3, 4])] == [1, 1, 1]
    assert len(r[0].unique()) == 3


def test_naive_starts_every_adapter_at_random_signs():
    model = nn.TabM(n_numeric=9, embedding=nn.LinearReLUEmbedding(9), d_out=1, variant="naive")
    for block in model.blocks:
        assert block.r.unique().tolist() == block.s.unique().tolist() == [-1, 1]


def test_code_minus_one_sets_no_column():
    model = nn.TabM(cardinalities=[3], d_out=1, k=2, d_block=8).eval()
    before = model(categorical=torch.tensor([[-1], [0]]))
    model.blocks[0].weight.data.mul_(3)
    after = model(categorical=torch.tensor([[-1], [0]]))
    assert torch.equal(before[0], after[0]) and not torch.equal(before[1], after[1])


def test_value_aware_edges_keep_rare_values():
    x = torch.cat([torch.zeros(990), torch.arange(1.0, 11)])[:, None]
    assert nn.quantile_edges(x, 16)[0].tolist() == [0, 10]
    assert nn.quantile_edges(x, 16, value_aware=True)[0].tolist() == list(range(11))
    assert nn.quantile_edges(x, 4, value_aware=True)[0].tolist() == [0, 5, 10]


def test_a_constant_column_still_gets_a_bin():
    embedding = nn.PiecewiseLinearEmbedding(nn.quantile_edges(torch.full((5, 1), 1e9)))
    assert embedding(torch.tensor([[1e9]])).isfinite().all()


@pytest.mark.parametrize(
    "build, message",
    [
        (lambda: nn.TabM(n_numeric=1, d_out=1, variant="maxi"), "maxi"),
        (lambda: nn.TabM(n_numeric=1, d_out=1, k=0), "at least 1"),
        (lambda: nn.TabM(n_numeric=1, d_out=1, embedding=nn.CosineEmbedding(2)), "2 features"),
        (lambda: nn.TabM(n_numeric=2, d_out=1)(torch.zeros(1, 3)), "takes 2 numeric"),
        (lambda: nn.PiecewiseLinearEmbedding([torch.tensor([1.0, 1.0])]), "strictly increasing"),
        (lambda: nn.MemberScale(3, k=2, feature_widths=[1, 1]), "add up to 2"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()
