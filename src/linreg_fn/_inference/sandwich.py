"""`Scores` → `Covariance`: the sum Σ c_st ψ_s ψ_tᵀ, over different pairs of rows s and t.

Each kind of `Pairs` adds up some scores ψ and squares the sums, by a kernel of `squares`. `Robust`
is the simplest kind. The others are in `clusters`, `lags` and `jackknife`.
"""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from linreg_fn._data.rows import Rows
from linreg_fn._inference import arguments
from linreg_fn._inference.checksums import (
    Checksums,
    Faults,
    check_belongs,
    leverage_error,
    mismatches,
    unless_foreign,
)
from linreg_fn._inference.results import Covariance
from linreg_fn._inference.scores import Scores, scores_of
from linreg_fn._inference.squares import square_rows
from linreg_fn._inference.terms import (
    both,
    demeaning_error,
    is_exact,
    rescale,
    residual_df,
    rounding_norm,
    total_weight,
    variances,
    with_outputs,
)
from linreg_fn._runtime.dispatch import intermediate
from linreg_fn._runtime.linalg import epsilon, norm
from linreg_fn._runtime.namespace import only, stop_gradient, xp
from linreg_fn._runtime.placement import as_jax
from linreg_fn._runtime.records import register_record
from linreg_fn._solver.fit import Fit, geometry

RobustKind = Literal["HC0", "HC1", "HC2", "HC3"]

# A difference of sums of squares is off by a few eps of what was subtracted.
_CANCELLATION_EPS = 16


class Products(NamedTuple):
    """A covariance in the units of `Scores`, and what is needed to judge it.

    Attributes:
        covariance: The sum of the products of the ψ.
        df: The degrees of freedom of its tests.
        total: The checksums of the rows.
        faults: What would make it mean nothing.
        span: About how many ψ were added before squaring.
        subtracted: What was subtracted from each variance.
        known: False for a term that has no variance of this kind.
    """

    covariance: Float[Array, "q q k"]
    df: Float[Array, ""]
    total: Checksums
    faults: Faults
    span: Float[Array, ""] | float = 1.0
    subtracted: Float[Array, "q k"] | float = 0.0
    known: Bool[Array, " q"] | bool = True


class Pairs(Protocol):
    """Which rows pair up, and with what weights. It is a pytree."""

    @property
    def kind(self) -> str:
        """That of the `Covariance`."""

    def products(self, scores: Scores) -> Products:
        """The sum over the pairs."""

    def messages(self) -> dict[str, str]:
        """What a concrete call says of each fault of the `products`."""


@register_record
@dataclass(frozen=True, eq=False)
class Robust:
    """Each row pairs with itself: Σ cᵢψᵢψᵢᵀ, over every copy.

    Attributes:
        kind: cᵢ is 1, n/df, 1/(1 − hᵢ) or 1/(1 − hᵢ)² for HC0 to HC3. Static.
        argument: What the caller's interface calls `kind`.
    """

    kind: RobustKind = field(metadata={"static": True})
    argument: str = field(default="kind", metadata={"dropped": True})

    def products(self, scores: Scores) -> Products:
        power = {"HC2": 1, "HC3": 2}.get(self.kind, 0)
        grams, total = square_rows(scores, power=power)
        if self.kind == "HC1":
            grams = grams * geometry(scores.model).effective_rows / scores.df_residual
        alone = (1 - total.top_leverage <= leverage_error(scores, total)) & (power > 0)
        return Products(grams, scores.terms.df, total, {"leverage": alone})

    def messages(self) -> dict[str, str]:
        return {
            "leverage": (
                f"{self.kind} divides by 1 − leverage, and a row has leverage 1: it alone "
                "determines a term, as the only member of a category does. For least squares, "
                f'`influence` shows which. Drop it, or use {self.argument}="HC1".'
            )
        }


def sandwich(
    model: Fit, rows: Rows, pairs: Pairs, projected: Float[Array, "n p"] | None = None
) -> Covariance:
    """The covariance of the terms of `model`, from the scores of its rows as the solver saw them.

    `projected` is as in `Scores`. A concrete call raises where a traced one gives NaN.
    """
    arguments.check_room_for_covariance(model)
    result, faults = _sandwich(arguments.unnamed(model), rows, pairs, projected)
    check_belongs(model, rows, faults, result)
    arguments.refuse(faults, pairs.messages(), result)
    return as_jax(result)


@intermediate
def _sandwich(
    model: Fit, rows: Rows, pairs: Pairs, projected: Float[Array, "n p"] | None
) -> tuple[Covariance, Faults]:
    """Put the units back, 0 for what is only rounding, and NaN for what means nothing."""
    scores = scores_of(model, rows, projected)
    products = pairs.products(scores)
    faults, noise = mismatches(scores, products.total), _is_rounding(scores, products)
    relative = xp.where(both(~noise), products.covariance, 0)
    defined = scores.terms.defined & ~xp.stack(list(products.faults.values())).any()
    defined &= residual_df(model) > 0
    known = scores.terms.estimable & products.known & defined
    matrix = rescale(unless_foreign(relative, scores, faults), scores.term_unit, known)
    df = xp.where(xp.isinf(scores.terms.df), np.inf, products.df)  # A family's tests are normal.
    result = Covariance(with_outputs(model, matrix), only(df, defined), pairs.kind)
    return result, faults | products.faults


def _is_rounding(scores: Scores, products: Products) -> Bool[Array, "q k"]:
    """Which variances rounding could account for, as where each cluster's scores sum to zero.

    Residuals that are each off by δ add up to δ·(a cluster's share) in each cluster, and so about
    δ²·span·Σ share² to a variance. δ is the rounding of a residual's terms, and what the gradient
    shows of the coefficients' error. A relative error γ in the bread or the rows adds γ² of the
    other terms' variances.
    """
    model, products = stop_gradient((scores.model, products))
    unit, total = scores.unit, products.total
    variance = xp.abs(variances(products.covariance))
    rounding = rounding_norm(model) / (unit * xp.sqrt(total_weight(model)))
    delta = rounding + 2 * norm(total.gradient, axis=0)
    gamma = xp.maximum(leverage_error(scores, total), demeaning_error(unit))
    others = 1 / model.n_obs + variance.max(axis=0, initial=0)
    floor = delta**2 * products.span * total.squared_share + gamma**2 * others
    cancelled = _CANCELLATION_EPS * epsilon(unit) * products.subtracted
    return is_exact(model)[None] | (variance <= floor[None] + cancelled)
