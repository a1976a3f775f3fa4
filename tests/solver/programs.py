"""Checks that each need a fresh process: `python -m solver.programs NAME`, from tests/."""

import os
import sys
from functools import partial
from itertools import product
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose

from linreg_fn import Status, fit, infer, predict, solve, summarize


def normal(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def batched_gradient():
    """Batched LAPACK calls wait for the thread pool that they run in, so two deadlock two cores."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    x, y = normal((32, 25, 256), (32, 25, 5))
    loss = jax.value_and_grad(lambda x, y: jnp.sum(fit(x, y, ridge=1.0).coef ** 2))
    program = jax.jit(jax.vmap(loss))
    for _ in range(20):
        values, gradients = jax.block_until_ready(program(x, y))

    # With K = XXᵀ + I and a = K⁻¹y, coef is Xᵀa, and the loss is tr(aᵀ(K − I)a).
    x, y = (a - a.mean(1, float, keepdims=True) for a in (x, y))
    inverse = np.linalg.inv(x @ x.mT + np.eye(25))
    a = inverse @ y
    b = inverse @ a
    assert_allclose(values, np.sum((x.mT @ a) ** 2, (1, 2)), rtol=1e-5)
    expected = 2 * (a @ b.mT + b @ a.mT - a @ a.mT) @ x
    assert_allclose(gradients, expected, atol=1e-5 * np.abs(expected).max())


def masked_row():
    """The second derivative, in reverse over reverse through `scan`, of a loss that masks a NaN."""
    X, live = jnp.array([[1, 2], [jnp.nan, 1], [3, 1]]), jnp.array([True, False, True])

    def loss(w):
        def step(total, _):
            return total + jnp.sum(jnp.where(live, predict(w, X), 0) ** 2), None

        return jax.lax.scan(step, 0.0, length=2)[0]

    assert_allclose(jax.jit(jax.jacrev(jax.grad(loss)))(jnp.ones(2)), [[40, 20], [20, 20]])

    # Through two live rows the line has slope (y₂ − y₀) / 2.
    def twice_the_squared_slope(y):
        def step(total, _):
            return total + fit(X[:, 0], y, weights=live).coef[0] ** 2, None

        return jax.lax.scan(step, 0.0, length=2)[0]

    found = jax.jit(jax.jacrev(jax.grad(twice_the_squared_slope)))(jnp.array([1, jnp.nan, 4]))
    assert_allclose(found, [[1, 0, -1], [0, 0, 0], [-1, 0, 1]], atol=1e-6)


def sharded_batch():
    """Members split over two devices, on either kind of axis, give what they give on one."""
    x, y = normal((4, 20, 3), (20,))
    x[1, :, 2] = x[1, :, 1]

    def statistics(x):
        model = fit(x, y)
        table = infer(model)
        return model.coef, model.rank, table.stderr, table.p

    def gradient(x):
        return jax.grad(lambda x: fit(x, y, ridge=0.1).coef[0])(x)

    for function in map(jax.vmap, (statistics, gradient)):
        expected = jax.jit(function)(x)
        for kind in AxisType.Auto, AxisType.Explicit:
            mesh = jax.make_mesh((2,), ("members",), (kind,))
            with jax.set_mesh(mesh):
                split = jax.device_put(x, NamedSharding(mesh, PartitionSpec("members")))
                found = jax.jit(function)(split)
            for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
                assert_allclose(a, b, rtol=1e-4, atol=1e-6)
                assert kind == AxisType.Auto or a.sharding.spec[0] == "members"

    # Inside `shard_map`, x varies from one device to the next and y does not.
    members = PartitionSpec("members")
    found = jax.jit(jax.shard_map(function, mesh=mesh, in_specs=members, out_specs=members))(split)
    assert_allclose(found, expected, rtol=1e-4, atol=1e-6)

    with jax.default_device(jax.devices()[1]):
        assert fit(x[0], y).coef.devices() == {jax.devices()[1]}


def sharded_targets():
    """Members that share x and are split over two devices give what they give on one."""
    x, ys = normal((20, 3), (4, 20))
    ys[1, 0] = np.nan

    def results(y):
        model = fit(x, y)
        slope = jax.grad(lambda y: fit(x, y).rss)(y)
        return model, slope, solve(summarize(x, y)).coef

    def function(ys):
        model, *rest = jax.vmap(results)(ys)
        return model.status, model.coef, jax.vmap(predict, (0, None))(model, x), rest

    expected, members = jax.jit(function)(ys), PartitionSpec("members")
    for kind in AxisType.Auto, AxisType.Explicit:
        mesh = jax.make_mesh((2,), ("members",), (kind,))
        mapped = jax.shard_map(function, mesh=mesh, in_specs=members, out_specs=members)
        with jax.set_mesh(mesh):
            split = jax.device_put(ys, NamedSharding(mesh, members))
            found = jax.jit(function)(split)
        jax.tree.map(partial(assert_allclose, rtol=1e-4, atol=1e-6), found, expected)
    assert found[1].sharding.spec[0] == "members"
    jax.tree.map(partial(assert_allclose, rtol=1e-4, atol=1e-6), jax.jit(mapped)(split), expected)


def invalid_data_with_a_ridge():
    """The ridge alone is a matrix to eliminate, whose columns have no finite norms."""

    def statuses(x, y, weights):
        model = fit(x, y, weights=weights, ridge=0.5)
        return model.status, solve(summarize(x, y, weights=weights), ridge=0.5).status

    for n, p in (8, 3), (3, 6):
        for argument, value in product(range(3), (np.nan, np.inf, -np.inf)):
            data = [*normal((n, p), (n,)), np.ones(n, np.float32)]
            data[argument].flat[0] = value
            assert jax.jit(statuses)(*data) == (Status.INVALID_INPUT,) * 2


def many_shapes():
    """Once the cache of programs is full, more shapes take no more mappings."""

    def mappings():
        return len(Path("/proc/self/maps").read_text().splitlines())

    x, y = normal((21_000, 2), (21_000,))
    for n in range(20_000, 21_000):
        fit(x[:n], y[:n])
        if n == 20_100:
            before = mappings()
    assert mappings() < before + 50


if __name__ == "__main__":
    globals()[sys.argv[1]]()
