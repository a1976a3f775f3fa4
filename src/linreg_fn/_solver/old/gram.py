"""One pass over the rows that sums the products of the columns A = √W·[1, x − shift, y − shift].

Adding the same few values over and over, as a dummy column does, rounds the same way each time:
a plain sum of m such terms is off by about m·eps/20, and no condition number shows it. So the rows
are summed in runs, and each run is taken in units of its own. That makes the errors of different
runs independent, so that they average out.
"""

from functools import partial
from itertools import pairwise
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from linreg_fn._numerics.control import opaque
from linreg_fn._numerics.double_word import two_sum
from linreg_fn._numerics.linalg import diagonal_of, matmul, solve_transposed, total_of
from linreg_fn._solver.old.frame import Frame, rescale
from linreg_fn._solver.old.rows import Block, Rows, fold

# Four standard deviations of the error of a sum of equal terms, in eps per term.
ERROR_PER_TERM = 0.2
# The rows in a run, from each number of rows on. With few runs to average over, they are shorter.
RUNS = ((2049, 256), (257, 128), (0, 64))
# Adding up to this many partial sums in plain arithmetic costs about 3 eps.
PLAIN_TOTALS = 128
# With more outputs than this, their products with each other cost more than a second product.
MANY_OUTPUTS = 16
# From this many columns one run fills the cache, and adding up its products costs enough to make it
# longer.
BROAD, BROAD_RUN = 128, 512
# The number of panels on a CPU, from each width on. Narrow products run on one thread, so three
# panels also keep two cores busy; a broad product is quicker whole.
PANELS = ((768, 6), (384, 4), (BROAD, 2), (40, 3), (0, 1))

# For each panel of the design, its products with itself and with the panels after it.
Tiles = list[list[Array]]


class Gram(NamedTuple):
    """Sums of products, for the q = 1 + p columns of the design and the k outputs.

    Attributes:
        products: The first q rows of AᵀA.
        squares: Its whole diagonal.
        noise: A bound on the rounding error of an entry, in eps times its columns' norms.
    """

    products: Float[Array, "q d"]
    squares: Float[Array, " d"]
    noise: Float[Array, ""]


