"""`Fit`, the result of every fitting function."""

from dataclasses import dataclass, field

from jax import Array
from jax.tree_util import register_dataclass

from linreg_fn._solver.results import Geometry, Solution


@register_dataclass
@dataclass(frozen=True, kw_only=True, eq=False)
class Fit:
    """A fitted linear model, and how far to trust it. It is a pytree, and never holds the data.

    Attributes:
        coef: `(p,)`, or `(p, k)` for several outputs.
        intercept: `()` or `(k,)`. It is 0 when none was fitted.
        rss: The weighted residual sum of squares, `()` or `(k,)`.
        n_obs: The number of rows of positive weight, as a float.
        rank: The rank of the design, its intercept and ridge rows included.
        estimable: `(p,)` booleans, false where the data do not determine the coefficient.
        intercept_estimable: The same for the intercept.
        condition: An estimate of the condition number of the centred, unit-scaled features.
            Without an intercept they are not centred, a ridge counts as rows, and a deficient
            design gives inf.
        error_bound: A bound on ‖D(w − w*)‖∞ / max(‖Dw*‖∞, ‖y‖₂) over the estimable terms, where
            w* is the exact solution and D holds the design's column norms.
        status: A `Status` code.
        feature_names: The column names of a data frame, or `None`. Static.
    """

    coef: Array
    intercept: Array
    rss: Array
    n_obs: Array
    rank: Array
    estimable: Array
    intercept_estimable: Array
    condition: Array
    error_bound: Array
    status: Array
    feature_names: tuple[str, ...] | None = field(metadata={"static": True})
    _geometry: Geometry


def as_fit(solution: Solution, feature_names: tuple[str, ...] | None) -> Fit:
    """Give a solution its public form."""
    fields = dict(vars(solution))
    return Fit(_geometry=fields.pop("geometry"), feature_names=feature_names, **fields)


def geometry(model: Fit) -> Geometry:
    """What `model` keeps for inference."""
    return model._geometry
