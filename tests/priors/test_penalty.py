"""`penalty=`: more rows, in which the intercept has no part."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import exact
import linreg_fn as lr
from priors.formulas import terms, with_ones

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(12, 4)) + 3, RANDOM.normal(size=12)
D, TARGET = np.diff(np.eye(4), axis=0), np.array([1.0, -2, 0.5])
ROADS = {
    "fit": lr.fit,
    "solve": lambda x, y, weights=None, **more: lr.solve(
        lr.summarize(x, y, weights=weights), **more
    ),
}
roads = pytest.mark.parametrize("fit", ROADS.values(), ids=ROADS)


def stacked(x, y, weights, d, target, intercept):
    """The problem whose rows are those of the data and of the penalty, with its own ones."""
    design = np.vstack([with_ones(x, intercept), np.pad(d, ((0, 0), (int(intercept), 0)))])
    return design, np.append(y, target), np.append(weights, np.ones(len(d)))


def expected(d=D, target=TARGET, x=X, y=Y, weights=None):
    weights = np.ones(len(x)) if weights is None else weights
    return np.float64(exact.solve(*stacked(x, y, weights, d, target, True)))


@roads
@pytest.mark.parametrize(("n", "p", "intercept"), [(12, 4, True), (12, 4, False), (3, 8, True)])
@given(seed=st.integers(0, 2**32), strength=st.floats(-1, 1), ridged=st.booleans())
def test_a_penalty_equals_its_stacked_rows(fit, n, p, intercept, dtype, seed, strength, ridged):
    random, digits = np.random.default_rng(seed), np.finfo(dtype).precision
    units, weight = 10.0 ** random.integers(-4, 5, p), 10.0 ** random.integers(-4, 5)
    # One pass keeps every digit to a smaller condition number.
    scale = 10 ** (strength * digits / (2.5 if fit is lr.fit else 4)) * weight**0.5
    x, d = (random.normal(size=(n, p)) + 2) * units, random.normal(size=(3, p)) * units * scale
    ridge = (ridged or n < p) * units**2 * weight * random.uniform(0.5, 2, p)
    weights, target = weight * random.uniform(0.5, 2, n), scale * random.normal(size=3)
    given = x, random.normal(size=n), weights, d, target, ridge
    x, y, weights, d, target, ridge = (a.astype(dtype) for a in given)

    model = fit(x, y, weights=weights, ridge=ridge, penalty=(d, target), intercept=intercept)
    problem = *stacked(x, y, weights, d, target, intercept), np.pad(ridge, (int(intercept), 0))
    error, *_ = exact.measure(terms(model)[1 - intercept :], *problem)
    assert error <= model.error_bound
    assert error <= 100 * np.finfo(dtype).eps
    assert (model.status, model.n_obs, model.rank) == (lr.Status.OK, n, p + intercept)
    assert model.coef.dtype == dtype


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
def test_a_tiny_rss_keeps_its_digits_beside_the_penalty(form):
    """A weak penalty on three rows that five terms could fit exactly."""
    x, y, d = (a.astype(np.float32) for a in (X[:3], Y[:3], 0.02 * np.eye(4)))
    model = lr.fit(form(x), y, penalty=d)
    residual = y - with_ones(x, True) @ expected(d, np.zeros(4), x, y)
    assert_allclose(model.rss, residual @ residual, rtol=2e-3)


@pytest.mark.parametrize("run", [lambda f: f, pytest.param(jax.jit, marks=pytest.mark.slow)])
def test_the_rss_is_finite_where_the_penalty_overflows(run):
    """The two rows of D pull equally apart, and hold the slope at 0."""
    x, y, d = np.float32([0, 1, 2, np.nan]), np.float32([1, 2, 6, 0]), np.float32([[1e9], [1e9]])
    fit = run(lambda target: lr.fit(x, y, weights=np.isfinite(x), penalty=(d, target)))
    assert_allclose(fit(np.float32([1e20, -1e20])).rss, 14, rtol=1e-6)


@roads
def test_the_rss_is_that_of_the_data(fit):
    model = fit(X, Y, penalty=(D, TARGET))
    assert_allclose(model.rss, np.sum((Y - with_ones(X, True) @ expected()) ** 2), rtol=1e-12)


@roads
def test_it_leaves_the_intercept_alone_however_far_y_is_from_zero(fit):
    y = np.round(64 * Y) / 64
    assert_allclose(fit(X, y + 2.0**40, penalty=D).coef, expected(D, 0 * TARGET, y=y)[1:], 1e-13)


@roads
def test_a_diagonal_one_is_a_ridge(fit):
    found = fit(X, Y, penalty=np.diag([1.0, 2, 0, 3]))
    truth = np.float64(exact.solve(X, Y, ridge=np.array([1.0, 4, 0, 9]), intercept=True))
    assert_allclose(terms(found), truth, rtol=1e-14)


@roads
@pytest.mark.parametrize("rows", [0, 2])
def test_one_of_zeros_is_none(fit, rows):
    found, plain = lr.infer(fit(X, Y, penalty=np.zeros((rows, 4)))), lr.infer(lr.fit(X, Y))
    for name in "stderr", "r2", "log_likelihood", "df_residual":
        assert_allclose(getattr(found, name), getattr(plain, name), rtol=1e-12)


@roads
def test_masks_counts_and_outputs(fit):
    counts, y = np.arange(12) % 3, np.column_stack([Y, Y**2])
    x = np.column_stack([np.where(counts[:, None], X, np.nan), Y])
    penalty = np.column_stack([D, np.full(3, np.nan)]), np.column_stack([TARGET, -TARGET])
    model = fit(x, y, weights=lr.Counts(counts), columns=np.arange(5) < 4, penalty=penalty)
    for found, output, target in zip(terms(model).T, y.T, penalty[1].T, strict=True):
        assert_allclose(found, [*expected(D, target, y=output, weights=counts), 0], rtol=1e-13)
    assert model.n_obs == 12


@roads
def test_frames_lists_and_sparse_features(fit):
    names, truth = list("abcd"), expected()
    shuffled = pd.DataFrame(D, columns=names)[names[::-1]]
    cases = [
        (pd.DataFrame(X, columns=names), (shuffled, pd.Series(TARGET))),
        (X, [D.astype(int).tolist(), TARGET.tolist()]),
        (sparse.csr_array(X), (D, TARGET)),
    ]
    for x, penalty in cases:
        assert_allclose(terms(fit(x, Y, penalty=penalty)), truth, rtol=1e-13)
    two_rows = tuple(map(tuple, D[:2]))
    assert_allclose(terms(fit(X, Y, penalty=two_rows)), expected(D[:2], [0, 0]), rtol=1e-13)


@roads
def test_what_neither_determines_gets_the_least_norm(fit):
    with pytest.warns(lr.RankWarning, match="columns 1, 2"):
        model = fit(X[:, [0, 1, 1]], Y, penalty=[[2, 0, 0]])
    whole = expected([[2, 0]], [0], x=X[:, :2])
    assert_allclose(terms(model), whole[[0, 1, 2, 2]] / [1, 1, 2, 2], rtol=1e-13)


def test_it_goes_with_bounds_and_the_lasso():
    summary, free = lr.summarize(X, Y), expected()
    assert free[1] > 0
    bounded = lr.solve(summary, penalty=(D, TARGET), upper=[0, np.inf, np.inf, np.inf])
    assert_allclose(bounded.coef, [0, *expected(D[:, 1:], x=X[:, 1:])[1:]], rtol=1e-12)
    assert_allclose(terms(lr.solve(summary, penalty=(D, TARGET), lasso=0.0)), free, rtol=1e-12)
    assert bounded.n_obs == 12


def test_it_does_not_decay():
    model = lr.solve(lr.discount(lr.summarize(X, Y), 2.0**-9), penalty=(D, TARGET))
    assert_allclose(terms(model), expected(weights=np.full(12, 2.0**-9)), rtol=1e-13)


@pytest.mark.slow
@roads
def test_derivatives_are_those_of_the_normal_equation(fit):
    def ours(x, y, weights, d, target):
        model = fit(x, y, weights=weights, penalty=(d, target))
        return model.intercept, model.coef, model.rss

    def dense(x, y, weights, d, target):
        a, d = jax.numpy.pad(x, ((0, 0), (1, 0)), constant_values=1), d @ np.eye(4, 5, 1)
        gram, right = a.T @ (weights[:, None] * a) + d.T @ d, a.T @ (weights * y) + d.T @ target
        w = jax.numpy.linalg.solve(gram, right)
        return w[0], w[1:], weights @ (y - a @ w) ** 2

    point = X, Y, np.linspace(0, 2, 12), D, TARGET
    found, truth = (jax.jit(jax.jacrev(f, range(5)))(*point) for f in (ours, dense))
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-9, atol=1e-11), found, truth)


@roads
def test_traced_faults_stay_in_their_members(fit):
    weights = np.stack([np.ones(12), np.ones(12), np.zeros(12)])
    ds = np.stack([D, np.where(D == 1, np.nan, D), D])
    each = jax.vmap(lambda w, d: fit(X, Y, weights=w, ridge=1e-30, penalty=(d, TARGET)))
    models = jax.jit(each)(weights, ds)
    assert_array_equal(models.status, [lr.Status.OK, lr.Status.INVALID_INPUT, lr.Status.EMPTY])
    assert_allclose(terms(models[0]), expected(), rtol=1e-13)
    assert np.isnan(models.coef[1]).all()
    # Without data, the fit is the least of the penalty alone.
    assert_allclose(terms(models[2]), [0, *np.linalg.pinv(D) @ TARGET], atol=1e-13)
    assert models.rss[2] == models.n_obs[2] == 0


@roads
@pytest.mark.parametrize(
    ("penalty", "message"),
    [
        (np.eye(5), r"shape \(r, 4\).*none for the intercept, not \(5, 5\)"),
        (np.ones(4), "use ridge"),
        (1.0, "use ridge"),
        ((D, [1, 2]), r"d must have shape \(3,\)"),
        ((D, TARGET[:, None]), r"d must have shape \(3,\)"),
        (np.where(D == 1, np.inf, D), "penalty must be finite, but has inf in row 0"),
        ((D, [0, np.nan, 0]), "d of penalty must be finite, but has nan in row 1"),
        (D * 1e290, "penalty is out of range"),
    ],
)
def test_a_bad_one_is_refused(fit, penalty, message):
    with pytest.raises(ValueError, match=message):
        fit(X, Y, penalty=penalty)


@roads
def test_bad_data_are_named_as_ever(fit):
    with pytest.raises(ValueError, match="row 3 of column 0"):
        fit(np.where(X[3, 0] == X, np.nan, X), Y, penalty=D)
    with pytest.raises(ValueError, match="no live row"):
        fit(X, Y, weights=np.zeros(12), penalty=np.eye(4))
    with pytest.raises(ValueError, match="ridge must be finite and not negative"):
        fit(X, Y, ridge=-1, penalty=D)


@roads
def test_infer_refuses_it(fit):
    with pytest.raises(ValueError, match=r"penalised fit.*posterior"):
        lr.infer(fit(X, Y, penalty=D))


@pytest.mark.parametrize("penalty", [D, (D, TARGET)])
@pytest.mark.parametrize("batch", [False, True])
def test_it_is_saved_and_pickled(tmp_path, penalty, batch):
    def fitted(ridge):
        return lr.fit(X, Y, ridge=ridge, penalty=penalty)

    model = jax.vmap(fitted)(np.array([0.0, 2])) if batch else fitted(2.0)
    lr.save(tmp_path / "fit", model)
    for copy in lr.load(tmp_path / "fit"), pickle.loads(pickle.dumps(model)):
        jax.tree.map(assert_array_equal, copy, model)
        beliefs = map(lr.posterior, (copy[1] if batch else copy, fitted(2.0)))
        assert_allclose(*(each.log_evidence for each in beliefs), rtol=1e-13)


@pytest.mark.parametrize("options", [{"penalty": np.eye(2, 9)}, {"ridge": 1.0}])
def test_rows_may_be_split_over_an_explicit_axis(options):
    mesh = jax.make_mesh((1,), ("rows",), (jax.sharding.AxisType.Explicit,))
    x, y = np.sin(np.arange(36.0) ** 2).reshape(4, 9), np.arange(4.0)
    split = jax.device_put((x, y), jax.NamedSharding(mesh, jax.P("rows")))
    found = jax.jit(lambda x, y: lr.fit(x, y, **options))(*split)
    assert_allclose(found.coef, lr.fit(x, y, **options).coef, atol=1e-12)
