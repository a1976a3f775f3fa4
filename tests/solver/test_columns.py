"""A masked column does not exist: the fit is that of the other columns alone."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from linreg_fn import RankWarning, Status, fit, infer, predict

P, KEPT = 7, 3


@jax.jit
def results(x, y, weights, ridge, columns):
    """The model, its inference without the ridge, and a gradient in every input."""

    def loss(*inputs):
        model = fit(inputs[0], inputs[1], weights=inputs[2], ridge=inputs[3], columns=columns)
        fitted = predict(model, inputs[0])
        return jnp.sum(jnp.sin(model.coef)) + model.rss + jnp.sum(jnp.sin(fitted)), model

    gradients, model = jax.grad(loss, (0, 1, 2, 3), has_aux=True)(x, y, weights, ridge)
    return model, infer(fit(x, y, weights=weights, columns=columns)), gradients


def assert_close(found, expected):
    size = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    assert_allclose(found, expected, rtol=0, atol=1e-9 * size)


# Six rows make the masked problem wide, and the other tall.
@pytest.mark.parametrize("n", [12, pytest.param(6, marks=pytest.mark.slow)])
@given(
    order=st.permutations(range(P)),
    filling=st.sampled_from([np.nan, np.inf, 1e300, 0.0, 1.0]),
    penalised=st.booleans(),
    duplicate=st.booleans(),
    seed=st.integers(0, 999),
)
def test_a_mask_gives_the_fit_of_its_columns_alone(n, order, filling, penalised, duplicate, seed):
    rng, kept = np.random.default_rng(seed), np.sort(order[:KEPT])
    x, y, weights = rng.normal(size=(n, P)), rng.normal(size=n), rng.uniform(0.5, 2, n)
    ridge, columns = rng.uniform(0.1, 1, P) * penalised, np.isin(np.arange(P), kept)
    x[:, ~columns], weights[0] = filling, 0
    if duplicate:
        x[:, kept[0]] = x[:, kept[1]]
    model, table, gradients = jax.device_get(results(x, y, weights, ridge, columns))
    alone, own_table, own = jax.device_get(results(x[:, kept], y, weights, ridge[kept], None))

    assert_array_equal(model.coef[~columns], 0)
    assert_close(model.coef[kept], alone.coef)
    assert_array_equal(model.estimable[kept], alone.estimable)
    for name in "intercept", "rss", "n_obs", "rank", "status", "intercept_estimable":
        assert_close(getattr(model, name), getattr(alone, name))

    terms = np.append(True, columns)
    for name in "stderr", "t", "p", "lower", "upper":
        assert np.isnan(getattr(table, name)[~terms]).all()
        assert_close(getattr(table, name)[terms], getattr(own_table, name))
    for name in "r2", "adjusted_r2", "f", "aic", "df_residual":
        assert_close(getattr(table, name), getattr(own_table, name))

    dx, dy, dweights, dridge = gradients
    assert not dx[:, ~columns].any()
    assert not dridge[~columns].any()
    for found, expected in zip((dx[:, kept], dy, dweights, dridge[kept]), own, strict=True):
        assert_close(found, expected)


X = np.array([[0, np.nan, 0, 0], [1, 1, 1, 0], [2, 1, 2, 1], [3, 1, 3, 0], [4, 1, 4, 0.0]])
Y = 1 + 2 * X[:, 0]


def test_with_every_column_masked_the_fit_is_the_mean():
    model = fit(X, Y, columns=[False] * 4)
    assert (model.status, model.rank) == (Status.OK, 1)
    assert_allclose(predict(model, X), Y.mean())


def test_faults_and_warnings_name_only_the_columns_that_exist():
    with pytest.raises(ValueError, match=r"NaN.*row 0.*column 1"):
        fit(X, Y, columns=[True, True, False, True])
    with pytest.warns(RankWarning, match=r"terms of columns 0(,| and) 2"):
        fit(X, Y, columns=[True, False, True, True])


def test_a_batch_of_masks_shares_the_data():
    masks = np.array([[1, 0, 0, 0], [1, 0, 1, 0], [1, 1, 0, 0]], bool)
    models = jax.vmap(lambda columns: fit(X, Y, columns=columns))(masks)
    assert models.status.tolist() == [Status.OK, Status.RANK_DEFICIENT, Status.INVALID_INPUT]
    assert_allclose(models.coef[:2], [[2, 0, 0, 0], [1, 0, 1, 0]])
