"""What the inference functions return."""

from dataclasses import dataclass

from jax import Array
from jax.tree_util import register_dataclass

from linreg_fn._inference import table


@register_dataclass
@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Inference:
    """The coefficient table of a fit, and its whole-model statistics. Print it to read it.

    There are q terms, the intercept first if one was fitted. With several outputs every field
    but `df_residual` gains a trailing axis. A term that is not estimable is NaN throughout.

    Attributes:
        estimate: `(q,)`, the intercept and the coefficients.
        stderr: `(q,)` standard errors.
        t: `(q,)`, `estimate / stderr`.
        p: `(q,)` two-sided p-values. No derivative.
        log_p: `(q,)`, log `p`, finite where `p` underflows. No derivative.
        lower: `(q,)` lower confidence limits.
        upper: `(q,)` upper confidence limits.
        covariance: `(q, q)`, the covariance of `estimate`.
        sigma: The residual standard error, √(rss / `df_residual`).
        df_residual: Live rows minus rank, as a float.
        r2: R², uncentred without an intercept.
        adjusted_r2: R² adjusted for the degrees of freedom.
        f: The classical F statistic of all terms but the intercept, whatever the covariance.
        f_p: The p-value of `f`. No derivative.
        log_likelihood: The Gaussian log-likelihood at its maximum.
        aic: Akaike's criterion. Sigma counts as a parameter.
        bic: The Bayesian criterion, likewise.
    """

    estimate: Array
    stderr: Array
    t: Array
    p: Array
    log_p: Array
    lower: Array
    upper: Array
    covariance: Array
    sigma: Array
    df_residual: Array
    r2: Array
    adjusted_r2: Array
    f: Array
    f_p: Array
    log_likelihood: Array
    aic: Array
    bic: Array
    _caption: table.Caption

    def __repr__(self) -> str:
        return table.as_text(self._caption, vars(self))

    def _repr_html_(self) -> str | None:
        return table.as_html(self._caption, vars(self))


@register_dataclass
@dataclass(frozen=True, kw_only=True, eq=False)
class WaldTest:
    """The outcome of `wald_test`. With several outputs, `f` and `p` have one entry each.

    Attributes:
        f: The F statistic.
        df: Its numerator degrees of freedom: the number of restrictions, as a float.
        p: The p-value. No derivative.
    """

    f: Array
    df: Array
    p: Array


@register_dataclass
@dataclass(frozen=True, kw_only=True, eq=False)
class Influence:
    """How much each row matters to a fit. All but `leverage` gain the outputs' trailing axis.

    A row of weight zero has leverage and Cook's distance 0, and NaN in the other two fields. A
    row of leverage 1 has NaN in all three, since the other rows cannot predict it.

    Attributes:
        leverage: `(n,)`, the diagonal of the hat matrix.
        studentized: `(n,)` residuals over their standard error, with sigma estimated from the
            other rows: R's `rstudent`.
        cooks_distance: `(n,)`, how far the fit moves when the row is left out.
        loo_residual: `(n,)`, y minus its prediction from the other rows, in the units of y.
    """

    leverage: Array
    studentized: Array
    cooks_distance: Array
    loo_residual: Array


def term_names(inference: Inference) -> tuple[str, ...]:
    """The label of each term, the intercept first."""
    return inference._caption.terms


def confidence_level(inference: Inference) -> Array:
    """The level of `lower` and `upper`."""
    return inference._caption.level
