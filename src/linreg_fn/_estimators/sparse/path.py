"""`lasso_path`: the lasso at many penalties, and its cross-validated error."""

from dataclasses import dataclass, field
from functools import partial
from typing import cast

import jax
import numpy as np
from jax import Array
from jax.tree_util import register_dataclass
from jaxtyping import Float, Int

from linreg_fn._estimators.sparse.arguments import (
    Limits,
    raise_fault,
    read_limits,
    read_single_output,
)
from linreg_fn._estimators.sparse.derivative import centred_table, differentiable
from linreg_fn._estimators.sparse.minimum import minimise
from linreg_fn._estimators.sparse.sample import Observations, Sample, sample_of
from linreg_fn._estimators.sparse.search import descent_at_zero
from linreg_fn._inputs import (
    ArrayLike,
    Grouping,
    Problem,
    Status,
    check_flag,
    check_indexes,
    is_traced,
    read_labels,
    read_ridge,
    read_table,
)
from linreg_fn._model.display import has_numbers, outline, tabulate_path
from linreg_fn._numerics import at_once, is_numpy, map_over, positions, stop_gradient, xp
from linreg_fn._numerics.autodiff import with_derivatives_of
from linreg_fn._numerics.control import when
from linreg_fn._numerics.linalg import epsilon, matmul, power_of_two, reciprocal

# The default path, as in glmnet. A wide problem's fit comes close to interpolating sooner.
DEFAULT_LENGTH, TALL_RANGE, WIDE_RANGE = 100, 1e-3, 1e-2


@register_dataclass
@dataclass(frozen=True, kw_only=True, eq=False)
class LassoPath:
    """Lasso fits at m penalties, in the order given. It is a pytree.

    Attributes:
        lassos: `(m,)` penalties.
        coef: `(m, p)`.
        intercept: `(m,)`. It is 0 when none was fitted.
        cv_mse: `(m,)`: the weighted mean of the squared errors with which each row is predicted by
            the fit to the other folds. It is `None` without folds.
    """

    lassos: Array
    coef: Array
    intercept: Array
    cv_mse: Array | None
    _feature_names: tuple[str, ...] | None = field(metadata={"static": True})

    def __repr__(self) -> str:
        errors = {} if self.cv_mse is None else {"cv_mse": self.cv_mse}
        fields = errors | {"intercept": self.intercept, "coef": self.coef}
        if not (has_numbers((self.lassos, fields)) and self.lassos.ndim):
            return outline("LassoPath", {"lassos": self.lassos} | fields)
        return tabulate_path("LassoPath", "lasso", self.lassos, fields, self._feature_names)


