"""Checks that need several devices, or that would hang if they failed. The argument names one."""

import sys

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import linreg_fn as lr


def batch(members, n, p):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(members, n, p)).astype(np.float32)
    return x, x.sum(axis=2) + rng.normal(size=(members, n)).astype(np.float32)


def sharded_batch():
    jax.config.update("jax_num_cpu_devices", 2)
    fits = [lr.fit(*member) for member in zip(*batch(4, 12, 2), strict=True)]
    models = jax.tree.map(lambda *leaves: np.stack(leaves), *fits)
    expected = jax.tree.map(lambda *leaves: np.stack(leaves), *map(lr.infer, fits))
    for explicit, axis_type in enumerate((AxisType.Auto, AxisType.Explicit)):
        mesh = jax.make_mesh((2,), ("members",), axis_types=(axis_type,))
        with jax.set_mesh(mesh):
            split = jax.device_put(models, NamedSharding(mesh, PartitionSpec("members")))
            for run in (lr.infer, jax.vmap(lr.infer), jax.jit(jax.vmap(lr.infer)))[: 2 + explicit]:
                found = run(split)
                assert not found.stderr.is_fully_replicated
                for a, b in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
                    np.testing.assert_allclose(np.asarray(a), b, rtol=1e-4, atol=1e-6)
            np.testing.assert_allclose(lr.infer(fits[0]).p, expected.p[0], rtol=1e-4)


def batched_factorisations():
    x, y = batch(32, 80, 60)

    def member(x, y):
        model, slopes = lr.fit(x, y), np.eye(61)[1:]
        robust = lr.robust_covariance(model, x, y, kind="HC0")
        tests = [lr.wald_test(model, slopes, covariance=given).f for given in (None, robust)]
        paths = [lr.ridge_path(features, y, [1.0]).loo_mse[0] for features in (x, x * x)]
        return tests, paths

    run = jax.jit(jax.vmap(member))
    for _ in range(5):
        found = np.asarray(jax.device_get(run(x, y)))
    np.testing.assert_allclose(found[..., 7], member(x[7], y[7]), rtol=1e-2)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
