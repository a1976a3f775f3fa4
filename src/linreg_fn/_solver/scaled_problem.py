"""A solved problem and a change of its data, in the form that `derivative.py` works on.

The columns are centred, and scaled to a norm of 1. Without that, the products of a derivative would
overflow in units that the derivative itself survives. The symbols are those of `derivative.py`.
"""

from functools import cached_property
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from linreg_fn._numerics.autodiff import variation, variation_times
from linreg_fn._numerics.control import when
from linreg_fn._numerics.linalg import reciprocal
from linreg_fn._numerics.tangents import ZERO, masked
from linreg_fn._solver.results import Solved


class Design(NamedTuple):
    """The data of a problem, or their tangent.

    Attributes:
        x: Features.
        y: Targets.
        weights: The diagonal of W, or all of a symmetric W. A Gram matrix is the W of a few rows
            that span the data.
        ridge: A scalar, or one value a feature.
        one: The intercept's column, if it is not all ones.
    """

    x: Float[Array, "n p"]
    y: Float[Array, "n k"]
    weights: Float[Array, " n"] | Float[Array, "n n"] | None
    ridge: Float[Array, "*p"] | None
    one: Float[Array, " n"] | None = None


class Change(NamedTuple):
    """A tangent of the data in scaled units. Any part may be `ZERO`.

    dΛ = ridge + grown, where grown = growth·Λ is the change of a ridge as a whole.
    """

    x: Array
    y: Array
    weights: Array
    ridge: Array
    growth: Array
    grown: Array


def weigh(weights: Array, a: Array) -> Array:
    """W·a."""
    return weights[:, None] * a if weights.ndim == 1 else weights @ a


