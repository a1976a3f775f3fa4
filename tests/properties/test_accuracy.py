"""The Accuracy contract, against exact rational arithmetic, always under `jit`."""

import jax
import numpy as np
import pytest
from hypothesis import given

import exact
from designs import KINDS, Recipe, build, recipes
from linreg_fn import Status, fit, normal_equation

CONTRACT = 100
FULL_ACCURACY_UP_TO = {np.dtype("float64"): 1e8, np.dtype("float32"): 1e3}
SMALL, LARGE, WIDE = (40, 4), (30_011, 4), (5, 9)

fit_jit = jax.jit(lambda x, y, weights, ridge: fit(x, y, weights=weights, ridge=ridge))
normal_equation_jit = jax.jit(normal_equation)


def terms(model):
    return np.r_[model.intercept, model.coef]


def allowed(kappa, misfit, dtype):
    growth = 1 if kappa <= FULL_ACCURACY_UP_TO[dtype] else kappa + kappa**2 * misfit
    return CONTRACT * np.finfo(dtype).eps * growth


def could_be_deficient(kappa, dtype):
    """What the others leave of a unit column is at least the smallest singular value, ≥ 1/κ."""
    return 1 / kappa <= 200 * np.finfo(dtype).eps


def check_fit(x, y, weights, ridge):
    model, dtype = jax.device_get(fit_jit(x, y, weights, ridge)), x.dtype
    error, kappa, misfit = exact.measure(terms(model), x, y, weights, ridge, intercept=True)
    if model.status == Status.RANK_DEFICIENT:
        assert could_be_deficient(kappa, dtype)
        return
    assert model.status == Status.OK
    assert error <= allowed(kappa, misfit, dtype)
    assert error <= model.error_bound
    if kappa <= FULL_ACCURACY_UP_TO[dtype]:
        assert model.error_bound <= 1000 * np.finfo(dtype).eps


@pytest.mark.parametrize("shape", [SMALL, LARGE, pytest.param(WIDE, marks=pytest.mark.slow)])
@given(recipe=recipes)
def test_fit_is_within_the_contract_and_within_its_own_bound(shape, dtype, recipe):
    if shape == WIDE and recipe.ridge == "none":
        recipe = recipe._replace(ridge="scalar")
    check_fit(*build(recipe, *shape, dtype))


@pytest.mark.slow
def test_a_wide_fit_keeps_the_contract_when_its_ridge_is_almost_lost(dtype):
    rng = np.random.default_rng(0)
    for seed in range(300):
        recipe = Recipe(seed, KINDS[seed % len(KINDS)], 0, 0, 0.05, 1.0, "uniform", "none")
        x, y, weights, _ = build(recipe, *WIDE, dtype)
        roots = np.sqrt(weights @ x**2) * np.finfo(dtype).eps * 10 ** rng.uniform(1, 4, WIDE[1])
        check_fit(x, y, weights, (roots**2).astype(dtype))


@pytest.mark.slow
def test_a_noiseless_fit_keeps_the_contract_next_to_the_rank_tolerance():
    for seed, collinearity in enumerate(np.linspace(1.05, 1.35, 1_500)):
        recipe = Recipe(seed, KINDS[seed % len(KINDS)], collinearity, 0, 0, 0.0, "even", "none")
        check_fit(*build(recipe, *SMALL, np.float64))


@pytest.mark.parametrize("shape", [SMALL, pytest.param(LARGE, marks=pytest.mark.slow)])
@given(recipe=recipes)
def test_normal_equation_is_within_the_contract(shape, dtype, recipe):
    x, y, _, _ = build(recipe._replace(weights="even"), *shape, dtype)
    x = np.column_stack([np.ones(len(x), dtype), x])
    error, kappa, misfit = exact.measure(normal_equation_jit(x, y), x, y)
    assert error <= allowed(kappa, misfit, dtype) or could_be_deficient(kappa, dtype)


def test_a_residual_far_larger_than_the_fit_costs_no_digits_at_the_largest_kappa(dtype):
    """Each row comes twice, with residuals +r and −r, so the fit is exactly that of y alone."""
    rng = np.random.default_rng(0)
    n, p = SMALL
    for _ in range(10):
        half = rng.normal(size=(n // 2, p))
        half[:, 1] = half[:, 0] + half[:, 1] * 5 / FULL_ACCURACY_UP_TO[dtype]
        x = np.tile(half, (2, 1)).astype(dtype)
        noise = rng.normal(size=n // 2).astype(dtype)
        y = np.r_[noise, -noise]
        model = fit_jit(x, y, np.ones(n, dtype), np.zeros(p, dtype))
        sizes = np.abs(terms(model)) * np.r_[n**0.5, np.linalg.norm(x, axis=0)]
        assert sizes.max() <= CONTRACT * np.finfo(dtype).eps * np.linalg.norm(y)


@pytest.mark.slow
@pytest.mark.parametrize("p", [1, 12, 140])
def test_one_pass_over_two_valued_columns_keeps_its_bound(p, dtype):
    """Equal terms round one way. The ±1 patterns are orthogonal, so y = x·w is exact and κ is 1."""
    rng = np.random.default_rng(p)
    n = 2**18 if p < 100 else 2**14
    patterns = rng.choice(np.arange(1, n), p, replace=False)
    parity = np.bitwise_count(np.arange(n)[:, None] & patterns[None]) % 2
    for _ in range(5):
        sizes = rng.uniform(1, 2, p).astype(dtype)
        x = np.where(parity, sizes, -sizes)
        model = fit(x, x[:, 0] * dtype.type(2))
        gaps = np.abs(terms(model) - 2 * np.eye(1 + p)[1]) * np.r_[1, sizes]
        assert gaps.max() / (2 * sizes[0]) <= model.error_bound <= CONTRACT * np.finfo(dtype).eps


@pytest.mark.slow
@pytest.mark.parametrize("n", [256, 512, 2048])
def test_one_pass_over_a_batch_of_two_valued_designs_keeps_its_bound(n, dtype):
    """As above, with few runs to average over. A large batch is not refined for its own sake."""
    parity = np.bitwise_count(np.arange(n)[:, None] & np.array([[3, 77, 200]])) % 2
    sizes = np.random.default_rng(n).uniform(1, 2, (2_000, 1, 3)).astype(dtype)
    x = np.where(parity, sizes, -sizes)
    model = jax.jit(jax.vmap(fit))(x, x[..., 0] * dtype.type(2))
    gaps = np.c_[model.intercept, (np.asarray(model.coef) - [[2, 0, 0]]) * sizes[:, 0]]
    assert np.all(np.abs(gaps).max(axis=1) / (2 * sizes[:, 0, 0]) <= model.error_bound)
    assert np.max(model.error_bound) <= CONTRACT * np.finfo(dtype).eps
