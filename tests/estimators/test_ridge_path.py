"""`ridge_path` against exact rational fits and refits, and the dense formula's derivatives."""

import warnings
from dataclasses import replace
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import exact
from linreg_fn import Counts, RankWarning, fit, ridge_path
from linreg_fn._runtime import lapack
from linreg_fn._runtime.jacobi import jacobi_svd

RIDGES = np.array([0.0, 1e-3, 1.0, 1e4])
TALL, WIDE = (14, 5), (5, 9)


@jax.jit
def traced(x, y, ridges, weights):
    return ridge_path(x, y, ridges, weights=weights)


def sample(shape, seed=0):
    random = np.random.default_rng(seed)
    n, p = shape
    x = random.normal(size=shape)
    return x, x @ random.normal(size=p) + random.normal(size=n) + 3, random.uniform(0.5, 2, n)


def design(kind, shape, dtype):
    x, y, weights = sample(shape)
    huge, far = (1e12, 1e7) if dtype == np.float64 else (1e6, 1e3)
    if kind == "mixed units":
        x[:, :4] *= [1 / huge, huge, 1e-3, 1e3]
    if kind == "far from zero":
        x, y = x + far, y + far
    if kind == "masked NaN":
        x[1], y[2], weights[1:3] = np.nan, np.inf, 0
    if kind == "duplicate beside tiny units":
        x[:, 0] *= huge
        x[:, 1], x[:, 2] = x[:, 0], x[:, 2] / huge
    if kind == "dummy trap":
        x[:, :3] = np.eye(3)[np.arange(len(x)) % 3]
    if kind == "constant columns":
        x[:, :2] = 0.1, 0
    if kind == "leverage near one":
        x[0, 0] *= far
    if kind == "leverage one":
        x[:, 0], x[:, 1] = np.arange(len(x)) == 3, x[:, 1] / far
    if kind == "repeated row":
        x[1] = x[0]
    if kind == "four live rows":
        weights[4:] = 0
    if kind == "one heavy row":
        weights[2] = huge
    return x.astype(dtype), y.astype(dtype), weights.astype(dtype)


def refit_error(x, y, weights, ridge, intercept=True):
    """The weighted mean of the squared errors of n exact refits."""
    live = weights > 0
    x, y, weights = (a[live].astype(float) for a in (x, y, weights))
    errors = []
    for i in range(len(x)):
        terms = exact.solve(x, y, weights * (np.arange(len(x)) != i), float(ridge), intercept)
        row = [1] * intercept + list(map(Fraction, x[i]))
        errors.append(float(Fraction(y[i]) - sum(a * b for a, b in zip(row, terms, strict=True))))
    return np.average(np.square(errors), weights=weights)


def sensitivity(x, y, weights, ridge, intercept):
    """The most that a few random changes of one eps in each column do to `refit_error`."""
    size = np.finfo(x.dtype).eps * np.hypot.reduce(x[weights > 0].astype(float), axis=0)
    changes = [0, *np.random.default_rng(0).normal(size=(3, *x.shape))]
    return np.ptp([refit_error(x + size * each, y, weights, ridge, intercept) for each in changes])


def assert_exact(paths, x, y, weights, ridges, intercept=True, spread=1):
    eps, live = float(np.finfo(x.dtype).eps), weights > 0
    for at, ridge in enumerate(ridges):
        truth = np.array(exact.solve(x[live], y[live], weights[live], ridge, intercept), float)
        size = np.linalg.norm(exact.design(x, weights, float(ridge), intercept), axis=0)
        scale = max(np.abs(size * truth).max(), np.linalg.norm(np.sqrt(weights[live]) * y[live]))
        error = refit_error(x, y, weights, ridge, intercept)
        for path in jax.device_get(paths):
            assert {leaf.dtype for leaf in jax.tree.leaves(path)} == {x.dtype}
            terms = np.r_[path.intercept[at], path.coef[at]][1 - intercept :].astype(float)
            assert np.abs(size * (terms - truth)).max() <= 100 * eps * scale
            # The factor is that of nearby columns, to which a refit of few rows may be sensitive.
            gap = abs(float(path.loo_mse[at]) - error)
            close = gap <= (3000 + 10 * spread) * eps * error
            assert close or gap <= 100 * sensitivity(x, y, weights, ridge, intercept)


