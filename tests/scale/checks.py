"""Data and oracles that the tests of summaries, groups and windows share."""

import jax
import numpy as np

import exact

# The constant in the Accuracy contract for one-pass results.
CONTRACT = 100


def rows(n, dtype=np.float64, seed=0, p=2):
    """Features far from zero, the last of them two-valued, with targets and weights."""
    rng = np.random.default_rng(seed)
    x = np.column_stack([10 + rng.normal(size=(n, p - 1)), 0.1 + 0.6 * (rng.random(n) < 0.5)])
    y = 1 + x @ np.arange(2, p + 2) + rng.normal(size=n)
    return x.astype(dtype), y.astype(dtype), rng.uniform(0.5, 2, n).astype(dtype)


def member(model, i):
    return jax.tree.map(lambda leaf: np.asarray(leaf)[i], model)


def assert_within_contract(model, x, y, weights=None, ridge=0.0, intercept=True):
    terms = [*([model.intercept] if intercept else []), *np.asarray(model.coef)]
    error, kappa, misfit = exact.measure(terms, x, y, weights, ridge, intercept)
    assert error <= CONTRACT * np.finfo(x.dtype).eps * (kappa + kappa**2 * misfit)
    assert error <= float(model.error_bound)
    assert int(model.n_obs) == (len(x) if weights is None else np.count_nonzero(weights))


def dense(x, y, weights):
    """The slopes and the rss by the textbook formula, for autodiff to differentiate."""
    design = jax.numpy.column_stack([jax.numpy.ones(len(x), x.dtype), x])
    weighted = design * weights[:, None]
    terms = jax.numpy.linalg.solve(weighted.T @ design, weighted.T @ y)
    return terms[1:], weights @ (y - design @ terms) ** 2


def assert_trees_close(actual, expected, tolerance):
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(a, b, rtol=0, atol=tolerance * np.abs(b).max(), equal_nan=False)
