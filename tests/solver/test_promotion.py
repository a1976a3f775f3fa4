"""The portable engine's route for float32 data, in float64. The twins run on any engine."""

from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import exact
from jaxprs import inner_programs
from linreg_fn import Status
from linreg_fn._data.rows import Rows
from linreg_fn._runtime.target import tracing_for
from linreg_fn._solver.fit import geometry
from linreg_fn._solver.portable import gram
from linreg_fn._solver.portable.solve import solve_rows
from properties.contracts import sums_in_float64

pytestmark = pytest.mark.skipif(not sums_in_float64(), reason="there is no float64")
EPS = float(np.finfo(np.float32).eps)


def normal(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def always_run(jaxpr):
    """The names of the operations outside every branch, and every loop that may take no step."""
    for equation in jaxpr.eqns:
        yield equation.primitive.name
        if equation.primitive.name not in ("cond", "while"):
            for inner in inner_programs(equation):
                yield from always_run(inner)


@pytest.mark.parametrize(("shape", "loops"), [((40, 4), 1), ((4, 9), 0)], ids=["tall", "wide"])
def test_the_usual_problem_takes_one_cholesky_and_no_loop_but_that_of_refinement(shape, loops):
    x, y = normal(shape, (shape[0], 2))
    with tracing_for("gpu"):
        program = jax.make_jaxpr(partial(solve_rows, intercept=True, small=True))(
            Rows(x, y), np.ones(1, np.float32)
        )
    names = list(always_run(program.jaxpr))
    assert [names.count(name) for name in ("cholesky", "cond", "while")] == [1, 1, loops]


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
def test_a_long_sum_of_equal_terms_errs_by_less_than_the_bound_allows(platform):
    n, row = 300_001, np.float32([0.1, 1e30 / 3, 1e-30 / 7, 0.7])
    rows = Rows(np.tile(row[:3], (n, 1)), np.tile(row[3:], (n, 1)), np.full(n, 0.3, np.float32))
    with tracing_for(platform):
        sums = jax.device_get(jax.jit(lambda rows: gram.sum_rows(rows))(rows))
    found = np.ldexp(sums.words.sum(0, float), np.add.outer(sums.exponent, sums.exponent))
    a = np.append(1, row).astype(float)
    assert_allclose(found[:4], n * float(rows.weights[0]) * np.outer(a[:4], a), rtol=2 * EPS**2)


@jax.jit
@tracing_for("cpu")
def solved(rows, ridge):
    return solve_rows(rows, ridge, intercept=True, small=True)


@pytest.mark.slow
def test_masked_columns_leave_the_last_rows_of_the_whitener_zero():
    x, y = normal((40, 4), (40, 1))
    x[:, 1], columns = np.nan, np.array([True, False, True, True])
    whitener = np.asarray(geometry(solved(Rows(x, y, columns=columns), None).fit).whitener)
    centred = (x - x.mean(0, float))[:, columns] @ whitener[:, columns].T
    assert_allclose(centred.T @ centred, np.diag([1, 1, 1, 0]), atol=4 * EPS)
    assert_array_equal(whitener[:, 1], 0)


@pytest.mark.slow
@pytest.mark.parametrize("offset", [0, 30])
def test_a_wide_fit_has_every_digit_on_both_sides_of_the_least_ridge_of_the_dual(offset):
    x, y = normal((5, 9), (5, 1))
    x[4], weights = x[3], np.float32([1, 0, 3, 0.5, 2])
    x, y = x + np.float32(offset), y + np.float32(offset)
    roots = np.sqrt(weights, dtype=float)[:, None]
    centred = roots * (x - np.average(x.astype(float), 0, weights))
    for ridge in np.geomspace(1e-5, 1e3, 17, dtype=np.float32):
        model, gain, residual, *_ = jax.device_get(solved(Rows(x, y, weights), ridge[None]))
        terms = np.array(exact.solve(x, y[:, 0], weights, ridge, intercept=True), float)
        found = np.append(model.intercept, model.coef)
        error, *_ = exact.measure(found, x, y[:, 0], weights, ridge, intercept=True)
        assert model.status == Status.OK
        assert error <= min(model.error_bound, 4 * EPS)
        left = roots * (y - terms[0] - x @ terms[1:, None])
        assert_allclose(residual, left, atol=100 * EPS * np.abs(left).max())
        assert_allclose(model.rss, np.sum(left**2), rtol=4 * EPS)
        expected = np.linalg.solve(centred @ centred.T + ridge * np.eye(5), centred)
        assert_allclose(gain, expected, atol=3 * EPS / ridge + 100 * EPS * np.abs(expected).max())
