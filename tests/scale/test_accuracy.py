"""The one-pass Accuracy and Rank contracts, against exact arithmetic, for every way to sum rows."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import exact
from designs import RELATIONS, build, recipes
from linreg_fn import Status, engine, fit_groups, fit_rolling, fit_trailing, merge, solve, summarize
from properties.contracts import sums_in_float64
from scale.checks import CONTRACT, member

N, P = 60, 4
NATIVE = engine() != "portable"
FULL_ACCURACY_UP_TO = {"float64": 1e7 * NATIVE, "float32": 1e3 * sums_in_float64()}
INDEPENDENT_ABOVE = 20 if NATIVE else 200

pytestmark = pytest.mark.filterwarnings("ignore::linreg_fn.RankWarning")


def by_merging(x, y, weights, ridge):
    parts = (summarize(x[at], y[at], weights=weights[at]) for at in np.s_[:1, 1:9, 9:])
    return jax.device_get(solve(merge(*parts), ridge=ridge))


def in_a_group(x, y, weights, ridge):
    """Each row has a twin in another group."""
    x, y, weights = (np.repeat(a, 2, axis=0) for a in (x, y, weights))
    return member(
        fit_groups(x, y, np.arange(len(x)) % 2, weights=weights, ridge=ridge, min_rows=1), 1
    )


def in_a_window(x, y, weights, ridge):
    """The rows come after others, so the window is the sum of two parts."""
    n = len(x)
    x, y, weights = (np.concatenate([a[::-1][: n // 3], a]) for a in (x, y, weights))
    return member(fit_rolling(x, y, window=n, weights=weights, ridge=ridge, min_rows=1), -1)


def by_expanding(x, y, weights, ridge):
    return member(fit_trailing(x, y, weights=weights, ridge=ridge, min_rows=1), -1)


# The portable engine compiles each for seconds.
routes = pytest.mark.parametrize(
    "route",
    [by_merging]
    + [
        pytest.param(route, marks=[] if NATIVE else pytest.mark.slow)
        for route in (in_a_group, in_a_window, *[by_expanding] * NATIVE)
    ],
)


def check(route, x, y, weights, ridge):
    model, eps = route(x, y, weights, ridge), np.finfo(x.dtype).eps
    terms = np.r_[model.intercept, model.coef]
    truth = exact.truth(x, y, weights, ridge, True)
    errors, values, misfit, _ = exact.compare(terms, truth, x, y, weights, ridge, True)
    if truth.leftover > INDEPENDENT_ABOVE * eps:
        assert model.status == Status.OK
    if truth.leftover < eps:
        assert model.status == Status.RANK_DEFICIENT
    if model.status == Status.OK:
        kappa = values[0] / max(values[-1], 1e-150)
        growth = 1 if kappa <= FULL_ACCURACY_UP_TO[x.dtype.name] else kappa + kappa**2 * misfit
        assert errors.max() <= min(CONTRACT * eps * growth, model.error_bound)
    elif model.rank == truth.rank:
        assert errors[truth.estimable].max(initial=0) <= model.error_bound
    assert model.rss >= 0


@routes
@given(recipe=recipes, relation=st.sampled_from(["none"] * 10 + list(RELATIONS)))
def test_one_pass_is_within_the_contract_and_its_own_bound(route, dtype, recipe, relation):
    check(route, *build(recipe._replace(relation=relation), N, P, dtype))


@routes
def test_a_huge_row_of_tiny_weight(route, x64_off):
    x = np.array([1, 2, 3, 4, 5, 6, 7, 1.3e16], np.float32)
    x, y, weights = (np.resize(a, N) for a in (x, 2 * x + 1, 1 / x**2))
    # Columns of zeros keep the shape that is compiled already, and a ridge keeps them independent.
    x, ridge = np.pad(x[:, None], [(0, 0), (0, P - 1)]), np.sign(np.arange(P, dtype=np.float32))
    model = route(x, y, weights, ridge)
    assert model.status == Status.OK
    np.testing.assert_allclose([model.intercept, model.coef[0]], [1, 2], rtol=1e-6)


@pytest.mark.skipif(not NATIVE, reason="each new length compiles")
@routes
@pytest.mark.parametrize("n", [250, 40_000])
def test_equal_terms_that_round_one_way_leave_a_dependent_column_dependent(route, n):
    rng = np.random.default_rng(n)
    for _ in range(100 if n < 1000 else 3):
        dummy = rng.random(n) < rng.uniform(0.05, 0.95)
        x = np.c_[dummy, ~dummy] * rng.uniform(0.1, 2, 2)
        weights = np.full(n, rng.choice([1, rng.uniform()]))
        assert route(x, rng.normal(size=n), weights, 0.0).rank == 2
