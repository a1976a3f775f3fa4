"""Least squares on the dummies in JAX, values only.

Split D = [D₁ D₂], where D₁ is the first way. D₁ᵀWD₁ is diagonal, so that way is eliminated by a
subtraction of means, M₁. The normal equations of the other ways are then

    S·β = D₂ᵀW·M₁·a,    S = D₂ᵀW·M₁·D₂,

which conjugate gradients solve, preconditioned by each level's weight. Iterative refinement repeats
this on the residual until rounding stops the progress.

A vector of sums over levels is measured by √Σ(sum² / level's weight), and one of effects by
√Σ(effect² · level's weight). In these norms ‖S‖ is about 1, and both compare with ‖√W·a‖.
"""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from linreg_fn._estimators.panel.dummies import (
    Dummies,
    Projection,
    Way,
    Ways,
    at_rows,
    exact_level_sums,
    heaviest_rows,
    level_sums,
    row_sums,
)
from linreg_fn._runtime.control import iterate, opaque
from linreg_fn._runtime.double_word import DoubleWord
from linreg_fn._runtime.linalg import epsilon, norm, power_of_two, reciprocal

# The most steps of one solve. A chain of m levels, the worst panel, needs about m.
MAX_STEPS = 20_000
# S is singular, and conjugate gradients diverge once they reach what rounding has left outside its
# range. So a solve stops at SUM_ERROR·eps·‖right side‖ + PRODUCT_ERROR·eps·‖solution‖, which are
# the errors of the plain sums that make the right side, and of a product with S.
SUM_ERROR, PRODUCT_ERROR = 256, 2
# Two sets of levels may be joined by the lightest row alone. An error between their effects then
# shows in the gradient only by that row's share of the greatest weight. So where the weights span
# more than this factor, refinement goes on by as much below the rounding of the residual.
EVEN_WEIGHTS = 4


class _Refined(NamedTuple):
    """The state of refinement.

    `gradient` is DᵀW·residual + load, and `size` its norm. `rounding` is the size that rounding
    the exact residual could give it, and `wanted` the one at which refinement ends.
    """

    residual: DoubleWord
    effects: Float[Array, "levels k"]
    gradient: Float[Array, "levels k"]
    size: Float[Array, " k"]
    rounding: Float[Array, " k"]
    wanted: Float[Array, " k"]
    steps: Int[Array, " k"]
    improving: Bool[Array, " k"]


class _Search(NamedTuple):
    """The state of conjugate gradients. `square` is the residual's squared norm."""

    solution: Float[Array, "m k"]
    residual: Float[Array, "m k"]
    direction: Float[Array, "m k"]
    square: Float[Array, " k"]
    steps: Int[Array, " k"]


def solve_dummies(
    a: Float[Array, "n k"],
    weights: Float[Array, " n"],
    dummies: Dummies,
    load: Float[Array, "levels k"],
) -> Projection:
    """Solve DᵀW·(a − D·effects) + load = 0. It is quickest if the first way has the most levels."""
    ways = dummies.ways
    eps, weight_unit = epsilon(a), power_of_two(jnp.max(weights, initial=0))
    w, load = weights[:, None] / weight_unit, load / weight_unit
    unit = power_of_two(jnp.max(jnp.abs(jnp.concatenate([w * a, load])), 0))[None]
    totals, load = level_sums(ways, w), load / unit
    lightest = EVEN_WEIGHTS * jnp.min(w, where=w > 0, initial=1)
    share = jnp.clip(lightest, eps, 1) if len(ways) > 1 else 1.0

    def size_of(sums: Array) -> Array:
        return jnp.sqrt(jnp.sum(sums * reciprocal(totals) * sums, 0))

    def refine(old: _Refined) -> _Refined:
        target = jnp.maximum(SUM_ERROR * eps * old.size, old.wanted / 2)
        gradient = jnp.where(old.improving[None], old.gradient, 0)
        correction, steps = _correction(gradient, target, w, totals, ways)
        residual = reduce(operator.sub, at_rows(ways, correction), old.residual)
        terms = (residual * w).where(w > 0)
        gradient = exact_level_sums(ways, terms.hi) + level_sums(ways, terms.lo) + load
        size, of_terms = size_of(gradient), size_of(level_sums(ways, abs(terms.hi)))
        # A load is in the range of Dᵀ only to its own rounding, and no correction removes that.
        resolved = jnp.minimum(share * of_terms + size_of(load), of_terms)
        rounding, wanted = eps * (of_terms + least), eps * (resolved + least)
        improving = old.improving & (size > wanted) & (size < old.size / 2) & (steps < MAX_STEPS)
        effects, steps = old.effects + correction, old.steps + steps
        new = _Refined(residual, effects, gradient, size, rounding, wanted, steps, improving)
        best: _Refined = jax.tree.map(partial(_by_column, size < old.size), new, old)
        return best._replace(improving=improving)

    # The residual of a column that the effects absorb would shrink for ever, and its rounding too.
    least = eps * size_of(level_sums(ways, abs(w * a / unit)))
    # The first round corrects nothing, and only measures.
    zero = jnp.zeros_like(load)
    given = opaque(DoubleWord.of(a / unit))
    start = _Refined(given, zero, zero, least + jnp.inf, least, least, _no_steps(a), least >= 0)
    end = iterate(lambda state: jnp.any(state.improving), refine, start, reads=(w, ways, load))

    residual, roots = end.residual.hi * unit, jnp.sqrt(weights)[:, None]
    # A gradient at rounding leaves an error of eps·√κ(S), and √κ(S) is below the number of steps.
    error = jnp.where(
        end.size <= SUM_ERROR * end.rounding, eps * end.steps.astype(a.dtype), jnp.inf
    )
    residual_norm = norm(jnp.where(roots > 0, roots * residual, 0))
    return Projection(residual, end.effects * unit, norm(roots * a), residual_norm, error)


