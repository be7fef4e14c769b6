"""With the weights copied over, outputs and gradients equal those of the `tabm` package."""

import pytest
import rtdl_num_embeddings as rtdl
import tabm
import torch
from torch.testing import assert_close

from tabmkit import nn

K, CARDINALITIES = 4, [3, 2]
ARCHITECTURES = {"tabm": "tabm", "naive": "tabm", "mini": "tabm-mini", "packed": "tabm-packed"}
EDGES = [torch.tensor(own) for own in ([-1, -0.5, 0.25, 0.5, 1], [0.0, 1], [-0.5, 0, 0.25])]
PERIODIC = {"n_frequencies": 3}
EMBEDDINGS = {
    "none": lambda: (None, None),
    "piecewise": lambda: (
        nn.PiecewiseLinearEmbedding(EDGES, 5),
        rtdl.PiecewiseLinearEmbeddings(EDGES, 5, activation=False, version="B"),
    ),
    "periodic": lambda: (
        nn.PeriodicEmbedding(3, 5, **PERIODIC),
        rtdl.PeriodicEmbeddings(3, 5, lite=False, **PERIODIC),
    ),
    "periodic-lite": lambda: (
        nn.PeriodicEmbedding(3, 5, lite=True, **PERIODIC),
        rtdl.PeriodicEmbeddings(3, 5, lite=True, **PERIODIC),
    ),
    "linear-relu": lambda: (nn.LinearReLUEmbedding(3, 5), rtdl.LinearReLUEmbeddings(3, 5)),
}
pytestmark = pytest.mark.filterwarnings("ignore:.*just two bin edges")


def make_pair(variant, embedding, k=K, d_block=7):
    torch.manual_seed(0)
    ours, theirs = EMBEDDINGS[embedding]()
    size = {"d_out": 2, "k": k, "n_blocks": 2, "d_block": d_block, "dropout": 0.0}
    return (
        nn.TabM(n_numeric=3, cardinalities=CARDINALITIES, embedding=ours, variant=variant, **size),
        tabm.TabM.make(
            n_num_features=3,
            cat_cardinalities=CARDINALITIES,
            num_embeddings=theirs,
            arch_type=ARCHITECTURES[variant],
            **size,
        ),
    )


def in_our_layout(theirs, variant, embedding):
    """The official package's tensors under our names."""
    ours = {}
    for name, value in theirs.items():
        for old, new in [
            ("backbone.affine.weight", "adapter.r"),
            ("backbone.blocks.0.0", "blocks.0"),
            ("backbone.blocks.1.0", "blocks.1"),
            ("output", "head"),
            ("num_module", "embedding"),
            ("periodic.weight", "frequency"),
            ("linear.weight", "steps" if embedding == "piecewise" else "weight"),
            ("linear0.", ""),
            ("linear.", ""),
        ]:
            name = name.replace(old, new)
        is_shared_weight = name.startswith("blocks") and name.endswith("weight") and value.ndim == 2
        if is_shared_weight or (name == "embedding.weight" and embedding == "periodic-lite"):
            value = value.T
        if name == "embedding.steps":
            # There a feature's last bin takes the last slot; here it follows the others.
            value = value.clone()
            for feature, edges in enumerate(EDGES):
                slots = [len(edges) - 2, value.shape[1] - 1]
                value[feature, slots] = value[feature, slots[::-1]]
        ours[name] = value
    return ours


@pytest.mark.parametrize("batch_shape", [(9,), (9, K)], ids=["shared", "per-member"])
@pytest.mark.parametrize("embedding", EMBEDDINGS)
@pytest.mark.parametrize("variant", ARCHITECTURES)
def test_outputs_and_gradients(variant, embedding, batch_shape):
    ours, theirs = make_pair(variant, embedding)
    with torch.no_grad():
        for parameter in theirs.parameters():
            parameter.add_(0.3 * torch.randn_like(parameter))
        weights = in_our_layout(dict(theirs.named_parameters()), variant, embedding)
        for name, parameter in ours.named_parameters():
            parameter.copy_(weights[name])
    numeric = 1.5 * torch.randn(*batch_shape, 3)
    categorical = torch.stack([torch.randint(n, batch_shape) for n in CARDINALITIES], -1)

    outputs = [model(numeric, categorical) for model in (ours, theirs)]
    upstream = torch.randn_like(outputs[0])
    for output in outputs:
        output.backward(upstream)

    gradients = [{name: p.grad for name, p in m.named_parameters()} for m in (ours, theirs)]
    assert_close(outputs[0], outputs[1], rtol=1e-4, atol=1e-5)
    expected = in_our_layout(gradients[1], variant, embedding)
    assert_close(gradients[0], expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("embedding", ["none", "piecewise"])
@pytest.mark.parametrize("variant", ["tabm", "mini", "packed"])
def test_start_values_have_the_same_spread(variant, embedding):
    ours, theirs = make_pair(variant, embedding, k=256, d_block=64)
    expected = in_our_layout(dict(theirs.named_parameters()), variant, embedding)
    for name, parameter in ours.named_parameters():
        tolerance = 3 / parameter.unique().numel() ** 0.5 if parameter.unique().numel() > 2 else 0
        assert_close(parameter.abs().mean(), expected[name].abs().mean(), rtol=tolerance, atol=0)
        assert parameter.unique().numel() == pytest.approx(expected[name].unique().numel(), 0.1)


def test_quantile_edges():
    torch.manual_seed(0)
    x = torch.randn(200, 3)
    x[:, 0] = x[:, 0].round()
    assert_close(nn.quantile_edges(x, 8), rtdl.compute_bins(x, 8))
