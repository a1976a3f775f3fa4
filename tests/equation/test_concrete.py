"""A concrete call on the host compiles nothing, and has read its arguments when it returns."""

import tracemalloc

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import linreg_fn as lr
from linreg_fn.sklearn import LinearRegression

KEY = jax.random.key(0)
native = pytest.mark.skipif(lr.engine() == "portable", reason="the portable engine compiles")


def ramp(x):
    """Features of full rank, whatever `x` holds."""
    return np.arange(len(x)) % 7


def model_of_two():
    return lr.fit([[0, 0], [1, 0], [0, 1]], [1, 2, 3])


CALLS = {
    "design_matrix": lambda x: lr.design_matrix(x, degree=2),
    "design_matrix as a copy": lambda x: lr.design_matrix(x, intercept=False),
    "mse": lambda x: lr.mse(x, np.zeros(x.shape)),
    "rmse": lambda x: lr.rmse(x, np.zeros(x.shape)),
    "mae": lambda x: lr.mae(x, np.zeros(x.shape), weights=np.ones(len(x))),
    "r2": lambda x: lr.r2(x, np.ones(x.shape)),
    "squared_error": lambda x: lr.squared_error([1, 2], x, np.zeros(len(x))),
    "gradient": lambda x: lr.gradient([1, 2], x, np.zeros(len(x))),
    "hessian": lr.hessian,
    "predict": lambda x: lr.predict([1, 2], x),
    "predict of a Fit": lambda x: lr.predict(model_of_two(), x),
    "train_test_split": lambda x: lr.train_test_split(KEY, x)[0],
}
FITS = {
    "fit": lambda x: lr.fit(ramp(x), x).intercept,
    "normal_equation": lambda x: lr.normal_equation(ramp(x)[:, None], x),
    "simple_regression": lambda x: lr.simple_regression(ramp(x), x)[1],
    "estimator": lambda x: LinearRegression().fit(ramp(x)[:, None], x).intercept_,
}
each_call = pytest.mark.parametrize(
    "call",
    [*CALLS.values(), *(pytest.param(call, marks=native) for call in FITS.values())],
    ids=[*CALLS, *FITS],
)


@each_call
def test_a_buffer_may_be_refilled_as_soon_as_a_call_returns(call):
    # JAX adopts a buffer that is aligned to 64 bytes, in place of a copy.
    spare = np.empty(2 * 50_000 + 8)
    buffer = spare[-spare.ctypes.data % 64 // 8 :][: 2 * 50_000].reshape(-1, 2)
    results = []
    for value in range(3):
        buffer[:] = value
        results.append(call(buffer))
    for value, result in enumerate(results):
        assert_array_equal(result, call(np.full_like(buffer, value)))


@each_call
@pytest.mark.parametrize("hold", [np.asarray, jax.device_put])
def test_a_new_shape_compiles_nothing(call, hold, caplog):
    call(np.ones((5, 2)))
    with jax.log_compiles():
        call(hold(np.arange(2 * 37).reshape(-1, 2)))
    assert "Compiling" not in caplog.text


@native
@pytest.mark.parametrize("function", [lr.fit, lr.normal_equation, lr.simple_regression])
@pytest.mark.parametrize("hold", [np.asarray, pd.DataFrame, pl.DataFrame])
def test_a_fit_makes_no_copy_of_the_rows_and_no_mask_of_them(function, hold, dtype):
    n, p = 2**18, 1 if function is lr.simple_regression else 3
    columns = np.random.default_rng(0).random((p + 1, n), dtype)
    for x in (columns[1:].T, np.ascontiguousarray(columns[1:].T))[: 2 if hold is np.asarray else 1]:
        held = hold(x)
        function(held, columns[0])
        tracemalloc.start()
        function(held, columns[0])
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < n / 2
