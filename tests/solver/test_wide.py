"""Fits with more features than rows, whose solutions are known exactly."""

import numpy as np
import pytest

import exact
from linreg_fn import engine, fit, predict
from properties.contracts import fit_jit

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


def ridge_solution(x, y, ridge):
    """Λ⁻¹Xᵀ(XΛ⁻¹Xᵀ + I)⁻¹y, which for these rows is well conditioned at any ridge."""
    x, shares = x.astype(float), ridge.max() / ridge.astype(float)
    return shares * (x.T @ np.linalg.solve(x * shares @ x.T + ridge.max() * np.eye(len(x)), y))


@pytest.mark.parametrize(("rows", "p"), [(25, 256), (80, 64)])
@pytest.mark.parametrize("per_feature", [False, True][engine() == "portable" :])
def test_a_ridge_of_any_size_counts_in_the_solution(rows, p, per_feature, dtype):
    """Around eps², some columns lose their ridge in their rounding and others keep it."""
    random = np.random.default_rng(0)
    x, y = (170 * random.normal(size=(25, p))).astype(dtype), random.normal(size=25).astype(dtype)
    shares = 10 ** (per_feature * random.uniform(-1, 1, p))
    padded = [np.pad(a, [(0, rows - 25)] + [(0, 0)] * (a.ndim - 1)) for a in (x, y, 0 * y + 1)]
    eps = float(np.finfo(dtype).eps)
    for size in [1e-6, *(850 * eps * np.geomspace(1e-6, 1e9, 16)) ** 2]:
        ridge = (size * shares).astype(dtype)
        model = fit_jit(*padded, ridge, intercept=False)
        expected = ridge_solution(x, y, ridge)
        assert np.abs(model.coef - expected).max() <= 1000 * eps * np.abs(expected).max(), size
        assert model.rank == 25 or size > (850 * eps / 10) ** 2


@pytest.mark.parametrize("p", [256, 257, 600] * (engine() != "portable"))
def test_the_verdict_on_the_rank_does_not_depend_on_the_width(p):
    """Two copies of a column differ by their rows of the ridge alone: √2·√ridge."""
    x = np.random.default_rng(0).normal(size=(5, p))
    x[:, :2] = 1e20 * x[:, :1] / np.linalg.norm(x[:, 0])
    for share, rank in (0.5, p - 1), (15, p):
        ridge = (share * 1e20 * np.finfo(float).eps) ** 2
        model = fit(x, x[:, 2], ridge=ridge, intercept=False)
        assert model.rank == rank
        assert list(model.estimable[:3]) == [rank == p, rank == p, True]
        np.testing.assert_allclose(model.coef[0], model.coef[1], rtol=1e-12)


@pytest.mark.parametrize("copies", [1, 2])
def test_large_columns_that_depend_on_each_other_beside_small_ones(copies):
    x = [[2e21, 0, 1e24, 100], [2.001e21, 0, 1.000001e24, 101], [2e21, 1, 1e24, 101]] * copies
    y = [5.0, 1, 7] * copies
    model = fit_jit(np.array(x), np.array(y))
    np.testing.assert_allclose(predict(model, x), y, rtol=1e-8)
    np.testing.assert_allclose(model.coef[1::2], [1, 1], rtol=1e-8)


@pytest.mark.parametrize(("n", "p"), [(40, 3), (3, 6)])
@pytest.mark.parametrize("deficient", [False, True])
def test_many_outputs_are_each_fitted_as_alone(n, p, deficient):
    """A matrix of all their products would take 40 GB."""
    random = np.random.default_rng(0)
    x, y = random.normal(size=(n, p)), random.normal(size=(n, 50_000))
    x[:, 0] = x[:, int(deficient)]
    model = fit_jit(x, y)
    for at in 0, 1, 7, 49_999:
        expected = np.array(exact.solve(x, y[:, at], intercept=True), float)
        np.testing.assert_allclose(model.coef[:, at], expected[1:], atol=1e-13)
        residual = y[:, at] - x @ expected[1:] - expected[0]
        np.testing.assert_allclose(model.rss[at], residual @ residual, atol=1e-11)


def test_a_row_too_light_to_count_adds_no_rank(dtype):
    x = np.random.default_rng(0).normal(size=(6, 20)).astype(dtype)
    weights = np.array([1, 1, 1, 1, 1, np.finfo(dtype).eps ** 2 / 1e4], dtype)
    assert fit(x, x[:, 0] ** 2, weights=weights).rank == 5
