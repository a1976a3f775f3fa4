"""`fit_rolling`: a fit for every window, from rows that are only ever added.

A run of s consecutive windows shares all but s − 1 rows of each. So the shared rows are reduced
once, the run is cut in four, each quarter adds the rows that its own windows share, and so on down
to single windows. Each cut costs three rows a window, whatever the window's length.
"""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float
from numpy.typing import NDArray

from linreg_fn._inputs import ArrayLike, check_flag, check_penalty, read_problem
from linreg_fn._model.result import Fit, as_fit
from linreg_fn._scale.blocks import Block, combine, empty, extend
from linreg_fn._scale.codes import static_integer
from linreg_fn._scale.rows import Rows, rows_at
from linreg_fn._scale.slabs import ceil_divide, slab_size, solve_slabs, split, unsplit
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
    solution = _solve_windows(*problem[:4], window=length, intercept=intercept)
    return as_fit(solution, problem.feature_names)


@partial(jax.jit, static_argnames=("window", "intercept"))
def _solve_windows(
    x: Float[Array, "n p"],
    y: Float[Array, "n ..."],
    weights: Float[Array, " n"] | None,
    ridge: Array | None,
    *,
    window: int,
    intercept: bool,
) -> Solution:
    count, c = len(x) - window + 1, x.shape[1] + math.prod(y.shape[1:])
    run = next(run for least, run in _RUNS if window >= least)
    runs = slab_size(ceil_divide(count, run), run * c * c)
    size = runs * run
    slabs = ceil_divide(count, size)
    first = count - slabs * size

    # The windows of the run that starts at row t share rows t + run − 1 to t + window − 1. Those
    # are some whole tiles of `run` rows, and then a rest.
    tiles, rest = divmod(window - run + 1, run)
    if tiles <= _FEW_TILES:
        shared, rest = None, window - run + 1
    else:
        alone = _tiles(x, y, weights, first + run - 1, slabs * runs + tiles - 1, run)
        shared = split(_slide(alone, tiles), slabs, runs)

    # Apart from those tiles, a slab needs only the rows near the two ends of its windows.
    ends = np.concatenate([np.arange(size), window - rest + np.arange(size + rest)])
    edges = rows_at(x, y, weights, first + size * jnp.arange(slabs)[:, None] + ends[None])

    def make(slab: tuple[Block | None, Rows]) -> Block:
        block, edge = slab
        block = empty(edge.z, c, runs) if block is None else block
        if rest:
            at = size + np.arange(rest)[:, None] + np.arange(0, size, run)
            block = extend(block, *edge.at(at).batch_last())
        span = run
        while span > 1:
            block = jax.tree.map(lambda field: jnp.repeat(field, _PARTS, axis=-1), block)
            block = extend(block, *edge.at(_cut(size, span, size + rest)).batch_last())
            span //= _PARTS
        return block

    outputs = y.shape[1:]
    return solve_slabs(make, (shared, edges), count, ridge, intercept=intercept, outputs=outputs)


def _cut(size: int, span: int, far: int) -> NDArray[np.intp]:
    """For each part of each run of `span` windows, the rows that it adds to those of the run.

    Row i of the slab is at position i, and row i + window at position `far` + i.
    """
    part = span // _PARTS
    starts = np.arange(0, size, part)
    rows = starts + part - 1 + np.arange(span - part)[:, None]
    held_from = starts // span * span + span - 1
    return np.where(rows < held_from, rows, far + rows - span + 1)


def _tiles(x: Array, y: Array, weights: Array | None, start: int, count: int, run: int) -> Block:
    """At least `count` consecutive blocks of `run` rows, from row `start` on."""
    c = x.shape[1] + math.prod(y.shape[1:])
    size = slab_size(count, c * max(run, c))
    starts = start + run * jnp.arange(ceil_divide(count, size) * size).reshape(-1, 1, size)
    rows = rows_at(x, y, weights, starts + jnp.arange(run)[None, :, None])
    return unsplit(lax.map(lambda slab: extend(empty(slab.z, c, size), *slab.batch_last()), rows))


def _slide(tiles: Block, length: int) -> Block:
    """Block t joined with the `length` − 1 after it, by doubling. The last ones wrap around."""
    c, count = tiles.origin.shape
    size = slab_size(count, c * c)
    slabs = ceil_divide(count, size)
    steps, held = [], 1
    for bit in f"{length:b}"[1:]:
        steps += [(held, 0), (2 * held, 1)][: 1 + int(bit)]
        held = 2 * held + int(bit)

    def grow(joined: Block, step: Array) -> tuple[Block, None]:
        def ahead(many: Array, one: Array) -> Array:
            return jnp.roll(jnp.where(step[1] == 1, one, many), -step[0], axis=-1)

        pairs = (
            split(block, slabs, size) for block in (joined, jax.tree.map(ahead, joined, tiles))
        )
        longer = unsplit(lax.map(lambda pair: combine(*pair), tuple(pairs)))
        return jax.tree.map(lambda field: field[..., :count], longer), None

    return lax.scan(grow, tiles, jnp.array(steps))[0]
