"""`lasso_path`: the lasso at many penalties, and its cross-validated error."""

from dataclasses import dataclass, field, replace
from itertools import accumulate
from operator import itemgetter

import jax
import numpy as np
from jax import Array
from jax.tree_util import register_dataclass
from jaxtyping import Float, Int

from linreg_fn._data.arguments import Weights, read_path
from linreg_fn._data.display import has_numbers, outline, tabulate_path
from linreg_fn._data.faults import check_penalty, check_status
from linreg_fn._data.labels import Grouping, read_labels
from linreg_fn._data.reading import check_flag
from linreg_fn._data.rows import Rows, clean, differentiable_rows, padded, read_rows
from linreg_fn._data.status import Status, is_fault
from linreg_fn._data.table import ArrayLike
from linreg_fn._estimators.constrained.derivative import centred_design, differentiable
from linreg_fn._estimators.constrained.limits import Limits, explain_fault, read_limits
from linreg_fn._estimators.constrained.minimum import descent_at_zero, minimise
from linreg_fn._estimators.constrained.scaled import data_of, data_status
from linreg_fn._estimators.constrained.search.program import Data
from linreg_fn._runtime.autodiff import with_derivatives_of
from linreg_fn._runtime.control import map_over, when
from linreg_fn._runtime.dispatch import at_once
from linreg_fn._runtime.kernel import runs_in_place
from linreg_fn._runtime.linalg import epsilon, matmul, reciprocal
from linreg_fn._runtime.namespace import invalidate, positions, stop_gradient, xp, zero_unless
from linreg_fn._runtime.placement import check_room, is_numpy, is_traced, unsplit
from linreg_fn._solver.summation import add, sum_rows
from linreg_fn._solver.sums import Sums

