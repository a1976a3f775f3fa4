"""A batch of fits as a sequence, and as text."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from linreg_fn import fit, predict

X = np.arange(5.0)


def stack(*members):
    return jax.tree.map(lambda *leaves: jax.device_put(np.stack(leaves)), *members)


@pytest.fixture(scope="module")
def lines():
    """Member i has slope i."""
    return [fit(X, 1 + slope * X) for slope in range(4)]


@pytest.fixture(scope="module")
def models(lines):
    return stack(*lines)


def test_a_loop_gives_each_member_whole(lines, models):
    assert len(models) == 4
    for member, line in zip(models, lines, strict=True):
        jax.tree.map(lambda a, b: assert_array_equal(a, b, strict=True), member, line)
        assert isinstance(member.coef, jax.Array)
    assert_allclose(predict(models[-1], [10]), [31])


@pytest.mark.parametrize(
    "index",
    [
        np.int8(2),
        jnp.array(-2),
        slice(None, None, -2),
        slice(9, None),
        [],
        [3, 0, 3],
        jnp.array([[1], [2]]),
        np.array([True, False, False, True]),
        pd.Series([1, 2]),
    ],
    ids=repr,
)
def test_indexing_is_that_of_numpy(models, index):
    expected = np.arange(4.0)[index]
    assert_allclose(np.asarray(models[index].coef)[..., 0], expected, atol=1e-14, strict=True)


def test_an_index_reaches_the_axes_of_the_batch_alone(models):
    grid = stack(models, models[::-1])
    assert (len(grid), len(grid[0])) == (2, 4)
    assert_allclose(grid[1, 0].coef, [3])
    assert_allclose(grid[..., 1].coef, [[1], [2]])


@pytest.mark.parametrize("index", [4, -5, [0, 4], jnp.array(4), np.ones(3, bool), (0, 0)], ids=repr)
def test_a_concrete_index_out_of_range_is_an_error(models, index):
    with pytest.raises(IndexError):
        models[index]
    with pytest.raises(IndexError):
        jax.eval_shape(lambda traced: traced[index], models)


@pytest.mark.parametrize("index", ["a", 1.0, True, None])
def test_anything_but_positions_is_refused(models, index):
    with pytest.raises(TypeError, match="indexed by position"):
        models[index]


def test_the_index_may_be_traced(models):
    slopes = jax.jit(jax.vmap(lambda at: models[at].coef))(np.array([3, 1]))
    assert_allclose(slopes, [[3], [1]])


def test_one_fit_is_no_sequence_and_every_fit_is_true(lines, models):
    for use in (len, iter, lambda model: model[0]):
        with pytest.raises(TypeError, match="not a batch"):
            use(lines[0])
    assert lines[0]
    assert models[:0]


def test_a_batch_in_place_of_data_is_named(models):
    with pytest.raises(TypeError, match=r"x must be an array.* not Fit"):
        fit(models, X)


def test_batches_and_several_outputs_print_their_numbers(models):
    assert repr(models[np.arange(1000) % 2 + 1]) == (
        "Fit(batch=(1000,), coef=[[1], [2], ..., [1], [2]], intercept=[1, 1, 1, ..., 1, 1, 1], "
        "n_obs=[5, 5, 5, ..., 5, 5, 5], status={OK: 1000})"
    )
    several = fit(X, np.c_[1 + 2 * X, 3 - X])
    assert repr(several).startswith("Fit(coef=[[2, -1]], intercept=[1, 3], n_obs=5, rank=2, ")
