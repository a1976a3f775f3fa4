"""The SVD by one-sided Jacobi rotations, for platforms whose library has no QR iteration.

Rotate pairs of columns until all are orthogonal: AV = U·diag(s). A rotation errs by eps of each
column's own norm, so a graded matrix keeps its small singular values (Demmel and Veselić, 1992).
A TPU's own method gives them only to eps times the largest.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from linreg_fn._runtime.control import iterate, repeat
from linreg_fn._runtime.linalg import epsilon, norm, reciprocal

# Convergence is quadratic, and takes about ten sweeps. This limit ends the loop on any input.
MOST_SWEEPS = 40


def jacobi_svd(a: Float[Array, "m n"]) -> tuple[Array, Array, Array]:
    """U, s in descending order, and Vᵀ, for m ≥ n. A zero in s has a column of zeros in U."""
    m, n = a.shape
    half = (n + 1) // 2
    # In a round, column i of the first half meets column i of the second. All but one then move on
    # by a seat, as in a tournament, so in a sweep each meets every other.
    ring = np.r_[1:half, 2 * half - 1 : half - 1 : -1]
    seats = np.arange(2 * half)
    seats[ring] = np.roll(ring, 1)

    def play_round(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        first, second = jnp.split(state[0], 2, axis=1)
        p, q = norm(first[:m]), norm(second[:m])
        cosine = jnp.sum((first[:m] * reciprocal(p)[None]) * (second[:m] * reciprocal(q)[None]), 0)
        # The lesser root of t² + t·(q² − p²)/(pq·cosine) = 1, in ratios that cannot overflow.
        ratio = jnp.minimum(p, q) * reciprocal(jnp.maximum(p, q))
        gap, pull = (1 - ratio) * (1 + ratio), 2 * ratio * jnp.where(p <= q, cosine, -cosine)
        t = (pull * reciprocal(gap + jnp.hypot(gap, pull)))[None]
        rotated = jnp.hstack([first - t * second, second + t * first]) / jnp.tile(
            jnp.hypot(1, t), 2
        )
        return rotated[:, seats], jnp.maximum(state[1], jnp.max(jnp.abs(cosine), initial=0))

    def sweep(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        start = state[0], jnp.zeros((), a.dtype)
        return *repeat(max(2 * half - 1, 0), play_round, start, reads=a), state[2] + 1

    def unfinished(state: tuple[Array, Array, Array]) -> Array:
        # A cosine is a sum of m terms, whose roundings add like random ones.
        return (state[1] > 2 * math.sqrt(m) * epsilon(a)) & (state[2] < MOST_SWEEPS)

    both = jnp.pad(jnp.vstack([a, jnp.eye(n, dtype=a.dtype)]), ((0, 0), (0, n % 2)))
    both, _, _ = iterate(unfinished, sweep, (both, jnp.ones((), a.dtype), jnp.int32(0)), reads=a)
    values = norm(both[:m, :n])
    order = jnp.argsort(-values)
    return (both[:m, :n] * reciprocal(values)[None])[:, order], values[order], both[m:, order].T
