"""How a deficient fit moves outside the range of G. The symbols are those of `derivative.py`.

Of all the solutions, the fit has the least wᵀM⁻¹w, for a diagonal metric M. In the caller's units
that is the identity. But a ridge that is lost in the rounding of its column still chooses among
them, with M = Λ⁻¹, and the features without one then cost nothing, and have the least norm second.
So there may be two metrics, each zero on the features of the other, and their terms add.
"""

from collections.abc import Callable
from functools import cached_property

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from linreg_fn._runtime.autodiff import ZERO, masked, variation_times
from linreg_fn._runtime.control import repeat, when
from linreg_fn._runtime.linalg import epsilon, reciprocal
from linreg_fn._solver.scaled_problem import Change, ScaledProblem, weigh

# Each squares an error that starts at κ·eps, which the Rank contract keeps below about a quarter.
NEWTON_STEPS = 6


class NullSpace:
    """N = I − FᵀR, where R = FG. In a wide fit every ridge counts, so N has none."""

    def __init__(self, at: ScaledProblem) -> None:
        self._at, (n, p) = at, at.x.shape
        self._may_lose_ridges = at.design.ridge is not None and n >= p
        held = at.penalised & (at.empty | (n < p))
        self._dependent = at.columns & ~at.model.estimable & ~held

    def part(self, d: Change, v: Array, fitted: Callable[[Array], Array]) -> Array:
        """N·dv, for v that stays in the range of G⁺. `fitted` applies X·G⁺."""
        at, total = self._at, ZERO
        # Weights on the diagonal cannot turn the range, and saying so keeps their rounding out.
        dW = d.weights if at.weights.ndim == 2 else ZERO
        # Nor can a ridge that grows as a whole.
        uneven = self._may_lose_ridges and len(self._metrics) > 1
        growth = (d.ridge if uneven else ZERO) * reciprocal(at.given_ridge)
        for metric in self._metrics:
            g = v * reciprocal(metric)
            turn = -growth[:, None] * g
            if d.x is not ZERO or dW is not ZERO:
                Xu = fitted(g)
                turn += d.x.T @ weigh(at.weights, Xu) + at.x.T @ weigh(dW, Xu)
            if turn is not ZERO:
                # N·M = N·M·Nᵀ. The second projection removes the κ²·eps that the first leaves.
                F, R = self._factors
                # A feature's share in that is at most 1/M, but M would blow up its rounding.
                negligible = self._dependent[:, None] & (metric > 1 / epsilon(metric))
                total += self._project(
                    F, R, self._project(R, F, turn) * masked(~negligible, metric)
                )
        return total

    def part_if_any(self, d: Change, v: Array, fitted: Callable[[Array], Array]) -> Array:
        """`part`, for many columns. A fit of full rank skips its products with the rows."""
        if d.x is ZERO:
            return self.part(d, v, fitted)
        _ = self._metrics, self._factors  # They are kept, so they must not be made in a branch.
        return when(jnp.any(self._dependent), lambda _: self.part(d, v, fitted), jnp.zeros_like(v))

    def following_range(self, solve: Callable[[Array], Array], g: Array) -> Array:
        """G⁺g, if `solve` inverts G on the range that it has now, and keeps to that as G moves."""
        F, R = self._factors
        u = solve(g + variation_times(R, F, g))
        return u + variation_times(F, R, u)

    def _project(self, a: Array, b: Array, v: Array) -> Array:
        """(I − aᵀb)·v. Estimable features have zeros in N, but a change can mix them into it."""
        part = masked(self._dependent[:, None], v)
        part -= lax.stop_gradient(a).T @ (lax.stop_gradient(b) @ part)
        return masked(self._dependent[:, None], part) - variation_times(a, b, v)

    @cached_property
    def _metrics(self) -> list[Array]:
        at = self._at
        if at.design.ridge is None or (self._may_lose_ridges and len(at.design.ridge) == 1):
            return [self._metric(at.x_unit, at.columns)]
        free = self._metric(at.x_unit, ~at.penalised)
        if at.design.ridge is not None:
            free = masked(jnp.sum(self._diagonal, where=~at.penalised) > 0.5, free)
        if not self._may_lose_ridges:
            return [free]
        unit = at.x_unit * lax.rsqrt(jnp.where(at.penalised, at.given_ridge, 1))
        return [free, self._metric(unit, at.penalised)]

    def _metric(self, unit: Array, features: Array) -> Array:
        """The squared units of these features, relative to the largest that lies much in N.

        An estimable feature matters only if a change mixes it into a dependence, and then as one
        over this. That is capped at 1/√eps of any in a dependence, lest its rounding swamp them.
        """
        info, fixed = np.finfo(unit.dtype), lax.stop_gradient(unit)
        among = self._dependent & features & (self._at.size > 0)
        least = jnp.min(fixed, where=among | ~jnp.any(among), initial=np.inf)
        # Each dependence has a feature with a diagonal of 1/p or more.
        much = among & (self._diagonal > 0.5 / max(len(unit), 1))
        level = jnp.maximum(least, jnp.max(fixed, where=much, initial=0))
        floored = jnp.where(self._dependent, unit, jnp.maximum(unit, least * info.eps**0.25))
        metric = jnp.clip(jnp.square(floored / level), info.tiny**0.5, info.tiny**-0.5)
        return masked(features, metric)[:, None]

    @cached_property
    def _diagonal(self) -> Array:
        """That of N. Over the features of one metric, it adds up to their number of dependences."""
        F, R = lax.stop_gradient(self._factors)
        return masked(self._dependent, 1 - jnp.sum(F * R, axis=0))

    @cached_property
    def _factors(self) -> tuple[Array, Array]:
        """F and R. A fit of full rank has no use for them, and skips the work."""
        at, deficient = self._at, jnp.any(self._dependent)

        def factor(F: Array, X: Array, W: Array, ridge: Array) -> Array:
            Q = X @ F.T
            if not self._may_lose_ridges:
                return masked(~at.penalised[None], weigh(W, Q).T @ X)

            def from_basis(Q: Array) -> Array:
                return weigh(W, Q).T @ X + F * ridge.T

            # Q errs by κ·eps, which is more than its columns that only a ridge fills. So correct
            # it by Newton's iteration for FRᵀ = I.
            Q = repeat(NEWTON_STEPS, lambda _, Q: 2 * Q - Q @ (F @ from_basis(Q).T), Q, reads=W)
            return from_basis(Q)

        R = when(deficient, factor, at.whitener, at.x, at.weights, at.ridge)
        return masked(deficient, at.whitener), masked(deficient, R)
