"""Iterative refinement, with residuals from the rows in twice the precision.

The gradient Aᵀ(y − Aw) − ridge·w is zero at the exact solution for the stored floats, and is
computed from those floats. So the errors of G⁺ only slow the iteration down, to a factor of about
κ·eps a step; they do not move the point that it converges to.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from linreg_fn._data.rows import Rows
from linreg_fn._runtime.control import iterate
from linreg_fn._runtime.linalg import epsilon
from linreg_fn._runtime.twice import Twice, is_promoted, twice
from linreg_fn._solver.portable.blocks import Block, fold_blocks, rows_at_once
from linreg_fn._solver.portable.bounds import ROUNDING, Estimate, rounding_error, size_of
from linreg_fn._solver.portable.columns import Columns
from linreg_fn._solver.portable.gram import RUN

# Next to the rank tolerance a step gains about two digits, and there are sixteen to gain.
MOST_STEPS = 10
# The double words of a block's products, one for each entry and output, stay in a CPU's cache.
BLOCK_PRODUCTS = 2**16


class Correction(NamedTuple):
    """A step towards the solution, ‖A·step‖ with the ridge's rows, and the rss before the step."""

    step: Float[Array, "q k"]
    norm: Float[Array, " k"]
    rss: Float[Array, " k"]


class _Progress(NamedTuple):
    estimate: Estimate
    last_w: Twice
    last_norm: Float[Array, " k"]
    active: Bool[Array, " k"]
    steps: Int[Array, ""]


def gradient_and_rss(rows: Rows, columns: Columns, w: Twice) -> tuple[Array, Array]:
    """Aᵀ(y − Aw) − ridge·w, rounded once at the end, and ‖y − Aw‖², in one pass."""
    q, k = w.hi.shape

    def add_block(sums: tuple[Twice, Twice], block: Block) -> tuple[Twice, Twice]:
        a = block.scaled(columns.exponent)
        r = a[:, q:] - a[:, :q] @ w
        return sums[0] + a[:, :q].inner(r), sums[1] + jnp.sum(r.hi * r.hi, axis=0)

    start = -w * columns.ridge[:, None], twice(jnp.zeros_like(w.hi[0]))
    most = rows_at_once(max(BLOCK_PRODUCTS // max(q * k, 1), 1), max(q * k, 1))
    if is_promoted(rows.x):
        most = rows_at_once(RUN, q + k)
    gradient, rss = fold_blocks(rows, most, add_block, start, reads=(columns, w))
    return jnp.where(columns.present[:, None], gradient.hi, 0), rss.hi


def refine(
    start: Estimate,
    correction: Callable[[Twice], Correction],
    f: Float[Array, " q"],
    columns: Columns,
    needed: Bool[Array, ""],
) -> Estimate:
    """If `needed`, add corrections until every term has all its digits, or they stop shrinking.

    `f` is as in `bounds.py`. A step that leaves at most half of the error bounds what it leaves.
    """
    eps = epsilon(f)

    def improve(state: _Progress) -> _Progress:
        step, norm, rss = correction(state.estimate.w)
        # A step that has left a larger one to take did harm, and is taken back.
        w = (state.estimate.w + step).where((norm < state.last_norm)[None], state.last_w)
        rss = jnp.where(norm < state.last_norm, rss, state.estimate.rss)
        norm = jnp.fmin(norm, state.last_norm)
        misfit = jnp.sqrt(rss + jnp.sum(columns.ridge[:, None] * w.hi**2, axis=0))
        floor, left = rounding_error(w.hi, misfit, f, columns), f[:, None] * norm[None]
        # A residual within the error of w, or within its own rounding, is that of an exact fit.
        exact = jnp.sqrt(rss) <= 2 * norm + ROUNDING * eps**2 * size_of(w.hi, columns)
        estimate = Estimate(w, floor + 2 * left, jnp.where(exact, 0, rss))

        def if_active(new: Array, old: Array) -> Array:
            return jnp.where(jnp.broadcast_to(state.active, new.shape), new, old)

        unfinished = jnp.any(left > floor + eps / 16 * jnp.abs(w.hi), axis=0)
        active = state.active & unfinished & (norm < state.last_norm / 2)
        estimate = jax.tree.map(if_active, estimate, state.estimate)
        return _Progress(estimate, state.estimate.w, norm, active, state.steps + 1)

    def continues(state: _Progress) -> Array:
        return jnp.any(state.active) & (state.steps < MOST_STEPS)

    far, active = (
        jnp.full_like(start.rss, jnp.inf),
        jnp.full(start.rss.shape, needed & columns.valid),
    )
    return iterate(
        continues, improve, _Progress(start, start.w, far, active, jnp.int32(0)), reads=f
    ).estimate
