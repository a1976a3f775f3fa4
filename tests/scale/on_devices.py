"""Programs that need their own process, since the number of devices is fixed at start-up.

Each prints one line of JSON.
"""

import json
import re
import sys

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

from linreg_fn import fit_sharded, robust_covariance, solve, summarize
from scale.checks import dense, rows

N = 2000


def joined(port, rank):
    """One of two processes, each with only its own half of the rows."""
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(address, 2, int(rank), coordinator_bind_address=address)
    mesh = jax.make_mesh((2,), ("rows",))
    sharding = NamedSharding(mesh, P("rows"))
    x, y, _ = (jax.make_array_from_process_local_data(sharding, a) for a in rows(N, seed=int(rank)))
    model = fit_sharded(x, y, mesh=mesh, axis_name="rows")
    return [model.intercept.item(), *model.coef.tolist()]


def exchanged():
    """The collective operations of the compiled program, with the entries that each moves."""
    jax.config.update("jax_num_cpu_devices", 4)
    mesh = jax.make_mesh((4,), ("rows",))
    x, y, _ = jax.device_put(rows(N), NamedSharding(mesh, P("rows")))
    program = jax.jit(lambda x, y: fit_sharded(x, y, mesh=mesh, axis_name="rows")).lower(x, y)
    kinds = (
        "all-reduce|all-gather|all-to-all|collective-permute|reduce-scatter|collective-broadcast"
    )
    found = re.findall(rf"= (.*?) ({kinds})(?:-start)?\(", program.compile().as_text())
    return [
        (kind, sum(int(np.prod(json.loads(shape))) for shape in re.findall(r"\[[\d,]*\]", types)))
        for types, kind in found
    ]


def against_the_formula(axis_type):
    """Relative errors: uneven rows on two mesh axes, their gradient, and a user's own shard_map."""
    jax.config.update("jax_num_cpu_devices", 4)
    mesh = jax.make_mesh((2, 2), ("a", "b"), axis_types=(AxisType[axis_type],) * 2)
    x, y, w = rows(23)
    w[:6] = 0

    def sharded(x, y, w):
        return fit_sharded(x, y, weights=w, mesh=mesh, axis_name=("a", "b")).coef

    @jax.jit
    @jax.shard_map(mesh=mesh, in_specs=P("a"), out_specs=P())
    def own(x, y, w):
        return solve(summarize(x, y, weights=w, axis_name="a"))

    even = jax.device_put((x[1:], y[1:], w[1:]), NamedSharding(mesh, P("a")))
    model = own(*even)
    design = np.column_stack([np.ones(len(x)), x])
    pull = np.linalg.pinv(design * np.sqrt(w)[:, None]) * np.sqrt(w)
    scores = pull * (y - design @ (pull @ y))
    robust = robust_covariance(model, *even[:2], weights=even[2], kind="HC0")
    actual, expected = (
        jax.tree.leaves(jax.jit(jax.value_and_grad(f, (0, 1, 2)))(x, y, w))
        for f in (lambda *a: sharded(*a).sum(), lambda *a: dense(*a)[0].sum())
    )
    pairs = [(model.coef, (pull @ y)[1:]), (robust, scores @ scores.T)]
    pairs += zip(actual, expected, strict=True)
    return [float(np.abs(np.asarray(a) - np.asarray(b)).max() / np.abs(b).max()) for a, b in pairs]


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_platforms", "cpu")
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
