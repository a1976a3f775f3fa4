"""The smooth part of the objective, (rss + Σ ridge·coef²)/2, with the intercept eliminated."""

from dataclasses import dataclass, field

import jax.numpy as jnp
from jax import Array
from jax.tree_util import register_dataclass
from jaxtyping import Float

from linreg_fn._data.rows import Rows
from linreg_fn._estimators.constrained.search.program import Scaled
from linreg_fn._runtime.control import opaque
from linreg_fn._runtime.double_word import DoubleWord
from linreg_fn._runtime.linalg import epsilon, matmul, root

# A gradient in double words errs by less than this many eps², relative to the size of its terms.
GRADIENT_NOISE = 16


@register_dataclass
@dataclass(frozen=True, eq=False)
class Quadratic:
    """With A the centred √weight·x, its Hessian is H = AᵀA + ridge.

    Attributes:
        data: The centred √weight·[x, y] if the problem is `wide`, and else its Gram matrix.
        mean: What centring took from each column of [x, y], as a multiple of the ones column.
        ridge: One value a feature.
        spread: The norms of the centred columns of [x, y], with their ridge rows. At least eps.
        norm: Their norms before centring, against which rounding in the data is judged.
        resolution: The part of that norm which may be noise: eps, or the cutoff of the sums.
        wide: Static.
    """

    data: DoubleWord
    mean: DoubleWord
    ridge: Float[Array, " p"]
    spread: Float[Array, " p+1"]
    norm: Float[Array, " p+1"]
    resolution: Float[Array, ""]
    wide: bool = field(metadata={"static": True})

    def descent(self, coef: DoubleWord) -> tuple[DoubleWord, Array]:
        """The negative gradient at `coef`, Aᵀ·residual − ridge·coef, and the rss."""
        terms = _residual_terms(coef)
        product = (self.data * terms[None]).sum(1)
        if self.wide:
            product = (self.data * product[:, None]).sum(0)
        return product[:-1] - coef * self.ridge, jnp.maximum((product * terms).sum().hi, 0)

    def curvature(self, direction: Float[Array, " p"]) -> Float[Array, " p"]:
        """H·direction, as accurate as a product with A and then with Aᵀ."""
        if self.wide:
            rows = self.data.hi[:, :-1]
            return matmul(matmul(rows, direction), rows) + self.ridge * direction
        product = (self.data[:-1, :-1] * direction[None]).sum(1)
        return product.hi + self.ridge * direction

    def intercept(self, coef: DoubleWord) -> Float[Array, ""]:
        """The best coefficient of the ones column."""
        return (self.mean * _residual_terms(coef)).sum().hi

    def noise(self, coef: Float[Array, " p"]) -> Float[Array, " p"]:
        """A bound on the rounding of `descent`."""
        spread = self.spread[:-1]
        size = self.spread[-1] + matmul(spread, jnp.abs(coef))
        return GRADIENT_NOISE * epsilon(coef) ** 2 * size * spread


def centred(scaled: Scaled, ridge: Float[Array, " p"], intercept: bool) -> Quadratic:
    """Project the ones column out of the others, if there is an intercept."""
    data, factor = scaled.data, scaled.factor
    if isinstance(data, Rows):
        rows = jnp.hstack([jnp.ones_like(data.y), data.x, data.y]) * factor[None]
        rows = jnp.where(data.row_weights[:, None] > 0, rows, 0)
        rows, weights, ridge = opaque((rows, data.row_weights, ridge))
        table = DoubleWord.of(weights).sqrt()[:, None] * rows
        sums, raw = (table * table[:, :1]).sum(0), jnp.sum(table.hi**2, 0)
    else:
        # The words end in the diagonal, so y's row is read from its column.
        square = (jnp.vstack([word[:-1], word[:, -1]]) for word in data.words[:2])
        hi, lo, ridge = opaque((*(word * factor[:, None] * factor[None] for word in square), ridge))
        table = DoubleWord(hi, lo)
        sums, raw = table[0], jnp.diagonal(table.hi)
    mean = (sums[1:] * sums[0].reciprocal()).where(jnp.asarray(intercept))
    left = table[:, 1:] - table[:, :1] * mean[None]
    wide = isinstance(data, Rows)
    squares = jnp.sum(left.hi**2, 0) if wide else jnp.diagonal(left.hi[1:])
    of_ridge = jnp.pad(ridge, (0, 1))
    spread = jnp.maximum(root(squares + of_ridge), epsilon(ridge))
    norms, resolution = root(raw[1:] + of_ridge), scaled.rounding(1)
    return Quadratic(left if wide else left[1:], mean, ridge, spread, norms, resolution, wide)


def _residual_terms(coef: DoubleWord) -> DoubleWord:
    """[−coef, 1], whose product with [x, y] is the residual."""
    one = opaque(jnp.ones(1, coef.hi.dtype))
    return DoubleWord(jnp.concatenate([-coef.hi, one]), jnp.pad(-coef.lo, (0, 1)))
