"""predict, and how a Fit shows itself."""

import pickle
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from linreg_fn import fit, mse, predict

X = np.array([[0.0, 0.0], [1.0, 0.0], [0.0, 1.0], [2.0, 3.0]])
W = np.array([2.0, -3.0])
Y = 1 + X @ W


@pytest.fixture(scope="module")
def model():
    return fit(pd.DataFrame(X, columns=["a", "b"]), Y)


def stacked(model, count):
    return jax.tree.map(lambda leaf: np.stack([leaf] * count), model)


def test_coefficients_give_the_product():
    assert_array_equal(predict(W, X), X @ W)
    assert_array_equal(predict(np.column_stack([W, -W, W]), X), (X @ W)[:, None] * [1, -1, 1])
    assert predict(W, X[3]) == -5


def test_a_model_adds_its_intercept(model):
    assert_allclose(predict(model, X), Y)
    assert predict(model, X[:0]).shape == (0,)
    outputs = replace(model, coef=jnp.eye(2), intercept=jnp.array([10.0, 20.0]))
    assert_array_equal(predict(outputs, X), X + np.array([10, 20]))


def test_a_vector_is_one_row_or_the_only_feature(model):
    assert_allclose(predict(model, [2, 3]), -4.0, strict=True)
    line = replace(model, coef=model.coef[:1], feature_names=None)
    assert_allclose(predict(line, [2, 3]), [5.0, 7.0], strict=True)
    assert_allclose(jax.vmap(predict, (None, 0))(line, X[:, 0]), 1 + 2 * X[:, 0], strict=True)


@pytest.mark.parametrize("call", [predict, jax.jit(predict)], ids=["plain", "jit"])
def test_rows_may_have_any_leading_axes(model, call):
    grid = np.arange(24.0).reshape(3, 2, 2, 2)
    assert_allclose(call(model, grid), 1 + grid @ W, strict=True)
    assert_array_equal(call(W, grid), grid @ W, strict=True)
    outputs = replace(model, coef=jnp.eye(2), intercept=jnp.array([10.0, 20.0]))
    assert_array_equal(call(outputs, grid), grid + np.array([10, 20]), strict=True)


def test_a_frame_is_matched_by_name(model):
    frame = pl.DataFrame({"note": list("wxyz"), "b": X[:, 1], "a": X[:, 0]})
    assert_allclose(predict(model, frame), Y)
    with pytest.raises(ValueError, match="missing the column 'a'"):
        predict(model, frame.drop("a"))


def test_the_wider_precision_wins(model):
    single = replace(model, coef=np.float32(W), intercept=np.float32(1))
    assert predict(single, np.float32(X)).dtype == np.float32
    assert predict(single, X).dtype == predict(model, np.float32(X)).dtype == np.float64


def test_nan_stays_in_its_row_and_out_of_a_masked_gradient(model):
    x, live = np.where([[1], [0], [1], [1]], X, np.nan), np.array([True, False, True, True])
    assert_array_equal(np.isnan(predict(model, x)), ~live)
    slope = jax.jit(jax.grad(lambda w, mask: mse(Y, predict(w, x), weights=mask)))
    assert_allclose(slope(W, live), -2 * X[live].mean(axis=0))
    assert np.isnan(slope(W, np.ones(4, bool))).all()


def test_wrong_shapes(model):
    with pytest.raises(ValueError, match=r"x must have shape \(n, 2\).* not \(4,\)"):
        predict(model, Y)
    with pytest.raises(ValueError, match=r"X must have shape \(n, 3\).* not \(4, 2\)"):
        predict([1, 2, -3], X)


def test_a_batch_goes_through_vmap(model):
    # As many members as features, so that the product alone would not notice.
    batch = stacked(model, 2)
    with pytest.raises(ValueError, match=r"batch of shape \(2,\).*vmap"):
        predict(batch, X)
    assert_allclose(jax.vmap(predict, (0, None))(batch, X), [Y, Y])


def test_a_model_survives_pickle(model):
    jax.tree.map(assert_array_equal, pickle.loads(pickle.dumps(model)), model)


def test_the_repr_is_short(model):
    assert repr(model).startswith("Fit(coef=[2, -3], intercept=1, n_obs=4, rank=3, error_bound=")
    assert repr(model).endswith("status=OK, feature_names=['a', 'b'])")
    wide = replace(model, coef=np.arange(1000.0), feature_names=("long" * 100,) * 1000)
    assert "coef=[0, 1, 2, ..., 997, 998, 999]" in repr(wide)
    assert len(repr(wide)) < 400


def test_the_repr_of_a_batch_counts_its_statuses(model):
    batch = replace(stacked(model, 3), status=np.array([0, 2, 0]))
    assert repr(batch).startswith("Fit(batch=(3,), coef=[[2, -3], [2, -3], [2, -3]], ")
    assert "status={OK: 2, EMPTY: 1}" in repr(batch)


def test_the_repr_takes_any_leaves(model):
    seen = []
    shapes = jax.eval_shape(lambda traced: seen.append(repr(traced)) or traced, model)
    assert seen == [repr(shapes)]
    assert "coef=float64[2], intercept=float64[]" in seen[0]
    for leaf in (None, 0, "axis"):
        assert f"coef={leaf!r}" in repr(jax.tree.map(lambda _, leaf=leaf: leaf, model))
