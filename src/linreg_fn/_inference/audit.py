"""Whether the rows that a caller passes are the ones that were fitted.

A `Fit` holds no data, so functions that need rows take them again, and other rows would give a
plausible wrong number. A few sums, which the fit knows, catch the usual slips: weights left out,
a test set, columns or rows in another order.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from linreg_fn._inference import arguments
from linreg_fn._inference.residuals import Centring, Standardised, add, sum_over_blocks
from linreg_fn._inference.terms import (
    RANK_EPS,
    by_output,
    inflation_root,
    is_least_squares,
    summand_norm,
    total_weight,
)
from linreg_fn._inputs import (
    Numbers,
    Problem,
    Table,
    as_float,
    check_rows,
    is_readable,
    is_traced,
    read_problem,
    unsplit,
)
from linreg_fn._model import Fit, geometry
from linreg_fn._numerics import stop_gradient, xp
from linreg_fn._numerics.linalg import epsilon, matmul, norm

Faults = dict[str, Bool[Array, ""]]

# The part by which a sum may differ from the fit's, beyond rounding. It admits the step of a
# finite difference, and moves a standard error by less than the third digit.
_TOLERANCE = 1e-3
# A leverage is off by a few eps times the condition number. This allows several times that.
_LEVERAGE_EPS = 16

# How to pass the rows of each estimator again.
_SAME_ROWS = {
    "least squares": "Pass the same x, y and weights as to `fit`, in the same order.",
    "effects": (
        "Pass the weights that `fit_effects` had, and its x and y demeaned with them, as by "
        "demean(x, groups, weights=weights)."
    ),
    "instruments": (
        "Pass the same x, y and weights as to `fit_iv`, and its z as instruments. If it had "
        "groups, demean all three, as by demean(x, groups, weights=weights), and leave out any "
        "instrument that the effects and the other instruments determine."
    ),
}


class Checksums(NamedTuple):
    """Sums over `Standardised` rows, and the largest leverage. They carry no derivative.

    Attributes:
        live: The number of live rows.
        share: Σ share.
        squared_share: Σ share², the reciprocal of the effective number of rows.
        log_weight: Σ log(weight) over the live rows. A negative or NaN weight makes it NaN.
        squares: Σ share·residual².
        gradient: Σ share·basis·residual, which is zero at the exact solution.
        leverage: Σ leverage.
        top_leverage: The largest one.
    """

    live: Int[Array, ""]
    share: Float[Array, ""]
    squared_share: Float[Array, ""]
    log_weight: Float[Array, ""]
    squares: Float[Array, " k"]
    gradient: Float[Array, "m k"]
    leverage: Float[Array, ""]
    top_leverage: Float[Array, ""]


def check_not_batch(model: object, caller: str, more: str = "") -> None:
    """Refuse a batch of fits with a recipe for its rows. `more` holds the caller's other ones."""
    if isinstance(model, Fit) and (batch := np.shape(model.status)):
        raise ValueError(
            f"{caller} takes one Fit, but the model is a batch of shape {batch}. Each member needs "
            "the rows that it was fitted to, so give all other rows weight zero: "
            f"jax.vmap(lambda one, mask: {caller}(one, x, y{more}, weights=mask))(models, masks). "
            "For fit_groups, masks = numpy.asarray(codes) == numpy.arange(len(models))[:, None], "
            "and with labels masks = numpy.asarray(labels) == numpy.unique(labels)[:, None]. "
            "Multiply them by the weights, if the fit had any. Or take one member with its own "
            f"rows: {caller}(models[i], x[rows], y[rows], ...)."
        )


def read_rows(model: Fit, x: object, y: object, weights: object) -> Problem:
    """The fitted data again, in the shapes and the precision of `model`."""
    used = geometry(model).columns
    mask = used if is_readable(used) and not np.asarray(used).all() else None
    problem = read_problem(x, y, weights, columns=model.feature_names, mask=mask, like=model.coef)
    n, p = len(problem.x), model.coef.shape[0]
    if problem.x.shape != (n, p):
        raise ValueError(f"x must have shape (n, {p}), as in the fit, not {problem.x.shape}.")
    if problem.y.shape != (n, *model.rss.shape):
        raise ValueError(
            f"y must have shape {(n, *model.rss.shape)}, as in the fit, not {problem.y.shape}."
        )

    def narrow(values: Numbers) -> Numbers:
        return unsplit(as_float(Table("", values), arguments.dtype_of(model)))

    row_weights = None if problem.weights is None else narrow(problem.weights)
    return problem._replace(x=narrow(problem.x), y=narrow(problem.y), weights=row_weights)


