"""Work on arrays as large as the data, a span at a time. A = √weight·[1, x, y] is never stored."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from linreg_fn._data.rows import Rows, densified, unmasked
from linreg_fn._runtime.control import Span, fold_spans
from linreg_fn._runtime.linalg import matmul
from linreg_fn._runtime.scaling import ZERO_EXPONENT, exponent_of, ldexp
from linreg_fn._runtime.target import platform
from linreg_fn._runtime.twice import Twice, twice

T = TypeVar("T")


# The columns of a wide matrix that are taken at once.
SPAN_COLUMNS = 1024
# Each step of a loop is a launch on an accelerator, so a block there has about this many entries.
LAUNCH_ENTRIES = 2**23


class Block(NamedTuple):
    """Rows of A as their factors, root·2^root_exponent·values, whose product may overflow.

    Dead rows and masked columns are zero. A negative weight has a NaN for its root.
    """

    values: Float[Array, "b c"]
    root: Twice | None
    root_exponent: Int[Array, "#b 1"]

    def exponent(self) -> Int[Array, " c"]:
        """For each column, a power of two just above its largest entry."""
        exponents = exponent_of(self.values) + self.root_exponent
        return jnp.max(exponents, axis=0, initial=ZERO_EXPONENT)

    def scaled(self, exponent: Int[Array, " c"]) -> Twice:
        """The rows, with each column divided by 2^exponent."""
        values = ldexp(self.values, self.root_exponent - exponent[None])
        return twice(values) if self.root is None else self.root * values

    def unscaled(self) -> Twice:
        """The rows as they are, for a type that has the range."""
        if self.root is None:
            return twice(self.values)
        return self.root.map(lambda root: ldexp(root, self.root_exponent)) * self.values


def read_block(rows: Rows, live: Bool[Array, " b"]) -> Block:
    """All of `rows` as one block, but for those that are not `live`."""
    x = unmasked(densified(rows))
    values = jnp.concatenate([jnp.ones((len(x), 1), x.dtype), x, rows.y], axis=1)
    if rows.weights is None:
        return Block(jnp.where(live[:, None], values, 0), None, jnp.zeros((1, 1), jnp.int32))
    weights = jnp.where(live, rows.weights, 0)[:, None]
    half = (exponent_of(weights) + 1) >> 1
    return Block(jnp.where(weights != 0, values, 0), twice(ldexp(weights, -2 * half)).sqrt(), half)


def rows_at_once(in_cache: int, entries_a_row: int) -> int:
    """The height of a block: on a CPU one that stays in its cache, and elsewhere a multiple."""
    if platform() == "cpu":
        return in_cache
    return in_cache * max(LAUNCH_ENTRIES // (in_cache * entries_a_row), 1)


def fold_blocks(
    rows: Rows, most: int, visit: Callable[[T, Block], T], state: T, *, reads: object = ()
) -> T:
    """`state = visit(state, block)` for each block of at most `most` rows, in order."""
    n = len(rows.x)
    count = -(-n // most)

    def step(state: T, span: Span) -> T:
        return visit(state, read_block(rows.map(span.of), live=span.new))

    return fold_spans(n, -(-n // count), step, state, reads=(rows, reads))


def matmul_in_place(a: Float[Array, "m m"], b: Float[Array, "m c"]) -> Float[Array, "m c"]:
    """`a @ b`, in the memory of `b`."""
    if b.shape[1] <= SPAN_COLUMNS:
        return matmul(a, b)

    def multiply(b: Array, span: Span) -> Array:
        old = span.of(b, axis=1)
        product = jnp.where(span.new[None], matmul(a, old), old)
        return lax.dynamic_update_slice_in_dim(b, product, span.start, axis=1)

    return fold_spans(b.shape[1], SPAN_COLUMNS, multiply, b, reads=a)
