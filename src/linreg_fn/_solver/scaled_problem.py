"""A solved problem and a change of its data, in the form that `derivative.py` works on.

The columns are centred, and scaled to a norm near 1. Without that, the products of a derivative
would overflow in units that the derivative itself survives. The symbols are those of
`derivative.py`.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from linreg_fn._data.rows import differentiable_rows
from linreg_fn._data.status import Status
from linreg_fn._runtime.autodiff import ZERO, masked
from linreg_fn._runtime.linalg import epsilon, power_of_two, reciprocal, root
from linreg_fn._solver.fit import Fit, geometry


class Design(NamedTuple):
    """The data of a problem, or their tangent.

    Attributes:
        x: Features.
        y: Targets.
        weights: The diagonal of W; or a Gram matrix in the layout of `Sums`, which is the W of a
            few rows that span the data. Each output has a last row of its own, where x is zero.
        ridge: One value for all the features, or one for each.
        one: The intercept's column, if it is not all ones.
        counts: Those of `Rows`.
    """

    x: Float[Array, "n p"]
    y: Float[Array, "n k"]
    weights: Float[Array, " n"] | Float[Array, "n c"] | None
    ridge: Float[Array, " #p"] | None
    one: Float[Array, " n"] | None = None
    counts: Float[Array, " n"] | None = None


class Change(NamedTuple):
    """A tangent of the data, all scaled but that of the ridge. Any part may be `ZERO`."""

    x: Array
    y: Array
    weights: Array
    ridge: Array


def weigh(weights: Array, a: Array) -> Array:
    """W·a, where `a` has a column for each output, or else is made of the terms."""
    if weights.ndim == 1 or a is ZERO:
        return weights[:, None] * a
    q = len(weights) - 1
    terms, cross, own = weights[:q, :q], weights[:q, q:], weights[q:, q:]
    if a.shape[1] != own.shape[1]:  # Only terms multiply the result, so none reads its last row.
        return jnp.pad(terms @ a[:q], ((0, 1), (0, 0)))
    last = jnp.sum(cross * a[:q], axis=0, keepdims=True) + own * a[q:]
    return jnp.vstack([terms @ a[:q] + cross * a[q:], last])


class ScaledProblem:
    """X, W, Λ, w, r and F in units of `x_unit` and `y_unit`, which are powers of two."""

    def __init__(self, model: Fit, design: Design) -> None:
        self.model, self.design, kept = model, design, geometry(model)
        (n, p), dtype = design.x.shape, design.x.dtype
        self.columns, self.empty = kept.columns, model.status == Status.EMPTY.value
        self.given_ridge = jnp.zeros(p, dtype)
        if design.ridge is not None:
            self.given_ridge = jnp.where(self.columns, design.ridge, self.given_ridge)
        self.penalised = self.given_ridge > 0

        # Units and origins are constants. In an invalid fit they are NaN, and so is every tangent.
        fixed = lax.stop_gradient(kept)
        self.size = jnp.maximum(fixed.x_norm, jnp.sqrt(lax.stop_gradient(self.given_ridge)))
        self.x_unit, self.y_unit = (
            jnp.where(jnp.isnan(a), a, power_of_two(a)) for a in (self.size, fixed.y_norm)
        )
        self.per_x, self.per_y = 1 / self.x_unit[None], 1 / self.y_unit[None]
        self.one = jnp.ones(n, dtype) if design.one is None else design.one
        self.origin = fixed.x_mean[None] * self.per_x
        x = (design.x - self.one[:, None] * fixed.x_mean[None]) * self.per_x
        y = (design.y - self.one[:, None] * fixed.y_mean[None]) * self.per_y
        x = masked(self.columns[None], x)

        self.counts = 1 if design.counts is None else design.counts
        self.weights, self.rows = self.one if design.weights is None else design.weights, None
        if design.weights is not None and self.weights.ndim == 1:
            self.rows = differentiable_rows(self.weights, x, y)
            x, y = masked(self.rows[:, None], x), masked(self.rows[:, None], y)
            self.weights = masked(self.rows, self.weights)

        # A mean is rounded to the size of the data, not of its spread, so centre once more.
        self.per_weight = reciprocal(kept.weight_sum) if kept.has_intercept else ZERO
        self.x, self.y = self.centred(x), self.centred(y)
        self.ridge = self.scaled_ridge(self.given_ridge)
        self.coef = model.coef * self.x_unit[:, None] * self.per_y
        self.residual = self.y - self.x @ self.coef
        self.whitener = kept.whitener * self.x_unit[None]
        if design.ridge is not None and n >= p:
            # An empty fit reports zeros, but its G is Λ.
            alone = reciprocal(root(lax.stop_gradient(self.ridge[:, 0])))
            self.whitener += jnp.diag(masked(self.empty, alone))

    def change(self, tangent: Design) -> Change:
        """The tangent of the data in these units, less the rows and columns that do not exist."""
        dx, dy, dweights, dridge = (ZERO if a is None else a for a in tangent[:4])
        if self.rows is not None:
            dx, dy = masked(self.rows[:, None], dx), masked(self.rows[:, None], dy)
            dweights = masked(self.rows, dweights)
        dx = masked(self.columns[None], dx) * self.per_x
        return Change(dx, dy * self.per_y, dweights, dridge)

    def scaled_ridge(self, ridge: Array) -> Float[Array, "p 1"]:
        """A ridge or its tangent in these units."""
        return masked(self.columns, ridge)[:, None] * self.per_x.T * self.per_x.T

    def centred(self, a: Array) -> Array:
        """`a` less its weighted mean, if there is an intercept."""
        one, W = self.one[:, None], self.weights
        if W.ndim == 1:
            return a - one * ((weigh(W, one).T * self.per_weight) @ a)
        q = len(W) - 1
        first = one[:q].T @ W[:q]  # As `weigh`, but with no product of two matrices.
        total = first[:, :q] @ a[:q]
        if a.shape[1] == W.shape[1] - q:
            total += first[:, q:] * a[q:]
        return a - one * (total * self.per_weight)

    def unexplained(self, residual: Array) -> Array:
        """The residual that each row would have at the least positive weight.

        That is 0 for a dead row that would be the first to determine some terms without a ridge.
        """
        kept = lax.stop_gradient(geometry(self.model))
        absorbed: Bool[Array, " #n"] = (self.empty & kept.has_intercept)[None]
        if self.rows is not None:
            X, v = lax.stop_gradient(self.x), kept.null_vector * self.x_unit
            v = masked(~jnp.any(self.penalised & (v != 0)), v)
            rounding = (jnp.abs(X) + jnp.abs(self.origin)) @ jnp.abs(v)
            absorbed |= (self.weights == 0) & (jnp.abs(X @ v) > epsilon(v) ** 0.5 * rounding)
            absorbed |= self.empty & jnp.any((X != 0) & ~self.penalised[None], axis=1)
        return masked(~absorbed[:, None], residual)
