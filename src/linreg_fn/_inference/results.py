"""What the inference functions return."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jax import Array
from jax.tree_util import register_dataclass
from numpy.typing import NDArray

from linreg_fn._inference import table
from linreg_fn._model import show_numbers
from linreg_fn._model.display import has_numbers, long_form, outline, tabulate

_PER_TERM = ("estimate", "stderr", "t", "p", "lower", "upper")


@register_dataclass
@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Inference:
    """The coefficient table of a fit, and its whole-model statistics. Print it to read it.

    There are q terms, the intercept first if one was fitted. With several outputs every field
    but `df_residual` gains a trailing axis. A term that is masked or not estimable is NaN
    throughout.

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
        df_residual: Live rows minus rank and `absorbed`, as a float.
        r2: R², uncentred without an intercept. With fixed effects, the R² within them.
        adjusted_r2: R² adjusted for the degrees of freedom.
        f: The classical F statistic of all terms but the intercept, whatever the covariance.
            With instruments, the Wald statistic.
        f_p: The p-value of `f`. No derivative.
        log_likelihood: The Gaussian log-likelihood at the estimates.
        aic: Akaike's criterion. Sigma and the fixed effects count as parameters.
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

    @property
    def terms(self) -> tuple[str, ...]:
        """The name of each term: "(Intercept)", then the features, or x0, x1, … Static."""
        return self._caption.terms

    def to_dict(self) -> dict[str, NDArray[Any]]:
        """The coefficient table as NumPy columns, for any data frame.

        They are `term`, `estimate`, `stderr`, `t`, `p`, `lower` and `upper`. Before them come
        `member`, the position in a batch, and `output` with several outputs. Terms vary fastest.

        Examples:
            >>> from linreg_fn import fit, infer
            >>> columns = infer(fit([1, 2, 3, 4, 5], [1, 3, 2, 3, 5])).to_dict()
            >>> columns["term"].tolist(), f"{columns['estimate'][1]:.2f}"
            (['(Intercept)', 'x0'], '0.80')
        """
        batch = self.df_residual.shape
        fields = {name: getattr(self, name) for name in _PER_TERM}
        terms = {"term": np.array(self.terms, str)}
        return long_form(fields, batch, terms, self.sigma.shape[len(batch) :])

    def __repr__(self) -> str:
        if not has_numbers(self):
            return f"Inference(terms={self.terms}, estimate={show_numbers(self.estimate)})"
        if batch := self.df_residual.shape:
            return tabulate(f"Inference of a batch of shape {batch}:", self.to_dict().items())
        return "\n\n".join(map(table.table_text, tables_of(self)))

    def _repr_html_(self) -> str | None:
        # Given None, a notebook shows the text.
        single = has_numbers(self) and not self.df_residual.shape
        return "\n".join(map(table.table_html, tables_of(self))) if single else None


@register_dataclass
@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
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

    def __repr__(self) -> str:
        if not (has_numbers(self) and self.f.shape):
            return outline("WaldTest", vars(self))
        fields = {"f": self.f, "df": self.df, "p": self.p}
        columns = long_form(fields, self.df.shape, {}, self.f.shape[self.df.ndim :])
        return tabulate("WaldTest:", columns.items())


@register_dataclass
@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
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

    def __repr__(self) -> str:
        if not (has_numbers(self) and self.leverage.ndim):
            return outline("Influence", vars(self))
        *batch, n = self.leverage.shape
        outputs = self.studentized.shape[self.leverage.ndim :]
        columns = long_form(vars(self), tuple(batch), {"row": np.arange(n)}, outputs)
        return tabulate(f"Influence of {n} rows:", columns.items())


def tables_of(inference: Inference) -> list[table.CoefficientTable]:
    """What a single, concrete `inference` prints: one table for each output."""
    return table.lay_out(inference._caption, vars(inference))


def confidence_level(inference: Inference) -> Array:
    """The level of `lower` and `upper`."""
    return inference._caption.level
