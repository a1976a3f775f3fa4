"""The matrix A = √weight·[1, x, y], read a block of rows at a time and never stored whole."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from linreg_fn._numerics.double_word import DoubleWord, square_root
from linreg_fn._numerics.scaling import ZERO_EXPONENT, exponent_of, ldexp
from linreg_fn._solver.portable.spans import Span, fold_spans

T = TypeVar("T")


class Rows(NamedTuple):
    """The caller's data. Rows of weight zero, and features not `chosen`, may hold anything."""

    x: Float[Array, "n p"]
    y: Float[Array, "n k"]
    weights: Float[Array, " n"] | None = None
    chosen: Bool[Array, " p"] | None = None

    def n_obs(self) -> Float[Array, ""]:
        """The number of live rows."""
        count = len(self.x) if self.weights is None else jnp.sum(self.weights > 0)
        return jnp.asarray(count, self.x.dtype)

    def log_weight_sum(self) -> Float[Array, ""]:
        """Σ log(weight) over the live rows."""
        if self.weights is None:
            return jnp.zeros((), self.x.dtype)
        return jnp.sum(jnp.log(jnp.where(self.weights > 0, self.weights, 1)))


class Block(NamedTuple):
    """Rows of A as their factors, root·2^root_exponent·values, whose product may overflow.

    Dead rows and masked columns are zero. A negative weight has a NaN for its root.
    """

    values: Float[Array, "b c"]
    root: DoubleWord | None
    root_exponent: Int[Array, "#b 1"]

    def exponent(self) -> Int[Array, " c"]:
        """For each column, a power of two just above its largest entry."""
        exponents = exponent_of(self.values) + self.root_exponent
        return jnp.max(exponents, axis=0, initial=ZERO_EXPONENT)

    def scaled(self, exponent: Int[Array, " c"]) -> DoubleWord:
        """The rows, with each column divided by 2^exponent."""
        values = ldexp(self.values, self.root_exponent - exponent[None])
        return DoubleWord.of(values) if self.root is None else self.root * values


def read_block(rows: Rows, live: Bool[Array, " b"]) -> Block:
    """All of `rows` as one block, but for those that are not `live`."""
    x = rows.x if rows.chosen is None else jnp.where(rows.chosen[None], rows.x, 0)
    values = jnp.concatenate([jnp.ones((len(x), 1), x.dtype), x, rows.y], axis=1)
    if rows.weights is None:
        return Block(jnp.where(live[:, None], values, 0), None, jnp.zeros((1, 1), jnp.int32))
    weights = jnp.where(live, rows.weights, 0)[:, None]
    half = (exponent_of(weights) + 1) >> 1
    return Block(jnp.where(weights != 0, values, 0), square_root(ldexp(weights, -2 * half)), half)


def fold_blocks(
    rows: Rows, most: int, visit: Callable[[T, Block], T], state: T, *, reads: object = ()
) -> T:
    """`state = visit(state, block)` for each block of at most `most` rows, in order."""
    n = len(rows.x)
    count = -(-n // most)

    def step(state: T, span: Span) -> T:
        weights = None if rows.weights is None else span.of(rows.weights)
        block = Rows(span.of(rows.x), span.of(rows.y), weights, rows.chosen)
        return visit(state, read_block(block, live=span.new))

    return fold_spans(n, -(-n // count), step, state, reads=(rows, reads))
