"""How much each row matters to a fit."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from linreg_fn._inference import arguments, audit
from linreg_fn._inference.results import Influence
from linreg_fn._inference.rows import Data, View, anchor_of, view_of
from linreg_fn._inference.terms import (
    by_output,
    is_exact,
    is_least_squares,
    only,
    rounding_norm,
    spoil,
    terms_of,
    total_weight,
    with_outputs,
)
from linreg_fn._inputs import ArrayLike
from linreg_fn._model.result import Fit, geometry
from linreg_fn._numerics.linalg import matmul
from linreg_fn._solver.old.rows import Rows


def influence(
    model: Fit, x: ArrayLike, y: ArrayLike, *, weights: ArrayLike | None = None
) -> Influence:
    """Leverages, and what leaving out each row would do, without refitting.

    With residual e, leverage h and r = √weight·e / (σ√(1 − h)), the leave-one-out residual is
    e / (1 − h), Cook's distance is r²h / (rank·(1 − h)), and the studentized residual is
    r·√((df − 1) / (df − r²)). The last two are NaN for an exact fit, whose residuals are rounding
    error. A studentized residual is ±inf if the other rows fit exactly beside it.

    Args:
        model: A fit, as for `infer`.
        x: The features that were fitted. Other data raise a `ValueError`, or give NaN if traced.
        y: The outputs that were fitted.
        weights: The weights of the fit.

    Examples:
        >>> from linreg_fn import fit, influence
        >>> x, y = [1, 2, 3, 4, 5], [1, 3, 2, 3, 5]
        >>> rows = influence(fit(x, y), x, y)
        >>> print(f"{rows.leverage[4]:.2f}, {rows.loo_residual[4]:.2f}")
        0.60, 1.50
    """
    arguments.check_model(model, "influence")
    problem = audit.read_rows(model, x, y, weights)
    result: Influence
    result, faults = _influence(arguments.unnamed(model), *problem[:3])
    audit.check_belongs(problem, faults, result)
    return result


@jax.jit
def _influence(
    model: Fit, x: Array, y: Array, weights: Array | None
) -> tuple[Influence, dict[str, Array]]:
    data, terms = Data(x, by_output(model, y), weights), terms_of(model)
    anchor = anchor_of(model, Rows(*data))
    rows = view_of(anchor, data)
    total = audit.tally(data, rows)
    faults, error = audit.mismatches(anchor, total), audit.leverage_error(model, total)
    foreign = faults["weights"] | faults["values"]
    leverage = spoil(rows.leverage, foreign | geometry(model).penalised)[:, None]
    live, share = rows.live[:, None], rows.share[:, None]

    alone = 1 - leverage <= error
    slack = jnp.where(alone, 1, 1 - leverage)
    predictable = terms.defined & ~alone
    noisy = ~is_exact(model)[None]
    spread = terms.sigma / (anchor.unit * jnp.sqrt(total_weight(model)))
    residual = rows.residual / jnp.where(noisy, spread[None], 1)
    squared = share * residual * residual / slack
    cooks = squared * leverage / (slack * jnp.maximum(model.rank, 1).astype(x.dtype))

    # The part of the rss that is left without the row. Where it cancels, no digit of it is known.
    left = 1 - squared / terms.df
    cancelled = left <= error / slack
    # It cancels most for a gross outlier, so the worst row's is summed from the other residuals.
    worst = jnp.arange(len(x))[:, None] == jnp.argmax(jnp.where(alone, 0, squared), axis=0)[None]
    summed = _rss_without(model, rows, residual, worst, slack)[None] / terms.df
    noise = rounding_norm(model) / jnp.where(noisy[0], terms.residual_norm, 1)
    left = jnp.where(worst, summed, left)
    cancelled = jnp.where(worst, summed <= (error / slack + noise[None]) ** 2, cancelled)
    shrink = jnp.maximum(terms.df - 1, 1) / (terms.df * jnp.where(cancelled, 1, left))
    studentized = residual * jnp.sqrt(jnp.where(live, share, 1) * shrink / slack)
    studentized = jnp.where(cancelled, jnp.where(residual > 0, jnp.inf, -jnp.inf), studentized)

    fields = {
        "studentized": only(studentized, live & predictable & noisy & (terms.df > 1)),
        "cooks_distance": only(cooks, predictable & (noisy | ~live)),
        "loo_residual": only(rows.residual * anchor.unit[None] / slack, live & predictable),
    }
    result = Influence(
        leverage=only(jnp.where(alone, 1, leverage)[:, 0], is_least_squares(model)),
        **{name: with_outputs(model, value) for name, value in fields.items()},
    )
    return result, faults


def _rss_without(
    model: Fit,
    rows: View,
    residual: Float[Array, "n k"],
    dropped: Bool[Array, "n k"],
    slack: Float[Array, "n 1"],
) -> Float[Array, " k"]:
    """Σ share·residual² of the fit without one row i of each output.

    Dropping row i adds hⱼᵢ·eᵢ/(1 − hᵢ) to residual j, where h is the hat matrix.
    """
    push = jnp.where(dropped, rows.share[:, None] * residual / slack, 0)
    moved = residual + matmul(rows.basis, matmul(rows.basis.T, push))
    if geometry(model).has_intercept:
        moved += push.sum(axis=0, keepdims=True)
    return jnp.where(dropped, 0, rows.share[:, None] * moved * moved).sum(axis=0)
