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
from linreg_fn._runtime.autodiff import variation
from linreg_fn._runtime.double_word import DoubleWord
from linreg_fn._runtime.linalg import matmul
from linreg_fn._runtime.scaling import ZERO_EXPONENT, exponent_of, ldexp
from linreg_fn._solver.derivative import with_fit_derivatives
from linreg_fn._solver.fit import Fit, Solved, geometry, updated
from linreg_fn._solver.scaled_problem import Design
from linreg_fn._solver.sums import Sums, by_row

# A broadcast transposes to a reduction, and a stack of copies to a chain of additions. Across many
# runs, XLA on a CPU takes a seventh of the time for the chain, but has each addition to compile.
_MOST_COPIES = 12


class Coordinates(NamedTuple):
    """An origin and units, both finite whatever the sums hold."""

    origin: Float[Array, "c *runs"]
    exponent: Int32[Array, "c *runs"]

    @staticmethod
    def of(sums: Sums) -> "Coordinates":
        """Those of `sums`, whose anchor stands in for the mean of no rows."""
        exponent, anchor = sums.exponent, lax.stop_gradient(sums.anchor)
        mean = ldexp(_scaled_mean(sums), exponent - exponent[0])
        origin = jnp.where(exponent[0] > ZERO_EXPONENT, mean, anchor)
        return Coordinates.about(jnp.where(jnp.isfinite(origin), origin, 0), exponent)

    @staticmethod
    def about(origin: Array, exponent: Array) -> "Coordinates":
        """These, but a column of zeros has the unit of its origin, or else 1."""
        live = exponent > ZERO_EXPONENT
        of_origin = jnp.where(origin == 0, 0, exponent_of(origin))
        fallback = jnp.where(live[:1], exponent[:1], 0) + of_origin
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


class Move(NamedTuple):
    """New coordinates, which are ratio·b + shift·b₀. Trailing axes hold many moves."""

    ratio: Float[Array, "c *runs"]
    shift: Float[Array, "c *runs"]

    @staticmethod
    def between(old: Coordinates, new: Coordinates) -> "Move":
        """That from `old` to `new`."""
        ratio = ldexp(jnp.ones_like(old.origin), old.exponent - new.exponent)
        shift = ldexp(old.origin / 2 - new.origin / 2, old.exponent[:1] - new.exponent + 1)
        return Move(
            jnp.where(is_moderate(ratio), ratio, 0), jnp.where(is_moderate(shift**2), shift, 0)
        )

    def of(self, terms: Float[Array, "q c *runs"], squares: Array) -> tuple[Array, Array]:
        """The first q rows of S and its diagonal, in the new coordinates."""
        (ratio, shift), q = self, len(terms)
        both, own = (
            jnp.where(is_moderate(a), a, 0) for a in (outer(ratio[:q], ratio), ratio * ratio)
        )
        half = ratio * terms[0] + shift * (terms[0, :1] / 2)
        terms = both * terms + outer(half[:q], shift) + outer(shift[:q], half)
        return terms, own * squares + 2 * half * shift


def moved(products: Float[Array, "r c"], old: Coordinates, new: Coordinates) -> Float[Array, "r c"]:
    """S of the same rows in the new coordinates."""
    return jnp.vstack(Move.between(old, new).of(products[:-1], products[-1]))


def is_moderate(factor: Array) -> Array:
    """Whether a factor of S is far from overflow.

    Dead rows and a column of zeros may come in any unit. A larger factor then meets an entry that
    has no derivative to speak of, and its overflow would turn that zero into NaN.
    """
    limits = np.finfo(factor.dtype)
    return jnp.abs(factor) < float(limits.max * limits.eps)


def outer(u: Float[Array, "q *runs"], v: Float[Array, "c *runs"]) -> Float[Array, "q c *runs"]:
    """uᵢ·vⱼ for each run."""
    if u.ndim == 1 or len(v) > _MOST_COPIES:
        return u[:, None] * v[None]
    return jnp.stack([u] * len(v), axis=1) * jnp.stack([v] * len(u))


def as_design(sums: Sums, ridge: Array | None) -> Design:
    """A problem of r rows that has these sums, and their derivatives."""
    return _design(Coordinates.of(sums), centred_gram(sums), ridge)


def moving_with(
    model: Fit, at: Coordinates, products: Array, totals: Array, power: Array, ridge: Array | None
) -> Fit:
    """The fit of S, with its derivatives in S, in the `totals` of its census and in the ridge.

    Its geometry is that of the problem over its mean decay, which is mean·4^power.
    """
    logs, (first, second) = totals[0], jnp.where(totals[1] > 0, totals[1:], 1)
    mean, kept = second / first, geometry(model)
    if ridge is not None:  # One that is out of range holds its term at zero all the same.
        ridge = jnp.minimum(ldexp(ridge / mean, -2 * power), float(np.finfo(ridge.dtype).max) / 16)
    design = _design(at._replace(exponent=at.exponent - power), products / mean, ridge)
    moving = with_fit_derivatives(Solved(updated(model, rss=kept.residual_norm**2)), design)
    return updated(
        moving,
        rss=model.rss + variation(ldexp(moving.rss * mean, 2 * power)),
        log_weight_sum=geometry(moving).log_weight_sum + variation(logs),
        effective_rows=kept.effective_rows + variation(first / mean),
        mean_decay=kept.mean_decay + variation(ldexp(mean, 2 * power)),
    )


def _design(at: Coordinates, products: Float[Array, "r c"], ridge: Array | None) -> Design:
    """Every row is bᵀT for one matrix T, so the problem is that of T's rows with the weights S.

    The fit of one output never reads the row of another, so all the outputs share the last.
    """
    (origin, exponent), q = at, len(products) - 1
    is_own = np.arange(q + 1)[:, None] == np.minimum(np.arange(len(origin)), q)[None]
    t = jnp.where(is_own, ldexp(jnp.ones_like(origin), exponent)[None], 0)
    t = t.at[0].add(ldexp(origin, exponent[0]))
    weights = products.at[:q, :q].set((products[:q, :q] + products[:q, :q].T) / 2)
    return Design(t[:, 1:q], t[:, q:], weights, ridge, t[:, 0])


def _scaled_mean(sums: Sums) -> Float[Array, " c"]:
    first = lax.stop_gradient(sums.words[0, 0])
    return (first / jnp.where(first[0] == 0, 1, first[0])).at[0].set(0)
