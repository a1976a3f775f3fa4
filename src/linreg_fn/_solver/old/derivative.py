"""Derivatives of a solution, from the equations that define it.

With A = [1, x − mean], Λ the ridge and M the squared units of the caller, the solution satisfies

    s = W(y − Aw)       the weighted residual,
    Aᵀs = Λw            the normal equation, and
    Mw = (AᵀWA + Λ)u    for some u: w is in the row space, so its norm is least.

By the implicit function theorem, a derivative of (s, w, u) solves these same linear equations with
another right-hand side, and so does a derivative of that. The factor in hand solves them all, and
is never itself differentiated. No square root of a weight appears, so zero weights are harmless.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from linreg_fn._numerics.autodiff import change, with_derivatives_of
from linreg_fn._numerics.linalg import cholesky, epsilon, matmul, reciprocal, solve_transposed
from linreg_fn._solver.old.frame import log_weight_sum, rescale
from linreg_fn._solver.old.rank import relative_units
from linreg_fn._solver.old.refine import residual
from linreg_fn._solver.old.report import Estimates, Solved
from linreg_fn._solver.old.rows import Block

Unknowns = tuple[Array, Array, Array]
Map = Callable[[Unknowns], Unknowns]


class Problem(NamedTuple):
    """A solved problem in the solver's frame, centred, as a function of the caller's inputs.

    The last rows may be weighted by a matrix, `perturbation`, in place of their entries in
    `weights`; `moments.py` uses that. `residual` is a constant, known to more digits than
    y − Aw would give. `relief` is 1 in value, and multiplies the weights in the equations alone.
    """

    one: Float[Array, " n"]
    x: Float[Array, "n p"]
    y: Float[Array, "n k"]
    weights: Float[Array, " n"]
    perturbation: Float[Array, "d d"] | None
    ridge: Float[Array, " p"]
    residual: Float[Array, "n k"]
    log_weight_sum: Float[Array, ""]
    relief: Float[Array, ""] | None = None


Pose = Callable[..., Problem]


def pose_rows(solved: Solved, x: Array, y: Array, weights: Any, ridge: Any) -> Problem:
    """The problem that rows of data pose."""
    frame, p = solved.frame, x.shape[1]
    if weights is None:
        weights = jnp.ones(len(x), x.dtype)
    else:
        fixed = lax.stop_gradient(frame.scaled(Block(x, y, None)))
        usable = (weights != 0) | jnp.isfinite(jnp.sum(fixed.x**2, 1) + jnp.sum(fixed.y**2, 1))
        x, y = jnp.where(usable[:, None], x, 0), jnp.where(usable[:, None], y, 0)
        weights = jnp.where(usable, weights, 0)
    logs = log_weight_sum(weights)
    x, y, _ = frame.scaled(Block(x, y, None))
    r = residual(*lax.stop_gradient((x, y)), (solved.w, solved.w_low))[0]
    weights = rescale(weights, frame.weighing.unit)
    if solved.inverse.penalised is not None and ridge.ndim == 0:
        # In a wide design, d(ridge)·w lies in the row space only to rounding, and G⁻¹ magnifies
        # the rest by 1/ridge. Dividing the weights by the ridge poses the same problem without it.
        positive = jnp.any(solved.inverse.penalised.damping > 0)
        growth = ridge / lax.stop_gradient(jnp.where(positive, ridge, 1))
        relief = 1 / jnp.where(positive, growth, 1)
        ridge = jnp.where(positive, lax.stop_gradient(ridge), ridge)
    else:
        relief = None
    shift, offset = frame.shift[None], solved.columns.offset[None]
    x, y = x - shift[:, :p] - offset[:, :p], y - shift[:, p:] - offset[:, p:]
    one = jnp.ones(len(x), x.dtype)
    return Problem(one, x, y, weights, None, scaled_ridge(solved, ridge), r, logs, relief)


def scaled_ridge(solved: Solved, ridge: Array | None) -> Array:
    """The caller's ridge in the solver's frame."""
    frame = solved.frame
    if ridge is None:
        return frame.ridge
    return rescale(ridge, frame.scale[: len(frame.ridge)] * frame.weighing.unit)


def differentiable(pose: Pose, solved: Solved, *inputs: Any) -> Estimates:
    """`solved.estimates`, with their derivatives in the `inputs` of `pose(solved, *inputs)`."""

    def implicit(solved: Solved, *inputs: Any) -> Estimates:
        solved = lax.stop_gradient(solved)
        return _implicit(solved, pose(solved, *inputs))

    return with_derivatives_of(implicit, solved.estimates, solved, *inputs)


def _implicit(solved: Solved, problem: Problem) -> Estimates:
    """The estimates as functions of the problem, right in their derivatives of every order."""
    p, centred = problem.x.shape[1], solved.columns.ones > 0
    w, r = _root(solved, problem._replace(one=jnp.where(centred, problem.one, 0)))
    mean = solved.columns.mean
    w = w.at[0].add(-matmul(mean[:p], w[1:]))

    weighted_ones = _weigh(problem, problem.one[:, None])[:, 0]
    total = jnp.sum(problem.one * weighted_ones)
    drift = jnp.concatenate([matmul(weighted_ones, a) for a in (problem.x, problem.y)])
    drift *= jnp.where(centred, reciprocal(total), 0)
    squares = jnp.concatenate([jnp.sum(a * _weigh(problem, a), 0) for a in (problem.x, problem.y)])

    fitted = matmul(problem.x, w[1:]) - problem.one[:, None] * matmul(drift[None, :p], w[1:])

    # F·G·Fᵀ = CᵀC is the identity here, and C⁻ᵀF whitens G nearby.
    whitener = solved.inverse.whitener
    q, q_drift = matmul(problem.x, whitener.T), matmul(whitener, drift[:p])
    near = matmul(q.T, _weigh(problem, q)) - total * jnp.outer(q_drift, q_drift)
    near = jnp.eye(len(near), dtype=near.dtype) + change(near)
    return Estimates(
        w=w,
        rss=jnp.sum(r * _weigh(problem, r), 0),
        explained=jnp.sum(fitted * _weigh(problem, fitted), 0),
        mean=drift,
        squares=squares - total * drift**2,
        whitener=solve_transposed(cholesky(near), whitener),
        weight_sum=total,
        log_weight_sum=problem.log_weight_sum,
    )


def _root(solved: Solved, problem: Problem) -> tuple[Array, Array]:
    """The centred terms and the residual, as the root of the three equations."""
    fixed, inverse = lax.stop_gradient(problem), solved.inverse
    involved = ~inverse.estimable[:, None]
    units = _metric_units(solved)[:, None]
    metric = jnp.pad(jnp.where(jnp.any(involved), units**-2, 0), ((1, 0), (0, 0)))

    def equations(unknowns: Unknowns, r: Array) -> Unknowns:
        s, w, u = unknowns
        weighted = _weigh(problem, r)
        if problem.relief is not None:
            weighted *= problem.relief
        # The row space does not move with the weights; saying so keeps their noise out of it.
        spanning = _weigh(problem._replace(weights=fixed.weights), _times(fixed, u))
        return (
            s - weighted,
            _penalty(problem, w) - _transposed(problem, s),
            metric * w - _transposed(problem, spanning) - _penalty(fixed, u),
        )

    def invert(g: Array) -> Array:
        return jnp.concatenate([g[:1] * reciprocal(solved.columns.ones**2), inverse(g[1:])])

    def solve(right: Unknowns) -> Unknowns:
        s, g, f = right
        w = jnp.zeros_like(g)
        for _ in range(2):  # The second round wins back what the first loses to κ².
            step = invert(_transposed(fixed, s) + g - _penalty(fixed, w))
            s, w = s - fixed.weights[:, None] * _times(fixed, step), w + step
        null = jnp.where(involved, units * f[1:], 0)
        null -= matmul(inverse.row_space.T, matmul(inverse.row_space, null))
        w += jnp.pad(jnp.where(involved, units * null, 0), ((1, 0), (0, 0)))
        return s, w, invert(metric * w - f)

    w = solved.w.at[0].set(0)  # At the mean of x, the fit passes through the mean of y.
    known = fixed.weights[:, None] * fixed.residual, w, invert(metric * w)
    r = fixed.residual + change(problem.y - _times(problem, w))
    # The equations are linear, so one Newton step, of value zero, has all the root's derivatives.
    misfit = jax.tree.map(change, equations(known, r))
    _, step, _ = _linear(solve, lambda d: equations(d, -_times(problem, d[1])), misfit)
    return w - step, r + _times(problem, step)


def _linear(solve: Map, linear: Map, right: Unknowns) -> Unknowns:
    """linear⁻¹(right), whose derivatives are further calls of `solve`."""
    ends = len(right[0]), len(right[0]) + len(right[1])

    def split(stacked: Array) -> Unknowns:
        s, w, u = jnp.split(stacked, ends)
        return s, w, u

    # JAX cannot transpose a solve if only some of its right-hand sides vary, so they make one.
    def stacked(function: Map) -> Callable[[Array], Array]:
        return lambda b: jnp.concatenate(function(split(b)))

    def forward(_: object, b: Array) -> Array:
        return stacked(solve)(b)

    def backward(_: object, b: Array) -> Any:
        return jax.vjp(stacked(solve), b)[1](b)[0]

    return split(
        lax.custom_linear_solve(stacked(linear), jnp.concatenate(right), forward, backward)
    )


def _metric_units(solved: Solved) -> Array:
    """The caller's units, in which the norm is least, relative to those of dependent columns.

    An estimable column enters the derivative only if a change mixes it into a dependence, and
    then as one over its unit squared. That is capped at 1/√eps, or its rounding would swamp the
    derivative in every other direction.
    """
    scale, involved = solved.frame.scale[: len(solved.frame.ridge)], ~solved.inverse.estimable
    smallest = jnp.min(jnp.where(involved, scale, jnp.inf), initial=jnp.inf)
    units = relative_units(scale, involved)
    lowest = jnp.min(jnp.where(involved, units, 1), initial=1)
    others = jnp.clip(scale / smallest, epsilon(scale) ** 0.25, 1 / epsilon(scale)) * lowest
    return jnp.where(involved, units, others)


def _times(problem: Problem, w: Array) -> Array:
    return problem.one[:, None] * w[:1] + matmul(problem.x, w[1:])


def _transposed(problem: Problem, s: Array) -> Array:
    return jnp.concatenate([matmul(problem.one[None], s), matmul(s.T, problem.x).T])


def _penalty(problem: Problem, w: Array) -> Array:
    return jnp.pad(problem.ridge, (1, 0))[:, None] * w


def _weigh(problem: Problem, a: Array) -> Array:
    weighted = problem.weights[:, None] * a
    if problem.perturbation is None:
        return weighted
    d = len(problem.perturbation)
    return jnp.concatenate([weighted[:-d], matmul(problem.perturbation, a[-d:])])
