"""normal_equation and simple_regression, on inputs that other tools get wrong."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import exact
from linreg_fn import RankWarning, design_matrix, normal_equation, simple_regression


def design(x, **options):
    """On the host, where problems of different lengths share a compilation."""
    return np.asarray(design_matrix(x, **options))


def test_the_textbook_line(dtype):
    x, y = [1, 2, 3, 4, 5], [1, 3, 2, 3, 5]
    eps = np.finfo(dtype).eps
    assert_allclose(simple_regression(x, y), (0.8, 0.4), rtol=eps)
    assert_allclose(normal_equation(design(x), y), (0.4, 0.8), rtol=eps)


def test_mixed_units():
    money, flag = np.array([3, 1, 4, 8, 5, 9, 2, 6]) * 1e7, np.array([0, 1, 1, 0, 1, 0, 0, 1])
    w = normal_equation(design(np.column_stack([money, flag])), 5 + money / 1e7 + 20 * flag)
    assert_allclose(w, [5, 1e-7, 20], rtol=1e-15)


def test_the_rank_cut_off_does_not_grow_with_the_rows(x64_off):
    i = np.arange(20_000)
    x = np.column_stack([i % 1000, i % 2])
    assert_allclose(normal_equation(design(x), 3 + x @ [2, 50]), [3, 2, 50], rtol=1e-6)


def test_years_in_float32(x64_off):
    x = np.arange(2015, 2025)
    assert_allclose(normal_equation(design(x), 3 * x - 6000), [-6000, 3], rtol=1e-6)
    assert_allclose(simple_regression(x, 3 * x - 6000), (3, -6000), rtol=1e-6)


@pytest.mark.parametrize(("per_second", "slope"), [(1.0, 0.5), (np.int64(1000), 0.0005)])
def test_timestamps(per_second, slope):
    k = np.arange(10)
    x, y = (1_700_000_000 + 60 * k) * per_second, 20 + 30 * k
    assert_allclose(normal_equation(design(x), y), [20 - 8.5e8, slope], rtol=1e-15)
    assert_allclose(simple_regression(x, y), (slope, 20 - 8.5e8), rtol=1e-15)


def test_the_line_keeps_its_digits_far_from_zero(dtype):
    # ȳ and slope·x̄ agree in half their digits, which the formula for the intercept would lose.
    rng, eps = np.random.default_rng(0), np.finfo(dtype).eps
    x = (eps**-0.25 * (1 + eps**0.25 * rng.normal(size=10))).astype(dtype)
    y = (x / 3).astype(dtype)
    expected = np.array(exact.solve(x[:, None], y, intercept=True), float)
    assert_allclose(simple_regression(x, y)[::-1], expected, rtol=100 * eps)


def test_a_cubic():
    x = np.arange(0, 1001, 100)
    w = normal_equation(design(x, degree=3), 7 + 2 * x - x**2 / 200 + x**3 / 250_000)
    assert_allclose(w, [7, 2, -0.005, 4e-6], rtol=1e-15)


def test_the_inverse_loses_digits_that_we_keep():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(20, 2)) @ [[1, 1], [0, 1e-6]], rng.normal(size=20)
    error, kappa, _ = exact.measure(normal_equation(X, y), X, y)
    textbook_error = exact.measure(np.linalg.inv(X.T @ X) @ X.T @ y, X, y)[0]
    eps = np.finfo(float).eps
    assert 1e6 < kappa < 1e7
    assert error <= 100 * eps
    assert 1e-3 < textbook_error / (kappa**2 * eps) < 10


def test_a_design_is_solved_whose_gram_matrix_rounds_to_singular():
    delta = 2.0**-30
    X = np.array([[1, 1], [delta, 0], [0, delta]])
    assert_array_equal(X.T @ X, np.ones((2, 2)))
    assert_allclose(normal_equation(X, X @ [3, -1]), [3, -1], rtol=1e-14)


ROW = np.arange(750)
TRAP, TRAP_Y = np.column_stack([np.ones(750), np.eye(3)[ROW % 3]]), 2 * (ROW % 3) + ROW % 5


def test_the_dummy_trap_gets_the_minimum_norm():
    with pytest.warns(RankWarning, match="columns 0, 1, 2, 3"):
        assert_allclose(normal_equation(TRAP, TRAP_Y), [3, -1, 1, 3], rtol=1e-14)


@pytest.mark.parametrize("unit", [1, 1e-12])
def test_the_dummy_trap_beside_tiny_units(unit):
    expected = np.array(exact.solve(np.column_stack([TRAP, ROW % 7]), TRAP_Y), float)
    with pytest.warns(RankWarning, match=r"columns 0, 1, 2, 3\."):
        w = normal_equation(np.column_stack([TRAP, ROW % 7 * unit]), TRAP_Y)
    assert_allclose(w[:4], expected[:4], rtol=1e-13)


@pytest.mark.parametrize(("row", "column"), list(np.ndindex(4, 3)))
def test_an_infinite_entry_is_an_error(row, column):
    X = np.vander(np.arange(4.0), 3)
    X[row, column] = np.inf
    with pytest.raises(ValueError, match=f"inf in row {row} of column {column} of X"):
        normal_equation(X, np.ones(4))


def test_a_masked_nan():
    X, y = design([0, 1, 2, 3]), [1, 3, np.nan, 7]
    assert_allclose(normal_equation(X, y, weights=[1, 1, 0, 1]), [1, 2], rtol=1e-15)


def test_a_constant_feature_gives_a_flat_line():
    with pytest.warns(RankWarning):
        assert_array_equal(simple_regression([0.1] * 3, [1, 2, 6]), (0, 3))


def test_results_gain_the_trailing_axis_of_y():
    X, y = np.ones((5, 3)), np.ones((5, 2))
    assert jax.eval_shape(normal_equation, X, y).shape == (3, 2)
    assert [part.shape for part in jax.eval_shape(simple_regression, X[:, 0], y)] == [(2,), (2,)]


def test_wrong_shapes():
    with pytest.raises(ValueError, match=r"X must have shape \(n, p\), not \(3,\)"):
        normal_equation([1, 2, 3], [1, 2, 3])
    with pytest.raises(ValueError, match=r"x must .* not \(3, 2\)"):
        simple_regression(np.ones((3, 2)), [1, 2, 3])