KINDS = [
    "plain",
    "mixed units",
    "far from zero",
    "masked NaN",
    "duplicate beside tiny units",
    "dummy trap",
    "constant columns",
    "leverage near one",
    "leverage one",
    "repeated row",
    "four live rows",
    "one heavy row",
]


@pytest.mark.parametrize("kind", KINDS)
def test_equals_exact_fits_and_refits(kind):
    assert_exact_for(kind, TALL, np.float64)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_equals_exact_fits_and_refits_in_float32(x64_off, kind):
    assert_exact_for(kind, TALL, np.float32)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_equals_exact_fits_and_refits_of_a_wide_design(dtype, kind):
    assert_exact_for(kind, WIDE, dtype)


def assert_exact_for(kind, shape, dtype):
    x, y, weights = design(kind, shape, dtype)
    ridges = RIDGES.astype(dtype)
    # Centring on an outlier costs the other rows eps times its size; 1 − h would cost the square.
    spread = float(abs(x[0, 0])) if kind == "leverage near one" else 1
    with warnings.catch_warnings(action="ignore", category=RankWarning):
        concrete = ridge_path(x, y, ridges, weights=weights)
    assert_exact([concrete, traced(x, y, ridges, weights)], x, y, weights, ridges, spread=spread)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [TALL, WIDE])
def test_no_intercept_and_several_outputs(shape):
    x, y, weights = design("mixed units", shape, np.float64)
    path = ridge_path(x, np.c_[y[::-1], y], RIDGES, weights=weights, intercept=False)
    assert path.coef.shape == (4, shape[1], 2)
    assert not path.intercept.any()
    assert_exact([jax.tree.map(lambda a: a[..., -1], path)], x, y, weights, RIDGES, intercept=False)


@pytest.mark.slow
@pytest.mark.parametrize("unit", [1e-25, 1e25])
def test_extreme_units_in_float32(x64_off, unit):
    x, y, weights = design("plain", TALL, np.float32)
    x, ridges = x * np.float32(unit), RIDGES.astype(np.float32)
    paths = [traced(x, y, ridges, weights), ridge_path(x, y, ridges, weights=weights)]
    assert_exact(paths, x, y, weights, ridges)


def counted(shape, every=1):
    """Rows with counts and a masked column of NaN, and the rows that they stand for."""
    x, y, weights = sample(shape)
    x[:, 0] = np.arange(len(x)) == 1  # Alone, that row would have a leverage of one.
    counts = np.resize([every, 2, 0, every, 3], len(x))
    options = {"counts": counts, "columns": np.arange(1 + shape[1]) != 2}
    return (np.insert(x, 2, np.nan, axis=1), y, weights), options


def short_form(x, y, weights, ridges, *, counts, columns):
    path = ridge_path(x, y, ridges, weights=Counts(counts, weights), columns=columns)
    return replace(path, coef=path.coef[:, columns])


def long_form(x, y, weights, ridges, *, counts, columns):
    rows = np.arange(len(y)).repeat(counts)
    return ridge_path(x[:, columns][rows], y[rows], ridges, weights=weights[rows])


@pytest.mark.filterwarnings("ignore::linreg_fn.RankWarning")
@pytest.mark.parametrize("shape", [TALL, WIDE])
def test_counts_leave_out_one_copy_and_a_masked_column_does_not_exist(shape):
    (x, y, weights), options = counted(shape)
    counts, columns = options.values()
    repeated = (a.repeat(counts, axis=0) for a in (x[:, columns], y, weights))
    assert_exact([short_form(x, y, weights, RIDGES, **options)], *repeated, RIDGES)
    assert not ridge_path(x, y, RIDGES, columns=columns).coef[:, 2].any()