# The default path, as in glmnet. A wide problem's fit comes close to interpolating sooner.
_TALL_STEPS, _WIDE_STEPS = np.geomspace(1, 1e-3, 100), np.geomspace(1, 1e-2, 100)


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
    weights: Weights = None,
    intercept: bool = True,
    columns: ArrayLike | None = None,
) -> LassoPath:
    """`fit_lasso` at each penalty, each search starting from the solution at the next larger one.

    Every field is differentiable as `fit_lasso` is. Where a solution is not unique, the path holds
    one of them: `fit_lasso` says whether it is.

    Args:
        x: Features, `(n,)` or `(n, p)`.
        y: Targets, `(n,)`.
        lassos: `(m,)` penalties, in any order. By default 100 that are even in the logarithm, from
            the least that zeroes every coefficient down to 1e-3 of it, or 1e-2 when there are
            fewer live rows than unmasked columns.
        folds: `(n,)` integer codes or other labels. Each fold is predicted by the fit to the
            others, with `lassos` and `ridge` scaled by their share of the weight.
        ridge: A scalar or one value a feature, the same all along the path.
        positive: Whether no coefficient may be negative. Static under `jit`.
        weights: `(n,)` precision weights, a boolean mask, or `Counts`. The copies of a row
            are all in its fold.
        intercept: Whether to fit one. Static under `jit`.
        columns: As in `fit_lasso`.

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
    rows = read_rows(x, y, weights, columns=columns, folds=folds)
    source, lower = rows.source, 0 if positive else -np.inf
    limits = read_limits(rows, source, rows.columns, ridge=ridge, lower=lower)
    given = None if lassos is None else read_path(lassos, rows.x.dtype, "lassos", "fit_lasso")
    codes, count, _ = (None, 0, None) if folds is None else _read_folds(folds, rows)
    rows = jax.tree.map(unsplit, padded(rows))
    path, status = _path(rows, limits, given, codes, count=count, intercept=intercept)

    def explain(code: Status) -> str | None:
        check_penalty(given, argument="lassos")
        return explain_fault(limits, source.feature_names, code)

    check_status(status, source, path, explain=explain)
    return replace(path, _feature_names=source.feature_names)


def _read_folds(folds: object, rows: Rows) -> Grouping:
    n, weights = len(rows), rows.weights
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


@at_once
def _path(
    rows: Rows,
    limits: Limits,
    lassos: Float[Array, " m"] | None,
    codes: Int[Array, " n"] | None,
    *,
    count: int,
    intercept: bool,
) -> tuple[LassoPath, Int[Array, ""]]:
    """The path, and the worst status of any of its fits."""
    data = data_of(stop_gradient(rows))
    if lassos is None:
        lassos = _default_lassos(rows, data, limits, intercept)
    check_room(((len(lassos), rows.x.shape[1]), lassos.dtype))
    coef, offset, status = _fits(rows, data, limits, lassos, intercept)
    cv_mse = None
    if codes is not None:
        cv_mse, fold_status = _cross_validate(rows, limits, lassos, codes, count, intercept)
        status = xp.where(status == Status.OK.value, fold_status, status)
    path = LassoPath(lassos=lassos, coef=coef, intercept=offset, cv_mse=cv_mse, _feature_names=None)
    return path, status.max()


def _default_lassos(rows: Rows, data: Data, limits: Limits, intercept: bool) -> Array:
    """Zero is the minimum while each penalty is at least 2·|xⱼᵀWy|, for centred columns."""

    def by_rows(rows: Rows, scale: Array) -> Array:
        table, _, weights = centred_design(rows, scale, intercept)
        return matmul(weights * table[:, -1], table[:, :-1])

    zeros = xp.zeros_like(limits.matrix, shape=rows.x.shape[1])
    scaled, descent = descent_at_zero(data, zeros, intercept=intercept)
    scale = scaled.scale
    descent = with_derivatives_of(by_rows, descent, rows, scale) * scale[1:-1] * scale[-1]
    pull = xp.max(xp.where(limits.lower < 0, xp.abs(descent), descent), initial=0)

    n = xp.where(rows.row_weights > 0, rows.row_counts, 0).sum()
    p = limits.masked(zeros + 1).sum()
    steps = xp.where(n < p, _WIDE_STEPS.astype(pull.dtype), _TALL_STEPS.astype(pull.dtype))
    # One eps more makes up for the rounding of `pull`.
    return 2 * (1 + epsilon(pull)) * invalidate(pull, is_fault(data_status(data))) * steps


def _fits(
    rows: Rows, data: Data, limits: Limits, lassos: Float[Array, " m"], intercept: bool
) -> tuple[Float[Array, "m p"], Float[Array, " m"], Int[Array, " m"]]:
    """The coefficients, intercept and status at each penalty. `data` are those of `rows`."""
    # A bad penalty is solved as zero, and a search keeps no signs there. So it must come last.
    order = xp.argsort(-stop_gradient(xp.where(lassos < np.inf, lassos, -1)))
    slope = xp.broadcast_to(lassos[order, None] / 2, (len(lassos), rows.x.shape[1]))
    program, ridged = limits.program()._replace(slope=slope), limits.ridge is not None
    found = minimise(data, program, intercept=intercept, ridged=ridged)
    found = differentiable(found, rows, program, intercept=intercept, ridged=ridged)
    fault, back = is_fault(found.status), xp.argsort(order)
    coef, offset = invalidate(found.coef, fault[:, None]), invalidate(found.intercept, fault)
    return coef[back], offset[back], found.status[back]


def _cross_validate(
    rows: Rows,
    limits: Limits,
    lassos: Float[Array, " m"],
    codes: Int[Array, " n"],
    count: int,
    intercept: bool,
) -> tuple[Float[Array, " m"], Int[Array, " m"]]:
    """The held-out error at each penalty, and the worst status of the fits behind it."""
    weights, finite = rows.row_weights, clean(rows)
    shares = weights * reciprocal(weights.sum())
    # Far from zero an intercept is rounded to the size of the data, so predict from the means.
    table = xp.hstack([finite.x, finite.y])
    if intercept:
        table -= stop_gradient(matmul(shares, table))[None]
        table = zero_unless(table, differentiable_rows(weights, table)[:, None])
    unlabelled = xp.any((codes == count) & (weights != 0))
    # Rows that are read in place can be picked out by fold, where JAX must mask all the others.
    # The sums of all folds are kept only if they are about as small as the rows.
    in_place = runs_in_place(rows, limits, lassos, codes)
    by_sums = in_place and 0 < count * rows.x.shape[1] <= len(rows)
    others = _sums_without_each(rows, codes, count) if by_sums else None

    def predict_fold(_: object, code: Array) -> tuple[Array, Array]:
        held = codes == code
        kept = replace(rows, weights=xp.where(held, 0, weights))
        data = data_of(stop_gradient(kept)) if others is None else others[int(code)]
        share = xp.where(held, 0, shares).sum()
        smaller = limits._replace(ridge=None if limits.ridge is None else limits.ridge * share)
        coef, _, status = _fits(kept, data, smaller, lassos * share, intercept)

        at = held if is_numpy(held, table) else slice(None)
        new = table[at]
        if intercept:
            new = new - matmul(xp.where(held, 0, shares) * reciprocal(share), table)[None]
        errors = new[:, -1:] - matmul(new[:, :-1], coef.T)
        own = xp.where(held, shares, 0)[at]
        errors = zero_unless(errors, differentiable_rows(own, errors)[:, None])
        return invalidate(matmul(own, errors * errors), share == 0), status

    def fold(code: Array) -> tuple[Array, Array]:
        nothing = xp.zeros_like(lassos), xp.zeros_like(lassos, np.int32)
        return when(xp.any((codes == code) & (weights != 0)), predict_fold, nothing, code)

    numbers = positions(codes)[: max(count, 1)]
    errors, status = map_over(fold if is_numpy(numbers) else jax.checkpoint(fold), numbers)
    return invalidate(errors.sum(0), unlabelled), status.max(axis=0)


def _sums_without_each(rows: Rows, codes: Int[Array, " n"], count: int) -> list[Sums]:
    """For each fold, the sums of those before it plus those after it. A difference would cancel."""
    *folds, none = (sum_rows(rows.map(itemgetter(codes == code))) for code in [*range(count), -1])
    before = accumulate(folds[:-1], add, initial=none)
    after = list(accumulate(folds[:0:-1], add, initial=none))
    return list(map(add, before, reversed(after)))
