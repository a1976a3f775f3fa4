"""`ridge_path`: the fit and its leave-one-out error at many penalties."""

from dataclasses import dataclass, field, replace
from functools import partial

import jax
import numpy as np
from jax import Array, lax
from jax.tree_util import register_dataclass
from jaxtyping import Float, Int

from linreg_fn._estimators.ridge.leave_one_out import (
    Unpenalised,
    differentiable_errors,
    residual_and_gap,
    unpenalised,
)
from linreg_fn._estimators.ridge.spectrum import Spectrum, decompose
from linreg_fn._inputs import (
    ArrayLike,
    Numbers,
    Status,
    check_flag,
    check_penalty,
    check_status,
    is_readable,
    is_traced,
    read_problem,
    read_ridge,
    read_table,
    warn_if_deficient,
)
from linreg_fn._model.display import has_numbers, outline, tabulate_path
from linreg_fn._numerics import at_once, map_over, stop_gradient, xp
from linreg_fn._numerics.autodiff import with_derivatives_of
from linreg_fn._numerics.linalg import matmul
from linreg_fn._solver import Solution, least_squares

# Penalties that share a pass over the rows: enough for a matrix product to run at its full rate,
# while memory stays O(n) however long the path is.
PENALTIES_A_PASS = 32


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
    weights: ArrayLike | None = None,
    intercept: bool = True,
) -> RidgePath:
    """`fit` at each penalty, with its exact leave-one-out error, from one factorisation.

    With the centred, weighted features as U·diag(s)·Vᵀ, coef(λ) = V·diag(s / (s² + λ))·Uᵀy. Leaving
    a row out divides its residual by 1 − leverage. The factorisation costs O(np·min(n, p)), and
    each penalty O(np) more. A derivative costs about one fit for each penalty.

    Args:
        x: Features, `(n,)` or `(n, p)`.
        y: Targets, `(n,)` or `(n, k)`.
        ridges: `(m,)` penalties, in any order. At zero the coefficients are those of `fit`.
        weights: `(n,)` precision weights or a boolean mask. A row is left out whole.
        intercept: Whether to fit an intercept, which is never penalised.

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
    problem = read_problem(x, y, weights)
    penalties = _read_ridges(ridges, problem.x.dtype)
    data = problem.x, problem.y, problem.weights
    # Without a penalty the rank matters, and the solver alone decides it.
    at_zero = None
    if not (is_readable(penalties) and np.all(np.asarray(penalties))):
        at_zero = least_squares(*stop_gradient(data), None, intercept=intercept)
    path, status = _path(*data, penalties, at_zero, intercept=intercept)
    if not is_traced(status, penalties):
        check_penalty(penalties, argument="ridges")
        check_status(problem, status)
        if at_zero is not None:
            warn_if_deficient(at_zero, problem.feature_names)
    return replace(path, _feature_names=problem.feature_names)


def _read_ridges(ridges: object, dtype: np.dtype[np.floating]) -> Numbers:
    values = read_table(ridges, "ridges").values
    penalties = read_ridge(values, len(values), dtype) if values.ndim == 1 else None
    if penalties is None or not len(penalties):
        raise ValueError(
            f"ridges must have shape (m,), with at least one penalty, not {values.shape}. "
            "For a single penalty, or one for each feature, use fit(x, y, ridge=...)."
        )
    return penalties


@partial(at_once, static_argnames=["intercept"])
def _path(
    x: Float[Array, "n p"],
    y: Float[Array, "n *k"],
    weights: Float[Array, " n"] | None,
    ridges: Float[Array, " m"],
    at_zero: Solution | None,
    *,
    intercept: bool,
) -> tuple[RidgePath, Int[Array, ""]]:
    """The path of any data, and the status of the rows. `at_zero` serves each zero penalty."""
    (n, p), outputs = x.shape, y.shape[1:]
    y = y if outputs else y[:, None]
    weights = xp.ones_like(x, shape=n) if weights is None else weights

    # No factorisation may see NaN or inf, nor an empty matrix.
    finite = xp.isfinite(x).all(axis=1) & xp.isfinite(y).all(axis=1)
    usable = finite & xp.isfinite(weights) & (weights >= 0)
    invalid = (~usable & (weights != 0)).any()
    bad_ridge = ~(xp.isfinite(ridges) & (ridges >= 0))
    rows, columns = (0, int(n == 0)), (0, int(p == 0))
    weights = xp.pad(xp.where(usable, weights, 0), rows)
    coef, offset, loo_mse = _clean_path(
        xp.pad(xp.where(usable[:, None], x, 0), (rows, columns)),
        xp.pad(xp.where(usable[:, None], y, 0), (rows, (0, 0))),
        weights,
        xp.where(bad_ridge, 0, ridges),
        at_zero,
        intercept,
    )

    # A product, unlike a `where`, makes the derivatives NaN too.
    validity = xp.where(invalid | bad_ridge, np.nan, xp.ones_like(ridges))
    results = (
        coef[:, :p] * validity[:, None, None],
        *(a * validity[:, None] for a in (offset, loo_mse)),
    )
    coef, offset, loo_mse = (result if outputs else result[..., 0] for result in results)
    faults = [Status.INVALID_INPUT.value, Status.EMPTY.value]
    status = xp.select([invalid, ~weights.any()], faults, Status.OK.value)
    path = RidgePath(
        coef=coef, intercept=offset, loo_mse=loo_mse, _ridges=ridges, _feature_names=None
    )
    return path, status


def _clean_path(
    x: Float[Array, "n p"],
    y: Float[Array, "n k"],
    weights: Float[Array, " n"],
    ridges: Float[Array, " m"],
    at_zero: Solution | None,
    intercept: bool,
) -> tuple[Float[Array, "m p k"], Float[Array, "m k"], Float[Array, "m k"]]:
    """The path of finite data: values from the spectrum, derivatives from implicit solves."""
    fixed = stop_gradient((x, y, weights))
    spectrum = decompose(*fixed, intercept=intercept)
    base = unpenalised(spectrum, fixed[2], intercept=intercept)

    def loo_sums(some: Float[Array, " c"]) -> Float[Array, "c k"]:
        residual, gap = residual_and_gap(spectrum, base, some)
        return xp.square(residual / gap[:, None]).sum(axis=-1)

    penalties, m = stop_gradient(ridges), len(ridges)
    coef, offset = _coefficients(spectrum, penalties)
    if at_zero is not None and at_zero.coef.size:
        zero = (penalties == 0)[:, None]
        coef = xp.where(zero[:, None], at_zero.coef.reshape(coef[:1].shape), coef)
        offset = xp.where(zero, at_zero.intercept.reshape(1, -1), offset)
    size = min(m, PENALTIES_A_PASS)
    passes = xp.pad(penalties, (0, -m % size)).reshape(-1, size)
    loo_sum = map_over(loo_sums, passes).reshape(-1, y.shape[1])[:m]
    coef, offset = with_derivatives_of(
        partial(_refit, intercept=intercept), (coef, offset), x, y, weights, ridges
    )
    loo_sum = with_derivatives_of(
        partial(_loo_sums, intercept=intercept), loo_sum, x, y, weights, ridges, spectrum, base
    )

    # Leaving out the only row leaves the empty fit, which predicts zero.
    live = xp.count_nonzero(weights)
    only_row = xp.where((weights > 0)[:, None], y, 0).sum(axis=0, keepdims=True)
    loo_mse = loo_sum / xp.where(live > 0, weights.sum(), 1)
    loo_mse = xp.where(live > 1, loo_mse, xp.where(live > 1, 0, only_row) ** 2)
    return coef, offset, loo_mse


def _coefficients(
    spectrum: Spectrum, ridges: Float[Array, " m"]
) -> tuple[Float[Array, "m p k"], Float[Array, "m k"]]:
    """V·diag(s / (s² + λ))·Uᵀy at each penalty, and the intercepts."""
    damped = spectrum.damped(ridges)[:, None]
    rotated = spectrum.values[None, None] / damped * spectrum.rotated_y.T[None] / damped
    coef = matmul(rotated.reshape(-1, rotated.shape[-1]), spectrum.right.T)
    offset = spectrum.y_mean[None] - matmul(coef, spectrum.x_mean).reshape(len(ridges), -1)
    return coef.reshape(*offset.shape, -1).swapaxes(1, 2), offset


def _refit(
    x: Array, y: Array, weights: Array, ridges: Array, *, intercept: bool
) -> tuple[Array, Array]:
    """The solver's coefficients at each penalty, so that their derivatives are those of `fit`."""

    def at(ridge: Array) -> tuple[Array, Array]:
        solution = least_squares(x, y, weights, ridge, intercept=intercept)
        return solution.coef, solution.intercept

    results: tuple[Array, Array] = lax.map(jax.checkpoint(at), ridges)
    return results


def _loo_sums(
    x: Array,
    y: Array,
    weights: Array,
    ridges: Array,
    spectrum: Spectrum,
    base: Unpenalised,
    *,
    intercept: bool,
) -> Array:
    """Σ w·e² at each penalty. Reverse mode recomputes each, to keep one penalty's memory."""

    def at(ridge: Array) -> Array:
        errors = differentiable_errors(x, y, weights, ridge, spectrum, base, intercept=intercept)
        return (weights[:, None] * errors * errors).sum(axis=0)

    sums: Array = lax.map(jax.checkpoint(at), ridges)
    return sums
