"""With the same weights, MLP, ResNet and FT-Transformer equal their authors' package."""

import pytest
import rtdl_revisiting_models as rtdl
import torch
from torch.nn import functional
from torch.testing import assert_close

from tabmkit.baselines.networks.ft_transformer import FTTransformer
from tabmkit.baselines.networks.mlp import MLP
from tabmkit.baselines.networks.resnet import ResNet


def shaken(module):
    """Zero biases and unit gains would hide a parameter in the wrong place."""
    for parameter in module.double().parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return module


def copy_in_order(theirs, ours):
    for source, copy in zip(theirs.parameters(), ours.parameters(), strict=True):
        assert source.shape == copy.shape
        copy.data = source.data


def assert_same_function(ours, theirs, rows):
    """In outputs and input gradients."""
    numeric = rows.numeric.clone().requires_grad_()
    found, expected = ours(numeric, rows.categorical)[:, 0], theirs(numeric)
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(x.square().sum(), numeric) for x in (found, expected)))


@pytest.mark.parametrize("name", ["mlp", "resnet"])
def test_flat_networks(name, build):
    sizes = {"d_in": 9, "d_out": 3, "n_blocks": 2, "d_block": 16}
    if name == "mlp":
        theirs = rtdl.MLP(**sizes, dropout=0.0)
    else:
        theirs = rtdl.ResNet(**sizes, d_hidden_multiplier=2.0, dropout1=0.0, dropout2=0.0)
    ours, rows = build(MLP if name == "mlp" else ResNet, name, n_classes=3, n_blocks=2)
    copy_in_order(shaken(theirs), ours)
    one_hot = [functional.one_hot(codes.long()) for codes in rows.categorical.T]
    for is_training in (True, False):
        theirs.train(is_training)
        ours.train(is_training)
        assert_same_function(ours, lambda x: theirs(torch.cat([x, *one_hot], 1)), rows)


@pytest.mark.parametrize(
    ("n_heads", "sharing"), [(1, None), (2, None), (2, "headwise"), (2, "key-value")]
)
def test_ft_transformer(n_heads, sharing, build):
    theirs = rtdl.FTTransformer(
        n_cont_features=3,
        cat_cardinalities=[2, 4],
        d_out=3,
        n_blocks=3,
        d_block=8,
        attention_n_heads=n_heads,
        attention_dropout=0.0,
        ffn_d_hidden_multiplier=4 / 3,
        ffn_dropout=0.0,
        residual_dropout=0.0,
        linformer_kv_compression_ratio=sharing and 0.5,
        linformer_kv_compression_sharing=sharing,
    )
    shaken(theirs)
    settings = {"kv_compression": 0.5, "kv_sharing": sharing} if sharing else {}
    ours, rows = build(FTTransformer, "ft-transformer", 3, n_blocks=3, n_heads=n_heads, **settings)
    numbers, categories = theirs.cont_embeddings, theirs.cat_embeddings
    ours.tokens.cls.data = theirs.cls_embedding.weight.data[None]
    ours.tokens.weight.data = numbers.weight.data
    ours.tokens.bias.data = torch.cat([numbers.bias, categories.bias])
    ours.tokens.categories.weight.data = torch.cat([e.weight for e in categories.embeddings])
    for source, block in zip(theirs.backbone.blocks, ours.blocks, strict=True):
        copy_in_order(source["attention"], block.attention)
        copy_in_order(source["ffn"], block.feed_forward)
        copy_in_order(source["ffn_normalization"], block.before_feed_forward)
        if "attention_normalization" in source:
            copy_in_order(source["attention_normalization"], block.before_attention)
    copy_in_order(theirs.backbone.output, ours.head)

    assert len({sum(p.numel() for p in model.parameters()) for model in (ours, theirs)}) == 1
    assert_same_function(ours, lambda x: theirs(x, rows.categorical.long()), rows)
