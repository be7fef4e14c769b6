"""The matrix product on small whole numbers, which every precision multiplies exactly."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tabmkit.backends.native.core import core

TRANSPOSE, ACCUMULATE, SPARSE, UPPER_ONLY = 1, 2, 4, 8


def padded(matrix, filler):
    return np.pad(matrix, [(0, 0), (0, -matrix.shape[1] % 16)], constant_values=filler)


@pytest.mark.parametrize("seed", range(3))
def test_ragged_products_are_exact(seed, isa):
    rng = np.random.default_rng(seed)
    for flags in range(UPPER_ONLY):
        n_rows, depth = rng.choice([1, 2, 5, 7, 8, 14, 33, 64, 65, 131, 259, 0], 2)
        n_rows, n_columns = max(n_rows, 1), 16 * rng.integers(1, 11)
        left, right, out = (
            rng.integers(-9, 10, shape).astype(np.float32)
            for shape in ((n_rows, depth), (depth, n_columns), (n_rows, n_columns))
        )
        left *= rng.random(left.shape) < rng.choice([0.1, 0.5, 1])
        expected = left @ right + (out if flags & ACCUMULATE else 0)
        # Nothing beyond the operand's columns may reach the result.
        stored = padded(np.ascontiguousarray(left.T) if flags & TRANSPOSE else left, np.nan)
        core.multiply(isa, stored, right, out, flags)
        assert_array_equal(out, expected)


@pytest.mark.parametrize("side", [16, 80, 272])
def test_a_symmetric_product_has_its_upper_half(side, isa):
    x = np.random.default_rng(0).integers(-9, 10, (37, side)).astype(np.float32)
    out = np.full((side, side), np.nan, np.float32)
    core.multiply(isa, x, x, out, TRANSPOSE | UPPER_ONLY)
    assert_array_equal(np.triu(out), np.triu(x.T @ x))
