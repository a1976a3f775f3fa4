"""The solver cut in two at the factor: rows to `Moments`, and `Moments` to a solution."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from linreg_fn._inputs.reading import unsplit
from linreg_fn._numerics.autodiff import with_derivatives_of
from linreg_fn._numerics.control import when
from linreg_fn._numerics.linalg import (
    back_substitute,
    largest_of,
    matmul,
    power_of_two,
    short_matmul,
    total_of,
)
from linreg_fn._solver.old.derivative import Problem, differentiable, scaled_ridge
from linreg_fn._solver.old.factor import stable_factor
from linreg_fn._solver.old.frame import Frame, Weighing, log_weight_sum, rescale, survey, weigh
from linreg_fn._solver.old.gram import gram
from linreg_fn._solver.old.inverse import Columns, Inverse, conditioning, describe, full_rank
from linreg_fn._solver.old.rank import reveal
from linreg_fn._solver.old.report import Solved, report, stable_error
from linreg_fn._solver.old.rows import HostOrDevice, Rows
from linreg_fn._solver.results import Moments, Solution

# With QᵀQ this well conditioned, the factor's backward error is at most twice that of one sum.
ORTHONORMAL_ENOUGH = 0.25


def moments(x: HostOrDevice, y: HostOrDevice, weights: HostOrDevice | None) -> Moments:
    """Reduce the rows of x (n, p) and y (n, k) to their means and a centred triangular factor."""
    x, y, weights = unsplit(x), unsplit(y), None if weights is None else unsplit(weights)
    if len(x) == 0:
        x, y, weights = (np.zeros((1, *s), x.dtype) for s in (x.shape[1:], y.shape[1:], ()))
    reduced: Moments = _moments(x, y, weights)
    return reduced


def solve_moments(
    reduced: Moments, ridge: HostOrDevice | None, *, intercept: bool, outputs: tuple[int, ...]
) -> Solution:
    """Solve the problem that `reduced` stands for; `outputs` is the trailing shape of its y."""
    solution: Solution = _solve_moments(reduced, ridge, intercept=intercept, outputs=outputs)
    return solution


@jax.jit
def _moments(x: Array, y: Array, weights: Array | None) -> Moments:
    z = jnp.concatenate([x, y], axis=1)
    rows = Rows(*lax.stop_gradient((z, z[:, :0], weights)))
    weighing = weigh(rows)
    frame = survey(rows, jnp.zeros(z.shape[1], z.dtype), weighing, centre=True, sample=False)
    sums = gram(rows, frame)
    valid = weighing.valid & jnp.all(jnp.isfinite(sums.squares))
    factor = stable_factor(rows, frame, sums, ORTHONORMAL_ENOUGH, centre=True)

    def kept(a: Array) -> Array:
        return jnp.where(valid & (weighing.n_obs > 0), a, 0)

    origin, scale = kept(frame.shift * frame.scale), kept(frame.scale)
    if weights is not None:
        # Rows that are all dead still have derivatives in their weights, about a point among them.
        dead = lax.stop_gradient(z)[jnp.argmax(jnp.all(jnp.isfinite(z), axis=1))]
        dead = jnp.where(jnp.isfinite(dead) & valid & (weighing.n_obs == 0), dead, 0)
        origin, scale = origin + dead, scale + jnp.abs(dead)
    scale, zeros = power_of_two(scale), jnp.zeros_like(factor)
    return Moments(
        n_obs=weighing.n_obs,
        weight_sum=kept(weighing.total * weighing.unit**2),
        log_weight_sum=kept(weighing.log_sum if weights is None else log_weight_sum(weights)),
        origin=origin,
        offset=kept(factor[0, 1:] / factor[0, 0] * frame.scale),
        factor=kept(factor[1:, 1:] * weighing.unit * frame.scale[None]),
        scale=scale,
        perturbation=with_derivatives_of(_products, zeros, z, weights, origin, scale),
        invalid=~valid,
    )


def _products(z: Array, weights: Array | None, origin: Array, scale: Array) -> Array:
    origin, scale = lax.stop_gradient((origin[None], scale[None]))
    if weights is None:
        weights = jnp.ones(len(z), z.dtype)
    usable = (weights != 0) | jnp.isfinite(jnp.sum(jnp.square((z - origin) / scale), axis=1))
    a = (jnp.where(usable[:, None], z, origin) - origin) * (1 / scale)
    a = jnp.pad(a, ((0, 0), (1, 0)), constant_values=1)
    return matmul(a.T, jnp.where(usable, weights, 0)[:, None] * a)


@partial(jax.jit, static_argnames=("intercept", "outputs"))
def _solve_moments(
    reduced: Moments, ridge: Array | None, *, intercept: bool, outputs: tuple[int, ...]
) -> Solution:
    fixed, fixed_ridge = lax.stop_gradient((reduced, ridge))
    p = len(fixed.origin) - (outputs[0] if outputs else 1)
    solved = _solve(fixed, fixed_ridge, p, intercept)
    constants = fixed.factor, fixed.origin, fixed.offset, fixed.scale
    inputs = *constants, reduced.perturbation, reduced.log_weight_sum, ridge
    estimates = differentiable(partial(_pose, centre=intercept), solved, *inputs)
    return report(solved, estimates, intercept=intercept, single=not outputs)


def _solve(reduced: Moments, ridge: Array | None, p: int, centre: bool) -> Solved:
    dtype, c = reduced.factor.dtype, len(reduced.origin)
    penalty = jnp.broadcast_to(jnp.zeros((), dtype) if ridge is None else ridge, p)
    valid = ~reduced.invalid & jnp.all((penalty >= 0) & jnp.isfinite(penalty))
    penalty = jnp.where(valid, penalty, 0)

    unit = power_of_two(jnp.sqrt(reduced.weight_sum))
    total = rescale(reduced.weight_sum, unit)
    weighing = Weighing(unit, total, reduced.n_obs, reduced.log_weight_sum, valid)
    mean = reduced.origin + reduced.offset
    size = jnp.maximum(largest_of(jnp.abs(reduced.factor)) / unit, jnp.abs(mean))
    scale = power_of_two(jnp.maximum(size, jnp.pad(jnp.sqrt(penalty) / unit, (0, c - p))))
    shift, offset = (a / scale * float(centre) for a in (reduced.origin, reduced.offset))
    frame = Frame(scale, shift, rescale(penalty, scale[:p] * unit), weighing)

    data = factor = reduced.factor * (1 / (unit * scale))[None]
    if not centre:
        data = factor = jnp.concatenate([jnp.sqrt(total) * (mean / scale)[None], data])
    if ridge is not None:
        factor = jnp.concatenate(
            [data, jnp.sqrt(frame.ridge)[:, None] * jnp.eye(p, c, dtype=dtype)]
        )
    if len(factor) > c:
        factor = jnp.linalg.qr(factor, mode="r")
    ones = jnp.sqrt(total) * float(centre)
    columns = describe(shift, offset, total_of(data * data), frame.ridge, ones)

    upper, right = factor[:p, :p], factor[:p, p:]
    inverse, independent = full_rank(upper, columns)
    coef = back_substitute(upper, right)
    # Without a live row there is nothing to reveal, but the derivatives must still be finite.
    inverse = inverse._replace(whitener=jnp.where(independent, inverse.whitener, 0))
    state = inverse, jnp.where(independent, coef, 0)
    if p:
        deficient = valid & (reduced.n_obs > 0) & ~independent
        state = when(deficient, _least_norm, state, upper, right, columns, scale[:p])
    inverse, coef = state
    fitted = short_matmul(data[:, :p], coef)
    rss, explained = total_of((data[:, p:] - fitted) ** 2), total_of(fitted**2)
    w = jnp.concatenate([(columns.mean[p:] - short_matmul(columns.mean[:p], coef))[None], coef])
    estimate = conditioning(short_matmul(upper.T, upper), inverse, columns)
    misfit = rss + total_of(frame.ridge[:, None] * coef * coef)
    error = stable_error(misfit, columns, estimate)
    fit = w, jnp.zeros_like(w), rss, explained
    return Solved(*fit, error, frame, columns, inverse, estimate, valid)


def _least_norm(
    _: object, upper: Array, right: Array, columns: Columns, scale: Array
) -> tuple[Inverse, Array]:
    inverse, basis = reveal(upper, columns, scale)
    coef = matmul(inverse.whitener.T, matmul(basis.T, right))
    # Multiplying by F is not backward stable, as substitution is; one correction makes it so.
    return inverse, coef + matmul(inverse.whitener.T, matmul(basis.T, right - matmul(upper, coef)))


def _pose(solved: Solved, *inputs: Any, centre: bool) -> Problem:
    """The factor as rows of weight 1, then one row for each coordinate of the perturbation."""
    factor, origin, offset, units, perturbation, logs, ridge = inputs
    frame, (p, c) = solved.frame, (len(solved.frame.ridge), len(origin))
    unit, ones = frame.weighing.unit, jnp.sqrt(frame.weighing.total)
    mean = jnp.zeros_like(origin) if centre else (origin + offset) / frame.scale
    corner = (-offset if centre else origin) / frame.scale
    data = [ones * mean[None], factor / (unit * frame.scale)[None]]
    z = jnp.concatenate([*data, corner[None], jnp.diag(units / frame.scale)])
    one = jnp.zeros(len(z), z.dtype).at[0].set(ones).at[1 + c].set(1)
    weights = (jnp.arange(len(z)) <= c).astype(z.dtype)
    x, y, perturbation = z[:, :p], z[:, p:], rescale(perturbation, unit)
    r = y - matmul(x, solved.w[1:])
    return Problem(one, x, y, weights, perturbation, scaled_ridge(solved, ridge), r, logs)
