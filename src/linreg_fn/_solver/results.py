"""What the solver takes in place of rows, and what it gives back."""

from dataclasses import dataclass, field

from jax import Array
from jax.tree_util import register_dataclass
from jaxtyping import Bool, Float, Int


@register_dataclass
@dataclass(frozen=True, kw_only=True, eq=False)
class Geometry:
    """What classical inference needs of the data, without the data.

    Write X̃ for the live rows of `x − x_mean`, each scaled by √weight. Without an intercept
    nothing is centred, and both means are zero. Norms stand in for sums of squares, which
    overflow in float32 at units that the norms survive.

    Attributes:
        x_mean: Weighted means of the features.
        y_mean: Weighted means of the outputs.
        x_norm: Column norms of X̃.
        y_norm: √(total sum of squares) of each output.
        explained_norm: ‖X̃·coef‖ of each output, which keeps its digits when it is small.
        residual_norm: √rss of each output.
        weight_sum: Σ weight.
        log_weight_sum: Σ log(weight) over the live rows.
        whitener: F, such that X̃Fᵀ has orthonormal columns and FᵀF is a generalised inverse of
            X̃ᵀX̃. It has at most min(n, p) rows; those past the rank are zero. It is defined up to
            a rotation from the left, and says nothing about a penalised fit.
        null_vector: A generic vector v with X̃v = 0, zero on the estimable features. The data
            determine c·coef exactly when c·v = 0.
        penalised: Whether any ridge is positive.
        has_intercept: Whether an intercept was fitted. Static.
    """

    x_mean: Float[Array, "*batch p"]
    y_mean: Float[Array, "..."]
    x_norm: Float[Array, "*batch p"]
    y_norm: Float[Array, "..."]
    explained_norm: Float[Array, "..."]
    residual_norm: Float[Array, "..."]
    weight_sum: Float[Array, "*batch"]
    log_weight_sum: Float[Array, "*batch"]
    whitener: Float[Array, "*batch m p"]
    null_vector: Float[Array, "*batch p"]
    penalised: Bool[Array, "*batch"]
    has_intercept: bool = field(metadata={"static": True})


@register_dataclass
@dataclass(frozen=True, kw_only=True, eq=False)
class Solution:
    """A solved problem. The fields mean what those of `Fit` do.

    Whatever belongs to an output has the trailing axis of `y`, or none when `y` has none.
    """

    coef: Float[Array, "..."]
    intercept: Float[Array, "..."]
    rss: Float[Array, "..."]
    n_obs: Float[Array, "*batch"]
    rank: Int[Array, "*batch"]
    estimable: Bool[Array, "*batch p"]
    intercept_estimable: Bool[Array, "*batch"]
    condition: Float[Array, "*batch"]
    error_bound: Float[Array, "*batch"]
    status: Int[Array, "*batch"]
    geometry: Geometry


@register_dataclass
@dataclass(frozen=True, kw_only=True, eq=False)
class Moments:
    """Any number of weighted rows z = [x, y], of c = p + k columns, reduced to O(c²) numbers.

    Only `perturbation` and `log_weight_sum` carry derivatives. No field is ever NaN: bad rows
    are reported in `invalid`. With no live row, all but `origin` and `scale` is 0.

    Attributes:
        n_obs: The number of live rows, as a float.
        weight_sum: Σ weight.
        log_weight_sum: Σ log(weight) over the live rows.
        origin: A point among the rows. The mean is `origin + offset`, to more digits than one
            float holds.
        offset: The weighted mean of z − origin.
        factor: Upper triangular R with RᵀR = Σ weight·(z − mean)(z − mean)ᵀ, as accurate as that
            of a Householder QR.
        scale: A power of two near the size of each column, so that `perturbation` stays in range.
        perturbation: Zero in value. Its derivatives, of every order, are those of
            Σ weight·aaᵀ, where a = [1, (z − origin) / scale] and `origin` and `scale` are held
            fixed. A factor has no derivative where it is singular, but these sums always do.
        invalid: Whether a live row is not finite or a weight is negative.
    """

    n_obs: Float[Array, "*batch"]
    weight_sum: Float[Array, "*batch"]
    log_weight_sum: Float[Array, "*batch"]
    origin: Float[Array, "*batch c"]
    offset: Float[Array, "*batch c"]
    factor: Float[Array, "*batch c c"]
    scale: Float[Array, "*batch c"]
    perturbation: Float[Array, "*batch d d"]
    invalid: Bool[Array, "*batch"]
