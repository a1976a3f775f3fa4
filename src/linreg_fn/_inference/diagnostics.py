"""How much each row matters to a fit."""

import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from linreg_fn._data.arguments import Weights
from linreg_fn._data.rows import Rows
from linreg_fn._data.table import ArrayLike
from linreg_fn._inference import arguments
from linreg_fn._inference.checksums import (
    Faults,
    check_belongs,
    checksums,
    leverage_error,
    mismatches,
    unless_foreign,
)
from linreg_fn._inference.results import Influence
from linreg_fn._inference.scores import Block, scores_of
from linreg_fn._inference.terms import (
    is_exact,
    is_least_squares,
    rounding_norm,
    total_weight,
    with_outputs,
)
from linreg_fn._runtime.dispatch import at_once
from linreg_fn._runtime.linalg import matmul
from linreg_fn._runtime.namespace import only, positions, stop_gradient, xp
from linreg_fn._solver.fit import Fit


def influence(model: Fit, x: ArrayLike, y: ArrayLike, *, weights: Weights = None) -> Influence:
    """Leverages, and what leaving out each row would do, without refitting.

    With residual e, leverage h and r = √weight·e / (σ√(1 − h)), the leave-one-out residual is
    e / (1 − h), Cook's distance is r²h / (rank·(1 − h)), and the studentized residual is
    r·√((df − 1) / (df − r²)). The last two are NaN for an exact fit, whose residuals are rounding
    error. A studentized residual is ±inf if the other rows fit exactly beside it.

    Args:
        model: A fit, as for `infer`, without fixed effects or instruments.
        x: The features that were fitted. Other data raise a `ValueError`, or give NaN if traced.
        y: The outputs that were fitted.
        weights: The weights of the fit. With `Counts`, the results are those of one copy of a row.

    Examples:
        >>> from linreg_fn import fit, influence
        >>> x, y = [1, 2, 3, 4, 5], [1, 3, 2, 3, 5]
        >>> rows = influence(fit(x, y), x, y)
        >>> print(f"{rows.leverage[4]:.2f}, {rows.loo_residual[4]:.2f}")
        0.60, 1.50
    """
    arguments.check_not_batch(model, "influence")
    arguments.check_model(model, "influence")
    arguments.check_is_squares(model, "influence")
    arguments.check_has_leverages(model, "influence", "To see what a row does, refit without it.")
    rows = arguments.read_fitted_rows(model, x, y, weights)
    result, faults = _influence(arguments.unnamed(model), rows)
    check_belongs(model, rows, faults, result)
    return result


@at_once
def _influence(model: Fit, rows: Rows) -> tuple[Influence, Faults]:
    scores = scores_of(model, rows)
    terms, block = scores.terms, scores.evaluate(leverages=True)
    total = checksums(block)
    faults, error = mismatches(scores, total), leverage_error(scores, total)
    leverage = unless_foreign(block.leverage, scores, faults)[:, None]
    live, share = block.live[:, None], block.of_one(block.share)[:, None]

    alone = 1 - leverage <= error
    slack = xp.where(alone, 1, 1 - leverage)
    predictable = terms.defined & ~alone
    noisy = ~is_exact(model)[None]
    spread = terms.sigma / (scores.unit * xp.sqrt(total_weight(model)))
    residual = block.residual / xp.where(noisy, spread[None], 1)
    squared = share * residual * residual / slack
    cooks = squared * leverage / (slack * xp.maximum(model.rank, 1).astype(slack.dtype))

    # The part of the rss that is left without the row. Where it cancels, no digit of it is known.
    left = 1 - squared / terms.df
    cancelled = left <= error / slack
    # It cancels most for a gross outlier, so the worst row's is summed from the other residuals.
    largest = xp.argmax(xp.where(alone, 0, squared), axis=0).astype(np.int32)
    worst = positions(slack)[:, None] == largest[None]
    summed = _rss_without(block, residual, worst, slack)[None] / terms.df
    noise = rounding_norm(model) / xp.where(noisy[0], terms.residual_norm, 1)
    left = xp.where(worst, summed, left)
    cancelled = xp.where(worst, summed <= (error / slack + noise[None]) ** 2, cancelled)
    shrink = xp.maximum(terms.df - 1, 1) / (terms.df * xp.where(cancelled, 1, left))
    studentized = residual * xp.sqrt(xp.where(live, share, 1) * shrink / slack)
    studentized = xp.where(cancelled, xp.copysign(np.inf, stop_gradient(residual)), studentized)

    fields = {
        "studentized": only(studentized, live & predictable & noisy & (terms.df > 1)),
        "cooks_distance": only(cooks, predictable & (noisy | ~live)),
        "loo_residual": only(block.residual * scores.unit[None] / slack, live & predictable),
    }
    result = Influence(
        leverage=only(xp.where(alone, 1, leverage)[:, 0], is_least_squares(model)),
        **{name: with_outputs(model, value) for name, value in fields.items()},
    )
    return result, faults


def _rss_without(
    block: Block,
    residual: Float[Array, "n k"],
    dropped: Bool[Array, "n k"],
    slack: Float[Array, "n 1"],
) -> Float[Array, " k"]:
    """Σ share·residual² of the fit without one copy of a row i of each output.

    Dropping row i adds hⱼᵢ·eᵢ/(1 − hᵢ) to residual j, where h is the hat matrix.
    """
    share, one = block.share[:, None], block.of_one(block.share)[:, None]
    push = xp.where(dropped, one * residual / slack, 0)
    moved = residual + matmul(block.basis, matmul(block.basis.T, push))
    if block.has_intercept:
        moved = moved + push.sum(axis=0, keepdims=True)
    of_other_copies = 0 if block.counts is None else share - one
    return (xp.where(dropped, of_other_copies, share) * moved * moved).sum(axis=0)
