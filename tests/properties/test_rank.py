"""The Rank contract: below eps a column is dependent, and well above it independent."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import exact
from designs import KINDS, Recipe, build, columns, related_recipes
from linreg_fn import RankWarning, Status, fit
from properties.contracts import (
    INDEPENDENT,
    LARGE,
    NATIVE,
    SMALL,
    WIDE,
    check_fit,
    fit_jit,
    slow,
    terms,
)

seeds = st.integers(0, 2**32)


def plain_fit(x, y):
    n, p = x.shape
    return jax.device_get(fit_jit(x, y, np.ones(n, x.dtype), np.zeros(p, x.dtype)))


@pytest.mark.parametrize("shape", [SMALL, slow(LARGE)])
@given(
    seed=seeds,
    kind=st.sampled_from(KINDS),
    gap=st.sampled_from([0, 0.1, 0.5, 30, 60, 300, 600, 1e4]),
    offset=st.sampled_from([0, 3]),
)
def test_rank_depends_neither_on_units_nor_on_rows(shape, dtype, seed, kind, gap, offset):
    rng, eps = np.random.default_rng(seed), np.finfo(dtype).eps
    x = (columns(kind, *shape, rng) + offset).astype(dtype).astype(float)
    x[:, -1] = x[:, :2] @ rng.uniform(0.5, 2, 2)
    x[:, -1] += gap * eps * np.sqrt(np.mean(x[:, -1] ** 2)) * rng.normal(size=len(x))
    x = (x * 10 ** rng.uniform(-15, 15, shape[1])).astype(dtype)
    y = rng.normal(size=len(x)).astype(dtype)
    model, least = plain_fit(x, y), exact.truth(x, y, intercept=True).leftover
    if least < eps:
        assert model.status == Status.RANK_DEFICIENT
    elif least > INDEPENDENT * eps:
        assert (model.status, model.rank) == (Status.OK, shape[1] + 1)


@pytest.mark.parametrize("shape", [SMALL, slow(LARGE), WIDE])
@given(recipe=related_recipes)
def test_an_exact_dependence_is_found_and_leaves_the_other_terms_right(shape, dtype, recipe):
    check_fit(*build(recipe, *shape, dtype))


@pytest.mark.parametrize("shape", [SMALL, WIDE])
@given(seed=seeds, relation=st.sampled_from(["copy", "sum", "complement", "constant", "zero"]))
def test_a_deficient_fit_has_the_least_norm_in_the_callers_units(shape, dtype, seed, relation):
    rng = np.random.default_rng(seed)
    x = rng.integers(-20, 20, shape).astype(float)
    x[:, 3], involved, with_ones = {
        "copy": (x[:, 0], [0, 3], False),
        "sum": (x[:, 0] + 3 * x[:, 1], [0, 1, 3], False),
        "complement": (7 - x[:, 0], [0, 3], True),
        "constant": (5, [3], True),
        "zero": (0, [3], False),
    }[relation]
    units = 2.0 ** rng.integers(-3, 4, shape[1])
    if shape != WIDE:
        units[2] = 2.0 ** rng.integers(-60, 60)
    x, y = (x * units).astype(dtype), rng.normal(size=len(x)).astype(dtype)
    model = plain_fit(x, y)
    assert model.status == Status.RANK_DEFICIENT
    assert model.rank == exact.truth(x, y, intercept=True).rank
    assert exact.measure(terms(model), x, y, intercept=True)[0] <= 1000 * np.finfo(dtype).eps
    if shape != WIDE:
        estimable = np.r_[model.intercept_estimable, model.estimable]
        assert list(estimable) == [not with_ones] + [j not in involved for j in range(4)]
        error = exact.measure(terms(model), x, y, intercept=True, terms=estimable)[0]
        assert error <= model.error_bound


@pytest.mark.slow
def test_a_dependence_that_pivoting_hides_is_found():
    """Kahan's matrix has no small pivot, yet its first column is a combination of the others."""
    p, sine = 140, np.sin(1.2)
    kahan = (sine ** np.arange(p))[:, None] * (
        np.eye(p) - np.cos(1.2) * np.triu(np.ones((p, p)), 1)
    )
    x = np.vstack([kahan, np.zeros((1060, p))])
    y = x @ np.ones(p)
    with pytest.warns(RankWarning):
        model = fit(x, y, intercept=False)
    assert model.rank == p - 1
    np.testing.assert_allclose(x @ np.asarray(model.coef), y, atol=1e-11)


@pytest.mark.slow
def test_a_trap_of_many_dummies_is_found(dtype):
    groups = np.arange(1200) % 140
    with pytest.warns(RankWarning):
        model = fit(np.eye(140, dtype=dtype)[groups], groups.astype(dtype))
    assert model.rank == 140
    assert not np.any(model.estimable)
    np.testing.assert_allclose(model.coef, np.arange(140) - 69.5, atol=1e5 * np.finfo(dtype).eps)


# fmt: off
AT_THE_EDGE = [
    (Recipe(12797, "polynomial", 0.10129938280377138, 0.9816189828552538,
            0.6914204830323808, 0.0, "two-valued", "scalar", "none"), np.float64),
    (Recipe(22886, "sorted two-valued", 0.0, 0.6268484197790208,
            0.9326006777573649, 1000.0, "two-valued", "scalar", "copy"), np.float64),
    (Recipe(32087, "heavy-tailed", 0.15106250018418854, 0.8809868469836187,
            0.8541558525919475, 1e-06, "uniform", "scalar", "none"), np.float64),
    (Recipe(112618, "two-valued", 0.7669708649895022, 0.49150313846763083,
            0.33984039903427243, 0.01, "even", "scalar", "none"), np.float64),
    (Recipe(423039, "polynomial", 0.6905844383574565, 0.0,
            0.3827844508861984, 1e-06, "mask", "scalar", "none"), np.float64),
    (Recipe(33990, "sorted two-valued", 0.07060464121882071, 0.9827061875815128,
            0.6648872062759323, 1000.0, "even", "scalar", "scaled dummies"), np.float32),
    (Recipe(193578, "continuous", 0.0, 0.0,
            0.9155227022931751, 0.0, "graded", "scalar", "constant"), np.float32),
    (Recipe(142815, "heavy-tailed", 0.0, 0.850483648684586,
            0.0, 0.01, "graded", "none", "zero"), np.float64),
    (Recipe(492009, "continuous", 0.0, 0.989667606223189,
            0.0, 1.0, "graded", "none", "none"), np.float64),
]
# fmt: on


@pytest.mark.skipif(not NATIVE, reason="the portable engine solves wide problems in single words")
@pytest.mark.parametrize(("recipe", "dtype"), AT_THE_EDGE)
def test_wide_designs_at_the_edge_of_their_rank(recipe, dtype):
    """Most lose a ridge in the rounding of some column. The last two have κ near 1/eps."""
    check_fit(*build(recipe, 3, 4, dtype))


def test_a_ridge_beyond_the_range_of_squares_costs_no_column():
    """The ridge rescales some columns, and the last pivots are summed again from the rows."""
    sizes = 0.06268005939359378, 0.9596370187297771, 0.978647880938855
    x, y, weights, ridge = build(
        Recipe(290703, "sparse", *sizes, 0.0, "two-valued", "scalar"), 12, 4, np.float64
    )
    assert exact.truth(x, y, weights, ridge, True).leftover > INDEPENDENT * np.finfo(float).eps
    assert fit_jit(x, y, weights, ridge).status == Status.OK
