"""The Accuracy contract, against exact rational arithmetic, on the engine in use."""

import jax
import numpy as np
import pytest
from hypothesis import given

import exact
from designs import KINDS, Recipe, build, recipes
from linreg_fn import Status, fit, normal_equation, simple_regression
from properties.contracts import (
    CONTRACT,
    INDEPENDENT,
    LARGE,
    NATIVE,
    SMALL,
    WIDE,
    allowed,
    check_fit,
    fit_jit,
    full_accuracy_up_to,
    slow,
    terms,
)

normal_equation_jit, simple_regression_jit = jax.jit(normal_equation), jax.jit(simple_regression)


def could_be_deficient(kappa, dtype):
    """What the others leave of a unit column is at least the smallest singular value, ≥ 1/κ."""
    return 1 / kappa <= INDEPENDENT * np.finfo(dtype).eps


@pytest.mark.parametrize("shape", [SMALL, slow(LARGE), WIDE])
@given(recipe=recipes)
def test_fit_is_within_the_contract_and_within_its_own_bound(shape, dtype, recipe):
    check_fit(*build(recipe, *shape, dtype))


@pytest.mark.slow
def test_a_wide_fit_keeps_the_contract_when_its_ridge_is_almost_lost(dtype):
    rng = np.random.default_rng(0)
    for seed in range(100):
        recipe = Recipe(seed, KINDS[seed % len(KINDS)], 0, 0, 0.05, 1.0, "uniform", "none")
        x, y, weights, _ = build(recipe, *WIDE, dtype)
        roots = np.sqrt(weights @ x**2) * np.finfo(dtype).eps * 10 ** rng.uniform(-1, 4, WIDE[1])
        check_fit(x, y, weights, (roots**2).astype(dtype))


@pytest.mark.slow
def test_a_noiseless_fit_keeps_the_contract_next_to_the_rank_tolerance():
    for seed, collinearity in enumerate(np.linspace(1.05, 1.35, 500)):
        recipe = Recipe(seed, KINDS[seed % len(KINDS)], collinearity, 0, 0, 0.0, "even", "none")
        check_fit(*build(recipe, *SMALL, np.float64))


@pytest.mark.parametrize("shape", [SMALL, slow(LARGE)])
@given(recipe=recipes)
def test_normal_equation_is_within_the_contract(shape, dtype, recipe):
    x, y, _, _ = build(recipe._replace(weights="even"), *shape, dtype)
    x = np.column_stack([np.ones(len(x), dtype), x])
    error, kappa, misfit = exact.measure(normal_equation_jit(x, y), x, y)
    assert error <= allowed(kappa, misfit, dtype) or could_be_deficient(kappa, dtype)


@pytest.mark.slow
@given(recipe=recipes)
def test_simple_regression_is_within_the_contract(dtype, recipe):
    x, y, _, _ = build(recipe._replace(weights="even", collinearity=0), SMALL[0], 1, dtype)
    line = np.asarray(simple_regression_jit(x[:, 0], y))[::-1]
    error, kappa, misfit = exact.measure(line, x, y, intercept=True)
    assert error <= allowed(kappa, misfit, dtype) or could_be_deficient(kappa, dtype)


def test_a_term_that_adds_little_to_a_small_fit_has_all_its_digits(dtype):
    rng, eps, (n, p) = np.random.default_rng(0), np.finfo(dtype).eps, SMALL
    x = (rng.normal(size=SMALL) + 10).astype(dtype)
    y = (x @ np.geomspace(1, 10 * eps, p)).astype(dtype)
    model = fit_jit(x, y, np.ones(n, dtype), np.zeros(p, dtype))
    expected = np.array(exact.solve(x, y, intercept=True), float)
    np.testing.assert_allclose(terms(model), expected, rtol=CONTRACT * eps)


def test_a_quadratic_trend_over_years_in_float32():
    year = np.arange(2000, 2021, dtype=np.float32)
    x, y = np.column_stack([year, year**2]), (year - 2010) ** 2
    model = fit_jit(x, y)
    if NATIVE:
        assert model.status == Status.OK
        np.testing.assert_allclose(terms(model), [4040100, -4020, 1], rtol=1e-4)
    else:  # The others leave under 200 eps of the year, which this engine may call dependent.
        assert model.status == Status.RANK_DEFICIENT or abs(model.coef[1] - 1) < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("collinear", [False, True])
def test_many_columns_keep_the_contract(dtype, collinear):
    """Each row comes twice, with residuals +r and −r. All is in integers, so w is exact."""
    rng, (n, p), eps = np.random.default_rng(0), (600, 140), np.finfo(dtype).eps
    size = int(full_accuracy_up_to(dtype) / p) if collinear else 0
    half = rng.integers(-9, 10, (n, p)) + size * rng.integers(-9, 10, (n, 1))
    x, w, noise = np.tile(half, (2, 1)), rng.integers(-3, 4, p), rng.integers(-999, 1000, n)
    y = x @ w + 7 + np.r_[noise, -noise]
    model = fit(x.astype(dtype), y.astype(dtype))
    norms = np.linalg.norm(np.column_stack([np.ones(2 * n), x]), axis=0)
    scale = max(np.max(norms * np.abs(np.r_[7, w])), np.linalg.norm(y))
    error = np.max(norms * np.abs(terms(model) - np.r_[7, w])) / scale
    assert error <= model.error_bound <= CONTRACT * eps
    assert model.rss == pytest.approx(2 * noise @ noise, rel=float(eps) ** 0.5)


def test_a_residual_far_larger_than_the_fit_costs_no_digits_at_the_largest_kappa(dtype):
    """Each row comes twice, with residuals +r and −r, so the fit is exactly that of y alone."""
    rng = np.random.default_rng(0)
    n, p = SMALL
    for _ in range(10):
        half = rng.normal(size=(n // 2, p))
        half[:, 1] = half[:, 0] + half[:, 1] * 5 / full_accuracy_up_to(dtype)
        x = np.tile(half, (2, 1)).astype(dtype)
        noise = rng.normal(size=n // 2).astype(dtype)
        y = np.r_[noise, -noise]
        model = fit_jit(x, y, np.ones(n, dtype), np.zeros(p, dtype))
        sizes = np.abs(terms(model)) * np.r_[n**0.5, np.linalg.norm(x, axis=0)]
        assert sizes.max() <= CONTRACT * np.finfo(dtype).eps * np.linalg.norm(y)


@pytest.mark.slow
@pytest.mark.parametrize("p", [1, 140])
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
@pytest.mark.parametrize("n", [256, 2048])
def test_one_pass_over_a_batch_of_two_valued_designs_keeps_its_bound(n, dtype):
    """As above, with few runs to average over."""
    parity = np.bitwise_count(np.arange(n)[:, None] & np.array([[3, 77, 200]])) % 2
    sizes = np.random.default_rng(n).uniform(1, 2, (500, 1, 3)).astype(dtype)
    x = np.where(parity, sizes, -sizes)
    model = jax.jit(jax.vmap(fit))(x, x[..., 0] * dtype.type(2))
    gaps = np.c_[model.intercept, (np.asarray(model.coef) - [[2, 0, 0]]) * sizes[:, 0]]
    assert np.all(np.abs(gaps).max(axis=1) / (2 * sizes[:, 0, 0]) <= model.error_bound)
    assert np.max(model.error_bound) <= CONTRACT * np.finfo(dtype).eps
