"""squared_error, gradient and hessian on given data. Their theorems are in properties/."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from linreg_fn import gradient, hessian, predict, squared_error

W, X, Y = (
    np.array([0.0, 1.0]),
    np.array([[1.0, 1.0], [1.0, 2.0], [1.0, 3.0]]),
    np.array([2.0, 4, 3]),
)


def test_several_outputs_are_summed():
    w, y = np.column_stack([W, 2 * W]), np.column_stack([Y, 2 * Y])
    assert squared_error(w, X, y) == 5 + 20
    assert_array_equal(gradient(w, X, y), [[-6, -12], [-10, -20]])


def test_small_integers_do_not_wrap():
    assert hessian(np.uint8([[200]])) == 80000


@pytest.mark.parametrize("function", [squared_error, gradient])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((W, X, Y[:, None]), r"y must have shape \(3,\) .* not \(3, 1\)"),
        ((W[:, None], X, Y), r"y must have shape \(3, 1\) .* not \(3,\)"),
        ((W, X[:, 1:], Y), r"X must have shape \(n, 2\) .* not \(3, 1\).*design_matrix"),
        ((W, W, Y), r"X must have shape \(n, p\), not \(2,\)"),
        ((1.0, X, Y), r"w must have shape .* not \(\)"),
    ],
)
def test_nothing_broadcasts(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments)


@pytest.mark.parametrize(
    "function", [lambda X: squared_error(W, X, Y), lambda X: gradient(W, X, Y), hessian]
)
def test_an_infinite_entry_raises_or_gives_nan(function):
    bad = np.where(X == 3, np.inf, X)
    with pytest.raises(ValueError, match="inf in row 2 of column 1 of X"):
        function(bad)
    assert np.isnan(jax.jit(function)(bad)).all()


def test_no_row_raises_or_gives_zero():
    with pytest.raises(ValueError, match="X is empty"):
        squared_error(W, X[:0], Y[:0])
    assert jax.jit(squared_error)(W, X[:0], Y[:0]) == 0


def test_coefficients_indexed_by_the_columns_of_a_frame_are_matched_by_name():
    frame, w = pd.DataFrame(X, columns=["one", "x"]), pd.Series({"x": 1.0, "one": 0.0})
    assert_array_equal(predict(w, frame), X @ W)
    assert squared_error(w, frame, Y) == 5
    assert_array_equal(gradient(w, frame, Y), [-10, -6])
    assert_array_equal(predict(pd.Series(W), frame), X @ W)


def test_a_long_float32_sum_keeps_its_digits():
    ones = np.ones((2**20 + 1, 1), np.float32)
    error = squared_error(np.float32([0.3]), ones, 0 * ones[:, 0])
    assert_allclose(error, 0.09 * len(ones), rtol=100 * np.finfo(np.float32).eps)


def test_a_masked_row_spoils_no_second_derivative_through_scan():
    X = np.array([[1, 2], [np.nan, 1], [3, 1]])

    def loss(w):
        def step(total, _):
            live = jax.numpy.where(np.array([True, False, True]), predict(w, X), 0)
            return total + (live**2).sum(), None

        return jax.lax.scan(step, 0.0, length=2)[0]

    assert_array_equal(jax.jit(jax.jacrev(jax.grad(loss)))(W), [[40, 20], [20, 20]])
