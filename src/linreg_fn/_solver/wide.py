"""G⁺ for a design with fewer rows than columns, in O(n²p) and with no p×p matrix."""

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from linreg_fn._solver.inverse import RANK_TOLERANCE, Columns, Inverse, Penalised
from linreg_fn._solver.linalg import epsilon, inverse_transposed, matmul, reciprocal
from linreg_fn._solver.rank import reveal


def wide_ridge(x: Float[Array, "n p"], ridge: Array, columns: Columns, scale: Array) -> Inverse:
    """Invert xᵀx + ridge by eliminating first the free columns, whose ridge is zero or lost."""
    n = len(x)
    held = jnp.sqrt(ridge) > RANK_TOLERANCE * epsilon(x) * columns.norms
    free_columns = columns._replace(norms=jnp.where(held, 0, columns.norms))
    free, q = reveal(x, free_columns, scale)

    damping = reciprocal(jnp.where(held, jnp.sqrt(ridge), 0))
    coupling = matmul(q.T, jnp.where(held[None], x, 0))
    z = ((x - matmul(q, coupling)) * damping[None]).T
    # With its rows sorted and its columns pivoted, QR keeps the digits of small rows among large.
    order = jnp.argsort(-jnp.max(jnp.abs(z), axis=1))
    z = jnp.where(jnp.isfinite(z), z, 0)[order]
    basis, r, _ = lax.linalg.qr(z, full_matrices=False, pivoting=True)
    stacked = jnp.concatenate([r.T, jnp.eye(n, dtype=x.dtype)])
    core = inverse_transposed(jnp.linalg.qr(stacked, mode="r"))
    return free._replace(
        null_vector=jnp.where(held, 0, free.null_vector),
        rank=free.rank + jnp.sum(held, dtype=jnp.int32),
        estimable=free.estimable | held,
        penalised=Penalised(basis[jnp.argsort(order)], core, coupling, damping),
    )
