"""The projection off the dummies, and its derivatives.

The effects α and the residual r = a − Dα satisfy DᵀW·r = 0. Differentiating that gives

    (D·dα, dα) = K·(dW·r + W·da, 0),    K = [D; I]·(DᵀWD)⁻·[Dᵀ I].

K is symmetric, and dK = −K·diag(dW, 0)·K, which is the rule for the inverse of diag(W, 0). So JAX
takes derivatives of every order, in either mode, by more solves, and never sees an iteration.

K takes values on rows as well as on levels because Dᵀ of a cotangent often cancels to nothing but
rounding. Only a solver that is given the rows can tell that it has.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from linreg_fn._estimators.panel.dummies import Dummies, Projection, Ways, level_sums, row_sums
from linreg_fn._estimators.panel.iteration import solve_dummies
from linreg_fn._runtime.autodiff import variation, with_derivatives_of
from linreg_fn._runtime.kernel import Kernel
from linreg_fn._runtime.linalg import reciprocal
from linreg_fn._runtime.namespace import xp

_SOLVE_DUMMIES = Kernel(
    symbol="solve_dummies",
    portable=solve_dummies,
    result=lambda arrays, *_: Projection(arrays.pop("transposed_residual").T, **arrays),
)


def project(a: Float[Array, "n k"], weights: Float[Array, " n"], ways: Ways) -> Projection:
    """Fit finite columns on the dummies. The residual and the effects have derivatives."""
    no_load = np.zeros((sum(way.count for way in ways), a.shape[1]), a.dtype)
    fixed = _solve(a, weights, ways, no_load)  # type: ignore[arg-type]
    residual, effects = with_derivatives_of(
        _implicit, (fixed.residual, fixed.effects), fixed.residual, a, weights, ways
    )
    return fixed._replace(residual=residual, effects=effects)


def _solve(a: Array, weights: Array, ways: Ways, load: Array) -> Projection:
    """Solve with the largest way first, and give the effects in the caller's order."""
    largest = max(range(len(ways)), key=lambda at: ways[at].count)
    before = sum(way.count for way in ways[:largest])
    ways = ways[largest:] + ways[:largest]
    load = xp.roll(load, -before, 0)
    solved = _SOLVE_DUMMIES(a, weights, Dummies(ways), load)
    return solved._replace(effects=xp.roll(solved.effects, before, 0))


@jax.jit
def _implicit(residual: Array, a: Array, weights: Array, ways: Ways) -> tuple[Array, Array]:
    """The changes of the residual and the effects from the known solution: one Newton step."""
    n, levels = len(a), sum(way.count for way in ways)
    diagonal, fixed = jnp.pad(weights, (0, levels))[:, None], lax.stop_gradient(weights)

    def times_k(_: object, right: Array) -> Array:
        rows, live = right[:n], fixed[:, None] > 0
        load = right[n:] + level_sums(ways, jnp.where(live, 0, rows))
        solved = _solve(rows * reciprocal(fixed)[:, None], fixed, ways, load)
        effects = jnp.where(jnp.isfinite(solved.error)[None], solved.effects, jnp.nan)
        return jnp.concatenate([row_sums(ways, effects), effects])

    misfit = variation(weights[:, None] * (lax.stop_gradient(residual) + variation(a)))
    right = jnp.pad(misfit, ((0, levels), (0, 0)))
    step = lax.custom_linear_solve(lambda v: diagonal * v, right, times_k, symmetric=True)
    return a - step[:n], step[n:]
