"""What the inference functions return."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import register_dataclass
from numpy.typing import NDArray

from linreg_fn._data.display import has_numbers, long_form, outline, show_numbers, tabulate
from linreg_fn._inference import table

_PER_TERM = ("estimate", "stderr", "t", "p", "lower", "upper")

_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul"
_OTHER_OPERATORS = "eq ne lt le gt ge neg pos abs getitem"


class _LikeItsMatrix:
    """Whatever an array can do, done by `self.matrix`."""

    matrix: Array

    # As for a JAX array, a NumPy array on the left leaves the operation to us. It may be traced.
    __array_priority__ = 100
    __hash__ = None  # type: ignore[assignment]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.matrix, dtype, copy=copy)

    def __jax_array__(self) -> Array:
        return jnp.asarray(self.matrix)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "matrix":
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(self.matrix, name)


def _on_matrix(function: Callable[..., Any], *, reflected: bool = False) -> Callable[..., Any]:
    def method(*operands: object) -> Any:
        plain = [a.matrix if isinstance(a, _LikeItsMatrix) else a for a in operands]
        return function(*(reversed(plain) if reflected else plain))

    return method


for _name in f"{_ARITHMETIC} {_OTHER_OPERATORS}".split():
    setattr(_LikeItsMatrix, f"__{_name}__", _on_matrix(getattr(operator, _name)))
for _name in _ARITHMETIC.split():
    setattr(_LikeItsMatrix, f"__r{_name}__", _on_matrix(getattr(operator, _name), reflected=True))
for _builtin in (len, iter, bool, round):
    setattr(_LikeItsMatrix, f"__{_builtin.__name__}__", _on_matrix(_builtin))

if TYPE_CHECKING:  # The annotations of `jax.numpy` know nothing of `__jax_array__`.
    _Matrix = Array
else:
    _Matrix = _LikeItsMatrix


@register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Covariance(_Matrix):
    """A covariance of the terms of a fit, with the degrees of freedom of its tests. It is a pytree.

    `infer` and `wald_test` take it as `covariance`. NumPy and `jax.numpy` take it for its matrix.
    It has that matrix's indexing, operators and attributes, which give plain arrays. Where only a
    true `jax.Array` will do, as in `jax.lax`, pass `matrix`.

    Attributes:
        matrix: `(q, q)`, or `(q, q, k)` for several outputs. The intercept is first.
        df: G − 1 with G clusters, T − 1 with a panel's T periods, and otherwise the residual
            degrees of freedom, as a float.
        kind: "HC0", "HC1", "HC2", "HC3", "CR1", "CR3" or "HAC". Static.

    Examples:
        >>> import numpy as np
        >>> from linreg_fn import cluster_covariance, fit
        >>> x, y = [1, 2, 3, 4, 5], [1, 3, 2, 3, 5]
        >>> covariance = cluster_covariance(fit(x, y), x, y, ["a", "a", "b", "b", "c"])
        >>> covariance
        Covariance(kind='CR1', df=2, matrix=[[0.3664, -0.0864], [-0.0864, 0.0432]])
        >>> print(f"{np.sqrt(np.diag(covariance))[1]:.3f}")
        0.208
    """

    matrix: Array
    df: Array
    kind: str = field(metadata={"static": True})

    def __repr__(self) -> str:
        df, matrix = show_numbers(self.df, digits=16), show_numbers(self.matrix)
        return f"Covariance(kind={self.kind!r}, df={df}, matrix={matrix})"


@register_dataclass
@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Inference:
    """The coefficient table of a fit, and its whole-model statistics. Print it to read it.

    There are q terms, the intercept first if one was fitted. With several outputs every field
    but `df_residual` gains a trailing axis. A term that is masked or not estimable is NaN
    throughout. For a batch of fits, every field begins with the batch's axes.

    Attributes:
        estimate: `(q,)`, the intercept and the coefficients.
        stderr: `(q,)` standard errors.
        t: `(q,)`, `estimate / stderr`.
        p: `(q,)` two-sided p-values.
        log_p: `(q,)`, log `p`, finite where `p` underflows.
        lower: `(q,)` lower confidence limits.
        upper: `(q,)` upper confidence limits.
        covariance: `(q, q)`, the covariance of `estimate`.
        sigma: The residual standard error, √(rss / `df_residual`).
        df_residual: Live rows minus rank and `absorbed`, as a float. Under decay, effective rows.
        r2: R², uncentred without an intercept. With fixed effects, the R² within them.
        adjusted_r2: R² adjusted for the degrees of freedom.
        f: The classical F statistic of all terms but the intercept, whatever the covariance.
            With instruments, the Wald statistic.
        f_p: The p-value of `f`.
        log_likelihood: The Gaussian log-likelihood at the estimates. NaN under decay.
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
        `member`, the position in a batch, `label` if the batch had `labels`, and `output` with
        several outputs. Terms vary fastest.

        Examples:
            >>> from linreg_fn import fit, infer
            >>> columns = infer(fit([1, 2, 3, 4, 5], [1, 3, 2, 3, 5])).to_dict()
            >>> columns["term"].tolist(), f"{columns['estimate'][1]:.2f}"
            (['(Intercept)', 'x0'], '0.80')
        """
        batch = self.df_residual.shape
        fields = {name: getattr(self, name) for name in _PER_TERM}
        terms = {"term": np.array(self.terms, str)}
        columns = long_form(fields, batch, terms, self.sigma.shape[len(batch) :])
        if not batch or self._caption.labels is None:
            return columns
        member: NDArray[Any] = columns["member"]
        return {"member": member, "label": self._caption.labels.ravel()[member]} | columns

    def __repr__(self) -> str:
        if not has_numbers(self):
            return f"Inference(terms={self.terms}, estimate={show_numbers(self.estimate)})"
        if batch := self.df_residual.shape:
            columns, kind = self.to_dict(), self._caption.kind
            if "label" in columns:  # A label is a name, of any type, and is never rounded.
                columns["label"] = np.array(list(map(str, columns["label"])), object)
            errors = f", with {kind} standard errors" if kind else ""
            return tabulate(f"Inference of a batch of shape {batch}{errors}:", columns.items())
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
        p: The p-value.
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
class Estimate:
    """The outcome of `delta_method`. Each field has the shape of f's value, and then the outputs'.

    Attributes:
        estimate: f at the fitted terms.
        stderr: Its standard error, to first order.
        t: `estimate / stderr`.
        p: The two-sided p-value of f = 0.
        lower: The lower confidence limit.
        upper: The upper confidence limit.
    """

    estimate: Array
    stderr: Array
    t: Array
    p: Array
    lower: Array
    upper: Array

    def __repr__(self) -> str:
        if not (has_numbers(self) and self.estimate.shape):
            return outline("Estimate", vars(self))
        columns = ((name, np.ravel(np.asarray(values))) for name, values in vars(self).items())
        return tabulate(f"Estimate of shape {self.estimate.shape}:", columns)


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
