"""A concrete call on the host compiles nothing, and has read its arguments when it returns."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import linreg_fn as lr

KEY = jax.random.key(0)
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
    "train_test_split": lambda x: lr.train_test_split(KEY, x)[0],
}
each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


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