class ScaledProblem:
    """X, W, Λ, w, r and F in units of `x_unit` and `y_unit`, and the maps G⁺ and N."""

    def __init__(self, solved: Solved, design: Design) -> None:
        self._solved, self._design = solved, design
        solution, geometry = solved.solution, solved.solution.geometry
        (n, p), dtype = design.x.shape, design.x.dtype
        self._columns = geometry.columns
        ridge = jnp.zeros(p, dtype)
        if design.ridge is not None:
            ridge = jnp.where(self._columns, design.ridge, ridge)

        # Units and origins are constants. In an invalid fit they are NaN, and so is every tangent.
        fixed = lax.stop_gradient(geometry)
        self._size = jnp.maximum(fixed.x_norm, jnp.sqrt(lax.stop_gradient(ridge)))
        self.x_unit, self.y_unit = (jnp.where(a == 0, 1, a) for a in (self._size, fixed.y_norm))
        self.per_x, self.per_y = 1 / self.x_unit[None], 1 / self.y_unit[None]
        self.one = jnp.ones(n, dtype) if design.one is None else design.one
        x = (design.x - self.one[:, None] * fixed.x_mean[None]) * self.per_x
        y = (design.y - self.one[:, None] * fixed.y_mean[None]) * self.per_y
        x = masked(self._columns[None], x)

        # A dead row has a derivative in its weight, unless it is too large to be given any.
        self.weights, self._rows = self.one if design.weights is None else design.weights, None
        if design.weights is not None and self.weights.ndim == 1:
            self._rows = (self.weights != 0) | jnp.isfinite((x * x).sum(1) + (y * y).sum(1))
            x, y = masked(self._rows[:, None], x), masked(self._rows[:, None], y)
            self.weights = masked(self._rows, self.weights)

        # A mean is rounded to the size of the data, not of its spread, so centre once more.
        self.per_weight = reciprocal(geometry.weight_sum) if geometry.has_intercept else ZERO
        self.share = weigh(self.weights, self.one[:, None]).T * self.per_weight
        self.x, self.y = self.centred(x), self.centred(y)
        self.ridge = ridge[:, None] * self.per_x.T * self.per_x.T
        self.coef = solution.coef * self.x_unit[:, None] * self.per_y
        self.whitener = geometry.whitener * self.x_unit[None]
        self.residual = self.y - self.x @ self.coef
        self.gain: Array | None = None
        if solved.pseudoinverse is not None and solved.residual is not None:
            self._take_rows(solved.pseudoinverse, solved.residual)

    def change(self, tangent: Design) -> Change:
        """The tangent of the data in these units, less the rows and columns that do not exist."""
        dx, dy, dweights, dridge = (ZERO if a is None else a for a in tangent[:4])
        if self._rows is not None:
            dx, dy = masked(self._rows[:, None], dx), masked(self._rows[:, None], dy)
            dweights = masked(self._rows, dweights)
        growth, grown, ridge = ZERO, ZERO, self._design.ridge
        if self.gain is not None and ridge is not None and ridge.ndim == 0:
            whole = (ridge > 0) & ~jnp.any(self._free)
            grown, dridge = masked(whole, dridge), masked(~whole, dridge)
            growth = grown * reciprocal(ridge)
        dx = masked(self._columns[None], dx) * self.per_x
        dridge, grown = (
            masked(self._columns, a)[:, None] * self.per_x.T * self.per_x.T for a in (dridge, grown)
        )
        return Change(dx, dy * self.per_y, dweights, dridge, growth, grown)

    def centred(self, a: Array) -> Array:
        """`a` less its weighted mean, if there is an intercept."""
        return a - self.one[:, None] * (self.share @ a)

    def solve(self, g: Array) -> Array:
        """G⁺g."""
        X, W, F = self.x, self.weights, self.whitener
        if self.gain is None:
            return F.T @ (F @ g)
        # Take off the part of g that is XᵀW·t, which K solves, before dividing by a small ridge.
        t = self.gain @ g
        g = g - X.T @ weigh(W, t)
        # F eliminates the features without a ridge. What is left is Λh, and G⁺Λ = I − KWX.
        free = F.T @ (F @ g)
        h = reciprocal(masked(~self._free, self.ridge)) * (g - X.T @ weigh(W, X @ free))
        return free + h + self.gain.T @ weigh(W, t - X @ h)

    def refined(self, residual: Array, coef: Array) -> Array:
        """The residual of `coef`, corrected by what it leaves of the normal equation.

        A small ridge all but interpolates wide data, and the difference y − Xw cancels.
        """
        assert self.gain is not None
        misfit = self.x.T @ weigh(self.weights, residual) - self.ridge * coef
        return self.centred(residual - self.gain @ misfit)

    def to_null_space(self, v: Array) -> Array:
        """N·v, where v and the result are coefficients in the caller's units, both scaled.

        In scaled units N is oblique, and N·metric = N·metric·Nᵀ. The second projection removes what
        the first leaves, which is κ²·eps.
        """
        dependent = self._dependent[:, None]
        # N is 0 at full rank, and has no columns for the features with a ridge.
        F = masked(jnp.any(dependent), self.whitener)
        R = masked(jnp.any(dependent) & (dependent | (self.ridge == 0)).T, self._factor)

        def project(a: Array, b: Array, v: Array) -> Array:
            # Estimable features have zeros in N, but a change can mix them into a dependence.
            part = masked(dependent, v)
            part -= lax.stop_gradient(a).T @ (lax.stop_gradient(b) @ part)
            return masked(dependent, part) - variation_times(a, b, v)

        return project(F, R, project(R, F, v) * self.metric)

    @cached_property
    def metric(self) -> Array:
        """The squared units, relative to the smallest in a dependence: the norm is the caller's.

        An estimable feature matters only if a change mixes it into a dependence, and then as one
        over this. That is capped at 1/√eps, or its rounding would swamp every other direction.
        """
        info, unit = np.finfo(self.x.dtype), self.x_unit
        among = self._dependent & (self._size > 0)
        least = jnp.min(unit, where=among | ~jnp.any(among), initial=np.inf)
        floor = jnp.where(self._dependent, info.tiny**0.5, info.eps**0.5)
        return jnp.clip(jnp.square(unit / least), floor, info.tiny**-0.5)[:, None]

    @cached_property
    def _dependent(self) -> Array:
        return self._columns & ~self._solved.solution.estimable

    @cached_property
    def _free(self) -> Array:
        """The features of a wide fit that have no ridge, or one too small for the engine to see."""
        return jnp.any(self.whitener != 0, axis=0)[:, None]

    @cached_property
    def _factor(self) -> Array:
        """R = FG, so that N = I − FᵀR. A fit of full rank has no use for it, and skips it."""

        def factor(F: Array, X: Array, W: Array) -> Array:
            return weigh(W, X @ F.T).T @ X

        return when(jnp.any(self._dependent), factor, self.whitener, self.x, self.weights)

    def _take_rows(self, pseudoinverse: Array, residual: Array) -> None:
        """Read K and r of a wide ridged fit. The engine's have a factor √W, and no dead rows."""
        live = self.weights[:, None] > 0
        self.root_weights = jnp.sqrt(jnp.where(live, lax.stop_gradient(self.weights)[:, None], 1))
        self.gain = pseudoinverse / self.root_weights * self.x_unit[None]
        if self._design.weights is not None:
            self.gain += lax.stop_gradient(masked(~live, self.solve(self.x.T).T))
        computed = self.refined(self.residual, self.coef)
        exact = residual / self.root_weights * self.per_y + variation(computed)
        self.residual = jnp.where(live, exact, computed)
