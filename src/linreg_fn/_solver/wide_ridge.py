"""The differentiated normal equation of a wide fit with a ridge.

No whitener of n rows inverts its G. The engine gives the gain K = G⁺Xᵀ instead, and a whitener F of
the few features whose ridge is zero or too small to divide by. G⁺ magnifies by 1/ridge whatever
rounding leaves outside the range of Xᵀ, so K takes all the terms that lie inside.

A small ridge all but interpolates the rows, and then r shrinks with Λ, until both underflow. Only
their ratio matters, so they are kept in units of a power of two σ, which is otherwise 1.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from linreg_fn._runtime.autodiff import ZERO, masked, variation
from linreg_fn._runtime.linalg import epsilon, power_of_two, reciprocal
from linreg_fn._runtime.scaling import exponent_of, ldexp
from linreg_fn._solver.normal_equation import NormalEquation
from linreg_fn._solver.null_space import NullSpace
from linreg_fn._solver.scaled_problem import Change, ScaledProblem, weigh


class WideEquation(NormalEquation):
    """Reads K and r from the engine's, which have a factor √W, and no dead rows."""

    def __init__(self, at: ScaledProblem, pseudoinverse: Array, residual: Array) -> None:
        super().__init__(at)
        info, W = np.finfo(at.x.dtype), lax.stop_gradient(at.weights)[:, None]
        self._live = W > 0
        self._root_weights = jnp.sqrt(jnp.where(self._live, W, 1))
        self._gain = pseudoinverse / self._root_weights * at.x_unit[None]

        # The rows are interpolated if the hat matrix H is near I. Then I − H is about KᵀΛK.
        K, X, ridge = lax.stop_gradient((self._gain, at.x, at.ridge))
        leverage = W * (jnp.sum(K * X, axis=1, keepdims=True) + at.per_weight)
        slack = jnp.sum(1 - leverage, where=self._live)
        self._interpolates = ~at.empty & (jnp.abs(slack) < epsilon(K) ** 0.5)
        sigma = jnp.maximum(jnp.sum(W * K * K * ridge.T), info.tiny**0.5)
        self._sigma = power_of_two(jnp.where(self._interpolates & jnp.any(at.penalised), sigma, 1))
        self._ridge = self._per_sigma(at.given_ridge)

        if at.design.weights is not None:
            # A dead row's gain grows as 1/ridge. It must stay finite, as its weight multiplies it.
            most = info.max * info.eps
            of_dead = jnp.clip(jnp.nan_to_num(self.solve(at.x.T).T / self._sigma), -most, most)
            self._gain += lax.stop_gradient(masked(~self._live, of_dead))
        self._small = self._refined(at.residual, at.coef)
        exact = residual / self._root_weights * at.per_y
        # The engine's residual has no derivative, and may have underflowed.
        self._small = jnp.where(
            self._live & ~self._interpolates, exact + variation(self._small), self._small
        )
        self.residual = self._small * self._sigma

    def solve(self, g: Array) -> Array:
        """G⁺σg."""
        X, W, F = self.at.x, self.at.weights, self.at.whitener
        # Take off the part of g that is XᵀW·t, which K solves, before dividing by a small ridge.
        t = self._gain @ g
        g = g - X.T @ weigh(W, t)
        # F eliminates its features. What is left is Λh, and G⁺Λ = I − KWX.
        eliminated, others = F.T @ (F @ g), jnp.all(F == 0, axis=0)[:, None]
        h = reciprocal(masked(others, self._ridge)) * (g - X.T @ weigh(W, X @ eliminated))
        return eliminated * self._sigma + h + self._gain.T @ weigh(W, t * self._sigma - X @ h)

    def fitted(self, g: Array) -> Array:
        """X·G⁺g."""
        return self._gain @ g

    def tangent(self, d: Change, ds: Array) -> Array:
        """G⁺(dXᵀWr + Xᵀds − dΛ·w)."""
        return self._tangent(d, self.at.coef, weigh(self.at.weights, self._small), ds)

    def pseudoinverse_tangent(self, d: Change, null: NullSpace) -> Array:
        """That of the engine's. K holds the coefficients of n more outputs, those with Wy = I."""
        at, K, W = self.at, self._gain.T, self.at.weights
        fitted = at.x @ K + at.per_weight
        identity = jnp.eye(len(fitted), dtype=K.dtype)
        s = self._refined(identity - weigh(W, fitted).T, weigh(W, self._gain).T).T
        dK = self._tangent(d, K, s, -weigh(d.weights, fitted) - weigh(W, d.x @ K))
        return (dK + null.part(d, K, self.fitted)).T * at.per_x * self._root_weights

    def _tangent(self, d: Change, w: Array, s: Array, ds: Array) -> Array:
        """dw, where σs is the weighted residual of w."""
        at, ridge, t = self.at, self.at.design.ridge, ZERO
        if d.ridge is not ZERO and ridge is not None and len(ridge) == 1:
            # K also takes a ridge that grows as a whole, since Λw = σXᵀs.
            grown, d = masked(ridge > 0, d.ridge), d._replace(ridge=masked(ridge == 0, d.ridge))
            t = s * (self._sigma * reciprocal(ridge[0])) * grown[0]
            # The derivative of s/λ cancels at a small λ. Refining on Xᵀt = dΛ·w restores it.
            t -= weigh(at.weights, self._gain @ (at.x.T @ t - at.scaled_ridge(grown) * w))
        return self.solve(d.x.T @ s - self._per_sigma(d.ridge) * w) + self._gain.T @ (ds - t)

    def _refined(self, residual: Array, coef: Array) -> Array:
        """The residual of `coef` over σ, corrected by what it leaves of the normal equation.

        A step multiplies the error by I − H. If the rows are interpolated, y − Xw is all rounding,
        and zero is the better start.
        """
        at = self.at
        r = masked(~(self._live & self._interpolates), residual) / self._sigma
        for _ in range(2):
            misfit = at.x.T @ weigh(at.weights, r) - self._ridge * coef
            r = jnp.where(self._live, at.centred(r - self._gain @ misfit), r)
        return r

    def _per_sigma(self, ridge: Array) -> Array:
        """A ridge or its tangent in scaled units and over σ, with no underflow on the way."""
        if ridge is ZERO:
            return ZERO
        exponent = 2 * (exponent_of(self.at.x_unit) - 1) + (exponent_of(self._sigma) - 1)
        return ldexp(masked(self.at.columns, ridge), -exponent)[:, None]
