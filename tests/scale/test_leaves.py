"""A summary as a pytree: whole ones move freely, and arithmetic on their leaves is refused."""

import pickle
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import exact
import linreg_fn as lr
from scale.checks import assert_trees_close, dense, rows

X, Y = np.array([0.0, 1, 2, 30, 40]), np.array([1.0, 3, 5, 0, 1])


def parts(dtype=np.float64):
    return [lr.summarize(X[at].astype(dtype), Y[at].astype(dtype)) for at in np.s_[:3, 3:]]


def of_floats(function):
    return lambda a, b: function(a, b) if a.dtype.kind == "f" else a


ARITHMETIC = {
    "sum": np.add,
    "twice": lambda a, _: a + a,
    "difference": np.subtract,
    "mean": lambda a, b: (a + b) / 2,
    "mean in its own types": lambda a, b: ((a + b) / 2).astype(a.dtype),
    "mean of floats": of_floats(lambda a, b: (a + b) / 2),
    "sum over a batch": lambda a, b: jnp.stack([a, b]).sum(axis=0),
    "sum of all": lambda a, _: a.sum(dtype=a.dtype),
    "factor": lambda a, _: a * 0.9,
    "half of floats": of_floats(lambda a, _: a / 2),
    "maximum": np.maximum,
    "ones": lambda a, _: np.ones_like(a),
}
traced_status = jax.jit(lambda summary: lr.solve(lr.discount(summary, 0.5)).status)


@pytest.mark.parametrize("name", ARITHMETIC)
def test_arithmetic_on_leaves_is_a_fault_that_names_merge(dtype, name, tmp_path):
    a, b = parts(dtype)
    with np.errstate(over="ignore"):
        bad = jax.tree.map(ARITHMETIC[name], *jax.device_get((a, b)))
    bad = pickle.loads(pickle.dumps(jax.tree.map(np.asarray, bad)))
    uses = [lr.solve, partial(lr.solve, lasso=1.0), partial(lr.merge, a), lambda s: s.n_obs]
    for use in [*uses, partial(lr.discount, factor=0.5), partial(lr.save, tmp_path / "bad.npz")]:
        with pytest.raises(ValueError, match="with merge"):
            use(bad)
    assert "Summary" in repr(bad)
    if [*map(jax.typeof, jax.tree.leaves(bad))] == [*map(jax.typeof, jax.tree.leaves(a))]:
        assert traced_status(bad) == lr.Status.INVALID_INPUT
    else:
        with pytest.raises(ValueError, match="with merge"):
            traced_status(bad)


def test_psum_is_no_merge():
    def total(summary):
        return lr.discount(jax.lax.psum(summary, "parts"), 1.0)

    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *parts())
    totals = jax.jit(jax.vmap(total, axis_name="parts"))(stacked)
    with pytest.raises(ValueError, match="merge"):
        lr.solve(jax.tree.map(lambda leaf: np.asarray(leaf)[0], totals))


def test_zeros_are_the_summary_of_no_rows(dtype):
    """The units are tiny, so that an exponent of zero would swamp them."""
    unit = dtype.type(1e-30)
    part = lr.summarize(X.astype(dtype) * unit, Y.astype(dtype))
    zeros = jax.tree.map(np.zeros_like, part)
    assert zeros.n_obs == 0
    expected = np.float64(exact.solve(X[:, None], Y, intercept=True))[1] / float(unit)
    for total in (
        lr.merge(zeros, part),
        jax.jit(lr.merge)(zeros, part),
        jax.tree.map(np.add, zeros, part),
    ):
        assert_trees_close(lr.solve(total).coef, expected, 100 * np.finfo(dtype).eps)


def test_whole_summaries_are_stacked_sliced_and_selected(dtype):
    a, b = parts(dtype)

    @jax.jit
    def moved(a, b, first):
        stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), a, b)
        chosen = jax.tree.map(partial(jnp.where, first), a, b)
        return lr.merge(chosen, jax.tree.map(lambda leaf: leaf[first.astype(int)], stacked))

    for first in (True, False):
        model = lr.solve(moved(a, b, first))
        np.testing.assert_allclose([model.intercept, *model.coef], [2.94344, -0.0646192], rtol=1e-5)


@pytest.mark.slow
def test_a_gradient_through_a_scan_that_starts_from_zeros_and_skips_a_part():
    x, y, _ = rows(12)

    def by_steps(x, y):
        def step(total, part):
            longer = lr.merge(total, lr.summarize(*part[:2]))
            return jax.tree.map(partial(jnp.where, part[2]), longer, total), None

        zeros = jax.tree.map(jnp.zeros_like, lr.summarize(x, y))
        chunks = x.reshape(4, 3, 2), y.reshape(4, 3), np.arange(4) != 1
        return lr.solve(jax.lax.scan(step, zeros, chunks)[0]).coef.sum()

    def by_formula(x, y):
        return dense(x, y, np.repeat([1.0, 0, 1, 1], 3))[0].sum()

    assert_trees_close(*(jax.jit(jax.grad(f, (0, 1)))(x, y) for f in (by_steps, by_formula)), 1e-9)
