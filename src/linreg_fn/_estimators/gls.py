"""Generalised least squares: whiten the rows, and fit them.

For errors of covariance σ²Σ, any F with FᵀF = Σ⁻¹ makes them independent. It also turns the ones
column into another, F·1. Here the whitened rows are then rotated, or each divided by its entry of
that column and weighted by the square, so that it is ones again. So the intercept stays the
solver's own: it takes no ridge, and R² is measured from its fit alone.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from linreg_fn._data.faults import Spelling
from linreg_fn._data.precision import as_float
from linreg_fn._data.reading import check_flag, read_table
from linreg_fn._data.rows import Rows, read_penalty, read_rows, without_mask
from linreg_fn._data.status import Status
from linreg_fn._data.table import ArrayLike
from linreg_fn._estimators.autoregression import autoregression_of, filter_series
from linreg_fn._estimators.panel.dummies import DATA_ROUNDING
from linreg_fn._estimators.panel.identification import allow_for_noise
from linreg_fn._estimators.panel.noise import NoisyColumns, NoisyRows
from linreg_fn._runtime.dispatch import intermediate
from linreg_fn._runtime.linalg import epsilon, matmul, norm
from linreg_fn._runtime.namespace import as_operand, in_row_order, stop_gradient, xp
from linreg_fn._runtime.placement import Numbers, is_readable, unsplit, with_last_axis
from linreg_fn._runtime.triangle import triangle_of
from linreg_fn._solver.conclusion import conclude, linear_in_y
from linreg_fn._solver.estimator import Estimator
from linreg_fn._solver.fit import Fit, geometry, updated
from linreg_fn._solver.least_squares import least_squares
from linreg_fn._solver.penalised import with_root

GLS = Estimator(
    name="generalised least squares",
    no_scores="its errors are correlated, so its rows cannot be taken one by one",
    has_posterior=True,
)
# Each lag is a pass over the rows, and a few operations to compile.
MAX_ORDER = 1000
# A squared pivot of a singular matrix is the rounding of n terms: some √n times this many eps.
_PIVOT_EPS = 4

_SPELLING = Spelling(
    ridge="fit_gls(x, y, ridge=...)",
    leave_out=(
        "fit_gls has no masks. With errors, drop such rows and their rows and columns of errors, "
        "by mask = MASK. With ar, a series can have no gap: pass its covariance as errors"
    ),
)


class Whitened(NamedTuple):
    """Rows with independent errors, whose ones column is still ones.

    Attributes:
        rows: Measured from `origins`.
        origins: Of x and of y.
        sizes: For each of their columns, a norm of which eps bounds the rounding in its whitening.
        log_det: log det Σ.
        condition: About that of the correlations. Rounding Σ moves it by so many eps.
        faults: What is wrong with Σ.
    """

    rows: Rows
    origins: tuple[Array, Array]
    sizes: tuple[Array, Array]
    log_det: Float[Array, ""]
    condition: Float[Array, ""]
    faults: dict[str, Bool[Array, ""]]


_MESSAGES = {
    "not finite": "errors must be finite.",
    "asymmetric": "errors must be symmetric, as a covariance is.",
    "indefinite": (
        "errors must be positive definite, but it is singular to rounding or has a negative "
        "variance in some direction. Add the variance of the measurements to its diagonal."
    ),
    "not stationary": (
        "ar is not stationary: it must be finite, and 1 − ar[0]·z − ar[1]·z² − … may have no root "
        "with |z| ≤ 1. For a unit root, fit the differences of the series."
    ),
}


def fit_gls(
    x: ArrayLike,
    y: ArrayLike,
    *,
    errors: ArrayLike | None = None,
    ar: ArrayLike | None = None,
    ridge: ArrayLike = 0.0,
    columns: ArrayLike | None = None,
    intercept: bool = True,
) -> Fit:
    """Fit with correlated errors, by minimising rᵀΣ⁻¹r + Σ ridgeⱼ·coefⱼ² for the residuals r.

    The errors have the covariance σ²Σ, which either `errors` or `ar` gives. `infer` estimates σ,
    unless it is given as `sigma`. Its R² is against the fit of the intercept alone, and its
    `log_likelihood` has det Σ. The result is differentiable in every array.

    Args:
        x: As for `fit`.
        y: As for `fit`. Several outputs share Σ.
        errors: Σ, `(n, n)`. It costs O(n³).
        ar: The coefficients φ of the stationary errors eₜ = φ₁eₜ₋₁ + φ₂eₜ₋₂ + … + noise, for rows
            in time order with no gaps: one number, or up to 1,000. Σ is then their correlation, so
            σ is their marginal deviation. It costs O(n) for each lag, and loses no row.
        ridge: As for `fit`.
        columns: As for `fit`.
        intercept: As for `fit`.

    Raises:
        ValueError: As `fit` does; or if `errors` is not symmetric and positive definite, or `ar` is
            not stationary. A traced call gives those the status `INVALID_INPUT`.

    Warns:
        RankWarning: As `fit` does.

    Examples:
        >>> from linreg_fn import fit_gls
        >>> fit_gls([0, 1, 2, 3], [1, 3, 2, 6], ar=0.5)
        Fit(coef=[1.58065], intercept=0.795699, n_obs=4, rank=2, error_bound=..., status=OK)
    """
    intercept = check_flag(intercept, "intercept")
    rows = read_rows(x, y, columns=columns, spelling=_SPELLING, errors=errors)
    penalty = read_penalty(ridge, rows)
    if (errors is None) == (ar is None):
        raise ValueError(
            "fit_gls takes either errors, their (n, n) covariance, or ar, the coefficients of "
            "their autoregression. For independent errors, use fit."
        )
    whiten: Callable[..., Whitened] = _by_covariance if ar is None else by_autoregression
    given = _read_errors(errors, rows) if ar is None else _read_ar(ar, rows.x.dtype)

    def estimate(rows: Rows) -> Fit:
        if not len(rows):
            return least_squares(rows, penalty, intercept=intercept)
        whitened = whiten(without_mask(jax.tree.map(unsplit, rows)), given, intercept=intercept)
        return fit_whitened(whitened, penalty, intercept=intercept)

    model = linear_in_y(estimate, rows)
    return conclude(model, rows.source, GLS, ridge=penalty, explain=partial(_why, whiten, given))


def _why(whiten: Callable[..., Whitened], given: Numbers, status: Status) -> str | None:
    """What is wrong with a concrete Σ."""
    if status != Status.INVALID_INPUT or not is_readable(given):
        return None
    nothing = as_operand(np.zeros((len(given) or 1, 1), given.dtype))
    faults = whiten(Rows(nothing, nothing), given, intercept=False).faults
    return next((text for name, text in _MESSAGES.items() if faults.get(name)), None)


def fit_whitened(whitened: Whitened, ridge: Numbers | None, *, intercept: bool) -> Fit:
    """The fit, with a rank and an error bound that allow for the rounding of the whitening."""
    model = least_squares(whitened.rows, ridge, intercept=intercept)
    model = allow_for_noise(model, _noisy(whitened, model), ridge)
    model = _from_zero(model, whitened.origins[1], whitened.log_det)
    return model if ridge is None else with_root(model, whitened.rows)


@intermediate
def _noisy(whitened: Whitened, model: Fit) -> NoisyRows:
    rows, kept, eps = whitened.rows, geometry(model), DATA_ROUNDING * epsilon(model.coef)
    (x_origin, y_origin), fixed = whitened.origins, stop_gradient(kept)
    x_size, y_size, condition = stop_gradient((*whitened.sizes, whitened.condition))
    y_noise = eps * (y_size + condition * fixed.residual_norm)
    x = NoisyColumns(rows.x, x_origin + kept.x_mean, fixed.x_norm, eps * x_size)
    y = NoisyColumns(rows.y, y_origin + kept.y_mean, fixed.y_norm, y_noise)
    bad = xp.stack([*whitened.faults.values()]).any()
    status = xp.where(bad, Status.INVALID_INPUT.value, xp.zeros_like(model.status))
    rows = replace(rows, status=status)
    return NoisyRows.of(rows, x, y, xp.zeros_like(status), intercept=kept.has_intercept)


@intermediate
def _from_zero(model: Fit, origin: Float[Array, " k"], log_det: Float[Array, ""]) -> Fit:
    """Measure y from zero again, and put Σ in the place of the weights in the likelihood."""
    kept = geometry(model)
    return updated(
        model,
        intercept=model.intercept + origin,
        y_mean=kept.y_mean + origin,
        log_weight_sum=0 * stop_gradient(kept.log_weight_sum) - log_det,
    )


@intermediate
def by_autoregression(rows: Rows, ar: Float[Array, " m"], *, intercept: bool) -> Whitened:
    """Each row less what those before it predict of it."""
    process = autoregression_of(ar)
    origins = tuple(stop_gradient(a[0]) * int(intercept) for a in (rows.x, rows.y))
    x, y = (
        filter_series(a, at, process.steps) for a, at in zip((rows.x, rows.y), origins, strict=True)
    )
    return Whitened(
        rows=replace(rows, x=x.values, y=y.values, weights=process.weights_of(len(rows))),
        origins=(origins[0], origins[1]),
        sizes=(process.gain * x.size, process.gain * y.size),
        log_det=process.log_det_of(len(rows)),
        condition=process.gain**2,
        faults={"not stationary": ~process.stationary},
    )


@intermediate
def _by_covariance(rows: Rows, errors: Float[Array, "n n"], *, intercept: bool) -> Whitened:
    """By the inverse of the Cholesky factor, and a reflection that takes F·1 to a multiple of 1."""
    n, eps, errors = len(rows), epsilon(errors), in_row_order(errors)
    deviation = stop_gradient(xp.sqrt(xp.diagonal(errors)))
    lower, f, log_det = triangle_of(errors / 2 + errors.T / 2)
    ones = f.sum(axis=1)
    length = norm(ones)
    along, level = ones / length, xp.where(ones.sum() < 0, length, -length) / n**0.5
    normal = along - level / length

    def whiten(a: Array) -> tuple[Array, Array, Array]:
        a = in_row_order(a)
        origin = stop_gradient(matmul(matmul(along, f), a) / length) * int(intercept)
        white = matmul(f, a - origin[None])
        white = white - xp.outer(normal, matmul(normal, white) * (2 / matmul(normal, normal)))
        return white / level, origin, norm(matmul(xp.abs(f), xp.abs(a)))

    x, y = whiten(rows.x), whiten(rows.y)
    gains = xp.abs(f) * deviation[None]
    faults = {
        "not finite": ~xp.isfinite(errors).all(),
        # An inverse or a product is symmetric only to rounding, which may be half the digits.
        "asymmetric": (xp.abs(errors - errors.T) > eps**0.5 * xp.outer(deviation, deviation)).any(),
        "indefinite": ~(xp.diagonal(lower) > (_PIVOT_EPS * n**0.5 * eps) ** 0.5 * deviation).all(),
    }
    weights = xp.broadcast_to(level * level, n)
    condition = gains.sum(axis=0).max() * gains.sum(axis=1).max()
    whitened = replace(rows, x=x[0], y=y[0], weights=weights)
    return Whitened(whitened, (x[1], y[1]), (x[2], y[2]), log_det, condition, faults)


def _read_errors(errors: object, rows: Rows) -> Numbers:
    table, n = read_table(errors, "errors"), len(rows)
    if (shape := table.values.shape) != (n, n):
        hint = " For independent errors, pass weights=1 / variance to fit." * (shape == (n,))
        raise ValueError(
            f"errors must have shape ({n}, {n}), the covariance of the rows, not {shape}.{hint}"
        )
    return unsplit(as_float(table, rows.x.dtype, keep="range"))


def _read_ar(ar: object, dtype: np.dtype[Any]) -> Numbers:
    table = read_table(ar, "ar")
    if table.values.ndim > 1 or table.values.size > MAX_ORDER:
        raise ValueError(
            f"ar must be a number, or a vector of up to {MAX_ORDER:,} with one for each lag, not "
            f"of shape {table.values.shape}."
        )
    values = unsplit(as_float(table, dtype))
    return values if values.ndim else with_last_axis(values)
