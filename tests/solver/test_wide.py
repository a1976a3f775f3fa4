"""Fits with more features than rows, whose solutions are known exactly."""

import numpy as np
import pytest

from linreg_fn import engine, fit

# The last has several blocks of columns. The portable engine compiles each shape, so it takes one.
SHAPES = [(40, 3001)] if engine() == "portable" else [(2, 3), (9, 25), (40, 3001)]


@pytest.mark.parametrize(("n", "p"), SHAPES)
@pytest.mark.parametrize("ridge", [0, 4])
@pytest.mark.parametrize("repeated", [False, True])
def test_wide_problems(n, p, ridge, repeated, dtype):
    """With Σα = 0, coef = Xᵀα leaves the residual ridge·α, and is the shortest that does."""
    random = np.random.default_rng(n)
    x, alpha = random.integers(-3, 4, (n, p)), random.integers(-3, 4, (n, 2))
    alpha[0] -= alpha.sum(axis=0)
    if repeated:
        x, alpha = np.vstack([x, x[:1]]), np.vstack([alpha, [0, 0]])
    coef = x.T @ alpha
    x, y = x.astype(dtype), (5 + x @ coef + ridge * alpha).astype(dtype)
    model = fit(x, y, ridge=ridge)
    assert model.rank == (1 + p if ridge else n)
    atol = 100 * np.finfo(dtype).eps * np.abs(coef).max()
    np.testing.assert_allclose(model.coef, coef, rtol=0, atol=atol)
