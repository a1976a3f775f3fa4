"""The solver's units, and what it knows of each column before any is eliminated."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from linreg_fn._numerics.double_word import DoubleWord
from linreg_fn._numerics.linalg import diagonal_of, epsilon, root
from linreg_fn._numerics.scaling import exponent_of, ldexp
from linreg_fn._solver.portable.gram import Gram

# A column is constant if centring leaves less than this many eps of it: the root of G's rounding.
CONSTANT_TOLERANCE = 4.0


class Columns(NamedTuple):
    """The c = 1 + p + k columns of A = √weight·[1, x, y], each divided by 2^exponent.

    The first q = 1 + p are the terms. A term that is not `present`, being masked or an intercept
    that was not asked for, is a column of zeros.

    Attributes:
        exponent: Chosen so that a column, with its row of √ridge, has a norm near 1.
        ridge: In these units. It is zero for the intercept.
        data_norm: The norm without the row of √ridge.
        centred_norm: The same of what the intercept leaves.
        mean: The multiple of the ones column that the intercept takes away.
        weight_sum: Σ weight, in the caller's units.
        penalised: Whether any ridge is positive, even if it is lost in these units.
        valid: Whether the live data are finite, and the weights and the ridge not negative.
    """

    exponent: Int[Array, " c"]
    present: Bool[Array, " q"]
    ridge: Float[Array, " q"]
    data_norm: Float[Array, " c"]
    centred_norm: Float[Array, " c"]
    mean: Float[Array, " c"]
    weight_sum: Float[Array, ""]
    penalised: Bool[Array, ""]
    valid: Bool[Array, ""]

    @property
    def norm(self) -> Float[Array, " q"]:
        """D, the norms of the terms' columns with their rows of √ridge."""
        return jnp.sqrt(self.data_norm[: len(self.ridge)] ** 2 + self.ridge)

    @property
    def y_norm(self) -> Float[Array, " k"]:
        """‖y‖ of each output."""
        return self.data_norm[len(self.ridge) :]


def present_terms(p: int, columns: Bool[Array, " p"] | None, intercept: bool) -> Bool[Array, " q"]:
    """Which terms the model has, the intercept first."""
    return jnp.pad(
        jnp.ones(p, bool) if columns is None else columns, (1, 0), constant_values=intercept
    )


def describe_gram(gram: Gram, ridge: Array | None, present: Bool[Array, " q"]) -> Columns:
    """The columns of a Gram matrix, from its first row and its diagonal."""
    matrix = DoubleWord(gram.hi, gram.lo)
    return describe(matrix[0], matrix.map(diagonal_of), gram.exponent, ridge, present)


def describe(
    sums: DoubleWord,
    squares: DoubleWord,
    exponent: Int[Array, " c"],
    ridge: Float[Array, " p"] | None,
    present: Bool[Array, " q"],
) -> Columns:
    """The columns whose products with the ones column and with themselves are given."""
    q, c = len(present), len(exponent)
    kept = jnp.pad(present, (0, c - q), constant_values=True)
    ridge = jnp.zeros(q - 1, sums.hi.dtype) if ridge is None else ridge
    ridge = jnp.where(kept, jnp.pad(ridge, (1, c - q)), 0)
    total, sums, squares = sums[0], sums.where(kept & present[0]), squares.where(kept)

    mean = sums * total.reciprocal()
    norm, centred_norm = root(squares.hi), root((squares - mean * sums).hi)
    constant = centred_norm <= CONSTANT_TOLERANCE * epsilon(norm) * norm
    # A column of zeros has no size of its own, and takes that of the ones.
    scaling = jnp.maximum(exponent, (exponent_of(ridge) + 1) >> 1)
    scaling = jnp.where((norm > 0) | (ridge > 0), scaling, exponent[0])
    shift = exponent - scaling
    return Columns(
        exponent=scaling,
        present=present,
        ridge=ldexp(ridge, -2 * scaling)[:q],
        data_norm=ldexp(norm, shift),
        centred_norm=ldexp(jnp.where(constant, 0, centred_norm), shift),
        mean=ldexp(mean.hi + mean.lo, shift),
        weight_sum=ldexp(total.hi, 2 * exponent[0]),
        penalised=jnp.any(ridge > 0),
        valid=jnp.all(jnp.isfinite(total.hi + squares.hi + ridge) & (ridge >= 0)),
    )


def normal_matrix(gram: Gram, columns: Columns) -> DoubleWord:
    """G + ridge in the units of `columns`, and all zeros if the data are not valid."""
    kept = (columns.data_norm > 0) & columns.valid
    matrix = DoubleWord(*gram.words(columns.exponent)[:2]).where(kept[:, None] & kept[None])
    ridge = jnp.where(columns.valid, columns.ridge, 0)
    return matrix + jnp.diag(jnp.pad(ridge, (0, len(columns.y_norm))))