def test_the_only_row_is_predicted_by_its_other_copy():
    assert ridge_path([1.0], [3.0], [1.0], weights=Counts([1])).loo_mse.tolist() == [9]
    assert ridge_path([1.0], [3.0], [1.0], weights=Counts([2])).loo_mse.tolist() == [0]


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "every"), [(TALL, 1), (WIDE, 1), (WIDE, 2)])
def test_counts_and_a_mask_have_the_derivatives_of_the_repeated_rows(shape, every):
    data, options = counted(shape, every)

    def gradient(form):
        def loss(*data):
            path = form(*data, **options)
            return path.loo_mse.sum() + path.coef.sum()

        return jax.jit(jax.grad(loss, range(4)))(*data, np.array([1e-3, 1.0]))

    for found, expected in zip(gradient(short_form), gradient(long_form), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-9 * np.abs(expected).max())


def test_a_zero_penalty_gives_the_bits_of_fit():
    x, y = np.vander(np.linspace(1, 2, 30), 9)[:, :-1], sample((30, 2))[0]
    path, model = ridge_path(x, y, [1.0, 0.0]), fit(x, y)
    np.testing.assert_array_equal(np.asarray(path.coef)[1], model.coef)
    np.testing.assert_array_equal(np.asarray(path.intercept)[1], model.intercept)


def test_the_penalty_never_touches_the_intercept():
    x, y, weights = sample(TALL)
    path = traced(x, y, np.full(4, 1e300), weights)
    np.testing.assert_allclose(path.intercept, np.average(y, weights=weights), rtol=1e-14)


def test_faults_in_a_traced_call():
    x, y, weights = sample(TALL)
    healthy = traced(x, y, RIDGES, weights)
    for data in [(np.where(x > 1, np.inf, x), y, RIDGES, weights), (x, y, RIDGES, weights - 1)]:
        path = traced(*data)
        assert all(np.isnan(a).all() for a in (path.coef, path.intercept, path.loo_mse))

    empty = traced(x * np.nan, y, RIDGES, 0 * weights)
    assert not any(a.any() for a in (empty.coef, empty.intercept, empty.loo_mse))

    one_bad = traced(x, y, RIDGES * [1, -1, 1, np.inf], weights)
    assert np.isnan(one_bad.coef[1::2]).all()
    np.testing.assert_array_equal(one_bad.loo_mse, healthy.loo_mse * np.array([1, np.nan] * 2))

    one_row = traced(x, y, RIDGES, weights * (np.arange(14) == 2))
    np.testing.assert_allclose([one_row.intercept**2, one_row.loo_mse], y[2] ** 2)


def test_faults_in_a_concrete_call():
    x, y, weights = sample(TALL)
    frame = pd.DataFrame(x, columns=list("abcde"))
    with pytest.raises(ValueError, match=r"inf in row 0 of column 'c'"):
        ridge_path(frame.assign(c=np.inf), y, RIDGES, weights=weights)
    with pytest.raises(ValueError, match=r"ridges .* -1 at entry 2"):
        ridge_path(x, y, [0, 1, -1, 2], weights=weights)
    with pytest.raises(ValueError, match="no live row"):
        ridge_path(x, y, RIDGES, weights=0 * weights)
    for ridges in (1.0, [], np.ones((4, 5))):
        with pytest.raises(ValueError, match=r"ridges must have shape \(m,\)"):
            ridge_path(x, y, ridges)


def test_a_zero_penalty_warns_of_dependent_columns():
    x, y, weights = sample(TALL)
    frame = pd.DataFrame(x, columns=list("abcde")).assign(b=x[:, 0])
    with pytest.warns(RankWarning, match="'a'.*'b'"):
        ridge_path(frame, y, RIDGES, weights=weights)
    ridge_path(frame, y, RIDGES + 1, weights=weights)


def test_no_features_and_no_rows():
    path = ridge_path(np.zeros((3, 0)), [1, 2, 6], [1.0])
    assert path.coef.shape == (1, 0)
    assert (path.intercept[0], path.loo_mse[0]) == pytest.approx((3, 10.5))
    with pytest.raises(ValueError, match="no live row"):
        ridge_path(np.zeros((0, 2)), [], [1.0])


@pytest.mark.slow
def test_a_wide_design_builds_nothing_of_size_p_squared():
    x, y, weights = sample((6, 1000))
    gradient = jax.grad(lambda *data: traced(*data).loo_mse.sum(), argnums=(0, 1, 2, 3))
    assert "1000,1000" not in str(jax.make_jaxpr(gradient)(x, y, RIDGES, weights))


