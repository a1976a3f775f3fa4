"""Arrays and lists as people hold them."""

from decimal import Decimal
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from linreg_fn._data.rows import read_penalty, read_rows

X = np.array([[1.0, 0.0], [2.0, 1.0], [4.0, 1.0]])
Y = np.array([1.0, 0.0, 1.0])
X32, Y32 = X.astype(np.float32), Y.astype(np.float32)


def read(x, y, weights=None, ridge=0.0):
    rows = read_rows(x, y, weights)
    return rows.x, rows.y, rows.weights, read_penalty(ridge, rows)


def test_host_data_of_the_right_dtype_is_not_copied(any_dtype):
    x, y = X.astype(any_dtype), Y.astype(any_dtype)
    problem = read_rows(x, y, y)
    assert problem.x is x
    assert np.shares_memory(problem.y, y)
    assert problem.weights is y
    assert np.shares_memory(read_rows(x[:, 0], y).x, x)


@pytest.mark.parametrize(
    "hold",
    [
        np.ndarray.tolist,
        lambda x: tuple(map(tuple, x)),
        list,
        np.asfortranarray,
        np.ma.masked_invalid,
        jnp.asarray,
        lambda x: list(jnp.asarray(x)),
        lambda x: jnp.asarray(x, int),
        lambda x: x.astype(np.uint8),
        lambda x: x.astype(">f8"),
        lambda x: x.astype(np.longdouble),
        lambda x: x.astype(object),
        lambda x: [[Decimal(a), Fraction(b)] for a, b in x],
    ],
)
def test_every_holder_gives_the_same_numbers(hold, dtype):
    x = read_rows(hold(X), Y).x
    assert x.dtype == dtype
    assert_array_equal(x, X)


@pytest.mark.parametrize(
    ("x", "y", "weights", "ridge", "expected"),
    [
        (X32, Y32, None, 0.5, np.float32),
        (X32, Y32, Y > 0, np.float64(0.5), np.float32),
        (X32, Y32, np.array([1, 2, 3]), [1.0, 2.0], np.float32),
        (X32, Y32, [0.5, 1.0, 2.0], 1, np.float32),
        (X.astype(np.float16), Y.astype(jnp.bfloat16), Y.astype(np.float16), 1, np.float32),
        (X32, Y, None, 1, np.float64),
        (X32, Y32, Y, 1, np.float64),
        (X32, [1, 0, 1], None, 1, np.float64),
        (X.astype(int), Y32, None, np.float32(1), np.float64),
        (X > 0, Y > 0, Y > 0, 1, np.float64),
    ],
)
def test_one_dtype_holds_the_data(x, y, weights, ridge, expected):
    def dtypes(*arguments):
        return {part.dtype for part in read(*arguments) if part is not None}

    def traced(x):
        assert dtypes(x, y, weights, ridge) == {np.dtype(expected)}

    traced(x)
    jax.eval_shape(traced, x)


def test_weakly_typed_values_follow_the_data():
    def filled(scalar):
        return read(X32, jnp.full(3, scalar), jnp.full(3, scalar), scalar)

    assert {part.dtype for part in jax.eval_shape(filled, 2.0)} == {np.dtype(np.float32)}


def test_a_list_may_hold_tracers():
    ridge = jax.jit(lambda penalty: read_penalty([0, penalty], read_rows(X, Y)))(2.0)
    assert_array_equal(ridge, [0, 2])


def test_large_integers_do_not_wrap(x64_off):
    x = read_rows(np.array([0, 2**40, -(2**33)]), [0, 2**70, 1]).x
    assert_array_equal(x[:, 0], [0, 2.0**40, -(2.0**33)])


@pytest.mark.parametrize("x", [np.ma.masked_equal([1, 2, 3], 2), [1, None, 3]])
def test_a_missing_entry_is_nan(x):
    assert_array_equal(read_rows(x, Y).x[:, 0], [1, np.nan, 3])


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (X + 0j, "x holds complex128"),
        (jnp.asarray(X + 0j), "x holds complex128"),
        (["1", "2", "3"], "x holds .* Encode it as 0/1"),
        (np.array([[1, "2"]] * 3, object), "column 1 of x holds str"),
        (np.arange(3).astype("datetime64[D]"), "datetime64.* days since an origin"),
        (scipy.sparse.csr_array(X), r"sparse.*toarray\(\)"),
        ({"a": [1, 2, 3]}, "not dict"),
        (iter([1, 2, 3]), "not list_iterator"),
        (None, "not NoneType"),
    ],
)
def test_what_is_not_real_numbers_is_refused(x, message):
    with pytest.raises(TypeError, match=message):
        read_rows(x, Y)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((1.0, Y), r"x must have shape \(n,\) or \(n, p\), not \(\)"),
        ((X[None], Y), r"x must .* not \(1, 3, 2\)"),
        (([[1, 2], [3]], Y), "x is not a rectangular array"),
        ((X, Y[:2]), r"y must .* x of shape \(3, 2\), not \(2,\)"),
        ((X, X[:, :0]), r"y must have at least one column"),
        ((X, Y, Y[:, None]), r"weights must have shape \(3,\).* not \(3, 1\)"),
        ((X, Y, 2.0), r"weights must .* not \(\)"),
        ((X, Y, None, [1.0]), r"ridge must .* \(2,\).* not \(1,\)"),
    ],
)
def test_a_wrong_shape_names_the_argument_and_the_shapes(arguments, message):
    with pytest.raises(ValueError, match=message):
        read(*arguments)


@pytest.mark.parametrize("columns", [[0, 1], ["a"], "a", X[0]])
def test_columns_is_a_mask_and_nothing_else(columns):
    with pytest.raises(TypeError, match="columns must be a mask of 2 booleans"):
        read_rows(X, Y, columns=columns)


def test_a_masked_column_need_not_fit_in_float32(x64_off):
    problem = read_rows(X + np.array([0, 1e12]), Y, columns=[True, False])
    assert_array_equal(problem.x[:, 0], X[:, 0])
