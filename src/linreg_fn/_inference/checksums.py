"""`Checksums`: whether some rows are those that a model was fitted to.

A `Fit` holds no data, so the caller passes the rows again, and other rows would give a plausible
wrong number. A few sums, which the fit knows, catch the usual slips: weights left out, a
test set, columns or rows in another order.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Real

from linreg_fn._data.faults import check_rows, check_status
from linreg_fn._data.rows import Rows
from linreg_fn._data.status import is_fault
from linreg_fn._inference.scores import Block, Scores, add, sum_over_blocks
from linreg_fn._inference.terms import (
    RANK_EPS,
    by_output,
    is_least_squares,
    summand_norm,
    total_weight,
)
from linreg_fn._runtime.linalg import epsilon, matmul
from linreg_fn._runtime.namespace import invalidate, stop_gradient, xp, zero_unless
from linreg_fn._runtime.placement import is_traced
from linreg_fn._solver.fit import Fit, geometry, has_decayed

# The part by which a sum may differ from the fit's, beyond rounding. It admits the step of a
# finite difference, and moves a standard error by less than the third digit.
TOLERANCE = 1e-3
# A leverage is off by a few eps times the condition number. This allows several times that.
_LEVERAGE_EPS = 16

Faults = dict[str, Bool[Array, ""]]


class Checksums(NamedTuple):
    """Sums over every copy of some rows, and the largest leverage. They carry no derivative.

    Attributes:
        live: The number of live rows: an integer, or with counts a float.
        share: Σ share.
        squared_share: Σ share², the reciprocal of the effective number of rows.
        log_weight: Σ log(weight) over the live rows. A negative or NaN weight makes it NaN.
        squares: Σ share·residual².
        gradient: Σ share·basis·residual, which is zero at the exact solution.
        leverage: Σ leverage, as a `Block` has it.
        top_leverage: The largest one.
    """

    live: Real[Array, ""]
    share: Float[Array, ""]
    squared_share: Float[Array, ""]
    log_weight: Float[Array, ""]
    squares: Float[Array, " k"]
    gradient: Float[Array, "m k"]
    leverage: Float[Array, ""]
    top_leverage: Float[Array, ""]

    def merge(self, other: "Checksums") -> "Checksums":
        """The sums over both sets of rows."""
        top = xp.maximum(self.top_leverage, other.top_leverage)
        return add(self, other)._replace(top_leverage=top)


def checksums(block: Block) -> Checksums:
    """The sums over the rows of a block of any length."""
    return sum_over_blocks(_checksums, stop_gradient(block), Checksums.merge)


def _checksums(block: Block) -> Checksums:
    weighted, leverage = block.share[:, None] * block.residual, block.leverage
    precision = xp.where(block.weights == 0, 1, block.of_one(block.weights))
    copies = (
        block.live.astype(np.int32)
        if block.counts is None
        else zero_unless(block.counts, block.live)
    )
    return Checksums(
        live=copies.sum(dtype=copies.dtype),
        share=block.share.sum(),
        squared_share=(block.share * block.of_one(block.share)).sum(),
        log_weight=block.of_all(xp.log(precision)).sum(),
        squares=(weighted * block.residual).sum(axis=0),
        gradient=matmul(block.basis.T, weighted),
        leverage=block.of_all(leverage).sum(),
        top_leverage=leverage.max(initial=0),
    )


def mismatches(scores: Scores, total: Checksums) -> Faults:
    """Which of the sums differ from the fit's. An empty or invalid fit has none to compare."""
    model, rows = stop_gradient(scores.model), scores.rows
    kept, dtype = geometry(model), scores.unit.dtype
    eps, n, rank = epsilon(scores.unit), model.n_obs, model.rank.astype(dtype)
    root = xp.sqrt(total_weight(model))
    # Counts are summed as floats, which is exact up to 1/eps.
    miscount = eps * n if rows.counts is None else xp.where(eps * n < 1, 0, TOLERANCE * n)
    log_gap = xp.abs(total.log_weight - kept.log_weight_sum)
    # Under another loss the weights and the residuals are working ones. Its deviance is checked.
    working = kept.minimum is not None
    same_rows = (xp.abs(total.live.astype(dtype) - n) <= miscount) & (
        (log_gap <= TOLERANCE * (n + xp.abs(kept.log_weight_sum))) | working
    )
    # Decayed weights may have underflowed, and the fit has no sum of their logarithms.
    same_weights = (same_rows | has_decayed(model)) & (xp.abs(total.share - 1) <= TOLERANCE)
    expected = by_output(model, kept.residual_norm)
    # A fit that calls a column dependent may be off by what is left of it, mean and all.
    rounding = RANK_EPS * eps * summand_norm(model, kept.x_norm + root * xp.abs(kept.x_mean))
    gap = xp.abs(xp.sqrt(total.squares) * scores.unit * root - expected)
    same_values = (gap <= TOLERANCE * expected + rounding).all() | working
    allowance = rank * (TOLERANCE + RANK_EPS * eps * scores.condition)
    same_values &= xp.abs(total.leverage - rank) <= allowance
    if rows.status is not None:
        same_values &= ~is_fault(rows.status)
    return {
        "weights": is_least_squares(model) & ~same_weights,
        "values": is_least_squares(model) & ~same_values,
    }


def unless_foreign(value: Array, scores: Scores, faults: Faults) -> Array:
    """`value`, or NaN if there are `mismatches`, or if a penalty has a share in the gradient."""
    foreign = faults["weights"] | faults["values"]
    return invalidate(value, foreign | geometry(scores.model).penalised)


def check_belongs(model: Fit, rows: Rows, faults: Mapping[str, Array], result: object) -> None:
    """Raise if the `mismatches` of a concrete call show other rows than the fit's."""
    if is_traced(faults, result) or not (faults.get("weights") or faults["values"]):
        return
    source = rows.source
    if rows.status is not None:
        check_status(rows.status, source, result)
    if source.tables:
        check_rows(source.tables, source.weights, source.spelling)
    symptom = "These are not the data that model was fitted to: residuals or leverages differ."
    if faults.get("weights"):
        symptom = (
            "The rows are not those that model was fitted to: their number or their weights differ."
        )
        if rows.weights is not None:
            symptom += " Counts(n) are not the weights n."
        if np.asarray(has_decayed(model)):
            symptom += " Its rows have decayed, so multiply their weights by their decay factors."
    raise ValueError(f"{symptom} {geometry(model).estimator.same_rows}")


def leverage_error(scores: Scores, total: Checksums) -> Float[Array, ""]:
    """How far a computed leverage may be from the true one.

    Leverages sum to the rank, so what is missing from their sum measures the factor's own error.
    """
    defect = xp.abs(total.leverage - scores.model.rank.astype(total.leverage.dtype))
    return _LEVERAGE_EPS * epsilon(defect) * scores.condition + 2 * defect
