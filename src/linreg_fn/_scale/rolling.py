"""`fit_rolling`: a fit for every window, from rows that are only ever added.

A run of s consecutive windows shares all but s − 1 rows of each. So the shared rows are reduced
once, the run is cut in four, each quarter adds the rows that its own windows share, and so on down
to single windows. Each cut costs three rows a window, whatever the window's length.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from linreg_fn._inputs import ArrayLike, check_flag, check_penalty, read_problem
from linreg_fn._model.result import Fit, as_fit
from linreg_fn._numerics.control import stored
from linreg_fn._scale.blocks import Block, combine, each, empty, extend
from linreg_fn._scale.codes import static_integer
from linreg_fn._scale.rows import Data, Rows
from linreg_fn._scale.slabs import cover, gathered, part, slab_size, solve_block, sums_on_demand
from linreg_fn._solver.results import Solution

# Cuts in two add fewer rows, but rewrite the factors more often and take longer to compile.
_PARTS = 4
# The least window for each length of run. Longer runs leave fewer shared parts to reduce, at the
# price of one more cut; 64 rows is as long as a plain sum should be.
_RUNS = ((1024, 64), (24, 16), (6, 4), (1, 1))
# Up to this many tiles of shared rows are added as rows, which saves compiling their merges.
_FEW_TILES = 3


def fit_rolling(
    x: ArrayLike,
    y: ArrayLike,
    *,
    window: int,
    weights: ArrayLike | None = None,
    ridge: ArrayLike = 0.0,
    intercept: bool = True,
) -> Fit:
    """Fit every run of `window` consecutive rows: fit i covers rows i to i + window − 1.

    The cost of a fit does not grow with `window`. No row is ever subtracted, so a spike or a NaN
    touches only the windows that hold it. A bad window is reported in its `status`, not raised.

    Args:
        x: Features, `(n,)` or `(n, p)`, or a data frame.
        y: `(n,)` or `(n, k)`.
        window: The number of rows in a fit, masked ones included, from 1 to n. Static under `jit`.
        weights: `(n,)` precision weights or a mask.
        ridge: As for `fit`, and the same for every window.
        intercept: As for `fit`.

    Returns:
        One `Fit` with a leading axis of n − window + 1, as `vmap(fit)` would give. Pass it to
        `predict` or `infer` through `vmap`.

    Examples:
        >>> model = fit_rolling([0.0, 1.0, 2.0, 3.0], [0.0, 1.0, 3.0, 6.0], window=2)
        >>> [round(slope, 4) for slope in model.coef[:, 0].tolist()]
        [1.0, 2.0, 3.0]
    """
    intercept = check_flag(intercept, "intercept")
    problem = read_problem(x, y, weights, ridge)
    length = static_integer(window, "window")
    if not 1 <= length <= len(problem.x):
        raise ValueError(f"window must be from 1 to the {len(problem.x)} rows of x, not {length}.")
    check_penalty(problem.ridge, problem.feature_names)
    kernel = partial(_solve_windows, window=length, intercept=intercept)
    solution = sums_on_demand(kernel, problem[:3], problem.ridge)
    return as_fit(solution, problem.feature_names)


@partial(jax.jit, static_argnames=("window", "intercept", "sums"))
def _solve_windows(
    data: Data, ridge: Array | None, *, window: int, intercept: bool, sums: bool
) -> Solution:
    rows, outputs = Rows.of(*data), data[1].shape[1:]
    count = len(rows.z) - window + 1
    run = next(run for least, run in _RUNS if window >= least)
    runs = slab_size(max(count // run, 1), run * rows.width**2, sums=sums)
    size = runs * run
    starts = cover(count, size)

    # The windows of the run that starts at row t share rows t + run − 1 to t + window − 1. Those
    # are some whole tiles of `run` rows, and then a rest.
    tiles, rest = divmod(window - run + 1, run)
    shared, places = None, starts // run
    if tiles <= _FEW_TILES:
        rest = window - run + 1
    else:
        grid = run * np.arange(max(count // run, 1) + tiles - 1)
        if starts[-1] % run:
            # The last slab is off the others' grid, and needs tiles of its own.
            places[-1] = len(grid)
            grid = np.concatenate([grid, starts[-1] + run * np.arange(runs + tiles - 1)])
        shared = _slide(_tiles(rows, grid + run - 1, run, sums), tiles)

    def solve_slab(start: Array, place: Array) -> Solution:
        block, span = None if shared is None else part(shared, place, runs), run
        if rest:
            z, w = rows.at(
                start + np.add.outer(window + np.arange(-rest, 0), np.arange(0, size, run))
            )
            block = extend(block or empty(z, sums=sums), z, w)
        assert block is not None
        while span > 1:
            block = each(lambda field: jnp.repeat(field, _PARTS, axis=-1), stored(block))
            block = extend(block, *rows.at(start + _cut(size, span, window)))
            span //= _PARTS
        return solve_block(block, ridge, intercept, outputs)

    return gathered(solve_slab, starts, count, places, axis=0)


def _cut(size: int, span: int, window: int) -> NDArray[np.intp]:
    """For each part of each run of `span` windows, the rows that it adds to those of the run."""
    short = span // _PARTS
    starts = np.arange(0, size, short)
    rows = starts + short - 1 + np.arange(span - short)[:, None]
    held_from = starts // span * span + span - 1
    return np.where(rows < held_from, rows, rows + window - span + 1)


def _tiles(rows: Rows, firsts: NDArray[np.intp], run: int, sums: bool) -> Block:
    """The blocks of the `run` rows from each of `firsts` on."""
    size = slab_size(len(firsts), rows.width * max(run, rows.width), sums=sums)

    def reduce_slab(start: Array) -> Block:
        some = lax.dynamic_slice_in_dim(jnp.asarray(firsts), start, size)
        z, w = rows.at(some[None] + jnp.arange(run)[:, None])
        return extend(empty(z, sums=sums), z, w)

    return gathered(reduce_slab, cover(len(firsts), size), len(firsts), axis=-1)


def _slide(tiles: Block, length: int) -> Block:
    """Each block joined with the `length` − 1 after it, by doubling. The last ones wrap around."""
    c, count = tiles.origin.shape
    size = slab_size(count, c * c, sums=tiles.sums is not None)
    steps, held = [], 1
    for bit in f"{length:b}"[1:]:
        steps += [(held, 0), (2 * held, 1)][: 1 + int(bit)]
        held = 2 * held + int(bit)

    def grow(joined: Block, step: Array) -> tuple[Block, None]:
        def ahead(many: Array, one: Array) -> Array:
            return jnp.roll(jnp.where(step[1] == 1, one, many), -step[0], axis=-1)

        other = each(ahead, joined, tiles)

        def join_slab(start: Array) -> Block:
            return combine(part(joined, start, size), part(other, start, size))

        return gathered(join_slab, cover(count, size), count, axis=-1), None

    return lax.scan(grow, tiles, jnp.array(steps))[0]
