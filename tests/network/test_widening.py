from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tabmkit.network.embeddings import EMBEDDINGS
from tabmkit.network.forward import Forward
from tabmkit.network.spec import VARIANTS, NetworkSettings
from tabmkit.network.widening import widened


@pytest.mark.parametrize("embedding", EMBEDDINGS)
@pytest.mark.parametrize("variant", VARIANTS)
def test_a_wider_network_computes_what_the_old_one_does(variant, embedding):
    rng = np.random.default_rng(0)
    settings = NetworkSettings(variant=variant, embedding=embedding, k=3, d_block=8, n_bins=5)
    numeric = rng.normal(size=(50, 2)).astype(np.float32)
    codes = rng.integers(-1, 2, (50, 2))
    old = settings.spec(settings.fit_embedding(numeric), [2, 3], 3).untrained(0)
    shaken = {name: a + rng.normal(0, 0.2, a.shape).astype("f4") for name, a in old.weights.items()}
    old = replace(old, weights=shaken)

    # An input between the two, wider ranges, a further level and a further output.
    wider = np.insert(numeric, 1, rng.normal(size=50), axis=1)
    fresh = settings.spec(settings.fit_embedding(3 * wider), [3, 3], 4)
    origins = {"numeric": [0, -1, 1], "one_hot": [0, 1, -1, 2, 3, 4], "output": [0, 1, -1, 2]}
    origins = {name: np.array(each) for name, each in (origins | {"alike": [1, 2]}).items()}
    new, is_new = widened(old, fresh, origins, 1)

    expected, found = Forward(old)(numeric, codes), Forward(new)(wider, codes)
    assert_allclose(found[..., [0, 1, 3]], expected, atol=1e-5)
    assert_allclose(found[..., 2], expected[..., 1:].mean(-1), atol=1e-5)
    n_old = sum(np.count_nonzero(~mask) for mask in is_new.values())
    assert n_old == old.spec.n_parameters
