"""What is done to tallies: rows are tallied, and tallies are added, discounted and solved.

Each operation takes its values from the engine. Its rule, which runs only under differentiation,
does the same to the perturbation. On the native engine, concrete results are NumPy arrays.
"""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from linreg_fn._inputs import Numbers, is_traced
from linreg_fn._numerics import at_once, is_numpy, xp
from linreg_fn._numerics.autodiff import differentiated_as, variation
from linreg_fn._numerics.control import opaque, varying_with
from linreg_fn._numerics.scaling import exponent_of, ldexp
from linreg_fn._scale import native, sums
from linreg_fn._scale.frames import Frame, centred_gram, moved, row_products
from linreg_fn._scale.tally import Tally
from linreg_fn._solver import (
    Design,
    Solution,
    Solved,
    on_engine,
    runs_in_place,
    with_solution_derivatives,
)
from linreg_fn._solver.portable import Rows


def tally_rows(x: Numbers, y: Numbers, weights: Numbers | None) -> Tally:
    """The tally of x `(n, p)` and y `(n, k)`."""
    return differentiated_as(_tally_rows, _tally_rows_rule, x, y, weights)


def add(a: Tally, b: Tally) -> Tally:
    """The tally of the rows of both."""
    return differentiated_as(_add, _add_rule, a, b)


def discount(tally: Tally, factor: Numbers) -> Tally:
    """The tally with every weight times `factor`, from 0 to 1."""
    return differentiated_as(_discount, _discount_rule, tally, factor)


def solve_tally(
    tally: Tally, ridge: Numbers | None, columns: Numbers | None, *, p: int, intercept: bool
) -> Solution:
    """The fit of the columns after the first `p` on those, with an axis for the outputs.

    `ridge` is `()` or `(p,)`, and `columns` a `(p,)` mask. Faults are reported in the status.
    """
    plain, rule = (partial(f, p=p, intercept=intercept) for f in (_solve, _solve_rule))
    return differentiated_as(plain, rule, tally, per_feature(ridge, p), columns)


def per_feature(ridge: Numbers | None, p: int) -> Numbers | None:
    """A ridge as the engines take it."""
    if ridge is None:
        return None
    return xp.broadcast_to(np.asarray(ridge) if runs_in_place(ridge) else ridge, (p,))


@jax.jit
def add_all(stacked: Tally) -> Tally:
    """The sum of the tallies along a leading axis."""
    first = jax.tree.map(lambda field: field[0], stacked)
    rest = jax.tree.map(lambda field: field[1:], stacked)
    total: Tally = lax.scan(lambda total, part: (add(total, part), None), first, rest)[0]
    return total


@at_once
def reorder(tally: Tally, order: Numbers) -> Tally:
    """The same rows, with column `order[j]` of [1, x, y] as column j."""
    old, both = tally.sums, (..., order[:, None], order[None])
    new = old._replace(words=old.words[both], exponent=old.exponent[order])
    return Tally(new, tally.perturbation[both], tally.anchor[order])


@at_once
def narrow(tally: Tally) -> Tally:
    """A tally of float64 words, in float32 ones."""
    hi, lo, _ = tally.sums.words
    words = []
    for _ in range(3):
        # The barrier keeps XLA from dropping a round trip through the shorter type.
        word = (hi + lo).astype(np.float32)
        words.append(word if is_numpy(word) else opaque(word))
        hi = hi - words[-1].astype(hi.dtype)
    short: Tally = jax.tree.map(lambda a: a.astype(np.float32) if a.dtype == lo.dtype else a, tally)
    return replace(short, sums=short.sums._replace(words=xp.stack(words)))


def _tally_rows(x: Array, y: Array, weights: Array | None) -> Tally:
    return _typed(Tally.of(on_engine(sums.sum_rows, native.sum_rows, x, y, weights)))


