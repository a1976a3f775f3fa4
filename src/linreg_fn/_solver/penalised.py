"""A penalty ‖D·coef − d‖², as more rows for the one solver.

Those rows have a zero where all others have the intercept's 1. So row i is given as [1, Dᵢ/ε, dᵢ/ε]
with the weight ε², for a power of two ε. Then D and d are exact, and only the ones column has
moved, by ε in each such row. That is eps² of its norm, which the solver's sums round anyway.
"""

from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from linreg_fn._data.faults import Source, check_rows
from linreg_fn._data.penalty import Penalty
from linreg_fn._data.rows import Rows, clean, densified, unmasked, without_mask
from linreg_fn._data.scipy_sparse import sparse_product
from linreg_fn._data.sparse import Sparse
from linreg_fn._data.status import Status, is_fault
from linreg_fn._runtime import lapack
from linreg_fn._runtime.control import when
from linreg_fn._runtime.dispatch import intermediate
from linreg_fn._runtime.linalg import epsilon, matmul, power_of_two, reciprocal, root, tree_sum
from linreg_fn._runtime.namespace import invalidate, positions, stop_gradient, xp, zero_unless
from linreg_fn._runtime.placement import Numbers, unsplit
from linreg_fn._runtime.scaling import ldexp
from linreg_fn._solver.fit import Fit, geometry, updated
from linreg_fn._solver.least_squares import least_squares
from linreg_fn._solver.summation import add, sum_rows
from linreg_fn._solver.sums import DECAYED, Census, Sums

# The rows are summed again where the penalty is over this many times their `rss`.
_MOST_CANCELLATION = 16


def penalised_least_squares(
    rows: Rows, ridge: Numbers | None, penalty: Penalty | None, *, intercept: bool
) -> Fit:
    """`least_squares` with both kinds of penalty, in a fit that keeps what its posterior needs."""
    if penalty is None:
        model = least_squares(rows, ridge, intercept=intercept)
        return model if ridge is None else with_root(model, rows)
    rows = jax.tree.map(unsplit, rows)
    total, n_obs, logs = _count(rows.weights, rows.counts, rows.y)
    more = _as_rows(penalty, total, k=rows.y.shape[1], intercept=intercept)
    stacked = _stacked(rows, more)
    whole = least_squares(stacked, ridge, intercept=intercept)
    model = intermediate(of_data_alone)(whole, penalty, total, n_obs, logs)
    rss = when(_has_cancelled(model, whole.rss), _summed_rss, model.rss, model, rows)
    return with_root(updated(model, rss=rss), stacked)


@intermediate
def _has_cancelled(model: Fit, with_penalty: Float[Array, " k"]) -> Bool[Array, ""]:
    """Whether `rss`, as a difference, has lost a digit or more."""
    return xp.any(~(_MOST_CANCELLATION * model.rss >= with_penalty)) & ~is_fault(model.status)


def _summed_rss(_: Array, model: Fit, rows: Rows) -> Float[Array, " k"]:
    """Σ weight·residual², from the rows."""
    x: Any = without_mask(rows).x
    if isinstance(x, Sparse):
        return _squares(rows.y - sparse_product(x, np.asarray(model.coef)), rows.weights, model)
    return _squares(_residuals(replace(rows, x=x), model), rows.weights, model)


@intermediate
def _residuals(rows: Rows, model: Fit) -> Float[Array, "n k"]:
    kept, rows = geometry(model), clean(rows)
    return (rows.y - kept.y_mean[None]) - matmul(rows.x - kept.x_mean[None], model.coef)


@intermediate
def _squares(residual: Float[Array, "n k"], weights: Array | None, model: Fit) -> Array:
    """With an intercept the residuals have a mean of zero, whatever they were measured from."""
    weights = (xp.ones_like(residual[:, 0]) if weights is None else weights)[:, None]
    residual = zero_unless(residual, (weights > 0) | xp.isfinite(residual * residual))
    if geometry(model).has_intercept:
        residual = residual - (tree_sum(weights * residual) * reciprocal(tree_sum(weights)))[None]
    return tree_sum(weights * residual * residual)


def add_penalty(
    sums: Sums, penalty: Penalty, *, intercept: bool
) -> tuple[Sums, tuple[object, ...]]:
    """The sums with the penalty's rows, and the other arguments of `of_data_alone` for their fit.

    The penalty does not decay, so these sums say nothing of decay.
    """
    plain, penalty, total = _undecayed(sums, penalty)
    more = _as_rows(penalty, total, k=sums.k, intercept=intercept)
    return add(plain, sum_rows(more)), (penalty, total, *_counted(sums.census))


def out_of_range(source: Source, status: Status) -> str | None:
    """Why a concrete fit with a penalty is invalid, if its own rows are not the cause."""
    if status != Status.INVALID_INPUT:
        return None
    if source.tables:
        check_rows(source.tables, source.weights, source.spelling)
    return (
        "The penalty is out of range beside the weights. Multiply the weights and any ridge by a "
        "constant that brings their sum near 1, and the penalty by its root. Or use float64."
    )


