"""The coordinates in which the derivatives of `Sums` are kept, and how they move between sums.

A row a = [1, x, y] has the coordinates bⱼ = (aⱼ − originⱼ) / 2^exponentⱼ, where the origin is the
mean, and 0 for the ones. `Sums.perturbation` has the derivatives of S = Σ weight·bbᵀ, with the
origin and the exponents held fixed. S is linear in the weights, and so in sums. It has the layout
of their words.
"""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int32

from linreg_fn._data.rows import differentiable_rows
from linreg_fn._runtime.double_word import DoubleWord
from linreg_fn._runtime.linalg import matmul
from linreg_fn._runtime.scaling import ZERO_EXPONENT, exponent_of, ldexp
from linreg_fn._solver.scaled_problem import Design
from linreg_fn._solver.sums import Sums, by_row


class Coordinates(NamedTuple):
    """An origin and units, both finite whatever the sums hold."""

    origin: Float[Array, " c"]
    exponent: Int32[Array, " c"]

    @staticmethod
    def of(sums: Sums) -> "Coordinates":
        """Those of `sums`. A column of zeros has the unit of its anchor, or else 1."""
        exponent, anchor = sums.exponent, lax.stop_gradient(sums.anchor)
        live = exponent > ZERO_EXPONENT
        origin = jnp.where(live[0], ldexp(_scaled_mean(sums), exponent - exponent[0]), anchor)
        origin = jnp.where(jnp.isfinite(origin), origin, 0)
        of_origin = jnp.where(origin == 0, 0, exponent_of(origin))
        fallback = jnp.where(live[0], exponent[0], 0) + of_origin
        return Coordinates(origin, jnp.where(live, exponent, fallback))


def centred_gram(sums: Sums) -> Float[Array, "r c"]:
    """S, with its derivatives. The mean is taken off in double words."""
    words, mean = lax.stop_gradient(sums.words), _scaled_mean(sums)
    gram = DoubleWord(words[0], words[1])
    gram -= gram[0].map(partial(by_row, like=gram.hi)) * mean[None]
    gram -= gram[:1] * by_row(mean, gram.hi)
    return gram.hi + sums.perturbation


def row_products(at: Coordinates, a: Float[Array, "n c"], weights: Array, q: int) -> Array:
    """S of some rows, which have q terms."""
    exponent = at.exponent[None]
    b = ldexp(a - at.origin[None], exponent[:, :1] - exponent)
    kept = differentiable_rows(weights, b)
    b = jnp.where(kept[:, None], b, 0)
    weighted = ldexp(jnp.where(kept, weights, 0), -2 * at.exponent[0])[:, None] * b
    return jnp.vstack([matmul(b[:, :q].T, weighted), jnp.sum(b * weighted, axis=0)])


def moved(products: Float[Array, "r c"], old: Coordinates, new: Coordinates) -> Float[Array, "r c"]:
    """S of the same rows in the new coordinates, which are ratio·b + shift·b₀."""
    limits = np.finfo(products.dtype)
    ratio = ldexp(jnp.ones_like(old.origin), old.exponent - new.exponent)
    shift = ldexp(old.origin / 2 - new.origin / 2, old.exponent[0] - new.exponent + 1)

    def outer(u: Array, v: Array) -> Array:
        # A column of zeros may come in any unit. The product then meets an entry that has no first
        # derivative, and its overflow would turn that zero into NaN.
        product = by_row(u, products) * v[None]
        return jnp.where(jnp.abs(product) < float(limits.max * limits.eps), product, 0)

    return (
        outer(ratio, ratio) * products
        + outer(ratio, shift) * by_row(products[0], products)
        + outer(shift, ratio) * products[:1]
        + outer(shift, shift) * products[:1, :1]
    )


def as_design(sums: Sums, ridge: Array | None) -> Design:
    """A problem of r rows that has these sums, and their derivatives.

    Every row is bᵀT for one matrix T, so the problem is that of T's rows with the weights S. The
    fit of one output never reads the row of another, so all the outputs share the last.
    """
    (origin, exponent), products, q = Coordinates.of(sums), centred_gram(sums), 1 + sums.p
    is_own = np.arange(q + 1)[:, None] == np.minimum(np.arange(len(origin)), q)[None]
    t = jnp.where(is_own, ldexp(jnp.ones_like(origin), exponent)[None], 0)
    t = t.at[0].add(ldexp(origin, exponent[0]))
    weights = products.at[:q, :q].set((products[:q, :q] + products[:q, :q].T) / 2)
    return Design(t[:, 1:q], t[:, q:], weights, ridge, t[:, 0])


def _scaled_mean(sums: Sums) -> Float[Array, " c"]:
    first = lax.stop_gradient(sums.words[0, 0])
    return (first / jnp.where(first[0] == 0, 1, first[0])).at[0].set(0)
