"""The derivative of a solution, from the equations that define it. It serves both engines.

Write X for the features less their weighted means, W for the weights, Λ for the ridge, r for the
residual, and G = XᵀWX + Λ. The coefficients w are the root of

    XᵀWr = Λw                   the normal equation, and
    w = Gu, for some u          of all its roots, the one in the range of G has the least norm.

Differentiate the first, with dr = dy − dX·w − X·dw:

    G·dw = dXᵀWr + Xᵀ(dW·r + W(dy − dX·w)) − dΛ·w.

The means move too, but those terms vanish, since Wr and the columns of WX sum to zero. This gives
the part of dw in the range of G. With N = I − G⁺G, the second equation gives the rest:

    N·dw = N·dG·u = N·dXᵀWX·G⁺w,

since NXᵀ = 0, and NΛ stays 0 while the rank is constant. The engine's whitener F applies G⁺ = FᵀF.
So nothing is factored again, no singular value is divided by its distance from another, and no
weight is under a square root. F is defined by FGFᵀ = I and by its rows lying in the range of G, so

    dFᵀ = −½·Fᵀ(F·dG·Fᵀ) + N·dXᵀWX·G⁺Fᵀ,

up to a rotation, which no statistic sees. The right-hand sides hold only the data, w and F, all of
which now have derivatives. So the same rule gives every higher order.

`normal_equation.py` solves for the part in the range, and `null_space.py` for the rest. A small
ridge makes G far worse conditioned than dw is, which `tall_ridge.py` and `wide_ridge.py` allow for.
"""

import jax
import jax.numpy as jnp
from jax import Array

from linreg_fn._data.status import is_fault
from linreg_fn._runtime.autodiff import ZERO, with_tangents
from linreg_fn._runtime.linalg import reciprocal
from linreg_fn._solver.fit import Fit, Solved, geometry, updated
from linreg_fn._solver.normal_equation import NormalEquation
from linreg_fn._solver.null_space import NullSpace
from linreg_fn._solver.scaled_problem import Change, Design, ScaledProblem, weigh
from linreg_fn._solver.tall_ridge import GuardedEquation, RefinedEquation
from linreg_fn._solver.wide_ridge import WideEquation


def with_fit_derivatives(solved: Solved, design: Design) -> Fit:
    """The fit of `design` that an engine found, with its derivatives in `design`."""
    return with_tangents(_tangents, solved, design).fit


def _tangents(solved: Solved, design: Design, tangent: Design) -> Solved:
    """The rule. It is linear in `tangent`, and JAX transposes it for a gradient."""
    with jax.default_matmul_precision("highest"):
        at = ScaledProblem(solved.fit, design)
        d, null = at.change(tangent), NullSpace(at)
        if solved.pseudoinverse is not None and solved.residual is not None:
            wide = WideEquation(at, solved.pseudoinverse, solved.residual)
            # The residual is exact in value only. `WideEquation` gives it its derivatives.
            return Solved(_fit_tangent(wide, null, d), wide.pseudoinverse_tangent(d, null), ZERO)
        equation = NormalEquation(at)
        if design.ridge is not None:
            equation = RefinedEquation(at, null) if at.weights.ndim == 1 else GuardedEquation(at)
        return Solved(_fit_tangent(equation, null, d))


def _whitener_tangent(at: ScaledProblem, null: NullSpace, d: Change) -> Array:
    F = at.whitener
    half = F @ (at.x.T @ (_half(at, d, at.x, d.x) @ F.T) + at.scaled_ridge(d.ridge) * F.T * 0.5)
    return (half + half.T) @ F * -0.5 + null.part_if_any(d, F.T, NormalEquation(at).fitted).T


def _fit_tangent(equation: NormalEquation, null: NullSpace, d: Change) -> Fit:
    """dw, and by the chain rule the tangents of the other fields, in the caller's units."""
    at, r = equation.at, equation.residual
    model, X, W, w, kept = at.model, at.x, at.weights, at.coef, geometry(at.model)
    if d.weights is not ZERO:
        r = at.unexplained(r)
    dr = d.y - d.x @ w
    dw = equation.tangent(d, weigh(d.weights, r) + weigh(W, dr)) + null.part(d, w, equation.fitted)
    # The coefficients' share in ½·d(rss) is −rᵀWX·dw, and XᵀWr = Λw.
    half_rss = (r * _half(at, d, r, dr)).sum(0) - (at.ridge * w * dw).sum(0)

    def mean(a: Array, da: Array) -> Array:
        return at.one @ (weigh(W, da) + weigh(d.weights, a)) * at.per_weight

    def norm(a: Array, da: Array, value: Array, unit: Array) -> Array:
        return (a * _half(at, d, a, da)).sum(0) * reciprocal(value / unit) * unit

    # The sums of weights have no unit through which an invalid fit would make them NaN. They take
    # that of its error bound, since `debug_nans` objects to a literal one.
    valid = jnp.where(is_fault(model.status), model.error_bound, 1)
    logs = (d.weights * at.counts * reciprocal(W)).sum() if W.ndim == 1 else ZERO
    return updated(
        jax.tree.map(lambda _: ZERO, model),
        coef=dw * at.per_x.T * at.y_unit[None],
        intercept=(mean(r, dr) - kept.x_mean * at.per_x[0] @ dw) * at.y_unit,
        rss=half_rss * 2 * at.y_unit * at.y_unit,
        x_mean=mean(X, d.x) * at.x_unit,
        y_mean=mean(at.y, d.y) * at.y_unit,
        x_norm=norm(X, d.x, kept.x_norm, at.x_unit),
        y_norm=norm(at.y, d.y, kept.y_norm, at.y_unit),
        explained_norm=norm(X @ w, d.x @ w + X @ dw, kept.explained_norm, at.y_unit),
        residual_norm=half_rss * reciprocal(kept.residual_norm / at.y_unit) * at.y_unit,
        weight_sum=(at.one @ weigh(d.weights, at.one[:, None]))[0] * valid,
        log_weight_sum=logs * valid,
        whitener=_whitener_tangent(at, null, d) * at.per_x,
    )


def _half(at: ScaledProblem, d: Change, a: Array, da: Array) -> Array:
    """W·da + ½·dW·a. With this as h, the tangent of aᵀWa is aᵀh + hᵀa."""
    return weigh(at.weights, da) + weigh(d.weights, a) * 0.5
