"""Every row is read exactly once, however the host holds the matrix."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from linreg_fn import fit
from linreg_fn._solver.old.rows import fold, from_host, take


def placed(values, offset):
    """A copy of `values` that starts `offset` entries past a 64-byte boundary."""
    buffer = np.empty(values.size + 32, values.dtype)
    start = -buffer.ctypes.data % 64 // values.itemsize + offset
    view = buffer[start : start + values.size].reshape(values.shape)
    view[:] = values
    return view


@jax.jit
def weighted_sums(rows):
    def visit(total, _, block):
        weights = 1 if block.weights is None else block.weights[:, None]
        return total + jnp.sum(block.x * block.y * weights, 0)

    total = fold(rows, 4096, visit, jnp.zeros(rows.x.shape[1]), reads=())
    return total, take(rows, jnp.array([0, 1, 2, 3, len(rows.y) - 1])).x


@pytest.mark.parametrize("p", [1, 3, 40])
def test_blocks_of_a_host_matrix_cover_it_at_any_alignment(p):
    rng = np.random.default_rng(p)
    n = 2**20 // p + 7
    x, y = rng.integers(-99, 99, (n, p)).astype(float), rng.integers(1, 9, (n, 1)).astype(float)
    for offset in range(8):
        total, picked = weighted_sums(from_host(placed(x, offset), y, None))
        np.testing.assert_array_equal(total, (x * y).sum(0))
        np.testing.assert_array_equal(picked, x[[0, 1, 2, 3, -1]])


@pytest.mark.slow
@pytest.mark.parametrize("layout", [lambda x: placed(x, 2), np.asfortranarray, jnp.asarray])
def test_a_large_fit_ignores_the_layout(layout):
    x = np.random.default_rng(0).integers(-99, 99, (2**18 + 3, 4)).astype(float)
    model = fit(layout(x), x @ [1, 2, 3, 4] + 5)
    np.testing.assert_array_equal(np.r_[model.intercept, model.coef], [5, 1, 2, 3, 4])


@pytest.mark.slow
def test_a_compiled_fit_needs_little_scratch_memory():
    x = jax.ShapeDtypeStruct((2**20 + 7, 50), np.float64)
    y = jax.ShapeDtypeStruct(x.shape[:1], np.float64)
    program = jax.jit(lambda x, y, w: fit(x, y, weights=w)).lower(x, y, y).compile()
    assert program.memory_analysis().temp_size_in_bytes <= 0.1 * 8 * x.size