def _correction(
    gradient: Array, target: Array, w: Array, totals: Array, ways: Ways
) -> tuple[Array, Array]:
    """A solution of DᵀWD·effects = gradient, by block elimination, and the steps that it took."""
    first, rest, split = ways[0], ways[1:], ways[0].count
    inverse = reciprocal(totals[:split])
    means = inverse * gradient[:split]
    if not rest:
        return means, _no_steps(gradient)

    def first_means(rows: Array) -> Array:
        return inverse * level_sums((first,), w * rows)

    # M₁ ignores a constant in each level. Measured from that of its level's heaviest row, a row's
    # rounding is relative to the differences of the effects, however large they are themselves.
    heaviest = heaviest_rows(first, w[:, 0])
    origins = tuple(Way(way.codes[heaviest], way.count) for way in rest)

    def schur(effects: Array) -> Array:
        rows = row_sums(rest, effects) - row_sums(origins, effects)
        return level_sums(rest, w * (rows - first_means(rows)[first.codes]))

    right = gradient[split:] - level_sums(rest, w * means[first.codes])
    effects, steps = _conjugate_gradients(schur, totals[split:], right, target)
    return jnp.concatenate([means - first_means(row_sums(rest, effects)), effects]), steps


def _conjugate_gradients(
    schur: Callable[[Array], Array],
    totals: Float[Array, "m 1"],
    right: Float[Array, "m k"],
    target: Float[Array, " k"],
) -> tuple[Array, Array]:
    """Solve schur(x) = right, each column until its residual is within `target` or rounding."""
    inverse = reciprocal(totals)

    def unfinished(state: _Search) -> Array:
        size = jnp.sqrt(jnp.sum(state.solution * totals * state.solution, 0))
        enough = target + PRODUCT_ERROR * epsilon(right) * size
        return (state.square > enough**2) & (state.steps < MAX_STEPS)

    def step(old: _Search) -> _Search:
        moving, image = unfinished(old), schur(old.direction)
        length = jnp.where(moving, old.square / jnp.sum(old.direction * image, 0), 0)
        residual = old.residual - length[None] * image
        square = jnp.sum(residual * inverse * residual, 0)
        kept = jnp.where(moving, square / old.square, 0)
        return _Search(
            solution=old.solution + length[None] * old.direction,
            residual=residual,
            direction=inverse * residual + kept[None] * old.direction,
            square=square,
            steps=old.steps + moving.astype(jnp.int32),
        )

    square = jnp.sum(right * inverse * right, 0)
    start = _Search(jnp.zeros_like(right), right, inverse * right, square, _no_steps(right))
    end = iterate(lambda state: jnp.any(unfinished(state)), step, start, reads=right)
    return end.solution, end.steps


def _no_steps(columns: Array) -> Array:
    return jnp.zeros(columns.shape[1], jnp.int32)


def _by_column(chosen: Bool[Array, " k"], new: Array, old: Array) -> Array:
    return jnp.where(jnp.broadcast_to(chosen, new.shape), new, old)