def check_belongs(
    model: Fit, problem: Problem, faults: Mapping[str, Array], result: object
) -> None:
    """Raise if the `mismatches` of a concrete call show other rows than the fit's."""
    if is_traced(faults, result) or not (faults["weights"] or faults["values"]):
        return
    check_rows(problem.tables, problem.weights)
    symptom = (
        "The rows are not those that model was fitted to: their number or their weights differ."
        if faults["weights"]
        else "These are not the data that model was fitted to: residuals or leverages differ."
    )
    raise ValueError(f"{symptom} {_SAME_ROWS[geometry(model).method]}")


def checksums(rows: Standardised) -> Checksums:
    """The sums over some rows."""
    return sum_over_blocks(_block_checksums, None, stop_gradient(rows), merge_checksums)


def merge_checksums(a: Checksums, b: Checksums) -> Checksums:
    """The sums over two sets of rows."""
    return add(a, b)._replace(top_leverage=xp.maximum(a.top_leverage, b.top_leverage))


def mismatches(centring: Centring, total: Checksums) -> Faults:
    """Which of the sums differ from the fit's. An empty or invalid fit has none to compare."""
    model = stop_gradient(centring.model)
    shape, dtype = geometry(model), centring.unit.dtype
    eps, n, rank = epsilon(centring.unit), model.n_obs, model.rank.astype(dtype)
    root = xp.sqrt(total_weight(model))
    log_gap = xp.abs(total.log_weight - shape.log_weight_sum)
    same_weights = (
        (xp.abs(total.live.astype(dtype) - n) <= eps * n)
        & (xp.abs(total.share - 1) <= _TOLERANCE)
        & (log_gap <= _TOLERANCE * (n + xp.abs(shape.log_weight_sum)))
    )
    expected = by_output(model, shape.residual_norm)
    # A fit that calls a column dependent may be off by what is left of it, mean and all.
    rounding = RANK_EPS * eps * summand_norm(model, shape.x_norm + root * xp.abs(shape.x_mean))
    gap = xp.abs(xp.sqrt(total.squares) * centring.unit * root - expected)
    same_residuals = (gap <= _TOLERANCE * expected + rounding).all()
    allowance = rank * (_TOLERANCE + RANK_EPS * eps * _condition(model))
    same_design = xp.abs(total.leverage - rank) <= allowance
    return {
        "weights": is_least_squares(model) & ~same_weights,
        "values": is_least_squares(model) & ~(same_residuals & same_design),
    }


def leverage_error(model: Fit, total: Checksums) -> Float[Array, ""]:
    """How far a computed leverage may be from the true one.

    Leverages sum to the rank, so what is missing from their sum measures the factor's own error.
    """
    model = stop_gradient(model)
    defect = xp.abs(total.leverage - model.rank.astype(total.leverage.dtype))
    return _LEVERAGE_EPS * epsilon(defect) * _condition(model) + 2 * defect


def _block_checksums(_: None, rows: Standardised) -> Checksums:
    weighted = rows.share[:, None] * rows.residual
    return Checksums(
        live=rows.live.sum(),
        share=rows.share.sum(),
        squared_share=(rows.share * rows.share).sum(),
        log_weight=xp.log(xp.where(rows.weights == 0, 1, rows.weights)).sum(),
        squares=(weighted * rows.residual).sum(axis=0),
        gradient=matmul(rows.basis.T, weighted),
        leverage=rows.leverage.sum(),
        top_leverage=rows.leverage.max(initial=0),
    )


def _condition(model: Fit) -> Float[Array, ""]:
    """About the condition number of the independent features: finite, unlike `Fit.condition`."""
    return 1 + norm(inflation_root(model), axis=0)
