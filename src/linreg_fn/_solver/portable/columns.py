"""The solver's units, and what it knows of each column before any is eliminated."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from linreg_fn._runtime.linalg import epsilon, root
from linreg_fn._runtime.namespace import xp
from linreg_fn._runtime.scaling import exponent_of, ldexp
from linreg_fn._runtime.twice import Twice, twice
from linreg_fn._solver.portable.gram import in_units
from linreg_fn._solver.sums import Sums, by_row

# A column is constant if centring leaves less than this many eps of it: the root of G's rounding.
CONSTANT_TOLERANCE = 4.0
# 2^FREE is beyond the ratio of any two units.
FREE = 2**13


class Columns(NamedTuple):
    """The c = 1 + p + k columns of A = √weight·[1, x, y], each divided by 2^exponent.

    The first q = 1 + p are the terms. A term that is not `present`, being masked or an intercept
    that was not asked for, is a column of zeros.

    Attributes:
        exponent: Chosen so that a column, with its row of √ridge, has a norm near 1.
        ridge: In these units. It is zero for the intercept.
        has_ridge: Whether that is positive, even if it is lost in these units.
        leeway: With `leeway_exponent`, the size of a term that costs 1, where the data leave a
            choice. That is 1/√ridge, however small the ridge. A feature without one is free beside
            those, and counts in the caller's units. The intercept is free beside them all.
        data_norm: The norm without the row of √ridge.
        centred_norm: The same of what the intercept leaves.
        mean: The multiple of the ones column that the intercept takes away.
        weight_sum: Σ weight, in the caller's units.
        valid: Whether the live data are finite, and the weights and the ridge not negative.
    """

    exponent: Int[Array, " c"]
    present: Bool[Array, " q"]
    ridge: Float[Array, " q"]
    has_ridge: Bool[Array, " q"]
    leeway: Float[Array, " q"]
    leeway_exponent: Int[Array, " q"]
    data_norm: Float[Array, " c"]
    centred_norm: Float[Array, " c"]
    mean: Float[Array, " c"]
    weight_sum: Float[Array, ""]
    valid: Bool[Array, ""]

    @property
    def norm(self) -> Float[Array, " q"]:
        """D, the norms of the terms' columns with their rows of √ridge."""
        return jnp.sqrt(self.data_norm[: len(self.ridge)] ** 2 + self.ridge)

    @property
    def has_small_ridge(self) -> Bool[Array, " q"]:
        """Which terms have one that G would lose in single words."""
        return self.has_ridge & (self.ridge <= epsilon(self.ridge) * self.norm**2)

    @property
    def y_norm(self) -> Float[Array, " k"]:
        """‖y‖ of each output."""
        return self.data_norm[len(self.ridge) :]


def present_terms(p: int, columns: Bool[Array, " p"] | None, intercept: bool) -> Bool[Array, " q"]:
    """Which terms the model has, the intercept first."""
    features = np.ones(p, bool) if columns is None else columns
    return jnp.asarray(xp.pad(features, (1, 0), constant_values=intercept))


def describe_sums(sums: Sums, ridge: Array | None, present: Bool[Array, " q"]) -> Columns:
    """The columns of a Gram matrix, from its first row and its diagonal."""
    words = twice(*sums.words)
    return describe(words[0], words[-1], sums.exponent, ridge, present)


def describe(
    sums: Twice,
    squares: Twice,
    exponent: Int[Array, " c"],
    ridge: Float[Array, " #p"] | None,
    present: Bool[Array, " q"],
) -> Columns:
    """The columns whose products with the ones column and with themselves are given."""
    q, c = len(present), len(exponent)
    kept = jnp.pad(present, (0, c - q), constant_values=True)
    ridge = jnp.zeros(q - 1, sums.hi.dtype) if ridge is None else jnp.broadcast_to(ridge, q - 1)
    ridge = jnp.where(kept, jnp.pad(ridge, (1, c - q)), 0)
    total, sums, squares = sums[0], sums.where(kept & present[0]), squares.where(kept)

    mean = sums * total.reciprocal()
    norm, centred_norm = root(squares.hi), root((squares - mean * sums).hi)
    constant = centred_norm <= CONSTANT_TOLERANCE * epsilon(norm) * norm
    # A column of zeros has no size of its own, and takes that of the ones.
    of_root = (exponent_of(ridge) + 1) >> 1
    scaling = jnp.maximum(exponent, of_root)
    scaling = jnp.where((norm > 0) | (ridge > 0), scaling, exponent[0])
    shift = exponent - scaling
    return Columns(
        exponent=scaling,
        present=present,
        ridge=ldexp(ridge, -2 * scaling)[:q],
        has_ridge=ridge[:q] > 0,
        leeway=lax.rsqrt(jnp.where(ridge > 0, ldexp(ridge, -2 * of_root), 1))[:q],
        leeway_exponent=(scaling + jnp.where(ridge > 0, -of_root, FREE)).at[0].add(FREE)[:q],
        data_norm=ldexp(norm, shift),
        centred_norm=ldexp(jnp.where(constant, 0, centred_norm), shift),
        mean=ldexp(mean.rounded(), shift),
        weight_sum=ldexp(total.hi, 2 * exponent[0]),
        valid=jnp.all(jnp.isfinite(total.hi + squares.hi + ridge) & (ridge >= 0)),
    )


def gram_matrix(sums: Sums, columns: Columns) -> Twice:
    """The words of the sums in the units of `columns`, and all zeros if the data are not valid."""
    kept, like = (columns.data_norm > 0) & columns.valid, sums.words[0]
    return in_units(sums, columns.exponent).where(by_row(kept, like) & kept[None])


def with_ridge(gram: Twice, columns: Columns) -> Twice:
    """`gram_matrix`, with the ridge on the diagonal of the terms."""
    ridge = jnp.where(columns.valid, columns.ridge, 0)
    return gram + jnp.pad(jnp.diag(ridge), ((0, 1), (0, len(columns.y_norm))))
