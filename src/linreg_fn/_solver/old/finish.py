"""From G⁺ to a solution, by as many more passes over the rows as its digits need."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from linreg_fn._numerics.control import opaque, when
from linreg_fn._numerics.linalg import epsilon, matmul, reciprocal
from linreg_fn._solver.old.batching import in_slabs
from linreg_fn._solver.old.factored import Factored, tolerated_loss
from linreg_fn._solver.old.refine import MAX_CONTRACTION, Iterate, refine, yardstick
from linreg_fn._solver.old.report import Solved, stable_error
from linreg_fn._solver.old.rows import Block, Rows, fold, rows_in_cache

# The contract's error, in eps.
PROMISED = 100.0


def improved(rows: Rows, state: Factored) -> Iterate:
    """The solution of one pass, refined if it has to be."""
    best: Iterate
    best, inexact, cancelled = _first_solution(state)
    best = when(inexact, _refined, best, rows, state)
    return best._replace(rss=when(cancelled, _summed_rss, best.rss, rows, state, best.w[0][1:]))


def conclude(state: Factored, best: Iterate) -> Solved:
    """Add the relative error and the explained sum of squares."""
    columns, inverse, estimate = state.columns, state.inverse, state.conditioning
    p, coef = len(state.cross), best.w[0][1:]
    relative = epsilon(coef) + best.error * reciprocal(yardstick(best.w[0], columns))
    # Calling a column dependent changes it by up to the rank tolerance.
    relative += jnp.where(inverse.rank < p, stable_error(best.rss, columns, estimate), 0)
    # Of two ways to the explained sum of squares, take the one that cancels less.
    total = columns.squares[p:]
    direct = matmul(columns.centred, jnp.abs(coef)) ** 2 < total
    explained = jnp.where(direct, jnp.sum(coef * state.cross, 0), total - best.rss)
    fit = *best.w, best.rss, explained
    return Solved(*fit, relative, state.frame, columns, inverse, estimate, state.valid)


@jax.jit
def _first_solution(state: Factored) -> tuple[Iterate, Bool[Array, ""], Bool[Array, ""]]:
    """G⁺XᵀWy, whether it needs refining, and whether only its rss needs another pass."""
    frame, columns, p, eps = state.frame, state.columns, len(state.cross), epsilon(state.cross)
    coef = state.inverse(state.cross) if state.coef is None else state.coef
    total = columns.squares[p:]
    w = jnp.concatenate([(columns.mean[p:] - matmul(columns.mean[:p], coef))[None], coef])
    rss = total - jnp.sum(coef * (state.cross + frame.ridge[:, None] * coef), axis=0)
    error, loss = _one_pass_error(state, coef), tolerated_loss(state.small, eps)
    # As a difference the rss loses total/rss; summed from plain residuals, the root of that.
    accurate = (error <= (PROMISED - 1) * eps * yardstick(w, columns)) & (rss * loss**2 >= total)
    posed = state.valid & (frame.weighing.n_obs > 0)
    enough = jnp.all(accurate) & ~state.unstable & ~state.small
    if state.coef is not None:  # Refinement that may diverge would spoil a stable solution.
        enough |= state.contraction >= MAX_CONTRACTION
    cancelled = posed & enough & jnp.any(rss * loss < total)
    return Iterate((w, jnp.zeros_like(w)), rss, error), posed & ~enough, cancelled


@jax.jit
def _refined(start: Iterate, rows: Rows, state: Factored) -> Iterate:
    # The barrier hides constants, which the compiler would use to simplify double words away.
    return in_slabs(_refine_one, *opaque((rows, state, start)))


def _refine_one(rows: Rows, state: Factored, start: Iterate) -> Iterate:
    whole, terms = state.conditioning.whole, len(start.w[0])
    contraction = state.contraction + 2 * epsilon(whole) * terms**0.5 * whole
    run = partial(refine, rows, state.frame, state.columns, state.inverse, start)
    return run(magnification=whole, contraction=contraction, every_term=state.small)


@jax.jit
def _summed_rss(rss: Array, rows: Rows, state: Factored, coef: Array) -> Float[Array, " k"]:
    p, shift, offset = len(coef), state.frame.shift[None], state.columns.offset[None]
    level = offset[:, p:] - matmul(offset[:, :p], coef)

    def visit(total: Array, _: Array, block: Block) -> Array:
        x, y, weights = state.frame.scaled(block)
        r = y - shift[:, p:] - matmul(x - shift[:, :p], coef) - level
        return total + jnp.sum(r * r if weights is None else weights[:, None] * r * r, axis=0)

    return fold(rows, rows_in_cache(shift.size), visit, jnp.zeros_like(rss), (state, coef))


def _one_pass_error(state: Factored, coef: Float[Array, "p k"]) -> Float[Array, " k"]:
    """A bound on ‖D(w − w*)‖∞ for the Cholesky solution, from δw = G⁻¹(δ(Xᵀy) − δG·w)."""
    if state.sums is None:
        return jnp.full_like(coef[0], jnp.inf)
    p, columns, whitener = len(coef), state.columns, state.inverse.whitener
    shifted = jnp.sqrt(state.sums.squares[1:].at[:p].add(state.frame.ridge))
    size = shifted[p:] + jnp.sqrt(jnp.sum(jnp.square(shifted[:p, None] * coef), axis=0))
    noise = epsilon(coef) * (state.sums.noise + p**0.5 / 4) * size
    # Row j of D·G⁻¹ is Dⱼ·Fⱼᵀ·F, and the intercept moves by the mean times the coefficients' error.
    slopes = jnp.max(jnp.sum(jnp.square(whitener), 0) * columns.norms**2, initial=0)
    level = jnp.sum(jnp.square(matmul(whitener, columns.along_ones)))
    looseness = jnp.max(shifted[:p] * reciprocal(columns.centred), initial=1)
    spread = state.conditioning.centred * looseness
    gain = jnp.maximum(spread * jnp.sqrt(slopes), 1 + spread * jnp.sqrt(level))
    rounding = columns.y_norm + matmul(jnp.abs(columns.along_ones), jnp.abs(coef))
    error: Array = gain * noise + 2 * epsilon(coef) * rounding
    return error
