"""The differentiated normal equation, where a small ridge alone determines some direction.

That is so with fewer live rows than features, or with all the dummies of a category. G⁺ magnifies
that direction by κ², and with it the rounding of Xᵀds, whose exact value has no such part. The
derivative then loses κ²·eps, though it is itself well conditioned. Rows can win those digits back,
as they do for the solution. Sums cannot, since their tangent was rounded when it was summed.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from linreg_fn._runtime.autodiff import ZERO, masked
from linreg_fn._runtime.control import iterate, opaque, repeat
from linreg_fn._runtime.kernel import Kernel
from linreg_fn._runtime.linalg import epsilon, matmul, reciprocal, root
from linreg_fn._runtime.namespace import invalidate
from linreg_fn._runtime.twice import Twice, is_promoted, twice
from linreg_fn._solver.fit import geometry
from linreg_fn._solver.normal_equation import NormalEquation
from linreg_fn._solver.null_space import NullSpace
from linreg_fn._solver.scaled_problem import Change, ScaledProblem, weigh

# If the data have a share s of G in its weakest direction, the derivative loses κ·eps/√s. Above
# this share, that is within a factor of 8 of what any derivative loses.
LEAST_SHARE = 1 / 64
# Each step of refinement gains a factor κ·eps. At a half, these gain eps³ in float64.
MOST_STEPS = 156
# About how many times a tangent is rounded on its way from the rows to the solution of their sums.
ROUNDINGS = 4

_Test = Callable[[Array], Array]


def weakest_direction(at: ScaledProblem) -> tuple[Float[Array, ""], Bool[Array, ""]]:
    """κ², and whether the ridge holds that direction at a cost of over a quarter of the digits."""
    F, ridge = lax.stop_gradient((at.whitener, at.ridge[:, 0]))
    squares = jnp.sum(F * F, axis=0)
    # For the most sensitive feature j, u = G⁺eⱼ lies along that direction, and uᵀGu = G⁺ⱼⱼ.
    u, most = F[:, jnp.argmax(squares)] @ F, jnp.max(squares)
    of_ridge = jnp.sum(ridge * u * u) > (1 - LEAST_SHARE) * most
    return most, of_ridge & (most > epsilon(F) ** -0.25)


class RefinedEquation(NormalEquation):
    """That of rows, refined in twice the precision where it is needed."""

    def __init__(self, at: ScaledProblem, null: NullSpace) -> None:
        super().__init__(at)
        # A small ridge all but interpolates few rows, and the difference y − Xw cancels. It does so
        # too where the ridge is lost, and the whitener has no weak direction left.
        lost = jnp.any(at.penalised & ~at.model.estimable) & ~at.empty
        self._null, (self._kappa_squared, self._weak) = null, weakest_direction(at)
        self._needed = self._weak | lost
        self._system = _System.of(at, self._needed)
        w, self._refined_residual = self._refined(jnp.zeros_like(at.coef), at.y, ZERO)
        # Near the limit of the rank, refinement may fail. It then misses the engine's w too.
        gap, size = (_largest(a) for a in (w - at.coef, at.coef))
        self._astray = self._needed & ~jnp.all(gap <= epsilon(w) ** (1 / 3) * jnp.maximum(size, 1))
        self.residual = jnp.where(self._needed & ~self._astray, self._refined_residual, at.residual)

    def fitted(self, g: Array) -> Array:
        """X·G⁺g."""
        return jnp.where(self._needed, -self._refined(g, ZERO, ZERO)[1], super().fitted(g))

    def tangent(self, d: Change, ds: Array) -> Array:
        """G⁺(dXᵀWr + Xᵀds − dΛ·w)."""
        plain, grown = super().tangent(d, ds), ZERO
        if d.ridge is not ZERO and len(d.ridge) == 1:
            grown = masked(self._weak, self._shrinkage()) * d.ridge[0]
            d = d._replace(ridge=masked(~self._weak, d.ridge))
        if (g := self.pull(d)) is not ZERO or ds is not ZERO:
            g = jnp.zeros_like(plain) if g is ZERO else g
            grown += self._null.following_range(lambda g: self._refined(g, ZERO, ds)[0], g)
        if grown is ZERO:
            return ZERO
        return _refused(jnp.where(self._needed, grown, plain), self._astray, _is_moving, _is_moving)

    def _shrinkage(self) -> Array:
        """dw/dλ for one ridge λ, which is −G⁺Λw/λ.

        G⁺ would magnify the rounding of w, but not that of s in Λw = Xᵀs. The first solve finds
        what a start s leaves of that equation, and the second takes it off. The start Wr then errs
        by (κ·eps)²·‖r‖, and the start 0 by ‖Λ‖ of the result, which is less for the least ridges.
        """
        at, ridge = self.at, self.at.design.ridge
        assert ridge is not None
        r, roots = self._refined_residual, jnp.sqrt(self._system.weights)
        of_residual = self._kappa_squared * epsilon(r) ** 2 * _largest(weigh(roots, r))
        is_better = of_residual < _largest(at.ridge) * _largest(at.ridge * at.coef)
        s = masked(is_better[None], weigh(at.weights, r))
        _, excess = self._refined(-at.ridge * at.coef, ZERO, s)
        u, _ = self._refined(jnp.zeros_like(at.coef), excess, s)
        return self._null.following_range(lambda _: -u * reciprocal(ridge[0]), u)

    def _refined(self, g: Array, a: Array, b: Array) -> tuple[Array, Array]:
        """The u and e = a − Xu for which Λu − Xᵀ(We + b) = g; or zeros, where it is not needed.

        With s = We + b as a third unknown the equations are symmetric. So one iteration also solves
        their transpose, and their derivatives of any order.
        """
        at, (n, p) = self.at, self.at.x.shape
        a, b = (jnp.zeros((n, g.shape[1]), g.dtype) if v is ZERO else v for v in (a, b))

        def equations(unknowns: Array) -> Array:
            u, s, e = jnp.split(unknowns, [p, p + n])
            left = at.ridge * u - matmul(at.x.T, s), -matmul(at.x, u) - e, weigh(at.weights, e) - s
            return jnp.vstack(left)

        def inverse(_: object, right: Array) -> Array:
            g, a, b = jnp.split(right, [p, p + n])
            u, s, e = _REFINE(self._system, jnp.pad(g, ((1, 0), (0, 0))), -a, -b)
            return jnp.vstack([u[1:], s, e])

        found = lax.custom_linear_solve(equations, jnp.vstack([g, -a, -b]), inverse, symmetric=True)
        return found[:p], found[p + n :]


class GuardedEquation(NormalEquation):
    """That of sums. A derivative that would keep less than a third of its digits is NaN."""

    def tangent(self, d: Change, ds: Array) -> Array:
        """G⁺(Xᵀds − dΛ·w)."""
        at, dw = self.at, super().tangent(d, ds)
        if dw is ZERO:
            return dw
        (kappa_squared, weak), F = weakest_direction(at), lax.stop_gradient(at.whitener)
        tolerance = epsilon(F) ** (1 / 3) / (ROUNDINGS * epsilon(F))
        spread = (lax.stop_gradient(geometry(at.model).x_norm) * at.per_x[0])[:, None]

        def forward(both: Array) -> Array:
            # G⁺ magnifies the rounding of the terms of the right side, even if they cancel.
            result, terms = _largest(both)
            return jnp.any(kappa_squared * terms > tolerance * jnp.maximum(result, terms))

        def reverse(both: Array) -> Array:
            # Of G⁺c for a cotangent c, the rows cancel the largest part, but not its rounding.
            u = matmul(F.T, matmul(F, both[0]))
            return jnp.any(_largest(spread * u) > tolerance * _largest(spread * both[0]))

        terms = at.x.T @ weigh(d.weights, at.y) - at.scaled_ridge(d.ridge) * at.coef
        return _refused(jnp.stack([dw, terms]), weak, forward, reverse)[0]


def _refused(tangent: Array, doubtful: Array, forward: _Test, reverse: _Test) -> Array:
    """`tangent`. If `doubtful`, it is NaN if `forward` holds of it, and so for its cotangent.

    Neither test holds of zero, so a fit that a result does not read spoils no gradient.
    """

    def guard(is_lost: _Test) -> Callable[[object, Array], Array]:
        return lambda _, a: invalidate(a, doubtful & is_lost(a))

    kept: Array = lax.custom_linear_solve(lambda a: a, tangent, guard(forward), guard(reverse))
    return kept


def _largest(a: Array) -> Array:
    """The size of each column."""
    return jnp.max(jnp.abs(lax.stop_gradient(a)), axis=-2, initial=0)


def _is_moving(tangent: Array) -> Array:
    return jnp.any(tangent != 0)


class _System(NamedTuple):
    """A = [1, x·scale] on some `rows`, with its W, Λ and whitener.

    The intercept is a term and the scales are powers of two, so no rounding breaks a dependence.
    """

    x: Float[Array, "n p"]
    rows: Bool[Array, " n"]
    scale: Float[Array, " p"]
    weights: Float[Array, " n"]
    ridge: Float[Array, " q"]
    whitener: Float[Array, "q q"]
    needed: Bool[Array, ""]

    @staticmethod
    def of(at: ScaledProblem, needed: Array) -> "_System":
        F = jnp.pad(jnp.hstack([-at.whitener @ at.origin.T, at.whitener]), ((1, 0), (0, 0)))
        if at.per_weight is not ZERO:
            F = F.at[0, 0].set(root(at.per_weight))
        rows = jnp.ones(len(at.x), bool) if at.rows is None else at.rows
        scale, ridge = masked(at.columns, at.per_x[0]), jnp.pad(at.ridge[:, 0], (1, 0))
        return lax.stop_gradient(_System(at.design.x, rows, scale, at.weights, ridge, F, needed))

    def take_off(self, u: Float[Array, "q k"], e: Twice) -> Twice:
        """e − Au. Double words go column by column, so that no array is larger than the data."""
        if is_promoted(u):
            return e - self._whole() @ twice(u)
        return repeat(
            len(u), lambda j, e: e - twice(self._column(j)) * u[j][None], e, reads=(self, u)
        )

    def transposed_times(self, s: Twice) -> Twice:
        """Aᵀs, in the same way."""
        if is_promoted(self.x):
            return self._whole().inner(s)
        sums: Twice = lax.map(lambda j: (s * self._column(j)).sum(), jnp.arange(len(self.ridge)))
        return sums

    def _whole(self) -> Twice:
        return twice(jnp.pad(self._scaled(self.x, self.scale), ((0, 0), (1, 0)), constant_values=1))

    def _column(self, j: Array) -> Float[Array, "n 1"]:
        return jnp.where(j == 0, 1, self._scaled(self.x[:, j - 1, None], self.scale[j - 1, None]))

    def _scaled(self, x: Array, scale: Array) -> Array:
        return masked(self.rows[:, None] & (scale != 0)[None], x) * scale[None]


class _Refinement(NamedTuple):
    """The unknowns, the `step` that they take next, and the sizes of their misfit."""

    u: Twice
    s: Array
    e: Twice
    step: Array
    first_sizes: Array
    size: Array
    going: Array
    taken: Array


def _refine(system: _System, g: Array, a: Array, b: Array) -> tuple[Array, Array, Array]:
    """u, s and e, by u += G⁺(g + Aᵀs − Λu) with the misfit in twice the precision.

    The residual e follows each step. As a − Au afresh, it would keep the rounding of a large u. It
    may be as small as eps²·a, so the misfit has to fall by eps³, or until it falls no further.
    """
    system, g, a, b = opaque((system, g, a, b))
    F, weights, ridge = system.whitener, system.weights[:, None], system.ridge[:, None]

    def advance(old: _Refinement) -> _Refinement:
        u, e = old.u + old.step, system.take_off(old.step, old.e)
        s = e * weights + b
        pull = system.transposed_times(s)
        whitened = matmul(F, (pull + g - u * ridge).hi)
        sizes = _largest(whitened)
        first = jnp.where(old.taken == 0, sizes, old.first_sizes)
        # A column that is not finite must take a step, to show that, and must not stop the others.
        size = jnp.max(jnp.nan_to_num(sizes * reciprocal(first)), initial=0)
        going = (epsilon(F) ** 3 < size) & (size < old.size) & (old.taken < MOST_STEPS)
        going |= old.taken == 0
        return _Refinement(u, s.hi, e, matmul(F.T, whitened), first, size, going, old.taken + 1)

    zero = jnp.zeros_like(g)
    state = twice(zero), b, twice(a), zero, zero[0], jnp.array(jnp.inf, g.dtype)
    start = _Refinement(*state, going=system.needed, taken=jnp.zeros((), jnp.int32))
    end = iterate(lambda state: state.going, advance, start, reads=(system, g, a, b))
    return end.u.hi, masked(system.needed, end.s), masked(system.needed, end.e.hi)


_REFINE = Kernel(
    symbol="refine_tangent",
    portable=_refine,
    result=lambda arrays, *_: (arrays["u"], arrays["s"], arrays["e"]),
)
