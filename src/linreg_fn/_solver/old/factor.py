"""A triangular factor as good as Householder's, from repeated Gram passes (shifted CholeskyQR).

A Cholesky factor R of AᵀA loses digits as κ², but Q = AR⁻¹ is far better conditioned than A. So
factor QᵀQ = SᵀS, let R be SR, and go on until Q is close enough to orthonormal. Each row of Q
comes from its own substitution, so A = QR holds to a few eps in every column, whatever n.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from linreg_fn._numerics.control import iterate
from linreg_fn._numerics.linalg import cholesky, epsilon, matmul, solve_transposed
from linreg_fn._solver.old.frame import Frame
from linreg_fn._solver.old.gram import Gram, gram
from linreg_fn._solver.old.rows import Rows

# Each pass divides κ by at least 16, even for 1,000 float32 columns, and κ starts below 2/eps.
MOST_PASSES = 8
# A dependent column of Q is rounding noise, which never looks more orthogonal than about this.
NOISE_EIGENVALUE = 1 / 200
# The first shift, in eps times the norm of the Gram matrix, and its growth after each failure.
SHIFT = 32.0


class _Pass(NamedTuple):
    factor: Float[Array, "q q"]
    settled: Bool[Array, ""]
    number: Int[Array, ""]


def stable_factor(
    rows: Rows,
    frame: Frame,
    first: Gram,
    least: Array | float,
    *,
    centre: bool,
) -> Float[Array, "q q"]:
    """R with RᵀR = AᵀA + ridge, for A = √W·[1, x − shift] and the Gram pass `first` already made.

    Passes stop once the smallest eigenvalue of the unit-scaled QᵀQ is above `least`, so RᵀR is
    right to a relative error of about eps/least in every direction. Without `centre`, the ones
    column is kept out of the way of the others.
    """
    q, eps = len(first.products), epsilon(first.products)
    identity = jnp.eye(q, dtype=first.products.dtype)
    ridge, squares = jnp.pad(frame.ridge, (1, 0)), first.squares[:q]
    # A row of eps/2 under each column, less than its rounding, keeps R invertible at any rank.
    absent = squares + ridge == 0
    floor = jnp.diag(jnp.where(absent, 1, jnp.sqrt(ridge + squares * (eps / 2) ** 2)))

    def improve(state: _Pass, products: Array, floor: Array) -> _Pass:
        products = products[:, :q] + matmul(floor, floor.T)
        if not centre:
            products = products.at[0].set(identity[0]).at[:, 0].set(identity[0])
        wanted = jnp.maximum(0.25 ** (1 + state.number.astype(floor.dtype)), NOISE_EIGENVALUE)
        step, settled = _shifted_cholesky(products, jnp.minimum(least, wanted))
        return _Pass(jnp.triu(matmul(step, state.factor)), settled, state.number + 1)

    def another(state: _Pass) -> _Pass:
        products = gram(rows, frame, state.factor).products
        return improve(state, products, solve_transposed(state.factor, floor))

    def unfinished(state: _Pass) -> Array:
        return ~state.settled & (state.number < MOST_PASSES) & jnp.all(jnp.isfinite(state.factor))

    start = improve(_Pass(identity, jnp.array(False), jnp.zeros((), int)), first.products, floor)
    factor = iterate(unfinished, another, start, reads=(rows, frame)).factor
    return jnp.where(absent[None], 0, factor)


def _shifted_cholesky(products: Array, least: Array) -> tuple[Array, Array]:
    """Factor a Gram matrix, shifted unless its smallest eigenvalue is above `least`; say which."""
    size = jnp.sqrt(jnp.diagonal(products))
    unit = products / size[:, None] / size[None]
    identity = jnp.eye(len(unit), dtype=unit.dtype)
    smallest_shift = SHIFT * epsilon(unit) * jnp.sqrt(jnp.sum(unit * unit))

    # The shifts are −least, then 0 if that succeeded, and otherwise growing until one succeeds.
    def attempt(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        shift = state[1]
        factor = cholesky(unit + shift * identity)
        worked = jnp.all(jnp.isfinite(factor))
        following = jnp.where(worked, 0, jnp.maximum(shift * SHIFT, smallest_shift))
        done = (worked & (shift >= 0)) | ~(following < SHIFT)
        return factor, jnp.where(done, shift, following), done

    start = identity, -least, jnp.array(False)
    factor, shift, _ = iterate(lambda state: ~state[2], attempt, start, reads=unit)
    return factor * size[None], shift == 0
