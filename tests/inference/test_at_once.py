"""Concrete calls on host data: they compile nothing, and equal the compiled ones."""

import jax
import numpy as np
import pytest

import linreg_fn as lr
from inference.support import GROUPS, WEIGHTS, X, Y, assert_agree, fitted, sample, statistics
from linreg_fn._inference.scores import BLOCK_ROWS


@pytest.fixture
def compilations(caplog):
    """A function that gives the programs compiled by a call."""

    def of(run):
        caplog.clear()
        with jax.log_compiles():
            run()
        return [line for line in caplog.messages if "Compiling" in line]

    return of


def test_the_fixture_sees_a_compilation(compilations):
    assert compilations(lambda: jax.jit(lambda a: a + 1)(X))


@pytest.mark.parametrize("on_device", [False, True])
def test_no_number_of_rows_compiles(compilations, on_device):
    # A model holds no rows, so one fit serves its rows beside any number of dead ones.
    model = fitted()
    for dead in (1, 2, BLOCK_ROWS + 3):
        x, y, weights, groups = (
            np.concatenate([a, np.zeros((dead, *a.shape[1:]), a.dtype)])
            for a in (X, Y, WEIGHTS, GROUPS)
        )
        if on_device:
            x, y, weights = jax.device_put((x, y, weights))

        def analyse(x=x, y=y, weights=weights, groups=groups):
            statistics(model, x, y, weights, groups, new_rows=np.asarray(x))
            path = lr.ridge_path(x, y, [0.1, 1.0], weights=weights)
            return repr((lr.infer(model), lr.influence(model, x, y, weights=weights), path))

        assert compilations(analyse) == []


def test_a_batch_compiles_nothing(compilations):
    models = jax.tree.map(lambda leaf: np.stack([leaf] * 7), fitted())
    assert compilations(lambda: repr(lr.infer(models))) == []


def test_results_are_jax_arrays_of_the_precision_of_the_fit(any_dtype):
    x, y, weights = (a.astype(any_dtype) for a in (X, Y, WEIGHTS))
    found = statistics(lr.fit(x, y, weights=weights), x, y, weights)
    leaves = jax.tree.leaves((found, lr.ridge_path(x, y, [1.0], weights=weights)))
    assert all(isinstance(leaf, jax.Array) for leaf in leaves)
    assert {leaf.dtype for leaf in leaves} == {any_dtype}


def test_the_layout_of_the_rows_changes_no_bit():
    model = fitted()
    for x in (np.asfortranarray(X), np.repeat(X, 2, axis=1)[:, ::2]):
        assert_agree(statistics(model, x, Y, WEIGHTS), statistics(model, X, Y, WEIGHTS), 0)


def test_a_reused_buffer_changes_no_result():
    model, rows, ridges = fitted(), np.empty((100_000, 3)), np.empty(1000)
    limits, paths = [], []
    for fill in range(6):
        rows[:], ridges[:] = fill, fill
        limits.append(lr.predict_interval(model, rows, kind="confidence"))
        paths.append(lr.ridge_path(X, Y, ridges))
    for fill, ((lower, upper), path) in enumerate(zip(limits, paths, strict=True)):
        middle = model.intercept.item() + fill * np.asarray(model.coef).sum()
        np.testing.assert_allclose(np.add(lower, upper) / 2, middle, rtol=1e-12)
        assert repr(path) == repr(lr.ridge_path(X, Y, np.full(1000, float(fill))))


@pytest.mark.slow
def test_a_reused_buffer_changes_no_result_of_an_eager_vmap():
    model, rows = fitted(), np.empty((100_000, 3))
    lowers = []
    for fill in range(6):
        rows[:] = fill
        lowers.append(
            jax.vmap(lambda w: lr.predict_interval(model, rows, weights=w)[0])(WEIGHTS[:1])
        )
    for fill, lower in enumerate(lowers):
        expected, _ = lr.predict_interval(model, [fill] * 3, weights=WEIGHTS[0])
        np.testing.assert_allclose(lower, expected, rtol=1e-12)


def test_a_result_is_committed_where_its_arguments_are():
    model = fitted()
    assert not lr.infer(model).t.committed
    assert lr.infer(jax.device_put(model, jax.devices()[0])).t.committed


@pytest.mark.slow
def test_host_and_compiled_statistics_agree_in_float32(x64_off):
    x, y, weights = (a.astype(np.float32) for a in sample())
    weights[3], x[3] = 0, np.nan
    data = lr.fit(x, y, weights=weights), x, y, weights
    assert_agree(statistics(*data), jax.jit(statistics)(*data), 1000 * np.finfo(x.dtype).eps)
