"""One pass over the rows that sums the products of the columns A = √W·[1, x − shift, y − shift].

Adding the same few values over and over, as a dummy column does, rounds the same way each time:
a plain sum of m such terms is off by about m·eps/20, and no condition number shows it. So the sums
are kept short, and each is taken in units of its own, which makes the errors of different sums
independent, so that they average out.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from linreg_fn._solver.control import opaque
from linreg_fn._solver.double_word import two_sum
from linreg_fn._solver.frame import Frame
from linreg_fn._solver.linalg import matmul, solve_transposed
from linreg_fn._solver.rows import Block, Rows, fold

# Four standard deviations of the error of a sum of equal terms, in eps per term.
ERROR_PER_TERM = 0.2
# Adding up to this many partial sums in plain arithmetic costs about 3 eps.
PLAIN_TOTALS = 128
# With more outputs than this, their products with each other cost more than a second product.
MANY_OUTPUTS = 16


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
    length, sums = _block_shape(n, width)
    blocks = -(-n // (length * sums))
    units = jnp.asarray(np.random.default_rng(0).uniform(1, 2, (min(blocks, 251), sums)), dtype)

    def visit(state: tuple[Array, ...], i: Array, block: Block) -> tuple[Array, ...]:
        total, error, squares, fourths = state
        unit = units[i % len(units)]
        a = _columns(block, frame, unit, length)[:, :, :width].mT
        if divisor is not None:
            whole = solve_transposed(divisor, a.transpose(1, 0, 2).reshape(q, -1))
            a = whole.reshape(q, sums, length).transpose(1, 0, 2)
        products, diagonal = _products(a, q)
        undo = 1 / (unit * unit)
        products, diagonal = jnp.sum(products * undo[:, None, None], 0), diagonal * undo[:, None]
        if blocks > PLAIN_TOTALS:
            total, lost = two_sum(total, products)
            error += lost
        else:
            total += products
        return total, error, squares + jnp.sum(diagonal, 0), fourths + jnp.sum(diagonal**2, 0)

    matrix, vector = jnp.zeros((q, width), dtype), jnp.zeros(width, dtype)
    state: tuple[Array, ...] = (matrix, matrix, vector, vector)
    total, error, squares, fourths = fold(rows, length * sums, visit, state, (frame, divisor))
    products = total + error
    # A column spread evenly over m sums has √fourths / squares = 1/√m.
    concentration = jnp.max(jnp.sqrt(fourths) / jnp.where(squares > 0, squares, 1))
    noise = 2 + ERROR_PER_TERM * length * concentration
    return Gram(products, squares.at[:q].set(jnp.diagonal(products)), noise)


def _block_shape(n: int, width: int) -> tuple[int, int]:
    """The rows in one sum, and the sums in one block."""
    if jax.default_backend() != "cpu":
        length, sums = 256, max(2**22 // (width * max(width, 256)), 1)
    elif width <= 128:
        length, sums = 256, 16
    else:
        length, sums = 512, 1
    if n <= length * sums:
        sums = -(-n // length)
        length = -(-n // sums)
    return length, sums


def _columns(block: Block, frame: Frame, unit: Array, length: int) -> Float[Array, "sums length d"]:
    """The block's rows of A, cut into runs of `length` that are each multiplied by their unit."""
    x, y, weights = frame.scaled(block)
    p, shift = x.shape[1], frame.shift[None]
    a = jnp.concatenate([jnp.ones((len(x), 1), x.dtype), x - shift[:, :p], y - shift[:, p:]], 1)
    if weights is not None:
        a *= jnp.sqrt(weights)[:, None]
    a = jnp.pad(a, ((0, len(unit) * length - len(a)), (0, 0)))
    return a.reshape(len(unit), length, -1) * unit[:, None, None]


def _products(a: Float[Array, "sums d length"], q: int) -> tuple[Array, Array]:
    """The first q rows of a·aᵀ and its whole diagonal, for each run."""
    a = opaque(a)
    if a.shape[1] - q > MANY_OUTPUTS:
        return matmul(a[:, :q], a.mT), jnp.sum(a * a, 2)
    products = matmul(a, a.mT)
    return products[:, :q], jnp.diagonal(products, axis1=1, axis2=2)
