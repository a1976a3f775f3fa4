"""The Accuracy and Rank contracts, as one check of a fit against exact arithmetic."""

import jax
import numpy as np
import pytest

import exact
from linreg_fn import Status, engine, fit
from linreg_fn._runtime import target

# The contract's error, and what `error_bound` may say where that holds, in eps.
CONTRACT, TIGHT_BOUND = 100, 1000
# How many times the effect of one random change a solver's own change of the columns may have.
NEARBY = 1000
NATIVE = engine() != "portable"
# A column is independent if the others leave more than this many eps of it.
INDEPENDENT = 20 if NATIVE else 200
# The portable engine compiles for each shape, so the tests share these.
SMALL, LARGE, WIDE = (40, 4), (30_011, 4), (5, 9)


def sums_in_float64():
    """Whether float32 data are summed so, and not in double words."""
    return NATIVE or jax.default_backend() in target.FLOAT64_PLATFORMS


def full_accuracy_up_to(dtype):
    return 1e8 if dtype == np.float64 else 1e4 if sums_in_float64() else 1e3


def slow(shape):
    return pytest.param(shape, marks=pytest.mark.slow)


def fit_all(x, y, weights=None, ridge=0.0, intercept=True):
    return fit(x, y, weights=weights, ridge=ridge, intercept=intercept)


fit_jit = jax.jit(fit_all, static_argnames="intercept")


def terms(model, intercept=True):
    return np.append(model.intercept, model.coef)[1 - intercept :]


def allowed(kappa, misfit, dtype):
    growth = 1 if kappa <= full_accuracy_up_to(dtype) else kappa + kappa**2 * misfit
    return CONTRACT * float(np.finfo(dtype).eps) * growth


def is_as_good_as_its_data(error, truth, x, y, weights, ridge, intercept):
    """Whether `error` is within what a change of some eps in each column does to the exact terms.

    A random change may by chance do little, so several are tried.
    """
    eps, rng = float(np.finfo(x.dtype).eps), np.random.default_rng(0)
    if error <= CONTRACT * eps:
        return True
    roots = np.sqrt(np.where(weights > 0, weights, np.inf), dtype=float)[:, None]
    norms = np.hypot.reduce(exact.design(np.column_stack([x, y]), weights), axis=0)
    for _ in range(8):
        change = 4 * eps * norms * rng.normal(size=(len(x), len(norms))) / roots
        moved = exact.solve(x + change[:, :-1], y + change[:, -1], weights, ridge, intercept)
        gaps = exact.compare(np.array(moved, float), truth, x, y, weights, ridge, intercept).errors
        if error <= NEARBY * np.max(gaps):
            return True
    return False


def depends_by_rounding(x, y, weights, intercept):
    """Whether the data alone have a direction that is only rounding, and not exactly absent.

    Without it they are another design within some eps, which no random change would come upon.
    """
    data = exact.truth(x, y, weights, 0.0, intercept)
    values = exact.compare(np.zeros(len(data.estimable)), data, x, y, weights, 0.0, intercept)
    return values.singular_values[data.rank - 1] <= INDEPENDENT * np.finfo(x.dtype).eps


def check_fit(x, y, weights, ridge):
    check(jax.device_get(fit_jit(x, y, weights, ridge)), x, y, weights, ridge)


def check(model, x, y, weights, ridge, intercept=True):
    """Assert all that the contracts say of `model`, whose fields are NumPy arrays."""
    w, eps = terms(model, intercept), float(np.finfo(x.dtype).eps)
    assert np.all(np.isfinite(w)), "a term is not finite"
    assert model.rss >= 0, "the rss is negative"
    problem = x, y, weights, ridge, intercept
    truth = exact.truth(*problem)
    errors, values, misfit, drift = exact.compare(w, truth, *problem)
    deficient = model.rank < len(w)
    assert model.status == (Status.RANK_DEFICIENT if deficient else Status.OK), "wrong status"
    assert model.rank <= truth.rank, "the rank is overstated"
    assert deficient or truth.leftover >= eps, "a dependent column was missed"
    assert not deficient or truth.leftover <= INDEPENDENT * eps, "an independent column was dropped"
    # The others leave at least the least singular value of any basic column.
    least = values[truth.rank - 1] if truth.rank else 1.0
    assert model.rank == truth.rank or least <= INDEPENDENT * eps * len(w), (
        "the rank is understated"
    )
    # A small ridge makes κ large, yet with few rows the solution may be well conditioned.
    if model.rank < truth.rank or np.count_nonzero(weights) <= len(w):
        # Refinement in single words may add this much where only the ridge determines a direction.
        added = 0 if NATIVE or deficient else min(10 * (eps / least) ** 2, 1e-3)
        nearby = is_as_good_as_its_data(np.max(errors) - added, truth, *problem)
        blurred = not nearby and deficient and depends_by_rounding(x, y, weights, intercept)
        assert nearby or blurred, "a nearby fit is wrong"
    if model.rank < truth.rank:
        return

    kappa = max(values[0], 1) / max(least, eps**2)
    estimable = np.append(model.intercept_estimable, model.estimable)[1 - intercept :]
    assert np.max(errors[estimable], initial=0) <= model.error_bound, "error_bound is understated"
    if deficient:
        stable = CONTRACT * eps * (kappa + kappa**2 * misfit)
        assert np.max(errors[truth.estimable], initial=0) <= stable, "an estimable term is wrong"
        assert drift <= stable, "the fitted values are wrong"
        # In single words, the shortest solution is that of a design within some eps of this one.
        shortest = np.max(errors) <= stable
        assert shortest or (
            not NATIVE and is_as_good_as_its_data(np.max(errors), truth, *problem)
        ), "the norm is not the least"
        assert np.all(estimable >= truth.estimable) or stable > 1, "an estimable term is not marked"
    else:
        assert np.max(errors) <= allowed(kappa, misfit, x.dtype), "the error is over the contract"
        tight = model.error_bound <= TIGHT_BOUND * eps
        assert tight or kappa > full_accuracy_up_to(x.dtype), "error_bound is loose"
