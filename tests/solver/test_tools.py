"""JAX's own tools on a fit: checks for NaN and for transfers, meshes, and large batches."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from linreg_fn import Status, engine, fit
from solver.isolated import ENGINES, run_program


def data(n, p):
    rng = np.random.default_rng(0)
    return rng.standard_normal((n, p), np.float32), rng.standard_normal(n, np.float32)


def loss_and_gradient(x, y, **options):
    return jax.value_and_grad(lambda x: jnp.sum(fit(x, y, **options).coef ** 2))(x)


@pytest.mark.filterwarnings("ignore::linreg_fn.RankWarning")
@pytest.mark.parametrize("shape", [(12, 3), pytest.param((4, 9), marks=pytest.mark.slow)], ids=str)
@pytest.mark.parametrize("case", ["valid", "duplicate", "zero column", "exact", "masked NaN"])
def test_debug_nans_finds_none_in_a_fit_or_its_gradient(shape, case):
    (x, y), weights = data(*shape), np.ones(shape[0], np.float32)
    x[:, 2] = {"duplicate": x[:, 1], "zero column": 0}.get(case, x[:, 2])
    if case == "exact":
        y[:] = 1
    if case == "masked NaN":
        y[0], weights[0] = np.nan, 0
    with jax.debug_nans():
        assert fit(x, y, weights=weights).status <= Status.RANK_DEFICIENT
        assert np.isfinite(loss_and_gradient(x, y, weights=weights)[1]).all()


@pytest.mark.slow
@pytest.mark.skipif(engine() == "portable", reason="its loops would run one operation at a time")
def test_debug_nans_finds_none_in_any_step_of_a_gradient():
    x, y = data(12, 3)
    x[:, 2] = x[:, 1]
    with jax.debug_nans(), jax.disable_jit():
        assert np.isfinite(loss_and_gradient(x, y)[1]).all()


@pytest.mark.parametrize("committed", [False, True])
@pytest.mark.parametrize("ridge", [0.0, 0.5])
def test_a_fit_of_device_arrays_makes_no_implicit_transfer(committed, ridge):
    x, y = data(12, 3)
    placed = jax.device_put((x, y), jax.devices()[0] if committed else None)
    with jax.transfer_guard("disallow"):
        model = fit(*placed, ridge=ridge)
    assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(model))
    assert model.coef.committed == committed
    assert_allclose(model.coef, fit(x, y, ridge=ridge).coef, rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ENGINES)
def test_a_batched_gradient_returns(engine):
    run_program("batched_gradient", engine)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ENGINES)
def test_a_masked_row_stays_out_of_a_second_derivative_through_scan(engine):
    run_program("masked_row", engine)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ENGINES)
def test_invalid_data_with_a_ridge_return_their_status(engine):
    run_program("invalid_data_with_a_ridge", engine)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("program", ["sharded_batch", "sharded_targets"])
def test_a_batch_may_be_split_over_devices(program, engine):
    run_program(program, engine, devices=2)
