"""design_matrix."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from linreg_fn import design_matrix


def test_columns_go_by_power_then_by_feature(any_dtype):
    X = design_matrix(np.array([[2, -3]], any_dtype), degree=3)
    assert X.dtype == any_dtype
    assert_array_equal(X, [[1, 2, -3, 4, 9, 8, -27]])


@pytest.mark.parametrize(("x", "expected"), [([5], [[1, 5]]), ([[1, 1]], [[1, 1, 1]])])
def test_one_row_gains_its_ones_column(x, expected):
    assert_array_equal(design_matrix(x), expected)


def test_either_part_can_be_left_out():
    assert_array_equal(design_matrix([2, 3], intercept=False), [[2], [3]])
    assert_array_equal(design_matrix([2, 3], degree=0), [[1], [1]])


def test_powers_of_integers_do_not_wrap(dtype):
    assert_array_equal(design_matrix(np.uint8([128]), degree=5)[0], 128.0 ** np.arange(6))


def test_nan_stays_in_its_row(dtype):
    assert_array_equal(design_matrix([np.nan, 2]), [[1, np.nan], [1, 2]])


@pytest.mark.parametrize(
    ("x", "options", "error", "message"),
    [
        ([1], {"degree": -1}, ValueError, "degree must be at least 0"),
        ([1], {"degree": 0, "intercept": False}, ValueError, "degree must be at least 1"),
        ([1], {"degree": 10**6}, ValueError, "degree must be at most 10000"),
        ([1], {"degree": 1.5}, TypeError, "degree must be an int"),
        ([1], {"intercept": "no"}, TypeError, "intercept must be True or False"),
        ([[[1]]], {}, ValueError, r"x must .* not \(1, 1, 1\)"),
    ],
)
def test_wrong_arguments(x, options, error, message):
    with pytest.raises(error, match=message):
        design_matrix(x, **options)


def test_a_high_degree_is_exact():
    assert_array_equal(design_matrix([-2], degree=1000)[0], (-2.0) ** np.arange(1001))


def test_a_masked_nan_spoils_no_derivative():
    def loss(shift):
        X = design_matrix(shift + np.array([0, np.nan, 1]), degree=3)
        return jax.numpy.where(np.array([True, False, True]), X[:, 3], 0).sum()

    assert jax.jit(jax.hessian(loss))(0.0) == 6
