"""The coordinates in which a tally's derivatives are kept, and how they move between tallies.

A row a = [1, x, y] has the coordinates bⱼ = (aⱼ − originⱼ) / 2^exponentⱼ, where the origin is the
mean, and 0 for the ones. A tally's `perturbation` has the derivatives of S = Σ weight·bbᵀ, with the
origin and the exponents held fixed. S is linear in the weights, and so in tallies.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int32

from linreg_fn._numerics.double_word import DoubleWord
from linreg_fn._numerics.linalg import matmul
from linreg_fn._numerics.scaling import ZERO_EXPONENT, exponent_of, ldexp
from linreg_fn._scale.tally import Tally


class Frame(NamedTuple):
    """An origin and units, both finite whatever the tally holds."""

    origin: Float[Array, " d"]
    exponent: Int32[Array, " d"]

    @staticmethod
    def of(tally: Tally) -> "Frame":
        """The frame of a tally. A column of zeros has the unit of its anchor, or else 1."""
        exponent, anchor = tally.sums.exponent, lax.stop_gradient(tally.anchor)
        live = exponent > ZERO_EXPONENT
        origin = jnp.where(live[0], ldexp(_scaled_mean(tally), exponent - exponent[0]), anchor)
        origin = jnp.where(jnp.isfinite(origin), origin, 0)
        fallback = jnp.where(live[0], exponent[0], 0) + jnp.where(
            origin == 0, 0, exponent_of(origin)
        )
        return Frame(origin, jnp.where(live, exponent, fallback))


def centred_gram(tally: Tally) -> Float[Array, "d d"]:
    """S, with its derivatives. The mean is taken off in double words."""
    words, mean = lax.stop_gradient(tally.sums.words), _scaled_mean(tally)
    gram = DoubleWord(words[0], words[1])
    gram -= gram[:, :1] * mean[None]
    gram -= gram[:1] * mean[:, None]
    return (gram.hi + gram.hi.T) / 2 + tally.perturbation


def row_products(
    frame: Frame, rows: Float[Array, "n d"], weights: Array | None
) -> Float[Array, "d d"]:
    """S of some rows. A dead one has a one-sided derivative in its weight, if it is finite."""
    exponent = frame.exponent[None]
    scaled = ldexp(rows - frame.origin[None], exponent[:, :1] - exponent)
    weights = jnp.ones(len(rows), rows.dtype) if weights is None else weights
    usable = (weights != 0) | jnp.isfinite(jnp.sum(jnp.square(lax.stop_gradient(scaled)), axis=1))
    scaled = jnp.where(usable[:, None], scaled, 0)
    weights = ldexp(jnp.where(usable, weights, 0), -2 * frame.exponent[0])
    return matmul(scaled.T, weights[:, None] * scaled)


def moved(products: Float[Array, "d d"], old: Frame, new: Frame) -> Float[Array, "d d"]:
    """S of the same rows in another frame, whose coordinates are ratio·b + shift·b₀."""
    limits = np.finfo(products.dtype)
    ratio = ldexp(jnp.ones_like(old.origin), old.exponent - new.exponent)
    shift = ldexp(old.origin / 2 - new.origin / 2, old.exponent[0] - new.exponent + 1)

    def outer(u: Array, v: Array) -> Array:
        # A column of zeros may come in any unit. The product then meets an entry that has no first
        # derivative, and its overflow would turn that zero into NaN.
        product = u[:, None] * v[None]
        return jnp.where(jnp.abs(product) < float(limits.max * limits.eps), product, 0)

    return (
        outer(ratio, ratio) * products
        + outer(ratio, shift) * products[:, :1]
        + outer(shift, ratio) * products[:1]
        + outer(shift, shift) * products[:1, :1]
    )


def _scaled_mean(tally: Tally) -> Float[Array, " d"]:
    first = lax.stop_gradient(tally.sums.words[0, 0])
    return (first / jnp.where(first[0] == 0, 1, first[0])).at[0].set(0)