def dense(x, y, ridges, weights):
    """Coefficients and leave-one-out errors by the textbook formula, refitted n times."""
    ones = jnp.c_[jnp.ones(len(x)), x]

    def solve(ridge, w):
        penalty = ridge * jnp.diag(jnp.ones(ones.shape[1]).at[0].set(0))
        return jnp.linalg.solve(ones.T @ (w[:, None] * ones) + penalty, ones.T @ (w * y))

    def at(ridge):
        refits = jax.vmap(solve, (None, 0))(ridge, weights[None] * (1 - jnp.eye(len(x))))
        errors = y - (ones * refits).sum(axis=1)
        return solve(ridge, weights), weights @ errors**2 / weights.sum()

    return jax.vmap(at)(ridges)


def dual(x, y, ridges, weights):
    """The errors of a wide design from its n × n kernel, which holds at a zero penalty too."""

    def at(ridge):
        kernel = jnp.pad(x @ x.T + jnp.diag(ridge / weights), (0, 1), constant_values=1)
        inverse = jnp.linalg.inv(kernel.at[-1, -1].set(0))[:-1, :-1]
        return weights @ (inverse @ y / jnp.diag(inverse)) ** 2 / weights.sum()

    return jax.vmap(at)(ridges)


def two_derivatives(function):
    """The first and second derivatives along a direction."""

    def first(data, direction):
        return jax.jvp(function, data, direction)[1]

    return jax.jit(lambda data, v: jax.jvp(lambda at: first(at, v), (data,), (v,)))


def direction(data):
    random = np.random.default_rng(1)
    return tuple(random.normal(size=a.shape).astype(a.dtype) for a in data)


our_errors = two_derivatives(lambda *data: traced(*data).loo_mse)
dense_errors = two_derivatives(lambda *data: dense(*data)[1])


def awkward(kind, shape):
    if kind != "repeated singular values":
        x, y, weights = design(kind, shape, np.float64)
        return x, y, RIDGES + 0.5, weights
    x, y, _ = sample(shape)
    left, _, right = np.linalg.svd(x - x.mean(axis=0), full_matrices=False)
    return left @ right, y, RIDGES + 0.5, np.ones(len(x))


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind",
    ["plain", "repeated singular values", "four live rows", "dummy trap", "leverage one"],
)
@pytest.mark.parametrize("shape", [TALL, WIDE])
def test_two_derivatives_of_the_errors(shape, kind):
    data = awkward(kind, shape)
    np.testing.assert_allclose(
        our_errors(data, direction(data)), dense_errors(data, direction(data)), rtol=1e-8
    )


@pytest.mark.slow
def test_derivatives_at_a_zero_penalty():
    x, y, weights = sample(TALL)
    data = (x, y, RIDGES, weights)
    move = direction(data)
    np.testing.assert_allclose(our_errors(data, move), dense_errors(data, move), rtol=1e-8)

    # A row of leverage one: its refit, with the penalty barely on, is near that of minimum norm.
    x[:, 0] = np.arange(len(x)) == 3
    move[0][:, 0] = 0
    near = dense_errors((x, y, RIDGES + 1e-12, weights), (*move[:2], 0 * RIDGES, move[3]))
    ours = our_errors(data, (*move[:2], 0 * RIDGES, move[3]))
    np.testing.assert_allclose(ours, near, rtol=1e-8)


@pytest.mark.slow
def test_derivatives_of_a_wide_design_at_any_penalty():
    x, y, weights = sample(WIDE)
    data = (x, y, RIDGES, weights)
    expected = two_derivatives(dual)(data, direction(data))
    np.testing.assert_allclose(our_errors(data, direction(data)), expected, rtol=1e-8)


@pytest.mark.slow
def test_gradient_of_a_wide_float32_design():
    x, y, weights = sample((25, 256))
    data = tuple(a.astype(np.float32) for a in (x, y, np.array([0.01]), weights))
    every = (0, 1, 2, 3)
    ours = jax.jit(jax.grad(lambda *a: traced(*a).loo_mse[0], every))(*data)
    expected = jax.jit(jax.grad(lambda *a: dual(*a)[0], every))(*(a.astype(float) for a in data))
    for got, truth in zip(ours, expected, strict=True):
        assert np.abs(np.asarray(got) - np.asarray(truth)).max() <= 1e-4 * np.abs(truth).max()