def lasso_path(
    x: ArrayLike,
    y: ArrayLike,
    lassos: ArrayLike | None = None,
    *,
    folds: ArrayLike | None = None,
    ridge: ArrayLike = 0.0,
    positive: bool = False,
    weights: ArrayLike | None = None,
    intercept: bool = True,
) -> LassoPath:
    """`fit_lasso` at each penalty, each search starting from the solution at the next larger one.

    Every field is differentiable as `fit_lasso` is. Where a solution is not unique, the path holds
    one of them: `fit_lasso` says whether it is.

    Args:
        x: Features, `(n,)` or `(n, p)`.
        y: Targets, `(n,)`.
        lassos: `(m,)` penalties, in any order. By default 100 that are even in the logarithm, from
            the least that zeroes every coefficient down to 1e-3 of it, or 1e-2 when n < p.
        folds: `(n,)` integer codes or other labels. Each fold is predicted by the fit to the
            others, with `lassos` and `ridge` scaled by their share of the weight.
        ridge: A scalar or one value a feature, the same all along the path.
        positive: Whether no coefficient may be negative. Static under `jit`.
        weights: `(n,)` precision weights, or a boolean mask.
        intercept: Whether to fit one. Static under `jit`.

    Raises:
        ValueError: As `fit_lasso` does, or if all live rows are in one fold. A traced call gives
            NaN for bad data, NaN at a bad penalty alone, and zeros for no live row.

    Examples:
        >>> from linreg_fn import lasso_path
        >>> x = [[1, 1], [1, -1], [-1, 1], [-1, -1]]
        >>> lasso_path(x, [9, 7, 3, 1], [24.0, 12.0, 4.0]).coef.tolist()
        [[0.0, 0.0], [1.5, 0.0], [2.5, 0.5]]
    """
    intercept, positive = check_flag(intercept, "intercept"), check_flag(positive, "positive")
    problem = read_single_output(x, y, weights, ridge)
    check_indexes(x=x, y=y, folds=folds)
    rows, limits = Observations.of(problem), read_limits(problem, lower=0 if positive else -np.inf)
    given = None if lassos is None else _read_lassos(lassos, problem)
    codes, count, _ = (None, 0, None) if folds is None else _read_folds(folds, problem)
    fields, status = _path(
        rows, limits, given, cast("Array | None", codes), count=count, intercept=intercept
    )
    if not is_traced(status, rows, limits, given, codes):
        checked = limits if given is None else limits._replace(lasso=given)
        raise_fault(problem, checked, status, "lassos")
    penalties, coef, offset, cv_mse = fields
    return LassoPath(
        lassos=penalties,
        coef=coef,
        intercept=offset,
        cv_mse=cv_mse,
        _feature_names=problem.feature_names,
    )


def _read_lassos(lassos: object, problem: Problem) -> Float[Array, " m"]:
    values = read_table(lassos, "lassos").values
    if values.ndim != 1 or not len(values):
        raise ValueError(
            f"lassos must have shape (m,), with at least one penalty, not {values.shape}. "
            "For a single penalty, or one for each feature, use fit_lasso."
        )
    return cast(Array, read_ridge(values, len(values), problem.x.dtype, argument="lassos"))


def _read_folds(folds: object, problem: Problem) -> Grouping:
    n, weights = len(problem.y), problem.weights
    if isinstance(folds, int | np.integer):
        raise ValueError(
            f"folds must have shape ({n},), each row's fold, but is the number {folds}. For that "
            f"many folds, pass numpy.random.default_rng(0).permutation({n}) % {folds}."
        )
    grouping = read_labels(folds, "folds", n, weights)
    if not is_traced(grouping.codes, weights):
        live = grouping.codes if weights is None else grouping.codes[np.asarray(weights) != 0]
        if len(live) and (live == live[0]).all():
            raise ValueError(
                "folds must put live rows in at least two folds: each is predicted from the others."
            )
    return grouping


@partial(at_once, static_argnames=["count", "intercept"])
def _path(
    rows: Observations,
    limits: Limits,
    lassos: Float[Array, " m"] | None,
    codes: Int[Array, " n"] | None,
    *,
    count: int,
    intercept: bool,
) -> tuple[tuple[Array, Array, Array, Array | None], Int[Array, ""]]:
    """The fields of the path, and the worst status of any of its fits."""
    sample = sample_of(stop_gradient(rows))
    if lassos is None:
        lassos = _default_lassos(rows, sample, limits, intercept)
    coef, offset, status = _fits(rows, sample, limits, lassos, intercept)
    cv_mse = None
    if codes is not None:
        cv_mse, fold_status = _cross_validate(rows, limits, lassos, codes, count, intercept)
        status = xp.where(status == Status.OK.value, fold_status, status)
    return (lassos, coef, offset, cv_mse), _worst(status)


