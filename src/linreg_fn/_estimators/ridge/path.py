"""`ridge_path`: the fit and its leave-one-out error at many penalties."""

from dataclasses import dataclass, field, replace
from functools import partial

import jax
import numpy as np
from jax import Array, lax
from jax.tree_util import register_dataclass
from jaxtyping import Bool, Float, Int

from linreg_fn._data.arguments import Weights, read_path
from linreg_fn._data.display import has_numbers, outline, tabulate_path
from linreg_fn._data.faults import check_penalty, check_status
from linreg_fn._data.reading import check_flag
from linreg_fn._data.rows import Rows, clean, padded, read_rows
from linreg_fn._data.status import is_fault
from linreg_fn._data.table import ArrayLike
from linreg_fn._estimators.ridge.leave_one_out import leave_one_out
from linreg_fn._estimators.ridge.spectrum import Spectrum, decompose
from linreg_fn._runtime.autodiff import with_derivatives_of
from linreg_fn._runtime.dispatch import at_once
from linreg_fn._runtime.linalg import matmul
from linreg_fn._runtime.linear import linear
from linreg_fn._runtime.namespace import invalidate, stop_gradient, xp, zero_unless
from linreg_fn._runtime.placement import check_room, is_readable, is_traced
from linreg_fn._solver.conclusion import warn_if_deficient
from linreg_fn._solver.fit import Fit
from linreg_fn._solver.least_squares import least_squares


@register_dataclass
@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class RidgePath:
    """Ridge fits at m penalties, in the order given. It is a pytree.

    Attributes:
        coef: `(m, p)`, or `(m, p, k)` for several outputs.
        intercept: `(m,)` or `(m, k)`. It is 0 when none was fitted.
        loo_mse: `(m,)` or `(m, k)`: the weighted mean of the squared errors with which each live
            row is predicted by the fit to all the others.
    """

    coef: Array
    intercept: Array
    loo_mse: Array
    _ridges: Array
    _feature_names: tuple[str, ...] | None = field(metadata={"static": True})

    def __repr__(self) -> str:
        fields = {"loo_mse": self.loo_mse, "intercept": self.intercept, "coef": self.coef}
        if not (has_numbers(self) and self._ridges.ndim):
            return outline("RidgePath", fields)
        return tabulate_path("RidgePath", "ridge", self._ridges, fields, self._feature_names)


def ridge_path(
    x: ArrayLike,
    y: ArrayLike,
    ridges: ArrayLike,
    *,
    weights: Weights = None,
    intercept: bool = True,
    columns: ArrayLike | None = None,
) -> RidgePath:
    """`fit` at each penalty, with its exact leave-one-out error, from one factorisation.

    With the centred, weighted features as U·diag(s)·Vᵀ, coef(λ) = V·diag(s / (s² + λ))·Uᵀy. Leaving
    a row out divides its residual by 1 − leverage. The factorisation costs O(np·min(n, p)), and
    each penalty O(np) more. A derivative costs about one fit for each penalty.

    Args:
        x: Features, `(n,)` or `(n, p)`.
        y: Targets, `(n,)` or `(n, k)`.
        ridges: `(m,)` penalties, in any order. At zero the coefficients are those of `fit`.
        weights: `(n,)` precision weights, a boolean mask, or `Counts`. A row is left out with
            all its weight, and with `Counts` one copy at a time.
        intercept: Whether to fit an intercept, which is never penalised.
        columns: As in `fit`.

    Raises:
        ValueError: On a wrong shape; and in a concrete call on NaN or inf in a live row, a negative
            weight or penalty, or no live row. A traced call gives NaN for bad data, NaN at a bad
            penalty alone, and zeros for no live row.

    Examples:
        >>> path = ridge_path([1, 2, 3, 4, 5], [1, 3, 2, 3, 5], [0.0, 2.5, 10.0])
        >>> [round(slope, 2) for slope in path.coef[:, 0].tolist()]
        [0.8, 0.64, 0.4]
        >>> [round(error, 2) for error in path.loo_mse.tolist()]
        [1.26, 1.52, 1.99]
    """
    intercept = check_flag(intercept, "intercept")
    rows = read_rows(x, y, weights, columns=columns)
    penalties = read_path(ridges, rows.x.dtype, "ridges", "fit(x, y, ridge=...)")
    check_room(((len(penalties), rows.x.shape[1] + 2, *rows.source.outputs), rows.x.dtype))

    def along(y: Array) -> tuple[RidgePath, Array, Fit | None]:
        # Without a penalty the rank matters, and the solver alone decides it.
        given, at_zero, outputs = replace(rows, y=y), None, rows.source.outputs
        if not (is_readable(penalties) and np.all(np.asarray(penalties))):
            at_zero = least_squares(stop_gradient(given), intercept=intercept)
        return *_path(given, penalties, at_zero, outputs=outputs, intercept=intercept), at_zero

    path, status, at_zero = linear(along, rows.y, gives=lambda of: (of[0].coef, of[0].intercept))
    if not is_traced(path):
        check_penalty(penalties, argument="ridges")
        check_status(status, rows.source, path)
        if at_zero is not None:
            warn_if_deficient(at_zero, rows.source)
    return replace(path, _feature_names=rows.source.feature_names)