def gram(rows: Rows, frame: Frame, divisor: Float[Array, "q q"] | None = None) -> Gram:
    """The Gram matrix of A, or of A·divisor⁻¹ for an upper triangular divisor and no outputs."""
    (n, p), dtype = rows.x.shape, rows.y.dtype
    q = 1 + p
    width = q + rows.y.shape[1] if divisor is None else q
    length, runs = _block_shape(n, width)
    blocks = -(-n // (length * runs))
    panels = _panels(q, width, blocks)
    units = np.random.default_rng(0).uniform(1, 2, (min(blocks, 251), runs)).astype(dtype)

    def visit(
        state: tuple[Tiles, Tiles, Array, Array], i: Array, block: Block
    ) -> tuple[Tiles, Tiles, Array, Array]:
        total, error, squares, fourths = state
        unit = jnp.asarray(units)[i % len(units)] if blocks > 1 else jnp.asarray(units[0])
        columns = partial(_columns, block, frame, unit, length)
        if divisor is None:
            parts = [columns(panel) for panel in panels]
        else:
            a = columns(slice(0, q))
            a = solve_transposed(divisor, a.reshape(-1, q).T).T.reshape(a.shape)
            parts = [a[:, :, panel] for panel in panels]
        tiles, diagonal = _products(parts, q)
        undo = 1 / (unit * unit)
        tiles = jax.tree.map(lambda tile: total_of(tile * undo[:, None, None]), tiles)
        if blocks > PLAIN_TOTALS:
            error = jax.tree.map(lambda e, s, t: e + two_sum(s, t)[1], error, total, tiles)
        diagonal *= undo[:, None]
        total = jax.tree.map(jnp.add, total, tiles)
        return total, error, squares + total_of(diagonal), fourths + total_of(diagonal**2)

    sizes = [panel.stop - panel.start for panel in panels]
    zeros = [
        [jnp.zeros((sizes[i], size), dtype) for size in sizes[i:]]
        for i, panel in enumerate(panels)
        if panel.start < q
    ]
    state = zeros, zeros, jnp.zeros(width, dtype), jnp.zeros(width, dtype)
    total, error, squares, fourths = fold(rows, length * runs, visit, state, (frame, divisor))
    products = _assemble(jax.tree.map(jnp.add, total, error))[:q]
    # A column spread evenly over m runs has √fourths / squares = 1/√m.
    concentration = jnp.max(jnp.sqrt(fourths) / jnp.where(squares > 0, squares, 1))
    noise = 2 + ERROR_PER_TERM * length * concentration
    return Gram(products, jnp.concatenate([diagonal_of(products[:, :q]), squares[q:]]), noise)


def _block_shape(n: int, width: int) -> tuple[int, int]:
    """The rows in one run, and the runs in one block."""
    length = next(length for least, length in RUNS if n >= least)
    if jax.default_backend() != "cpu":
        runs = max(2**24 // (width * max(width, length)), 1)
    elif width < BROAD:
        runs = 32 if width <= 16 else 16
    else:
        length, runs = BROAD_RUN, 1
    if n <= length * runs:
        runs = -(-n // length)
        length = -(-n // runs)
    return length, runs


def _panels(q: int, width: int, blocks: int) -> list[slice]:
    """Ranges of columns, whose products below the diagonal are skipped. Many outputs make one."""
    square, count = q if width - q > MANY_OUTPUTS else width, 1
    if jax.default_backend() == "cpu" and blocks > 1:
        count = next(count for least, count in PANELS if square >= least)
    step = -(-square // count // 8) * 8  # The kernels work on eight columns at a time.
    return [slice(*ends) for ends in pairwise(sorted({*range(0, square, step), square, width}))]


def _columns(
    block: Block, frame: Frame, unit: Array, length: int, panel: slice
) -> Float[Array, "runs length columns"]:
    """Some columns of A, cut into runs of `length` rows that are each multiplied by their unit."""
    x, y, weights = block
    pieces, start = [], 0
    for piece in (jnp.ones((len(x), 1), x.dtype), x, y):
        pieces.append(piece[:, max(panel.start - start, 0) : max(panel.stop - start, 0)])
        start += piece.shape[1]
    inverse = jnp.pad(1 / frame.scale, (1, 0), constant_values=1)[None, panel]
    a = jnp.concatenate(pieces, axis=1) * inverse - jnp.pad(frame.shift, (1, 0))[None, panel]
    if weights is not None:
        a *= jnp.sqrt(rescale(weights, frame.weighing.unit))[:, None]
    a = jnp.pad(a, ((0, len(unit) * length - len(a)), (0, 0)))
    return a.reshape(len(unit), length, -1) * unit[:, None, None]


def _products(panels: list[Array], q: int) -> tuple[Tiles, Float[Array, "runs d"]]:
    """For each run, the tiles of aᵀa that reach into its first q rows, and its whole diagonal."""
    # A CPU has its quickest kernel for a product whose left factor is stored transposed.
    panels = opaque(panels)
    tiles, diagonals, start = [], [], 0
    for i, panel in enumerate(panels):
        if start < q:
            left = opaque(panel.mT)
            tiles.append([matmul(left, right) for right in panels[i:]])
        diagonals.append(diagonal_of(tiles[i][0]) if start < q else jnp.sum(panel * panel, 1))
        start += panel.shape[2]
    return tiles, jnp.concatenate(diagonals, axis=1)


def _assemble(tiles: Tiles) -> Array:
    """The matrix whose tiles below the diagonal mirror those above."""
    return jnp.block([[tiles[j][i - j].T for j in range(i)] + row for i, row in enumerate(tiles)])