def _default_lassos(rows: Observations, sample: Sample, limits: Limits, intercept: bool) -> Array:
    """Zero is the minimum while each penalty is at least 2·|xⱼᵀWy|, for centred columns."""
    scale = power_of_two(sample.norm)

    def by_rows(rows: Observations, scale: Array) -> Array:
        table, _, weights = centred_table(rows, scale, intercept)
        return matmul(weights * table[:, -1], table[:, :-1])

    descent = descent_at_zero(sample.in_units(scale), intercept=intercept)
    descent = with_derivatives_of(by_rows, descent, rows, scale) * scale[1:-1] * scale[-1]
    pull = xp.max(xp.where(limits.lower < 0, xp.abs(descent), descent), initial=0)
    end = WIDE_RANGE if len(rows.y) < len(descent) else TALL_RANGE
    steps = np.geomspace(1, end, DEFAULT_LENGTH).astype(pull.dtype)
    # One eps more makes up for the rounding of `pull`.
    return (
        2 * (1 + epsilon(pull)) * _nan_if(sample.status == Status.INVALID_INPUT.value, pull) * steps
    )


def _fits(
    rows: Observations, sample: Sample, limits: Limits, lassos: Float[Array, " m"], intercept: bool
) -> tuple[Float[Array, "m p"], Float[Array, " m"], Int[Array, " m"]]:
    """The coefficients, intercept and status at each penalty."""
    order = xp.argsort(-stop_gradient(lassos))
    slope = xp.broadcast_to(lassos[order, None] / 2, (len(lassos), rows.x.shape[1]))
    program, ridged = limits.program()._replace(slope=slope), limits.ridge is not None
    found = minimise(sample, program, intercept=intercept, ridged=ridged)
    found = differentiable(found, rows, program, intercept=intercept, ridged=ridged)
    failed, back = found.status >= Status.INVALID_INPUT.value, xp.argsort(order)
    coef, offset = _nan_if(failed[:, None], found.coef), _nan_if(failed, found.intercept)
    return coef[back], offset[back], found.status[back]


def _cross_validate(
    rows: Observations,
    limits: Limits,
    lassos: Float[Array, " m"],
    codes: Int[Array, " n"],
    count: int,
    intercept: bool,
) -> tuple[Float[Array, " m"], Int[Array, " m"]]:
    """The held-out error at each penalty, and the worst status of the fits behind it."""
    weights = rows.row_weights()
    shares = weights * reciprocal(weights.sum())
    unlabelled = xp.any((codes == count) & (weights != 0))

    def predict_fold(_: object, held: Array) -> tuple[Array, Array]:
        kept = rows._replace(weights=xp.where(held, 0, weights))
        share = xp.where(held, 0, shares).sum()
        smaller = limits._replace(ridge=None if limits.ridge is None else limits.ridge * share)
        sample = sample_of(stop_gradient(kept))
        coef, offset, status = _fits(kept, sample, smaller, lassos * share, intercept)
        # NumPy can pick the fold's rows out. JAX masks the others.
        at = held if is_numpy(held, rows.x) else slice(None)
        x, y = rows.x[at], rows.y[at]
        usable = (weights[at] != 0) | (xp.isfinite(x).all(axis=1) & xp.isfinite(y))
        table = Observations(x, y, None).table(held[at] & usable)
        errors = table[:, -1:] - table[:, :1] * offset[None] - matmul(table[:, 1:-1], coef.T)
        return _nan_if(share == 0, matmul(shares[at], errors * errors)), status

    def fold(code: Array) -> tuple[Array, Array]:
        held = codes == code
        nothing = xp.zeros_like(lassos), xp.zeros_like(lassos, np.int32)
        return when(xp.any(held & (weights != 0)), predict_fold, nothing, held)

    numbers = positions(codes)[: max(count, 1)]
    errors, status = map_over(fold if is_numpy(numbers) else jax.checkpoint(fold), numbers)
    return _nan_if(unlabelled, errors.sum(0)), _worst(status)


def _worst(status: Int[Array, "k *m"]) -> Int[Array, "*m"]:
    invalid = xp.any(status == Status.INVALID_INPUT.value, axis=0)
    return xp.where(invalid, Status.INVALID_INPUT.value, xp.max(status, axis=0))


def _nan_if(fault: Array, values: Array) -> Array:
    """A product, unlike a `where`, makes the derivatives NaN too."""
    one = np.ones((), values.dtype)
    return values * xp.where(fault, one * np.nan, one)
