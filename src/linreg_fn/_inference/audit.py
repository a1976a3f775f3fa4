"""Whether the rows that a caller passes are the ones that were fitted.

A `Fit` holds no data, so functions that need rows take them again, and other rows would give a
plausible wrong number. A few sums, which the fit knows, catch the usual slips: weights left out,
a test set, columns or rows in another order.
"""

from collections.abc import Mapping
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from linreg_fn._inference import arguments
from linreg_fn._inference.rows import Anchor, Data, View, add, weights_of
from linreg_fn._inference.terms import (
    RANK_EPS,
    by_output,
    inflation_root,
    is_least_squares,
    summand_norm,
    total_weight,
)
from linreg_fn._inputs import Numbers, Problem, Table, as_float, check_rows, read_problem
from linreg_fn._inputs.reading import unsplit
from linreg_fn._model.result import Fit, geometry
from linreg_fn._numerics.linalg import epsilon, norm

# The part by which a sum may differ from the fit's, beyond rounding. It admits the step of a
# finite difference, and moves a standard error by less than the third digit.
_TOLERANCE = 1e-3
# A leverage is off by a few eps times the condition number. This allows several times that.
_LEVERAGE_EPS = 16

_MESSAGES = {
    "weights": (
        "The rows are not those that model was fitted to: their number or their weights differ. "
        "Pass the same x, y and weights as to `fit`."
    ),
    "values": (
        "x and y are not the data that model was fitted to: they give other residuals or "
        "leverages. Pass the same x, y and weights as to `fit`, in the same order."
    ),
}


class Tally(NamedTuple):
    """Sums over rows, and the largest leverage."""

    live: Int[Array, ""]
    share: Float[Array, ""]
    log_weight: Float[Array, ""]
    squares: Float[Array, " k"]
    leverage: Float[Array, ""]
    top_leverage: Float[Array, ""]


def read_rows(model: Fit, x: object, y: object, weights: object) -> Problem:
    """The fitted data again, in the shapes and the precision of `model`."""
    problem = read_problem(x, y, weights, columns=model.feature_names, like=model.coef)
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


def check_belongs(problem: Problem, faults: Mapping[str, Array], result: object) -> None:
    """Raise if the `mismatches` of a concrete call show other rows than the fit's."""
    if arguments.is_concrete(faults, result) and any(faults[name] for name in _MESSAGES):
        check_rows(problem.tables, problem.weights)
        arguments.refuse(faults, _MESSAGES, result)


def tally(data: Data, rows: View) -> Tally:
    """The sums over some rows. A negative or NaN weight makes `log_weight` NaN."""
    weights, rows = lax.stop_gradient((weights_of(data), rows))
    return Tally(
        live=rows.live.sum(),
        share=rows.share.sum(),
        log_weight=jnp.log(jnp.where(weights == 0, 1, weights)).sum(),
        squares=(rows.share[:, None] * rows.residual * rows.residual).sum(axis=0),
        leverage=rows.leverage.sum(),
        top_leverage=rows.leverage.max(initial=0),
    )


def merge_tallies(a: Tally, b: Tally) -> Tally:
    """The tally of two sets of rows."""
    return add(a, b)._replace(top_leverage=jnp.maximum(a.top_leverage, b.top_leverage))


def mismatches(anchor: Anchor, total: Tally) -> dict[str, Bool[Array, ""]]:
    """Which of the sums differ from the fit's. An empty or invalid fit has none to compare."""
    model = lax.stop_gradient(anchor.model)
    shape, dtype = geometry(model), anchor.unit.dtype
    eps, n, rank = epsilon(anchor.unit), model.n_obs, model.rank.astype(dtype)
    root = jnp.sqrt(total_weight(model))
    log_gap = jnp.abs(total.log_weight - shape.log_weight_sum)
    same_weights = (
        (jnp.abs(total.live.astype(dtype) - n) <= eps * n)
        & (jnp.abs(total.share - 1) <= _TOLERANCE)
        & (log_gap <= _TOLERANCE * (n + jnp.abs(shape.log_weight_sum)))
    )
    expected = by_output(model, shape.residual_norm)
    # A fit that calls a column dependent may be off by what is left of it, mean and all.
    rounding = RANK_EPS * eps * summand_norm(model, shape.x_norm + root * jnp.abs(shape.x_mean))
    gap = jnp.abs(jnp.sqrt(total.squares) * anchor.unit * root - expected)
    same_residuals = (gap <= _TOLERANCE * expected + rounding).all()
    allowance = rank * (_TOLERANCE + RANK_EPS * eps * _condition(model))
    same_design = jnp.abs(total.leverage - rank) <= allowance
    return {
        "weights": is_least_squares(model) & ~same_weights,
        "values": is_least_squares(model) & ~(same_residuals & same_design),
    }


def leverage_error(model: Fit, total: Tally) -> Float[Array, ""]:
    """How far a computed leverage may be from the true one.

    Leverages sum to the rank, so what is missing from their sum measures the factor's own error.
    """
    model = lax.stop_gradient(model)
    defect = jnp.abs(total.leverage - model.rank.astype(total.leverage.dtype))
    return _LEVERAGE_EPS * epsilon(defect) * _condition(model) + 2 * defect


def _condition(model: Fit) -> Float[Array, ""]:
    """About the condition number of the independent features: finite, unlike `Fit.condition`."""
    return 1 + norm(inflation_root(model), axis=0)
