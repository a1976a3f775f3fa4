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
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import Array

from linreg_fn._inputs import Status
from linreg_fn._numerics.linalg import reciprocal
from linreg_fn._numerics.tangents import ZERO, with_tangents
from linreg_fn._solver.results import Solution, Solved
from linreg_fn._solver.scaled_problem import Change, Design, ScaledProblem, weigh


def with_solution_derivatives(solved: Solved, design: Design) -> Solution:
    """The solution of `design` that an engine found, with its derivatives in `design`."""
    return with_tangents(_tangents, solved, design).solution


def _tangents(solved: Solved, design: Design, tangent: Design) -> Solved:
    """The rule. It is linear in `tangent`, and JAX transposes it for a gradient."""
    with jax.default_matmul_precision("highest"):
        at = ScaledProblem(solved, design)
        d = at.change(tangent)
        moved = _solution_tangent(solved.solution, at, d)
        if at.gain is None:
            return Solved(moved)
        # The residual is exact in value only. `ScaledProblem` gives it its derivatives.
        return Solved(moved, _gain_tangent(at, d, at.gain) * at.per_x * at.root_weights, ZERO)


def _coef_tangent(at: ScaledProblem, d: Change, w: Array, s: Array, ds: Array) -> Array:
    """dw, given the weighted residual s = Wr, and its tangent at fixed w."""
    g = d.x.T @ s - d.ridge * w
    if at.gain is None:
        return at.solve(g + at.x.T @ ds) + _null_part(at, d, w)
    # G⁺ magnifies by 1/ridge whatever rounding leaves outside the range of Xᵀ. So K takes the terms
    # that lie inside, and with them a ridge that grows as a whole, since Λw = Xᵀs.
    t = s * d.growth
    # The derivative of s/λ cancels at a small λ. Refining on Xᵀt = dΛ·w restores its digits.
    t -= weigh(at.weights, at.gain @ (at.x.T @ t - d.grown * w))
    return at.solve(g) + at.gain.T @ (ds - t) + _null_part(at, d, w, at.gain)


def _null_part(at: ScaledProblem, d: Change, v: Array, gain: Array | None = None) -> Array:
    """N·dG·G⁺v: how v must leave the range of G now, to stay in it as G moves."""
    # Weights on the diagonal cannot turn the range, and saying so keeps their rounding out of it.
    dW = d.weights if at.weights.ndim == 2 else ZERO
    if d.x is ZERO and dW is ZERO:
        return ZERO
    F, v = at.whitener, v / at.metric
    Xu = at.x @ (F.T @ (F @ v)) if gain is None else gain @ v
    return at.to_null_space(d.x.T @ weigh(at.weights, Xu) + at.x.T @ weigh(dW, Xu))


def _whitener_tangent(at: ScaledProblem, d: Change) -> Array:
    F = at.whitener
    half = F @ (at.x.T @ (_half(at, d, at.x, d.x) @ F.T) + d.ridge * F.T * 0.5)
    return (half + half.T) @ F * -0.5 + _null_part(at, d, F.T).T


def _gain_tangent(at: ScaledProblem, d: Change, gain: Array) -> Array:
    """dKᵀ. K = G⁺Xᵀ holds the coefficients of n more outputs, those with Wy = I."""
    K, W, identity = gain.T, at.weights, jnp.eye(len(gain), dtype=gain.dtype)
    fitted = at.x @ K + at.per_weight
    s = at.refined(identity - weigh(W, fitted).T, weigh(W, gain).T).T
    return _coef_tangent(at, d, K, s, -weigh(d.weights, fitted) - weigh(W, d.x @ K)).T


def _solution_tangent(solution: Solution, at: ScaledProblem, d: Change) -> Solution:
    """dw, and by the chain rule the tangents of the other fields, in the caller's units."""
    X, W, w, r, geometry = at.x, at.weights, at.coef, at.residual, solution.geometry
    dr = d.y - d.x @ w
    ds = weigh(d.weights, r) + weigh(W, dr)
    dw = _coef_tangent(at, d, w, weigh(W, r), ds)
    # The coefficients' share in ½·d(rss) is −rᵀWX·dw, and XᵀWr = Λw.
    half_rss = (r * _half(at, d, r, dr)).sum(0) - (at.ridge * w * dw).sum(0)

    def mean(a: Array, da: Array) -> Array:
        return at.one @ (weigh(W, da) + weigh(d.weights, a)) * at.per_weight

    def norm(a: Array, da: Array, value: Array, unit: Array) -> Array:
        return (a * _half(at, d, a, da)).sum(0) * reciprocal(value / unit) * unit

    # The sums of weights have no unit through which an invalid fit would make them NaN. They take
    # that of its error bound, since `debug_nans` objects to a literal one.
    valid = jnp.where(solution.status < Status.INVALID_INPUT.value, 1, solution.error_bound)
    logs = (d.weights * reciprocal(W)).sum() if W.ndim == 1 else ZERO
    fixed: Solution = jax.tree.map(lambda _: ZERO, solution)
    return replace(
        fixed,
        coef=dw * at.per_x.T * at.y_unit[None],
        intercept=(mean(r, dr) - geometry.x_mean * at.per_x[0] @ dw) * at.y_unit,
        rss=half_rss * 2 * at.y_unit * at.y_unit,
        geometry=replace(
            fixed.geometry,
            x_mean=mean(X, d.x) * at.x_unit,
            y_mean=mean(at.y, d.y) * at.y_unit,
            x_norm=norm(X, d.x, geometry.x_norm, at.x_unit),
            y_norm=norm(at.y, d.y, geometry.y_norm, at.y_unit),
            explained_norm=norm(X @ w, d.x @ w + X @ dw, geometry.explained_norm, at.y_unit),
            residual_norm=half_rss * reciprocal(geometry.residual_norm / at.y_unit) * at.y_unit,
            weight_sum=(at.one @ weigh(d.weights, at.one[:, None]))[0] * valid,
            log_weight_sum=logs * valid,
            whitener=_whitener_tangent(at, d) * at.per_x,
        ),
    )


def _half(at: ScaledProblem, d: Change, a: Array, da: Array) -> Array:
    """W·da + ½·dW·a. With this as h, the tangent of aᵀWa is aᵀh + hᵀa."""
    return weigh(at.weights, da) + weigh(d.weights, a) * 0.5