def of_data_alone(
    model: Fit, penalty: Penalty, total: Array, n_obs: Array, log_weight_sum: Array
) -> Fit:
    """Take the penalty's rows out of what `model` has counted. Its norms keep them."""
    misfit = matmul(penalty.matrix, model.coef)
    penalised = geometry(model).penalised | (penalty.matrix != 0).any()
    if penalty.target is not None:
        misfit = misfit - penalty.target.reshape(misfit.shape)
        penalised |= (penalty.target != 0).any()
    failed, rss = is_fault(model.status), model.rss - (misfit * misfit).sum(axis=0)
    empty = (total == 0) & ~failed
    return updated(
        model,
        rss=xp.where(empty | (rss < 0), 0, rss),
        n_obs=n_obs,
        effective_rows=invalidate(n_obs + 0, failed),
        log_weight_sum=invalidate(log_weight_sum, failed),
        status=xp.where(empty, Status.EMPTY.value, model.status).astype(np.int32),
        penalised=penalised,
        penalty=penalty,
    )


def with_root(model: Fit, rows: Rows) -> Fit:
    """The fit of `rows`. If it is wide and penalised, the root of `Geometry.whitener` goes in."""
    m, p = geometry(model).whitener.shape
    if m == p:
        return model
    kept, data = geometry(model), jax.tree.map(unsplit, densified(rows))
    usable = kept.whitener, kept.penalised, model.status
    return updated(model, whitener=_root(data, *usable, intercept=kept.has_intercept))


@intermediate
def _root(
    rows: Rows, whitener: Array, penalised: Array, status: Array, *, intercept: bool
) -> Array:
    """X̃, rotated to a trapezoid. Any fixed rotation leaves X̃ᵀX̃ and its derivatives as they are.

    The rotation takes the ones to the first row and leaves the dead rows alone. So the dimensions
    that X̃ is sure to lack are exact zeros, which a small ridge cannot mistake for data.
    """
    if not len(rows):
        return whitener
    order = xp.argsort(-stop_gradient(rows.row_weights), stable=True)
    weights = rows.row_weights[order]
    x, ones = zero_unless(unmasked(rows)[order], weights[:, None] != 0), root(weights)[:, None]
    x = ones * (x - x[:1] if intercept else x)
    first = xp.hstack([ones, x[:, : len(x) - 1]]) if intercept else x[:, : len(x)]
    rotation = lapack.qr(first)[0].T
    x, ones = matmul(rotation, x), matmul(rotation, ones)
    if intercept:
        # Centring changes only the value of the first row, but the derivatives of them all.
        x = x - ones * (matmul(ones.T, x) * reciprocal((ones * ones).sum()))
        x = x - xp.where((positions(x) == 0)[:, None], stop_gradient(x), 0)
    return xp.where(penalised & ~is_fault(status), x, whitener)


@intermediate
def _count(weights: Array | None, counts: Array | None, y: Array) -> tuple[Array, Array, Array]:
    """Σ weight, the number of live rows, and Σ log(precision)."""
    weights = xp.ones_like(y, shape=len(y)) if weights is None else weights
    live = weights >= np.finfo(y.dtype).tiny
    copies = xp.where(live, xp.ones_like(weights) if counts is None else counts, 0)
    precision = xp.where(live, weights, 1) / xp.maximum(copies, 1)
    return xp.where(live, weights, 0).sum(), copies.sum(), (copies * xp.log(precision)).sum()


@intermediate
def _counted(census: Census) -> tuple[Array, Array]:
    return census.n_obs, census.log_weight_sum[0]


@intermediate
def _undecayed(sums: Sums, penalty: Penalty) -> tuple[Sums, Penalty, Float[Array, ""]]:
    """The same weights, taken for precisions; the penalty, which notes that; and their sum."""
    census = sums.census
    plain = Census.of(census.count, census.log_weight_sum, census.marks & ~DECAYED)
    total = ldexp(sums.words[0, 0, 0], 2 * sums.exponent[0])
    return sums._replace(census=plain), replace(penalty, decayed=census.has(DECAYED)), total


@intermediate
def _as_rows(penalty: Penalty, total: Float[Array, ""], *, k: int, intercept: bool) -> Rows:
    """The penalty's rows. One more holds the intercept at zero, and is live only without data."""
    matrix, info = penalty.matrix, np.finfo(total.dtype)
    target = xp.zeros_like(matrix, shape=(len(matrix), k))
    target = target if penalty.target is None else penalty.target.reshape(target.shape)
    unit = power_of_two(xp.sqrt(total)) * epsilon(total) ** 2 if intercept else xp.ones_like(total)
    unit = invalidate(unit, unit < 2 * info.tiny**0.5)
    weights = xp.append(xp.ones_like(target[:, 0]) * unit * unit, (total == 0).astype(total.dtype))
    x, y = (xp.pad(a / unit, ((0, 1), (0, 0))) for a in (matrix, target))
    return Rows(x, y, weights)


def _stacked(rows: Rows, more: Rows) -> Rows:
    if not isinstance(rows.x, Sparse):
        return _one_below_another(rows, more)
    beside = (replace(each, x=each.y[:, :0]) for each in (rows, more))
    return replace(_one_below_another(*beside), x=rows.x.above(np.asarray(more.x)))


@intermediate
def _one_below_another(rows: Rows, more: Rows) -> Rows:
    counts = None if rows.counts is None else xp.concatenate([rows.counts, more.row_counts])
    return Rows(
        xp.concatenate([rows.x, more.x]),
        xp.concatenate([rows.y, more.y]),
        xp.concatenate([rows.row_weights, more.row_weights]),
        counts,
        rows.columns,
    )
