"""For every estimator, a masked row or column does not exist, and a count is so many rows."""

from functools import partial
from typing import NamedTuple

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import linreg_fn as lr

# Every problem has the same shapes, before and after the repeats, so each estimator compiles once.
COUNTS = np.repeat([0, 1, 2, 3], [4, 10, 6, 4])
N, P, GROUPS = len(COUNTS), 4, 3
# In eps of the largest entry. Both sides round, and an iteration or a covariance adds to that.
THRESHOLD = 10_000


class Data(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    z: np.ndarray
    groups: np.ndarray
    weights: object
    columns: np.ndarray | None

    @property
    def options(self):
        return {"weights": self.weights, "columns": self.columns}

    @property
    def kept(self):
        """The features, for an estimator that takes no mask."""
        return self.x if self.columns is None else self.x[:, (~self.columns).argsort()[:-1]]


def terms(model, data):
    """The coefficients of the columns that exist. Those of the others are exactly zero."""
    coef = model.coef
    if data.columns is None or coef.shape[-1] < P:
        return coef, 0.0
    order = (~data.columns).argsort()
    return coef[..., order[:-1]], abs(coef[..., order[-1]]).max()


def described(model, data):
    fields = model.intercept, model.rss, model.n_obs, model.rank, model.absorbed, model.status
    return *terms(model, data), *fields


def with_statistics(model, data, covariance=None):
    table = lr.infer(model, covariance=covariance)
    fields = table.sigma, table.df_residual, table.r2, table.f, table.log_likelihood, table.bic
    masked = P if data.columns is not None and len(model.coef) == P else None
    # A masked term is NaN, which sorts last.
    by_term = (jax.numpy.sort(a)[: -1 if masked else None] for a in (table.stderr, table.p))
    return *described(model, data), *fields, *by_term


def robust(d):
    model = lr.fit(d.x, d.y, **d.options)
    return with_statistics(model, d, lr.robust_covariance(model, d.x, d.y, weights=d.weights))


def clustered_effects(d):
    model = lr.fit_effects(d.x, d.y, d.groups, num_groups=GROUPS, **d.options)
    rows = {"weights": d.weights, "effects": d.groups, "num_effects": GROUPS}
    return with_statistics(model, d, lr.cluster_covariance(model, d.x, d.y, d.groups, **rows))


def instruments(d):
    model = lr.fit_iv(d.kept, d.y, d.z, weights=d.weights)
    rows = {"weights": d.weights, "instruments": d.z, "kind": "HC1"}
    return with_statistics(model, d, lr.robust_covariance(model, d.kept, d.y, **rows))


def solved(d, **options):
    """A summary has no mask, so it must not take in the NaN."""
    x = d.x if d.columns is None else jax.numpy.where(d.columns[None], d.x, 7.0)
    return lr.solve(lr.summarize(x, d.y, weights=d.weights), columns=d.columns, **options)


def streamed(d):
    parts = slice(0, 9), slice(9, None)
    chunks = [jax.tree.map(lambda a, at=at: a[at], (d.x, d.y, d.weights)) for at in parts]
    return lr.fit_stream(chunks, columns=d.columns)


def sharded(d):
    mesh = jax.sharding.Mesh(jax.devices()[:1], ("rows",))
    return lr.fit_sharded(d.x, d.y, mesh=mesh, axis_name="rows", **d.options)


def ridge_path(d):
    path = lr.ridge_path(d.x, d.y, [0.0, 2.0], **d.options)
    return *terms(path, d), path.intercept, path.loo_mse


def lasso_path(d):
    path = lr.lasso_path(d.x, d.y, folds=d.groups, **d.options)
    return *terms(path, d), path.intercept, path.lassos, path.cv_mse


def believed(d):
    model = lr.fit(d.x, d.y, ridge=2.0, penalty=np.ones((1, d.x.shape[1])), **d.options)
    belief = lr.posterior(model)
    return *described(model, d), belief.stderr.sum(), belief.log_evidence, belief.effective_df


def of_loss(fit, outcome, *, effects=False):
    def summary(d):
        y, groups = outcome(d.y), {"groups": d.groups, "num_groups": GROUPS} if effects else {}
        model, rows = fit(d.x, y, **d.options, **groups), {"weights": d.weights, "kind": "HC3"}
        if effects:
            rows |= {"effects": d.groups, "num_effects": GROUPS, "kind": "HC1"}
        variances = lr.robust_covariance(model, d.x, y, **rows).matrix.diagonal()
        return *described(model, d), model.deviance, jax.numpy.nansum(variances)

    return summary


def of_fit(estimator, summary=described):
    return lambda d: summary(estimator(d), d)


ESTIMATORS = {
    "normal_equation": lambda d: lr.normal_equation(d.kept, d.y, weights=d.weights),
    "r2": lambda d: lr.r2(d.y, d.kept[:, 0], weights=d.weights),
    "fit, HC3": robust,
    "ridge": of_fit(lambda d: lr.fit(d.x, d.y, ridge=2.0, **d.options)),
    "penalty, posterior": believed,
    "solve": of_fit(solved, with_statistics),
    "solve, lasso": of_fit(lambda d: solved(d, lasso=9.0)),
    "solve, bounds": of_fit(lambda d: solved(d, lower=0.25)),
    "stream": of_fit(streamed, with_statistics),
    "shards": of_fit(sharded, with_statistics),
    "groups": of_fit(lambda d: lr.fit_groups(d.x, d.y, d.groups, num_groups=GROUPS, **d.options)),
    "rolling": of_fit(lambda d: lr.fit_rolling(d.x, d.y, window=len(d.y), **d.options)),
    "trailing": of_fit(lambda d: lr.fit_trailing(d.x, d.y, **d.options)[-1]),
    "ridge_path": ridge_path,
    "lasso": of_fit(lambda d: lr.fit_lasso(d.x, d.y, 9.0, **d.options)),
    "lasso_path": lasso_path,
    "bounds": of_fit(lambda d: lr.fit_bounded(d.x, d.y, lower=0.25, **d.options)),
    "effects, clusters": clustered_effects,
    "effects, ridge": of_fit(
        lambda d: lr.fit_effects(d.x, d.y, d.groups, num_groups=GROUPS, ridge=2.0, **d.options)
    ),
    "instruments": instruments,
    "logistic": of_loss(partial(lr.fit_glm, family="logistic"), lambda y: 1 / (1 + y * y)),
    "poisson, effects": of_loss(partial(lr.fit_glm, family="poisson"), abs, effects=True),
    "huber": of_loss(partial(lr.fit_huber, threshold=1.5, scale=1.0), lambda y: y),
}
WINDOWS = ("rolling", "trailing")


def both_forms(seed, *, weighted, counted):
    """A problem with a masked column, masked rows and counts; and the rows that it stands for."""
    rng = np.random.default_rng(seed)
    counts = rng.permutation(COUNTS if counted else np.minimum(COUNTS, 1))
    columns, z = rng.permutation(P) > 0, rng.normal(size=(N, P))
    x = rng.normal(size=(N, P))
    x[:, columns] += 3 * z[:, 1:]
    y = 1 + x @ rng.normal(size=P) + rng.normal(size=N)
    groups = np.cumsum(counts > 0) % GROUPS
    precision = rng.uniform(0.5, 2, N) if weighted else None
    rows = x[:, columns], y, z, groups, precision
    repeated = Data(*jax.tree.map(lambda a: np.repeat(a, counts, axis=0), rows), None)
    x[:, ~columns] = x[counts == 0] = y[counts == 0] = z[counts == 0] = np.nan
    weights = lr.Counts(counts, precision) if counted else counts * (precision if weighted else 1)
    return Data(x, y, z, groups, weights, columns), repeated


def assert_same(actual, expected):
    for found, wanted in zip(*map(jax.tree.leaves, (actual, expected)), strict=True):
        assert np.isfinite(wanted).all()
        bound = THRESHOLD * np.finfo(float).eps * np.abs(wanted).max()
        assert np.abs(np.asarray(found) - np.asarray(wanted)).max() <= bound


@pytest.mark.parametrize("name", ESTIMATORS)
@settings(max_examples=8)
@given(seed=st.integers(0, 2**32), weighted=st.booleans())
def test_masks_and_counts_equal_the_rows_that_they_stand_for(name, seed, weighted):
    short, repeated = both_forms(seed, weighted=weighted, counted=name not in WINDOWS)
    assert_same(ESTIMATORS[name](short), ESTIMATORS[name](repeated))


@pytest.mark.slow
@pytest.mark.parametrize("name", ESTIMATORS)
def test_so_do_traced_ones(name):
    short, repeated = both_forms(0, weighted=True, counted=name not in WINDOWS)
    assert_same(jax.jit(ESTIMATORS[name])(short), ESTIMATORS[name](repeated))


@pytest.mark.parametrize("name", WINDOWS)
def test_a_window_refuses_counts(name):
    with pytest.raises(TypeError, match="no Counts"):
        ESTIMATORS[name](both_forms(0, weighted=False, counted=True)[0])
