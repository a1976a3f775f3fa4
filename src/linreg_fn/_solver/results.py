"""What the solver gives back."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from jax import Array
from jax.tree_util import register_dataclass
from jaxtyping import Bool, Float, Int

Method = Literal["least squares", "lasso", "bounds", "effects", "instruments"]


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
        columns: False for the features that a mask left out. Their means, norms and columns of
            the whitener are zero.
        absorbed: The degrees of freedom that fixed effects took.
        has_intercept: Whether an intercept was fitted. Static.
        method: The estimator, which decides what inference holds. Static.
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
    columns: Bool[Array, "*batch p"]
    absorbed: Int[Array, "*batch"]
    has_intercept: bool = field(metadata={"static": True})
    method: Method = field(default="least squares", metadata={"static": True})

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Unpickle. What an earlier release did not keep is that of a plain fit."""
        plain = {
            "columns": np.ones(np.shape(state["x_mean"]), bool),
            "absorbed": np.zeros(np.shape(state["weight_sum"]), np.int32),
            "method": "least squares",
        }
        self.__dict__.update(plain | state)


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


class Solved(NamedTuple):
    """What an engine returns: the solution, and what derivatives need beside it.

    A wide problem with a ridge has a Gram matrix of rank above n, which no whitener of n rows
    inverts. Its whitener is that of the features without a ridge, alone, and it has the other two
    fields. They are `None` in every other problem.

    Attributes:
        solution: With an axis for the outputs, even when there is one.
        pseudoinverse: Pᵀ, where coef = P·(√weight·y). Dead rows are zero.
        residual: √weight·(y − ŷ), to its own digits however small the ridge makes it.
    """

    solution: Solution
    pseudoinverse: Float[Array, "*batch n p"] | None = None
    residual: Float[Array, "*batch n k"] | None = None
