"""`fit_huber` against 80 digits, closed forms and a linear program."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import linprog

import linreg_fn as lr
from losses import oracles
from losses.oracles import design, terms

SEEDS = st.integers(0, 2**32)
# In eps times the condition number, by the norm of the Accuracy contract.
THRESHOLD = 100
Y = np.array([2, 5, 5, 9, 30, 11, 15, 16.0])


def sample(n=40, p=2, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, p))
    return x, 1 + x @ rng.normal(size=p) + rng.standard_t(2, n)


def test_far_from_zero(dtype):
    model = lr.fit_huber(np.arange(2001, 2009, dtype=dtype), Y.astype(dtype))
    assert_allclose([model.coef[0], model.scale], [2.005438, 0.744994], rtol=2e-6)


@settings(max_examples=60)
@given(
    seed=SEEDS,
    single=st.booleans(),
    far=st.booleans(),
    ridge=st.sampled_from([0, 1e-3, 10]),
    scale=st.sampled_from([None, 0.2, 3]),
    weighted=st.booleans(),
)
def test_the_gradient_is_zero_to_rounding_in_any_units(seed, single, far, ridge, scale, weighted):
    rng, dtype = np.random.default_rng(seed), np.float32 if single else np.float64
    (x, y), (unit, *units) = sample(40, 3, seed), 2.0 ** rng.integers(-30, 30, 4)
    x, ridge = (x + far * (1e3 if single else 1e10)) * units, ridge * np.square(units) / unit
    x, y, ridge = (a.astype(dtype) for a in (x, y * unit, ridge))
    weights = rng.uniform(0.5, 2, 40).astype(dtype) if weighted else None
    known, c = scale and dtype(scale * unit), 1.5 if scale is None else 0.75
    model = lr.fit_huber(x, y, threshold=c, scale=known, weights=weights, ridge=ridge)
    X, eps = design(x), np.finfo(dtype).eps
    start = terms(model), model.scale
    exact, sigma = oracles.huber_minimum(X, y, *start, c, bool(scale), weights, np.r_[0, ridge])
    error = oracles.error_of(terms(model), exact, X, sigma)
    assert error <= float(min(model.error_bound, THRESHOLD * eps * model.condition))
    assert oracles.error_of(model.coef, exact[1:], X[:, 1:] - X[0, 1:], sigma) <= 1000 * eps
    assert_allclose(model.scale, sigma, rtol=THRESHOLD * eps)


def test_the_deviance_is_the_objective():
    x, y = sample()
    model = lr.fit_huber(x, y, ridge=1.0)
    z = np.abs(y - np.asarray(lr.predict(model, x))) / float(model.scale)
    loss = np.where(z <= 1.35, z * z, 2.7 * z - 1.35**2)
    assert_allclose(model.deviance, model.scale * (1 + loss).sum(), rtol=1e-14)
    assert_allclose(model.rss, model.scale**2 * (z @ z), rtol=1e-14)


@pytest.mark.parametrize("wild", [1e3, 1e18, 1e305])
@pytest.mark.parametrize("scale", [None, 1.0])
def test_how_far_out_an_outlier_lies_changes_nothing(wild, scale):
    x = np.arange(8)
    model, plain = (lr.fit_huber(x, y, scale=scale) for y in (np.where(Y > 20, wild, Y), Y))
    assert_allclose([*terms(model), model.scale], [*terms(plain), plain.scale], rtol=1e-13)


def test_the_largest_float32_is_an_outlier_like_any_other():
    x, y = np.arange(8, dtype=np.float32), np.where(Y > 20, np.finfo(np.float32).max, Y)
    model = lr.fit_huber(x, y.astype(np.float32))
    assert_allclose([model.coef[0], model.scale], [2.005438, 0.744994], rtol=2e-6)


@pytest.mark.parametrize("power", [-100, -20, 30, 100])
def test_a_given_scale_acts_through_its_product_with_the_threshold(power, dtype):
    """The objective is then the threshold times one that knows only the product."""
    (x, y), c = (a.astype(dtype) for a in sample()), 2.0**power
    model = lr.fit_huber(x, y, threshold=c, scale=1 / c, ridge=3 * c)
    X, ridge = design(x), np.array([0, 3, 3])
    exact, _ = oracles.huber_minimum(X, y, terms(model), 1, 1, given=True, ridge=ridge)
    assert oracles.error_of(terms(model), exact, X) <= THRESHOLD * np.finfo(dtype).eps
    assert model.scale == 1 / c


@pytest.mark.parametrize("roundings", [2, 5, 12, 30])
def test_errors_of_a_few_roundings_leave_the_line(roundings, dtype):
    rng, eps = np.random.default_rng(0), np.finfo(dtype).eps
    x = rng.normal(size=(500, 2)).astype(dtype)
    y = 100 + x @ [1.0, -2.0] + 100 * roundings * eps * rng.normal(size=500)
    model = lr.fit_huber(x, y.astype(dtype))
    assert_allclose(terms(model), [100, 1, -2], rtol=0, atol=100 * roundings * eps)
    assert model.scale <= 200 * roundings * eps


@pytest.mark.parametrize("roundings", [0.1, 10, 50, 150])
def test_a_scale_of_a_few_roundings_gives_the_least_absolute_fit(roundings, dtype):
    """A row's loss is within cσ/2 of its absolute residual, up to a factor and a constant."""
    rounding = 100 * float(np.finfo(dtype).eps)
    for seed in range(4):
        x, y = sample(100, 12, seed)
        x, y = x.astype(dtype), (y + 100).astype(dtype)
        model = lr.fit_huber(x, y, scale=roundings * rounding)
        least = oracles.least_absolute(design(x), y, np.ones(100))
        gap = np.abs(y - design(x) @ terms(model)).sum() - least
        assert gap <= 100 * (roundings + 4) * rounding