@at_once
def _path(
    rows: Rows,
    ridges: Float[Array, " m"],
    at_zero: Fit | None,
    *,
    outputs: tuple[int, ...],
    intercept: bool,
) -> tuple[RidgePath, Int[Array, ""]]:
    """The path of any data, and the status of the rows. `at_zero` serves each zero penalty."""
    # No factorisation may see NaN or inf, nor an empty matrix.
    rows, p = clean(padded(rows)), rows.x.shape[1]
    assert rows.status is not None
    status, bad_ridge = rows.status, ~(xp.isfinite(ridges) & (ridges >= 0))
    if not p:
        rows, at_zero = replace(rows, x=xp.pad(rows.x, ((0, 0), (0, 1))), columns=None), None
    rows, usable = replace(rows, status=None), xp.where(bad_ridge, 0, ridges)

    # Values come from the spectrum, and derivatives from implicit solves.
    spectrum = decompose(stop_gradient(rows), intercept=intercept)
    terms = _coefficients(spectrum, stop_gradient(usable), rows.columns, at_zero)
    coef, offset = with_derivatives_of(partial(_refit, intercept=intercept), terms, rows, usable)
    loo_mse = leave_one_out(rows, usable, spectrum, intercept=intercept)

    fault = (is_fault(status) | bad_ridge)[:, None]
    results = (
        invalidate(coef[:, :p], fault[:, None]),
        invalidate(offset, fault),
        invalidate(loo_mse, fault),
    )
    coef, offset, loo_mse = (result if outputs else result[..., 0] for result in results)
    path = RidgePath(
        coef=coef, intercept=offset, loo_mse=loo_mse, _ridges=ridges, _feature_names=None
    )
    return path, status


def _coefficients(
    spectrum: Spectrum,
    ridges: Float[Array, " m"],
    columns: Bool[Array, " p"] | None,
    at_zero: Fit | None,
) -> tuple[Float[Array, "m p k"], Float[Array, "m k"]]:
    """V·diag(s / (s² + λ))·Uᵀy at each penalty, and the intercepts."""
    damped = spectrum.damped(ridges)[:, None]
    rotated = spectrum.values[None, None] / damped * spectrum.rotated_y.T[None] / damped
    coef = matmul(rotated.reshape(-1, rotated.shape[-1]), spectrum.right.T)
    coef = coef if columns is None else zero_unless(coef, columns[None])
    offset = spectrum.y_mean[None] - matmul(coef, spectrum.x_mean).reshape(len(ridges), -1)
    coef = coef.reshape(*offset.shape, -1).swapaxes(1, 2)
    if at_zero is None:
        return coef, offset
    zero = (ridges == 0)[:, None]
    return (
        xp.where(zero[:, None], at_zero.coef[None], coef),
        xp.where(zero, at_zero.intercept[None], offset),
    )


def _refit(rows: Rows, ridges: Float[Array, " m"], *, intercept: bool) -> tuple[Array, Array]:
    """The solver's coefficients at each penalty, so that their derivatives are those of `fit`."""

    def at(ridge: Array) -> tuple[Array, Array]:
        model = least_squares(rows, ridge, intercept=intercept)
        return model.coef, model.intercept

    results: tuple[Array, Array] = lax.map(jax.checkpoint(at), ridges)
    return results
