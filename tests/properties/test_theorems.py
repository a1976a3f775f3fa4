"""The mathematics of least squares, as theorems about generated problems."""

from typing import NamedTuple

import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from linreg_fn import (
    design_matrix,
    gradient,
    hessian,
    mae,
    mse,
    normal_equation,
    predict,
    r2,
    rmse,
    simple_regression,
    squared_error,
)

# Every comparison allows this many eps of the size of its terms: the Accuracy contract's figure.
THRESHOLD = 100
N, P = 12, 3

AUTODIFF_GRADIENT = jax.jit(jax.grad(squared_error))
AUTODIFF_HESSIAN = jax.jit(jax.hessian(squared_error))


class Problem(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    w: np.ndarray
    other_y: np.ndarray

    @property
    def norms(self):
        return np.linalg.norm(self.X, axis=0)

    def size(self, w):
        """A bound on the norms of y, Xw and all that lies between them."""
        return np.linalg.norm(self.y) + self.norms @ np.abs(np.asarray(w))


def whole(shape, largest=1000):
    return arrays(np.int64, shape, elements=st.integers(-largest, largest))


@st.composite
def problems(draw):
    """Small integers in units of powers of two, so that float32 holds Xw and y + other_y exactly.

    The first rows are fixed, which keeps the design of full rank with κ below 1,000.
    """
    x = np.vstack([[[0, 0], [40, 0], [0, 40]], draw(whole((N - 3, P - 1), 100))])
    units, y_unit = 2.0 ** np.append(0, draw(whole(P - 1, 12))), 2.0 ** draw(st.integers(-12, 12))
    y = draw(whole(N).filter(np.ptp))
    X = np.column_stack([np.ones(N), x]) * units
    return Problem(X, y * y_unit, draw(whole(P)) * y_unit / units, draw(whole(N)) * y_unit)


def cast(problem, dtype):
    return Problem(*(part.astype(dtype) for part in problem))


def assert_close(actual, expected, size):
    gap = np.abs(np.asarray(actual, float) - np.asarray(expected, float))
    assert np.all(gap <= THRESHOLD * np.finfo(actual.dtype).eps * size), (actual, expected)


def assert_same_solution(actual, expected, problem):
    assert_close(actual, expected, problem.size(expected) / problem.norms)


@given(problems())
def test_squared_error_expands_to_a_quadratic(dtype, problem):
    X, y, w, _ = problem
    expanded = y @ y - 2 * w @ X.T @ y + w @ X.T @ X @ w
    X, y, w, _ = cast(problem, dtype)
    assert_close(squared_error(w, X, y), expanded, problem.size(w) ** 2)


@given(problems())
def test_gradient_equals_autodiff_and_the_formula(dtype, problem):
    X, y, w, _ = cast(problem, dtype)
    size = problem.norms * problem.size(w)
    assert_close(gradient(w, X, y), AUTODIFF_GRADIENT(w, X, y), size)
    assert_close(gradient(w, X, y), -2 * X.T @ y + 2 * X.T @ X @ w, size)


@given(problems())
def test_hessian_equals_autodiff(dtype, problem):
    X, y, w, _ = cast(problem, dtype)
    assert_close(hessian(X), AUTODIFF_HESSIAN(w, X, y), np.outer(problem.norms, problem.norms))


@given(problems())
def test_the_gradient_vanishes_at_the_solution(dtype, problem):
    X, y, *_ = cast(problem, dtype)
    w = normal_equation(X, y)
    assert_close(gradient(w, X, y), 0, problem.norms * problem.size(w))


@given(problems(), st.integers(-20, 0))
def test_no_step_from_the_solution_lowers_the_error(dtype, problem, exponent):
    X, y, direction, _ = cast(problem, dtype)
    w, step = np.asarray(normal_equation(X, y)), direction * 2.0**exponent
    rise = squared_error(w + step, X, y) - squared_error(w, X, y)
    assert_close(rise, np.sum((X @ step) ** 2), problem.size(abs(w) + abs(step)) ** 2)


@given(problems())
def test_noiseless_data_is_fitted_exactly(dtype, problem):
    X, _, w, _ = cast(problem, dtype)
    assert_close(normal_equation(X, X @ w), w, problem.norms @ abs(w) / problem.norms + 1e-30)


@given(problems())
def test_residuals_are_orthogonal_to_every_column(dtype, problem):
    X, y, *_ = cast(problem, dtype)
    w = normal_equation(X, y)
    assert_close(X.T @ (y - np.asarray(predict(w, X))), 0, problem.norms * problem.size(w))


@given(problems())
def test_r2_is_zero_for_the_mean_and_one_for_the_truth(dtype, problem):
    y = problem.y.astype(dtype)
    mean = np.full(N, problem.y.mean(), dtype)
    rounding = (float(mean[0]) - problem.y.mean()) ** 2 / problem.y.var()
    assert_close(r2(y, mean), -rounding, 1)
    assert r2(y, y) == 1


@given(problems())
def test_r2_is_one_minus_mse_over_the_variance(dtype, problem):
    _, y, _, y_pred = cast(problem, dtype)
    ratio = float(mse(y, y_pred)) / problem.y.var()
    assert_close(r2(y, y_pred), 1 - ratio, 1 + ratio)


@given(problems())
def test_another_column_never_lowers_training_r2(dtype, problem):
    X, y, *_ = cast(problem, dtype)
    fewer, more = (r2(y, predict(normal_equation(A, y), A)) for A in (X[:, :-1], X))
    size = problem.size(normal_equation(X, y)) / np.linalg.norm(problem.y - problem.y.mean())
    assert_close(np.minimum(more - fewer, 0), 0, size)


@given(problems())
def test_mae_is_at_most_rmse_which_is_the_root_of_mse(dtype, problem):
    _, y, _, y_pred = cast(problem, dtype)
    errors = problem.y - problem.other_y
    size = np.sqrt(np.mean(errors**2))
    assert_close(mse(y, y_pred), size**2, size**2)
    assert_close(mae(y, y_pred), np.abs(errors).mean(), size)
    assert_close(rmse(y, y_pred), np.sqrt(mse(y, y_pred)), size)
    assert_close(np.maximum(mae(y, y_pred) - rmse(y, y_pred), 0), 0, size)


@given(problems(), st.permutations(range(N)))
def test_the_order_of_rows_changes_nothing(dtype, problem, order):
    X, y, *_ = cast(problem, dtype)
    assert_same_solution(normal_equation(X[order], y[order]), normal_equation(X, y), problem)


@given(problems(), whole(P).filter(np.all), whole(P, 40))
def test_scaling_a_column_scales_its_coefficient(dtype, problem, factors, exponents):
    X, y, *_ = cast(problem, dtype)
    scale = (factors * 2.0**exponents).astype(dtype)
    assert_same_solution(normal_equation(X * scale, y) * scale, normal_equation(X, y), problem)


@given(problems(), st.integers(-100, 100), st.integers(-100, 100))
def test_the_solution_is_linear_in_y(dtype, problem, a, b):
    X, y, _, z = cast(problem, dtype)
    u, v = a * np.asarray(normal_equation(X, y)), b * np.asarray(normal_equation(X, z))
    size = problem._replace(y=abs(a * y) + abs(b * z)).size(abs(u) + abs(v))
    assert_close(normal_equation(X, a * y + b * z), u + v, size / problem.norms)


@given(problems(), arrays(np.int64, N, elements=st.integers(0, 3)))
def test_integer_weights_equal_repeated_rows(dtype, problem, counts):
    counts = np.maximum(counts, np.arange(N) < P)
    X, y, *_ = cast(problem, dtype)
    repeated = problem._replace(X=X.repeat(counts, axis=0), y=y.repeat(counts))
    expected = normal_equation(repeated.X, repeated.y)
    assert_same_solution(normal_equation(X, y, weights=counts), expected, repeated)


@given(problems())
def test_simple_regression_agrees_with_the_normal_equation_and_the_formula(dtype, problem):
    X, y, *_ = cast(problem, dtype)
    line = np.array(simple_regression(X[:, 1], y)[::-1])
    problem = problem._replace(X=problem.X[:, :2])
    assert_same_solution(line, normal_equation(np.asarray(design_matrix(X[:, 1])), y), problem)
    x, y = problem.X[:, 1], problem.y
    slope = (x - x.mean()) @ (y - y.mean()) / np.sum((x - x.mean()) ** 2)
    assert_same_solution(line, [y.mean() - slope * x.mean(), slope], problem)
