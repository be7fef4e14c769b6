import numpy as np
import pytest
from numpy.testing import assert_allclose

from tabmkit.features.encoder import Inputs
from tabmkit.network import forward


@pytest.mark.parametrize("m, cardinalities", [(3, [2, 40, 1]), (2, []), (0, [3]), (0, [])])
@pytest.mark.parametrize("dtype, tolerance", [(np.float32, 5e-5), (np.float64, 1e-12)])
def test_the_forward_pass_matches_plain_formulas_across_tiles(
    variant, embedding, m, cardinalities, dtype, tolerance, draw_network, plain_forward, monkeypatch
):
    monkeypatch.setattr(forward, "TILE_VALUES", 1000)
    rng = np.random.default_rng(0)
    network = draw_network(rng, m, cardinalities, 2, variant, embedding)
    inputs = Inputs(
        rng.normal(size=(29, m)).astype(np.float32),
        rng.integers(-1, np.array(cardinalities, int), (29, len(cardinalities))),
    )

    outputs = forward.Forward(network, dtype)(*inputs)

    assert outputs.dtype == dtype
    assert_allclose(outputs, plain_forward(network, cardinalities, inputs), atol=tolerance)