@jax.jit
def _tally_rows_rule(x: Array, y: Array, weights: Array | None) -> Tally:
    tally = _tally_rows(x, y, weights)
    if not len(x):
        return tally
    rows = jnp.concatenate([jnp.ones((len(x), 1), x.dtype), x, y], axis=1)
    anchor = lax.stop_gradient(rows)[jnp.argmax(jnp.isfinite(rows).all(axis=1))].at[0].set(0)
    tally = replace(tally, anchor=jnp.where(jnp.isfinite(anchor), anchor, 0))
    products = row_products(Frame.of(tally), rows, weights)
    return _moving_as(tally, products, Rows(x, y, weights).log_weight_sum())


def _add(a: Tally, b: Tally) -> Tally:
    return _typed(replace(a, sums=on_engine(sums.add_sums, native.add_sums, a.sums, b.sums)))


@jax.jit
def _add_rule(a: Tally, b: Tally) -> Tally:
    anchor = jnp.where(jnp.abs(a.anchor) < jnp.abs(b.anchor), b.anchor, a.anchor)
    both = replace(_add(a, b), anchor=lax.stop_gradient(anchor))
    first, second = (moved(t.perturbation, Frame.of(t), Frame.of(both)) for t in (a, b))
    return _moving_as(both, first + second, a.sums.log_weight_sum[0] + b.sums.log_weight_sum[0])


def _discount(tally: Tally, factor: Array) -> Tally:
    values = on_engine(sums.discount_sums, native.discount_sums, tally.sums, factor)
    return _typed(replace(tally, sums=values))


@jax.jit
def _discount_rule(tally: Tally, factor: Array) -> Tally:
    result, frame = _discount(tally, factor), Frame.of(tally)
    # The factor's power of two goes into the frame, where it cannot underflow.
    half = jnp.where(factor > 0, exponent_of(factor) >> 1, 0)
    products = jnp.nan_to_num(centred_gram(tally)) * ldexp(factor, -2 * half)
    products = moved(products, frame._replace(exponent=frame.exponent + half), Frame.of(result))
    logs = tally.sums.n_obs * jnp.log(jnp.where(factor > 0, factor, 1))
    return _moving_as(result, products, tally.sums.log_weight_sum[0] + logs)


def _solve(
    tally: Tally, ridge: Array | None, columns: Array | None, *, p: int, intercept: bool
) -> Solution:
    arguments = tally.sums, ridge, columns
    return on_engine(sums.solve_sums, native.solve_sums, *arguments, p=p, intercept=intercept)


@partial(jax.jit, static_argnames=("p", "intercept"))
def _solve_rule(
    tally: Tally, ridge: Array | None, columns: Array | None, *, p: int, intercept: bool
) -> Solution:
    """Every row is bᵀT for one matrix T, so the problem is that of T's rows with the weights S."""
    origin, exponent = Frame.of(tally)
    rows = jnp.diag(ldexp(jnp.ones_like(origin), exponent)).at[0].add(ldexp(origin, exponent[0]))
    design = Design(rows[:, 1 : 1 + p], rows[:, 1 + p :], centred_gram(tally), ridge, rows[:, 0])
    solved = Solved(_solve(tally, ridge, columns, p=p, intercept=intercept))
    solution = with_solution_derivatives(solved, design)
    logs = solution.geometry.log_weight_sum + variation(tally.sums.log_weight_sum[0])
    return replace(solution, geometry=replace(solution.geometry, log_weight_sum=logs))


def _moving_as(tally: Tally, products: Array, log_weight_sum: Array) -> Tally:
    """`tally`, with the derivatives of these two."""
    logs = tally.sums.log_weight_sum + jnp.pad(variation(log_weight_sum)[None], (0, 1))
    return _typed(
        Tally(tally.sums._replace(log_weight_sum=logs), variation(products), tally.anchor)
    )


def _typed(tally: Tally) -> Tally:
    """Inside `shard_map`, every field varies over the devices that any does."""
    return varying_with(jax.tree.map(jnp.asarray, tally), ()) if is_traced(tally) else tally
