"""`delta_method` against gradients that were derived by hand, and against `infer`."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import linreg_fn as lr
from inference.support import GROUPS, WEIGHTS, X, Y, assert_agree, clustered, fitted, textbook
from linreg_fn._core.fit import fit
from linreg_fn._data.status import RankWarning
from linreg_fn._inference.delta import delta_method

FIELDS = ("estimate", "stderr", "t", "p", "lower", "upper")


def quotient(w):
    return w[1] / w[2]


def by_hand(y, kind="covariance", xp=np):
    known = textbook(X, y, WEIGHTS)
    _, a, b, _ = known["estimate"]
    gradient = xp.array([0, 1 / b, -a / b**2, 0])
    return a / b, xp.sqrt(gradient @ known[kind] @ gradient)


@pytest.mark.parametrize(("kind", "df"), [("covariance", 20), ("one_way", 4)])
def test_a_quotient_has_the_error_of_its_gradient(kind, df, any_dtype):
    x, y, weights = (a.astype(any_dtype) for a in (X, Y, WEIGHTS))
    model = fitted(x, y, weights)
    covariance = lr.cluster_covariance(model, x, y, GROUPS[:, 0], weights=weights)
    found = lr.delta_method(model, quotient, covariance=covariance if df == 4 else None, level=0.9)
    value, stderr = by_hand(Y, kind)
    t, half = value / stderr, stats.t.ppf(0.95, df) * stderr
    expected = value, stderr, t, 2 * stats.t.sf(abs(t), df), value - half, value + half
    assert {a.dtype for a in vars(found).values()} == {any_dtype}
    assert_agree(
        vars(found), dict(zip(FIELDS, expected, strict=True)), 1e3 * np.finfo(any_dtype).eps
    )


@pytest.mark.parametrize("robust", [False, True])
@pytest.mark.parametrize("case", ["masked", "deficient", "outputs"])
def test_the_terms_themselves_are_the_table(case, robust, recwarn):
    x = X[:, [0, 1, 1]] if case == "deficient" else X
    y = np.column_stack([Y, Y[::-1]]) if case == "outputs" else Y
    model = lr.fit(x, y, columns=np.array([True, case != "masked", True]))
    options = {"covariance": lr.robust_covariance(model, x, y) if robust else None, "df": 7}
    table = lr.infer(model, **options)
    found = lr.delta_method(model, lambda w: w, **options)
    assert_agree(vars(found), {name: getattr(table, name) for name in FIELDS})


def test_what_a_deficient_fit_determines_is_estimated():
    with pytest.warns(lr.RankWarning):
        model = lr.fit(X[:, [0, 1, 1]], Y)
    found, table = lr.delta_method(model, lambda w: w[2] + w[3]), lr.infer(lr.fit(X[:, :2], Y))
    assert_agree(vars(found), {name: np.asarray(getattr(table, name))[2] for name in FIELDS})


def test_an_entry_without_a_gradient_spoils_no_other():
    found = lr.delta_method(fitted(), lambda w: [jnp.sqrt(w[2]), quotient(w), 3.0])
    np.testing.assert_allclose(found.stderr, [np.nan, by_hand(Y)[1], 0], 1e-12)
    assert "Estimate of shape (3,)" in repr(found)


def test_a_variance_that_cancels_to_rounding_is_not_reported():
    few = clustered(GROUPS[:, 0] % 2)
    _, vectors = np.linalg.eigh(few)
    found = lr.delta_method(fitted(), lambda w: vectors[:, 0] @ w, covariance=few)
    assert np.isfinite(found.estimate)
    assert np.isnan(found.stderr)


def test_a_function_with_only_a_reverse_rule_serves():
    same = jax.custom_vjp(lambda w: w)
    same.defvjp(lambda w: (w, None), lambda _, cotangent: (cotangent,))
    found = lr.delta_method(fitted(), lambda w: quotient(same(w)))
    np.testing.assert_allclose(found.stderr, by_hand(Y)[1], 1e-12)


def test_a_scope_of_x64_gives_float64_and_the_result_pickles(x64_off):
    with jax.enable_x64(True):
        found = pickle.loads(pickle.dumps(lr.delta_method(fitted(), quotient)))
    assert type(found) is lr.Estimate
    np.testing.assert_allclose(found.stderr, by_hand(Y)[1], 1e-12)


@pytest.mark.parametrize(
    ("f", "message"), [("a / b", "f must be a function"), (lambda w: w > 0, "f must give floats")]
)
def test_what_has_no_derivative_is_refused(f, message):
    with pytest.raises(TypeError, match=message):
        lr.delta_method(fitted(), f)


@pytest.mark.slow
def test_it_is_mapped_compiled_and_differentiated():
    def stderr(y):
        return lr.delta_method(fitted(y=y), quotient).stderr

    both = jax.jit(jax.vmap(jax.value_and_grad(stderr)))(np.stack([Y, np.nan * Y]))
    expected = jax.jit(jax.value_and_grad(lambda y: by_hand(y, xp=jnp)[1]))(Y)
    for found, value in zip(both, expected, strict=True):
        np.testing.assert_allclose(found[0], value, atol=1e-12)
    assert np.isnan(both[0][1])


@pytest.mark.parametrize("transform", [lambda f: f, pytest.param(jax.jit, marks=pytest.mark.slow)])
def test_a_flat_tangent_does_not_make_a_function_estimable(transform):
    def f(w):
        return jnp.stack([w[1] * w[2], w[3] ** 2, (w[1] + w[2]) ** 2, w[0] + 2 * w[2]])

    x = np.arange(1.0, 6.0)
    with pytest.warns(RankWarning):
        model = fit(np.c_[x, x + 2, 0 * x], [1, 3, 2, 3, 5])
    found = transform(lambda model: delta_method(model, f))(model)
    np.testing.assert_allclose(found.estimate, [np.nan, np.nan, 0.64, 0.4])
    np.testing.assert_allclose(found.stderr, [np.nan, np.nan, 1.6 * 0.08**0.5, 0.88**0.5])


@pytest.mark.parametrize("origin", [2.0**power for power in (10, 20, 22, 23, 24, 27)])
def test_a_variance_that_cancels_in_a_given_covariance_is_within_a_few_percent_or_nan(origin):
    def stderr(at):
        x, y = np.round(X[:, 0] * 64) / 64 + at, Y.reshape(len(X), -1)[:, 0]
        model = fit(x, y)
        covariance = lr.robust_covariance(model, x, y)
        return float(delta_method(model, lambda w: w[0] + at * w[1], covariance=covariance).stderr)

    found = stderr(origin)
    assert found == pytest.approx(stderr(0.0), rel=0.05) or (origin > 1e6 and np.isnan(found))
