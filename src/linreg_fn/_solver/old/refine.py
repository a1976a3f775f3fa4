"""Iterative refinement: w += G⁺·(XᵀW(y − Xw) − ridge·w), with the bracket in double words.

The bracket is zero at the exact solution for the stored floats, and is computed from those floats
with twice their digits. So the factor's errors only slow the iteration down; they do not move the
point that it converges to.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from linreg_fn._numerics.control import iterate
from linreg_fn._numerics.linalg import epsilon, matmul, reciprocal
from linreg_fn._solver.old.frame import Frame
from linreg_fn._solver.old.inverse import Columns, Inverse
from linreg_fn._solver.old.pairs import Pair, add, long_sum, multiply, short_sum
from linreg_fn._solver.old.rows import Block, Rows, fold, rows_in_cache

# Next to the rank tolerance a step gains about two digits, and there are sixteen to gain.
MOST_STEPS = 10
# Terms in a short sum: its error stays below about 30 eps² even when all of them round one way.
RUN = 32
# The error of the bracket, in eps² times the norms of the column and the residual.
BRACKET_NOISE = 8.0
# Refinement is trusted to converge if a step leaves less than this share of the error.
MAX_CONTRACTION = 0.5


class Iterate(NamedTuple):
    """Terms (intercept first) as a pair, their rss, and a bound on ‖D(w − w*)‖∞ for each output."""

    w: Pair
    rss: Float[Array, " k"]
    error: Float[Array, " k"]


class _Progress(NamedTuple):
    best: Iterate
    last_step: Float[Array, " k"]
    active: Bool[Array, " k"]
    steps: Int[Array, ""]


def term_sizes(w: Float[Array, "q k"], columns: Columns) -> Float[Array, "q k"]:
    """|Dw|."""
    return jnp.abs(w) * jnp.concatenate([columns.ones[None], columns.norms])[:, None]


def yardstick(w: Float[Array, "q k"], columns: Columns) -> Float[Array, " k"]:
    """max(‖Dw‖∞, ‖y‖), which errors are relative to."""
    return jnp.maximum(jnp.max(term_sizes(w, columns), axis=0), columns.y_norm)


def residual(x: Float[Array, "b p"], y: Float[Array, "b k"], w: Pair) -> Pair:
    """y − w₀ − xw₁."""
    hi, lo = -w[0][None], -w[1][None]
    fitted = short_sum(multiply(x[:, :, None], (hi[:, 1:], lo[:, 1:])), axis=1)
    return add(add(fitted, (hi[:, 0], lo[:, 0])), (y, jnp.zeros_like(y)))


def refine(
    rows: Rows,
    frame: Frame,
    columns: Columns,
    inverse: Inverse,
    start: Iterate,
    *,
    magnification: Array,
    contraction: Array,
    every_term: Array,
) -> Iterate:
    """Refine until the error is a few eps, or stops shrinking.

    A step leaves `contraction` of the error in the fitted values, and the error in Dw is at most
    `magnification` times that. With `every_term`, small terms get all their digits too.
    """
    p, eps = len(frame.ridge), epsilon(frame.ridge)
    mean, ridge = columns.mean[:p], frame.ridge[:, None]

    def step(state: _Progress) -> _Progress:
        w = state.best.w
        g, rss = _bracket(rows, frame, w)
        centred = g[1:] - mean[:, None] * g[:1]
        level, slopes = g[0] * reciprocal(columns.ones**2), inverse(centred)
        change = jnp.concatenate([(level - matmul(mean, slopes))[None], slopes])
        gain = jnp.abs(level * g[0] + jnp.sum(slopes * centred, 0))  # ‖X·change‖²
        size = jnp.sqrt(gain)

        hi, lo = add(w, (change, jnp.zeros_like(change)))
        left = rss - gain - jnp.sum(ridge * slopes * (2 * w[0][1:] + slopes), 0)
        terms, whole = term_sizes(hi, columns), yardstick(hi, columns)
        converging = (size < state.last_step / 2) & (contraction < MAX_CONTRACTION)
        error = magnification * size * jnp.where(converging, contraction, 4)
        noise = BRACKET_NOISE * eps**2 * magnification * (magnification * jnp.sqrt(rss) + whole)
        # What is left of a term that the step cancelled is an exact zero, if the fit cannot tell.
        unseen = terms <= jnp.minimum(error, eps * whole)[None]
        cancelled = unseen & (jnp.abs(hi) < eps**0.5 * jnp.abs(change))
        w = jnp.where(cancelled, 0, hi), jnp.where(cancelled, 0, lo)
        new = Iterate(w, jnp.where(left > 8 * eps * rss, left, 0), 2 * error + noise)

        smallest = jnp.min(jnp.where(terms > 0, terms, jnp.inf), axis=0)
        smallest = jnp.clip(smallest, eps**0.5 * whole, whole)
        target = eps * jnp.where(every_term, smallest / 4, 4 * whole)
        improved = state.active & (size < state.last_step)
        best = jax.tree.map(lambda a, b: _by_output(improved, a, b), new, state.best)
        best = best._replace(error=jnp.where(state.active, new.error, best.error))
        active = state.active & (size < state.last_step / 2) & (error > target)
        return _Progress(best, size, active, state.steps + 1)

    def unfinished(state: _Progress) -> Array:
        return jnp.any(state.active) & (state.steps < MOST_STEPS)

    far = jnp.full_like(start.rss, jnp.inf)
    state = _Progress(start, far, jnp.ones(far.shape, bool), jnp.zeros((), int))
    return iterate(unfinished, step, state, reads=(rows, frame)).best


def _by_output(chosen: Bool[Array, " k"], a: Array, b: Array) -> Array:
    return jnp.where(jnp.broadcast_to(chosen, a.shape), a, b)


def _bracket(rows: Rows, frame: Frame, w: Pair) -> tuple[Float[Array, "q k"], Float[Array, " k"]]:
    """[1, x]ᵀW(y − w₀ − xw₁) − ridge·w, rounded once at the end, and the rss at w."""

    def visit(state: tuple[Pair, Array], _: Array, block: Block) -> tuple[Pair, Array]:
        x, y, weights = frame.scaled(block)
        r = residual(x, y, w)
        s = r if weights is None else multiply(weights[:, None], r)
        a = _runs(jnp.concatenate([jnp.ones((len(x), 1), x.dtype), x], axis=1))
        terms = multiply(a[..., None], (_runs(s[0])[:, :, None], _runs(s[1])[:, :, None]))
        g = long_sum(short_sum(terms, axis=1), axis=0)
        return add(state[0], g), state[1] + jnp.sum(r[0] * s[0], axis=0)

    size = max(rows_in_cache(w[0].size) // RUN, 1) * RUN
    penalty = multiply(-jnp.pad(frame.ridge, (1, 0))[:, None], w)
    (hi, lo), rss = fold(rows, size, visit, (penalty, jnp.zeros_like(w[0][0])), reads=frame)
    return hi + lo, rss


def _runs(a: Float[Array, "b c"]) -> Float[Array, "runs run c"]:
    runs = -(-len(a) // RUN)
    return jnp.pad(a, ((0, runs * RUN - len(a)), (0, 0))).reshape(runs, RUN, a.shape[1])