@pytest.mark.parametrize("scale", [1e-4, 1e-9])
def test_few_of_many_rows_within_the_threshold_still_decide_the_terms(scale):
    """Their pulls must balance those of the others, and none may exceed the threshold."""
    x, y = (a.astype(np.float32) for a in sample(20_000, 4, 1))
    X, model = design(x), lr.fit_huber(x, y, scale=scale)
    residual = y - X @ terms(model)
    near = np.abs(residual) <= 1.35 * scale + 1e-5
    others = X[~near].T @ np.sign(residual[~near])
    assert linprog(0 * y[near], A_eq=X[near].T, b_eq=-others, bounds=(-1, 1)).success


@pytest.mark.parametrize(
    ("seed", "n", "level", "scale"), [(106, 100, 50, 1e-4), (61, 2000, 1, 1e-9), (0, 100, 1, 1e-4)]
)
def test_the_error_bound_holds_where_rounding_decides_a_rows_side(seed, n, level, scale):
    """In the first two, a row is 1% beyond the threshold, where the objective is nearly level."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 8)).astype(np.float32)
    y = (x[:, 0] + level + rng.standard_t(2, n)).astype(np.float32)
    X, model = design(x), lr.fit_huber(x, y, scale=scale)
    start = terms(lr.fit_huber(X[:, 1:], y.astype(np.float64), scale=scale))
    exact, _ = oracles.huber_minimum(X, y, start, scale, given=True)
    within = np.abs(y - X @ exact) <= 1.35 * scale
    assert oracles.error_of(terms(model), exact, X[within], scale) <= float(model.error_bound)
    assert seed or model.error_bound < 1e-3


def test_a_minimum_may_be_flat_in_every_term():
    """Half of each level is 0 and half is 1, so all that is beyond cσ of both is a minimum."""
    x, y = (np.arange(20_000, dtype=np.float32) // k % 2 for k in (2, 1))
    with pytest.warns(lr.RankWarning):
        fitted = lr.predict(lr.fit_huber(x, y, scale=0.1), x[:4])
    assert np.abs(fitted - 0.5).max() <= 0.5 - 0.135


def test_the_objective_may_be_level_where_the_scale_is_zero(dtype):
    """With the slope 1 − 2t the residuals are ±t, so the objective is 1 + 4t² at best."""
    model = lr.fit_huber(np.array([0, 1], dtype), np.array([0, 1], dtype), ridge=1.0)
    assert model.scale == 0
    assert_allclose(terms(model), [0, 1], atol=THRESHOLD * np.finfo(dtype).eps)


def test_a_huge_threshold_gives_least_squares():
    x, y = sample()
    model, squares = lr.fit_huber(x, y, threshold=1e6), lr.fit(x, y)
    assert_allclose([*terms(model), model.scale], [*terms(squares), (squares.rss / 40) ** 0.5])


def test_a_large_fit_starts_from_a_sample_and_ends_at_the_minimum():
    x, y = sample(40_000)
    model = lr.fit_huber(x, y)
    psi = np.clip((y - lr.predict(model, x)) / model.scale, -1.35, 1.35)
    assert_allclose([*(design(x).T @ psi), (psi * psi - 1).sum()], 0, atol=1e-10)


@pytest.mark.parametrize("line", [(1, 2), (0, 0), (0.1, -0.3), (7, 0)])
@pytest.mark.parametrize("outlier", [0, 25])
@pytest.mark.parametrize("ridge", [0.0, 0.01])
def test_an_exact_line_has_no_scale(line, outlier, ridge, dtype):
    x = np.arange(8, dtype=dtype)
    y = (line[0] + line[1] * x + outlier * (x == 4)).astype(dtype)
    model = lr.fit_huber(x, y, ridge=ridge)
    assert model.scale == 0
    assert_allclose(terms(model), line, atol=64 * np.finfo(dtype).eps)
    with pytest.raises(ValueError, match="scale is 0"):
        lr.robust_covariance(model, x, y)


@given(seed=SEEDS, p=st.sampled_from([1, 4]), given_scale=st.booleans())
def test_the_limit_is_the_least_absolute_fit(seed, p, given_scale):
    """Near c = 1, any row that is fitted exactly with a pull below c brings σ to 0."""
    x, y = sample(31, p, seed)
    model = lr.fit_huber(x, y, threshold=1 + 1e-7, scale=1e-30 if given_scale else None)
    assert model.scale == (1e-30 if given_scale else 0)
    least = oracles.least_absolute(design(x), y, np.ones(31))
    assert_allclose(np.abs(y - lr.predict(model, x)).sum(), least, rtol=1e-9)


def test_a_wide_fit_with_a_small_ridge_interpolates_with_the_least_penalty():
    x, y = sample(6, 15)
    ridge = np.linspace(1, 9, 15) / 1000
    model = lr.fit_huber(x, y, ridge=ridge)
    shortest = np.linalg.pinv((x - x.mean(0)) / ridge**0.5, 1e-10) @ (y - y.mean()) / ridge**0.5
    assert model.scale == 0
    assert_allclose(model.coef, shortest, atol=1e-13)


def test_a_flat_minimum_is_not_estimable():
    """A level of two rows, one far above and one far below, may lie anywhere between them."""
    x, y = np.arange(10) >= 8, np.r_[Y / 10, -50, 70]
    with pytest.warns(lr.RankWarning, match="within the threshold .* column 0. This is one of"):
        model = lr.fit_huber(x, y)
    assert not model.estimable[0]
    psi = np.clip((y - lr.predict(model, x)) / model.scale, -1.35, 1.35)
    assert_allclose([*(design(x).T @ psi), (psi * psi - 1).sum()], 0, atol=1e-13)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"threshold": 1}, "threshold must be finite and above 1, not 1.0. Up to 1"),
        ({"threshold": 0, "scale": 1}, "threshold must be finite and above 0"),
        ({"threshold": np.inf}, r"threshold must be finite and above 1, not inf\.$"),
        ({"threshold": [2, 2]}, "must be a scalar"),
        ({"scale": 0}, "scale must be finite and above 0"),
        ({"scale": np.nan}, "scale must be finite"),
        ({"ridge": -1}, "ridge must be finite"),
        ({"y": np.where(Y > 20, np.inf, Y)}, "inf in row 4 of y"),
        ({"weights": np.zeros(8)}, "no live row"),
        ({"x": [], "y": []}, "no live row"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        lr.fit_huber(**{"x": np.arange(8), "y": Y} | arguments)
