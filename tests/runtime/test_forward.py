import numpy as np
import pytest
from numpy.testing import assert_allclose
from tabmkit.runtime.forward import Kernel

from tabmkit.features.encoder import Inputs
from tabmkit.runtime import forward


@pytest.mark.parametrize("m, cardinalities", [(3, [2, 40, 1]), (2, []), (0, [3]), (0, [])])
@pytest.mark.parametrize("dtype, tolerance", [(np.float32, 5e-5), (np.float64, 1e-12)])
def test_kernel_matches_plain_formulas_across_tiles(
    variant, embedding, m, cardinalities, dtype, tolerance, draw_network, plain_forward, monkeypatch
):
    monkeypatch.setattr(forward, "TILE_VALUES", 100)
    monkeypatch.setattr(forward, "MIN_PRODUCT_ROWS", 12)
    rng = np.random.default_rng(0)
    network = draw_network(rng, m, sum(cardinalities), 2, variant, embedding)
    inputs = Inputs(
        rng.normal(size=(29, m)).astype(np.float32),
        rng.integers(-1, np.array(cardinalities, int), (29, len(cardinalities))),
    )

    outputs = Kernel(network, cardinalities, dtype)(inputs)

    assert outputs.dtype == dtype
    assert_allclose(outputs, plain_forward(network, cardinalities, inputs), atol=tolerance)


def test_a_value_on_an_edge_belongs_to_the_bin_above(draw_network, plain_forward):
    network = draw_network(np.random.default_rng(0), 2, 0, 1)
    arrays = network.embedding.arrays
    arrays["intercept"] += np.arange(5)[:, None]
    inputs = Inputs(arrays["edges"][:, :2].T, np.empty((2, 0), np.int32))

    assert_allclose(Kernel(network, [])(inputs), plain_forward(network, [], inputs), atol=5e-5)
