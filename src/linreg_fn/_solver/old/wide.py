"""G⁺ and a first solution for a design with fewer rows than columns, in O(n²p).

The solution comes from y itself. G⁺ would magnify the rounding of xᵀy by κ², and a ridge that is
almost lost makes κ too large for refinement to undo that.
"""

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from linreg_fn._numerics.linalg import epsilon, inverse_transposed, matmul, reciprocal
from linreg_fn._solver.old.inverse import Columns, Inverse, Penalised
from linreg_fn._solver.old.rank import reveal

# A √ridge below this many eps of its column's norm is ignored. Ignoring it perturbs the design, so
# this is near the least that the Rank contract allows.
LOST_RIDGE = 2.0


def wide_plain(
    x: Float[Array, "n p"], y: Float[Array, "n k"], columns: Columns, scale: Array
) -> tuple[Inverse, Float[Array, "p k"]]:
    """The pseudo-inverse of xᵀx, and the coefficients of least norm."""
    inverse, q = reveal(x, columns, scale)
    return inverse, matmul(inverse.whitener.T, matmul(q.T, y))


def wide_ridge(
    x: Float[Array, "n p"], y: Float[Array, "n k"], ridge: Array, columns: Columns, scale: Array
) -> tuple[Inverse, Float[Array, "p k"]]:
    """The same for xᵀx + ridge, eliminating first the free columns, whose ridge is zero or lost."""
    n = len(x)
    held = jnp.sqrt(ridge) > LOST_RIDGE * epsilon(x) * columns.norms
    free_columns = columns._replace(norms=jnp.where(held, 0, columns.norms))
    free, q = reveal(x, free_columns, scale)

    damping = reciprocal(jnp.where(held, jnp.sqrt(ridge), 0))
    coupling = matmul(q.T, jnp.where(held[None], x, 0))
    z = ((x - matmul(q, coupling)) * damping[None]).T
    # With its rows sorted and its columns pivoted, QR keeps the digits of small rows among large.
    order = jnp.argsort(-jnp.max(jnp.abs(z), axis=1))
    z = jnp.where(jnp.isfinite(z), z, 0)[order]
    basis, r, pivots = lax.linalg.qr(z, full_matrices=False, pivoting=True)
    basis = basis[jnp.argsort(order)]
    turn, upper = jnp.linalg.qr(jnp.concatenate([r.T, jnp.eye(n, dtype=x.dtype)]))
    core = inverse_transposed(upper)

    along_free = matmul(q.T, y)
    rest = (y - matmul(q, along_free))[pivots]
    coef = damping[:, None] * matmul(basis, matmul(core.T, matmul(turn[:n].T, rest)))
    inverse = free._replace(
        null_vector=jnp.where(held, 0, free.null_vector),
        rank=free.rank + jnp.sum(held, dtype=jnp.int32),
        estimable=free.estimable | held,
        penalised=Penalised(basis, core, coupling, damping),
    )
    return inverse, coef + matmul(free.whitener.T, along_free - matmul(coupling, coef))
