"""The solver, step by step. Well-conditioned data takes only the steps that it needs.

1. Choose units and an origin from a sample of the rows (`frame.py`).
2. Sum the products of the columns in one pass (`gram.py`), and take their Cholesky factor.
3. If the sample misled us, choose again from all rows, and repeat step 2.
4. If the factor is ill-conditioned, make a stable one (`factor.py`) and find its rank (`rank.py`).
5. If rounding may have cost digits, refine in double-word arithmetic (`refine.py`).
6. Attach derivatives (`derivative.py`), and return to the caller's units (`report.py`).

A wide design goes from step 1 straight to its rank (`wide.py`), and on to step 5.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from linreg_fn._solver.control import is_traced, opaque, when
from linreg_fn._solver.derivative import differentiable, pose_rows
from linreg_fn._solver.factor import stable_factor
from linreg_fn._solver.frame import SAMPLE_ROWS, Frame, survey, weigh
from linreg_fn._solver.gram import Gram, gram
from linreg_fn._solver.inverse import (
    Columns,
    Conditioning,
    Inverse,
    conditioning,
    describe,
    full_rank,
)
from linreg_fn._solver.linalg import cholesky, epsilon, matmul, reciprocal
from linreg_fn._solver.rank import reveal
from linreg_fn._solver.refine import Iterate, refine, yardstick
from linreg_fn._solver.report import Solved, report, stable_error
from linreg_fn._solver.results import Solution
from linreg_fn._solver.rows import HostOrDevice, Rows, from_host, take
from linreg_fn._solver.wide import wide_ridge

# Up to this many entries, refinement takes about a millisecond, so it is always done.
SMALL = 2**17
# The contract's error, in eps.
PROMISED = 100.0
# A sample serves if every column's norm is within this factor of 1, so that eps² times its square
# is a normal float32, and if shifting leaves at most this multiple of its centred sum of squares.
USABLE_RANGE, USABLE_SHIFT = 2.0**24, 16.0


class _Factored(NamedTuple):
    """The problem after step 2 or 4. `contraction` is the relative error of G⁺ as an inverse."""

    frame: Frame
    sums: Gram | None
    columns: Columns
    cross: Float[Array, "p k"]
    inverse: Inverse
    conditioning: Conditioning
    contraction: Float[Array, ""]
    valid: Bool[Array, ""]
    misled: Bool[Array, ""]
    unstable: Bool[Array, ""]


def least_squares(
    x: HostOrDevice,
    y: HostOrDevice,
    weights: HostOrDevice | None,
    ridge: HostOrDevice | None,
    *,
    intercept: bool,
) -> Solution:
    """Minimise Σ weights·(y − intercept − x·coef)² + Σ ridge·coef², for arrays of one float dtype.

    `x` is (n, p), `y` is (n,) or (n, k), and `ridge` is () or (p,). Faults in the data are
    reported in the status, never raised.
    """
    single, (n, p) = y.ndim == 1, x.shape
    if n == 0:  # One dead row poses the same problem, and has a first row to read.
        x, y, weights = (np.zeros((1, *s), x.dtype) for s in ((p,), y.shape[1:], ()))
    if is_traced((x, y, weights, ridge)):
        return _traced(x, y, weights, ridge, intercept=intercept)
    rows = from_host(x, y[:, None] if single else y, weights)
    if ridge is None and n >= p:
        ridge = np.zeros((), x.dtype)
    state = _factor(rows, ridge, intercept)
    return _finish_and_report(rows, state, intercept=intercept, single=single)


@partial(jax.jit, static_argnames="intercept")
def _traced(x: Array, y: Array, weights: Any, ridge: Any, *, intercept: bool) -> Solution:
    inputs = x, y.reshape(len(y), -1), weights, ridge
    # The barrier hides constants, which the compiler would use to simplify double words away.
    *arrays, fixed_ridge = opaque(lax.stop_gradient(inputs))
    rows = Rows(*arrays)
    solved = _finish(rows, _factor(rows, fixed_ridge, intercept))
    estimates = differentiable(pose_rows, solved, *inputs)
    return report(solved, estimates, intercept=intercept, single=y.ndim == 1)


@partial(jax.jit, static_argnames=("intercept", "single"))
def _finish_and_report(rows: Rows, state: _Factored, *, intercept: bool, single: bool) -> Solution:
    solved = _finish(rows, state)
    return report(solved, solved.estimates, intercept=intercept, single=single)


def _factor(rows: Rows, ridge: Any, centre: bool) -> _Factored:
    """Steps 1 to 4."""
    n, p = rows.x.shape
    state: _Factored
    if n < p:
        state = _wide(rows, ridge, centre=centre)
        return state
    sample = n > 16 * SAMPLE_ROWS
    state = _cholesky(rows, ridge, centre=centre, sample=sample)
    if sample:
        again = partial(_cholesky, centre=centre, sample=False)
        state = when(state.misled, lambda _, *operands: again(*operands), state, rows, ridge)
    return when(state.unstable, partial(_stabilise, centre=centre), state, rows)


def _choose_frame(rows: Rows, ridge: Array | None, centre: bool, sample: bool) -> Frame:
    """Step 1."""
    p, dtype = rows.x.shape[1], rows.y.dtype
    ridge = jnp.zeros((), dtype) if ridge is None else ridge
    weighing = weigh(rows)
    weighing = weighing._replace(valid=weighing.valid & jnp.all((ridge >= 0) & jnp.isfinite(ridge)))
    return survey(rows, jnp.broadcast_to(ridge, p), weighing, centre=centre, sample=sample)


@partial(jax.jit, static_argnames=("centre", "sample"))
def _cholesky(rows: Rows, ridge: Array | None, *, centre: bool, sample: bool) -> _Factored:
    """Steps 1 and 2."""
    frame = _choose_frame(rows, ridge, centre, sample)
    sums = gram(rows, frame)
    p, eps, total = len(frame.ridge), epsilon(frame.ridge), frame.weighing.total * float(centre)
    ones_row, shifted = sums.products[0, 1:], sums.squares[1:]
    offset = ones_row * reciprocal(sums.squares[0]) * float(centre)
    columns = describe(
        frame.shift, offset, shifted - offset * ones_row, frame.ridge, jnp.sqrt(total)
    )
    centred = sums.products[1:, 1:] - jnp.outer(ones_row[:p], offset)
    normal = centred[:, :p] + jnp.diag(frame.ridge)
    inverse, independent = full_rank(cholesky(normal), columns)
    estimate = conditioning(partial(matmul, normal), inverse, columns)
    looseness = jnp.maximum(shifted * reciprocal(columns.squares), 1)
    magnification = estimate.centred**2 * jnp.max(looseness[:p], initial=1)

    valid = frame.weighing.valid & jnp.all(jnp.isfinite(sums.squares))
    norms = jnp.concatenate([columns.norms, columns.y_norm])
    in_range = jnp.all((norms > 1 / USABLE_RANGE) & (norms < USABLE_RANGE))
    usable = in_range & jnp.all(shifted <= USABLE_SHIFT * columns.squares)
    posed = frame.weighing.valid & (frame.weighing.n_obs > 0)
    state = _Factored(
        frame=frame,
        sums=sums,
        columns=columns,
        cross=centred[:, p:],
        inverse=inverse,
        conditioning=estimate,
        contraction=eps * sums.noise * magnification * (1 + p) ** 0.5,
        valid=valid,
        misled=posed & ~usable,
        unstable=posed & valid & ~(independent & (magnification < _cholesky_limit(rows))),
    )
    return _without_nan(state, posed & valid)


@partial(jax.jit, static_argnames="centre")
def _stabilise(state: _Factored, rows: Rows, *, centre: bool) -> _Factored:
    """Step 4."""
    frame, columns, sums, limit = state.frame, state.columns, state.sums, _cholesky_limit(rows)
    if sums is None or len(frame.ridge) == 0:
        return state
    factor = stable_factor(rows, frame, sums, centre=centre, least=1 / limit)[1:, 1:]
    inverse, _ = reveal(factor, columns, frame.scale[: len(factor)])
    estimate = conditioning(lambda v: matmul(factor.T, matmul(factor, v)), inverse, columns)
    contraction = epsilon(factor) * sums.noise * jnp.minimum(limit, estimate.centred**2)
    return state._replace(inverse=inverse, conditioning=estimate, contraction=contraction)


@partial(jax.jit, static_argnames="centre")
def _wide(rows: Rows, ridge: Array | None, *, centre: bool) -> _Factored:
    """Steps 1 and 4 for n < p, where the centred rows are their own factor."""
    (n, p), frame = rows.x.shape, _choose_frame(rows, ridge, centre, sample=False)
    x, y, weights = frame.scaled(take(rows, jnp.arange(n)))
    roots = (jnp.ones(n, x.dtype) if weights is None else jnp.sqrt(weights))[:, None]
    total = frame.weighing.total * float(centre)
    z = roots * (jnp.concatenate([x, y], axis=1) - frame.shift[None])
    offset = jnp.sum(roots * z, axis=0) * reciprocal(total)
    z -= roots * offset[None]
    columns = describe(frame.shift, offset, jnp.sum(z * z, axis=0), frame.ridge, jnp.sqrt(total))
    x, scale = z[:, :p], frame.scale[:p]
    if ridge is None:
        inverse, _ = reveal(x, columns, scale)
    else:
        inverse = wide_ridge(x, frame.ridge, columns, scale)

    def times(v: Array) -> Array:
        return matmul(x.T, matmul(x, v)) + frame.ridge[:, None] * v

    return _Factored(
        frame=frame,
        sums=None,
        columns=columns,
        cross=matmul(x.T, z[:, p:]),
        inverse=inverse,
        conditioning=conditioning(times, inverse, columns),
        contraction=jnp.zeros((), x.dtype),
        valid=frame.weighing.valid & jnp.all(jnp.isfinite(z)),
        misled=jnp.array(False),
        unstable=jnp.array(True),
    )


def _finish(rows: Rows, state: _Factored) -> Solved:
    """Step 5."""
    frame, columns, inverse, estimate = (
        state.frame,
        state.columns,
        state.inverse,
        state.conditioning,
    )
    p, eps = len(frame.ridge), epsilon(frame.ridge)
    coef, total_squares = inverse(state.cross), columns.squares[p:]
    w = jnp.concatenate([(columns.mean[p:] - matmul(columns.mean[:p], coef))[None], coef])
    rss = total_squares - jnp.sum(coef * (state.cross + frame.ridge[:, None] * coef), axis=0)
    error = _one_pass_error(state, coef)
    # The rss above is a difference, and must not cancel by more than the factor may.
    accurate = (error <= (PROMISED - 1) * eps * yardstick(w, columns)) & (
        rss * _cholesky_limit(rows) >= total_squares
    )
    enough = jnp.all(accurate) & ~state.unstable & (not _is_small(rows))
    best = refine(
        rows,
        frame,
        columns,
        inverse,
        Iterate((w, jnp.zeros_like(w)), rss, error),
        needed=state.valid & (frame.weighing.n_obs > 0) & ~enough,
        magnification=estimate.whole,
        contraction=state.contraction + 2 * eps * (1 + p) ** 0.5 * estimate.whole,
        every_term=_is_small(rows),
    )
    relative = eps + best.error * reciprocal(yardstick(best.w[0], columns))
    # Calling a column dependent changes it by up to the rank tolerance.
    relative += jnp.where(inverse.rank < p, stable_error(best.rss, columns, estimate), 0)
    # Of two ways to the explained sum of squares, take the one that cancels less.
    coef = best.w[0][1:]
    direct = matmul(columns.centred, jnp.abs(coef)) ** 2 < total_squares
    explained = jnp.where(direct, jnp.sum(coef * state.cross, 0), total_squares - best.rss)
    fit = *best.w, best.rss, explained
    return Solved(*fit, relative, frame, columns, inverse, estimate, state.valid)


def _one_pass_error(state: _Factored, coef: Float[Array, "p k"]) -> Float[Array, " k"]:
    """A bound on ‖D(w − w*)‖∞ for the Cholesky solution, from δw = G⁻¹(δ(Xᵀy) − δG·w)."""
    if state.sums is None:
        return jnp.full_like(coef[0], jnp.inf)
    p, columns, whitener = len(coef), state.columns, state.inverse.whitener
    shifted = jnp.sqrt(state.sums.squares[1:].at[:p].add(state.frame.ridge))
    size = shifted[p:] + jnp.sqrt(jnp.sum(jnp.square(shifted[:p, None] * coef), axis=0))
    noise = epsilon(coef) * (state.sums.noise + p**0.5 / 4) * size
    # Row j of D·G⁻¹ is Dⱼ·Fⱼᵀ·F, and the intercept moves by the mean times the coefficients' error.
    slopes = jnp.max(jnp.sum(jnp.square(whitener), 0) * columns.norms**2, initial=0)
    level = jnp.sum(jnp.square(matmul(whitener, columns.along_ones)))
    looseness = jnp.max(shifted[:p] * reciprocal(columns.centred), initial=1)
    spread = state.conditioning.centred * looseness
    gain = jnp.maximum(spread * jnp.sqrt(slopes), 1 + spread * jnp.sqrt(level))
    rounding = columns.y_norm + matmul(jnp.abs(columns.along_ones), jnp.abs(coef))
    return gain * noise + 2 * epsilon(coef) * rounding


def _without_nan(state: _Factored, posed: Array) -> _Factored:
    """An empty problem has no Cholesky factor, and its derivatives must still be finite."""
    whitener = jnp.where(posed, state.inverse.whitener, 0)
    return state._replace(inverse=state.inverse._replace(whitener=whitener))


def _is_small(rows: Rows) -> bool:
    return len(rows.y) * (rows.x.shape[1] + rows.y.shape[1]) <= SMALL


def _cholesky_limit(rows: Rows) -> float:
    """The largest κ² at which a Cholesky factor is kept.

    Standard errors and derivatives inherit its relative error of κ²·eps. So it keeps two thirds
    of their digits, and in a small problem all but two.
    """
    return 200.0 if _is_small(rows) else max(200.0, epsilon(rows.y) ** (-1 / 3))
