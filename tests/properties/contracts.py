"""The Accuracy and Rank contracts, as one check of a fit against exact arithmetic."""

import jax
import numpy as np
import pytest

import exact
from linreg_fn import Status, engine, fit

# The contract's error, and what `error_bound` may say where that holds, in eps.
CONTRACT, TIGHT_BOUND = 100, 1000
NATIVE = engine() != "portable"
FULL_ACCURACY_UP_TO = {np.dtype("float64"): 1e8, np.dtype("float32"): 1e4 if NATIVE else 1e3}
# A column is independent if the others leave more than this many eps of it.
INDEPENDENT = 20 if NATIVE else 200
# The portable engine compiles for each shape, so the tests share these.
SMALL, LARGE, WIDE = (40, 4), (30_011, 4), (5, 9)


def slow(shape):
    return pytest.param(shape, marks=pytest.mark.slow)


def fit_all(x, y, weights=None, ridge=0.0, intercept=True):
    return fit(x, y, weights=weights, ridge=ridge, intercept=intercept)


fit_jit = jax.jit(fit_all, static_argnames="intercept")


def terms(model, intercept=True):
    return np.append(model.intercept, model.coef)[1 - intercept :]


def allowed(kappa, misfit, dtype):
    growth = 1 if kappa <= FULL_ACCURACY_UP_TO[dtype] else kappa + kappa**2 * misfit
    return CONTRACT * float(np.finfo(dtype).eps) * growth


def spread_of_units(x, weights):
    norms = np.hypot.reduce(exact.design(x, weights), axis=0)
    return np.max(norms, initial=0) / np.min(norms[norms > 0]) if norms.any() else 1.0


def check_fit(x, y, weights, ridge):
    check(jax.device_get(fit_jit(x, y, weights, ridge)), x, y, weights, ridge)


def check(model, x, y, weights, ridge, intercept=True):
    """Assert all that the contracts say of `model`, whose fields are NumPy arrays."""
    w, eps = terms(model, intercept), float(np.finfo(x.dtype).eps)
    assert np.all(np.isfinite(w)), "a term is not finite"
    assert model.rss >= 0, "the rss is negative"
    truth, errors, values, misfit = exact.measure_terms(w, x, y, weights, ridge, intercept)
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
    if model.rank < truth.rank:
        return  # It is the fit of a nearby design, whose exact solution is another.

    kappa = max(values[0], 1) / max(least, eps**2)
    estimable = np.append(model.intercept_estimable, model.estimable)[1 - intercept :]
    assert np.max(errors[estimable], initial=0) <= model.error_bound, "error_bound is understated"
    if deficient:
        stable = CONTRACT * eps * (kappa + kappa**2 * misfit)
        assert np.max(errors[truth.estimable], initial=0) <= stable, "an estimable term is wrong"
        # Found in single words, the shortest solution is as sensitive as the unscaled design.
        spread = 1.0 if NATIVE else spread_of_units(x, weights)
        assert np.max(errors) <= stable * spread, "the norm is not the least"
        assert np.all(estimable >= truth.estimable) or stable > 1, "an estimable term is not marked"
    else:
        assert np.max(errors) <= allowed(kappa, misfit, x.dtype), "the error is over the contract"
        tight = model.error_bound <= TIGHT_BOUND * eps
        assert tight or kappa > FULL_ACCURACY_UP_TO[x.dtype], "error_bound is loose"