@pytest.mark.slow
def test_derivatives_of_the_coefficients():
    def terms(*data):
        path = traced(*data)
        return jnp.c_[path.intercept, path.coef]

    ours, theirs = two_derivatives(terms), two_derivatives(lambda *data: dense(*data)[0])
    for kind in ["repeated singular values", "four live rows", "dummy trap"]:
        data = awkward(kind, TALL)
        move = direction(data)
        np.testing.assert_allclose(ours(data, move), theirs(data, move), rtol=1e-8, atol=1e-12)


@pytest.mark.slow
def test_derivatives_of_faults():
    x, y, weights = design("masked NaN", TALL, np.float64)
    move = direction((x, y, RIDGES, weights))
    assert np.isfinite(our_errors((x, y, RIDGES, weights), move)).all()
    assert np.isfinite(our_errors((x, y, RIDGES, 0 * weights), move)).all()
    assert np.isnan(our_errors((x, y, RIDGES, 1 + weights), move)).all()


def mixed(seed, shape, dtype):
    """Few live rows, in mixed units and weights, and ridges over 30 orders of magnitude."""
    random, single = np.random.default_rng(seed), dtype == np.float32
    x, y, weights = sample(shape, seed)

    def units(decades, count):
        return 10 ** (random.choice([0, 0.3, 1]) * decades * random.uniform(-1, 1, count))

    if shape == TALL:
        weights[random.integers(3, 7) :] = 0
    of_x = units(6 if single else 15, shape[1])
    ridges = 10 ** random.uniform(-24, 6, 3) * (1 if single else random.choice(of_x) ** 2)
    return [a.astype(dtype) for a in (x * of_x, y, weights * units(2, shape[0]), ridges)]


@pytest.mark.filterwarnings("ignore::linreg_fn.RankWarning")
@pytest.mark.parametrize("shape", [TALL, WIDE])
def test_few_rows_in_mixed_units_at_any_penalty(shape, dtype):
    for seed in range(8):
        x, y, weights, ridges = mixed(seed, shape, dtype)
        # A light row's refit is that much more sensitive than a heavy one's.
        spread = float(weights.max() / weights[weights > 0].min())
        path = ridge_path(x, y, ridges, weights=weights)
        assert_exact([path], x, y, weights, ridges, spread=spread)


@pytest.mark.parametrize("transform", [lambda f: f, pytest.param(jax.jit, marks=pytest.mark.slow)])
def test_many_outputs_have_the_paths_of_each(transform):
    x, y = sample((1100, 3))[0], sample((1100, 40), seed=1)[0]
    many = transform(lambda x, y: ridge_path(x, y, RIDGES[1:]))(x, y)
    one = ridge_path(x, y[:, -1], RIDGES[1:])
    np.testing.assert_allclose(many.coef[..., -1], one.coef, atol=1e-15)
    np.testing.assert_allclose(many.loo_mse[..., -1], one.loo_mse, rtol=1e-14)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::linreg_fn.RankWarning")
@pytest.mark.parametrize("shape", [TALL, WIDE])
def test_the_svd_of_a_tpu_gives_the_same_accuracy(shape, dtype, monkeypatch):
    used = []

    def svd(a):
        used.append(a)
        return jax.device_get(compiled(a))

    compiled = jax.jit(jacobi_svd)
    monkeypatch.setattr(lapack, "svd", svd)
    kinds = "mixed units", "duplicate beside tiny units", "constant columns", "four live rows"
    problems = [(*design(kind, shape, dtype), RIDGES.astype(dtype)) for kind in kinds]
    for x, y, weights, ridges in problems + [mixed(seed, shape, dtype) for seed in range(3)]:
        spread = float(weights.max() / weights[weights > 0].min())
        path = ridge_path(x, y, ridges, weights=weights)
        assert_exact([path], x, y, weights, ridges, spread=spread)
    assert used
