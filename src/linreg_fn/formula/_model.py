"""`LinearModel`, the result of `lm` and `glm`."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Any, Literal, overload

import jax
import numpy as np

from linreg_fn._data.reading import check_flag
from linreg_fn._data.table import ArrayLike
from linreg_fn._inference.arguments import check_is_squares
from linreg_fn._inference.classical import infer
from linreg_fn._inference.formula_model import FormulaModel, Observations
from linreg_fn._inference.results import Covariance, Inference, Influence, WaldTest
from linreg_fn._inference.table import table_html, table_text
from linreg_fn._solver.fit import Fit
from linreg_fn.formula import _intervals, _report
from linreg_fn.formula._combinations import Combinations, combinations_of
from linreg_fn.formula._diagnostics import inflation, row_influence
from linreg_fn.formula._errors import Errors
from linreg_fn.formula._estimates import of_expressions
from linreg_fn.formula._families import mean_of
from linreg_fn.formula._frames import Floats, Frame, Mask, read_data, write_frame
from linreg_fn.formula._hypothesis import read_hypothesis
from linreg_fn.formula._means import Grid, marginal_means
from linreg_fn.formula._prediction import Encoding, Linear, is_determined
from linreg_fn.formula._regressions import ModelMatrix, as_numpy, read_only, take_out_effects
from linreg_fn.formula._statistics import Statistics


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LinearModel(FormulaModel):
    """A model that `lm` or `glm` fitted. Print it to read its table. It is immutable, and pickles.

    Terms have formulaic's names, and come in R's order: `(Intercept)`, any endogenous terms, and
    the rest. A term that is not estimable is NaN in `tidy` and `inference`.

    Attributes:
        fit: The core's `Fit`, in NumPy arrays.
        inference: The core's `Inference` under the model's covariance, in NumPy arrays.
    """

    fit: Fit
    inference: Inference
    _description: _report.Description
    _statistics: Statistics
    _rows: Mask
    _fitted: Floats
    _residuals: Floats
    _matrix: ModelMatrix
    _covariance: Covariance | None
    _encoding: Encoding
    _function: Linear
    _null: Linear
    _library: str
    _errors: Errors | None = None
    _index: Any = None
    _typical: dict[str, Any] | None = None

    @property
    def statistics(self) -> Mapping[str, Any]:
        """The figures of the whole model. Only `first_stage_f` uses the model's covariance.

        They are `n_obs`, `r2`, `adjusted_r2`, `f`, `aic`, `bic`, `breusch_pagan` and
        `durbin_watson`. Effects add `within_r2`. Instruments add `first_stage_f`, with one for each
        endogenous column, `sargan` and `wu_hausman`. `ar` adds `ar`, its coefficients.

        Those of `glm` are `n_obs`, `deviance`, `null_deviance`, `aic` and `bic`. Its null model has
        the offset, and an intercept if the model has one or has effects.
        """
        return MappingProxyType(self._statistics)

    @property
    def rows(self) -> Mask:
        """A mask over the rows of the data, true for those that were used."""
        return read_only(self._rows)

    @property
    def fitted(self) -> Floats:
        """For each row used, the mean of y, with the effects. With instruments, fixest's x̂·coef."""
        return read_only(self._fitted)

    @property
    def residuals(self) -> Floats:
        """For each row used, the response less its prediction."""
        return read_only(self._residuals)

    @property
    def effects(self) -> Mapping[str, Mapping[Hashable, float]]:
        """For each way of fixed effects, the effect of each label, as from `group_effects`."""
        return {name: MappingProxyType(by_label) for name, by_label in self._effects.items()}

    @cached_property
    def _effects(self) -> dict[str, dict[Hashable, float]]:
        ways = zip(self._encoding.effects.items(), self._function.effects, strict=True)
        return {
            name: dict(zip(effect.levels.tolist(), values.tolist(), strict=True))
            for (name, effect), values in ways
        }

    @property
    def design(self) -> Frame:
        """The column of each term of `tidy` in the rows used, before weights and effects."""
        ones = [np.ones(len(self._fitted))] * self._matrix.intercept
        columns = zip(self.inference.terms, [*ones, *self._matrix.x.T], strict=True)
        return self._by_row(dict(columns))

    def tidy(self, level: float = 0.95) -> Frame:
        """A frame of `term`, `estimate`, `stderr`, `t`, `p`, and `lower` and `upper` at `level`."""
        with jax.enable_x64(True):
            table = infer(self.fit, covariance=self._covariance, level=_intervals.read_level(level))
        return write_frame(table.to_dict(), self._library)

    @overload
    def predict(
        self,
        data: Frame,
        *,
        interval: None = None,
        level: float = 0.95,
        weights: str | ArrayLike | None = None,
        link: bool = False,
    ) -> Floats: ...

    @overload
    def predict(
        self,
        data: Frame,
        *,
        interval: Literal["confidence", "prediction"],
        level: float = 0.95,
        weights: str | ArrayLike | None = None,
        link: bool = False,
    ) -> Frame: ...

    def predict(
        self,
        data: Frame,
        *,
        interval: Literal["confidence", "prediction"] | None = None,
        level: float = 0.95,
        weights: str | ArrayLike | None = None,
        link: bool = False,
    ) -> Floats | Frame:
        """Predict new rows, with the transforms, the levels and the effects of the fit.

        A row is NaN if a value is missing in it, or if the fit does not determine its prediction,
        as where it joins two sets of levels that no row connected, or all of its level's rows were
        dropped.

        Args:
            data: A frame with the columns of the regressors and the effects.
            interval: "confidence" covers the mean, and "prediction" a new observation. Both use the
                model's covariance. A model with effects or instruments has neither. One of `glm`
                has only the first, which is made on the link and mapped back.
            level: The confidence level.
            weights: The precision of new observations: a column's name, or numbers. A prediction
                interval needs it if the model has weights.
            link: Whether a model of `glm` gives its linear predictor in place of the mean.

        Returns:
            An array, or with `interval` a frame of `fit`, `lower` and `upper`.

        Raises:
            ValueError: If a column is absent, or has a level that the fit did not see.
        """
        level = _intervals.read_level(level)
        mean = np.asarray if check_flag(link, "link") else self._mean
        _intervals.check_kind(interval, self.fit)
        frame = read_data(data)
        rows = self._encoding.read(frame)
        known = is_determined(self._null, rows)
        values = rows.spread(
            np.where(known, self._function(rows.x, rows.groups) + rows.offset, np.nan)
        )
        if interval is None:
            return mean(values)
        precision = _intervals.read_precision(weights, frame, rows.complete)
        half = rows.spread(self._half_width(rows.x, precision, level, interval))
        columns = {"fit": values, "lower": values - half, "upper": values + half}
        return frame.alongside({name: mean(eta) for name, eta in columns.items()})

    def test(self, hypothesis: str) -> WaldTest:
        """The F test of linear restrictions, such as "a = b, c = 0", under the model's covariance.

        Terms have the names of the table. "a = b = 0" is two restrictions, and "a" is "a = 0".

        Raises:
            ValueError: If a term is unknown, or the restrictions are redundant or not estimable.
        """
        contrast, value = read_hypothesis(hypothesis, self.inference.terms)
        try:
            with jax.enable_x64(True):
                return as_numpy(self._combinations.test(contrast, value))
        except ValueError as error:
            raise ValueError(f"The hypothesis {hypothesis!r} cannot be tested: {error}") from None

    def estimate(self, *expressions: str, level: float = 0.95) -> Frame:
        """The columns of `tidy` for functions of the terms, such as "a + 2*b" or "-a / (2*b)".

        Errors are those of `delta_method`, under the model's covariance. What the data do not
        determine is NaN. An expression is parsed, never run: it has terms, named as in the table,
        numbers, + - * / **, brackets, and exp, expm1, log, log1p, log2, log10, sqrt and abs.

        Raises:
            ValueError: If an expression cannot be read, or names an unknown term.
        """
        level, terms = _intervals.read_level(level), self.inference.terms
        with jax.enable_x64(True):
            table = of_expressions(self._combinations, terms, expressions, level)
        return write_frame(table, self._library)

    def means(self, factor: str, *, pairs: bool = False, level: float = 0.95) -> Frame:
        """The columns of `tidy` for the marginal mean of each level of a factor, as in emmeans.

        The levels of other factors have equal weight, and numeric variables stand at their means
        before any transform. Errors use the model's covariance. What is not estimable is NaN.
        Those of `glm` are on the link.

        Args:
            factor: A column of categories, or one that the formula makes so, as `C(year)` does.
            pairs: Whether to give each level less each later one, with Tukey's p-value and limits,
                which hold for all pairs at once. A model with fixed effects has only these.
            level: The confidence level.

        Raises:
            ValueError: If the terms have no such factor, or a fixed effect changes with it.
        """
        level = _intervals.read_level(level)
        if not isinstance(pairs, bool | np.bool_):
            raise ValueError(f"pairs must be True or False, not {pairs!r:.40}.")
        if self._typical is None:
            raise ValueError("An earlier release kept no means of the variables. Fit again.")
        grid = Grid(self._encoding, self._typical)
        with jax.enable_x64(True):
            table = marginal_means(self._combinations, grid, factor, pairs=pairs, level=level)
        return write_frame(table, self._library)

    def influence(self) -> Frame:
        """A frame of the fields of `Influence`, for the rows used. They are classical.

        With `counts`, they are those of one copy of a row.

        Raises:
            ValueError: If the model has fixed effects, instruments or a family.
        """
        return self._by_row(vars(self._influence("influence")))

    def vif(self) -> Frame:
        """A frame of `term`, `df` and `vif`: each term's generalised variance inflation factor.

        It is the squared volume of the confidence region of the term's `df` columns, over what that
        would be if the other terms were orthogonal to them. For one column that is 1/(1 − R²). It
        is classical, within any fixed effects, and NaN if a column is not estimable.
        """
        with jax.enable_x64(True):
            columns = inflation(self.fit, self._matrix, self._encoding.design)
        return write_frame(columns, self._library)

    @cached_property
    def _combinations(self) -> Combinations:
        with jax.enable_x64(True):
            return combinations_of(self.fit, self._covariance, self._errors)

    def _by_row(self, columns: Mapping[str, Floats]) -> Frame:
        """A frame of the rows used, with their index if they have one."""
        table = write_frame({name: np.array(a) for name, a in columns.items()}, self._library)
        if self._library != "pandas":
            return table
        index = np.flatnonzero(self._rows) if self._index is None else self._index[self._rows]
        return table.reindex(range(len(index))).set_axis(index)

    def _observations(self) -> Observations:
        matrix = self._matrix.as_given
        with jax.enable_x64(True):
            rows = take_out_effects(matrix).rows
        effects = ["the effects"] * (matrix.groups is not None)
        offset = ["the offset"] * (self._matrix.offset is not None)
        return Observations(
            rows=rows,
            taken_out=("".join(effects), " and ".join(effects + offset)),
            response=self._description.response,
            y=matrix.response,
            fitted=self._fitted,
            residuals=self._residuals,
            position=np.flatnonzero(self._rows),
            labels=self._index,
        )

    def _influence(self, what: str) -> Influence:
        check_is_squares(self.fit, what)
        _intervals.check_leverages(what, self.fit)
        with jax.enable_x64(True):
            return row_influence(self.fit, self._matrix)

    def _mean(self, eta: Floats) -> Floats:
        return mean_of(self.fit, eta)

    def _half_width(
        self,
        x: Floats,
        weights: Floats | None,
        level: float,
        kind: Literal["confidence", "prediction"],
    ) -> Floats:
        _intervals.check_kind(kind, self.fit)
        level = _intervals.read_level(level)
        with jax.enable_x64(True):
            return _intervals.half_width(self._combinations, x, weights, level, kind)

    def __repr__(self) -> str:
        return table_text(_report.report(self._description, self.inference, self._statistics))

    def _repr_html_(self) -> str:
        return table_html(_report.report(self._description, self.inference, self._statistics))


def check_models(models: tuple[object, ...], function: str) -> None:
    """Refuse anything but one or more `LinearModel`s as the arguments of `function`."""
    strays = [type(model).__name__ for model in models if not isinstance(model, LinearModel)]
    if strays or not models:
        raise ValueError(
            f"{function} takes models from `lm` or `glm`, as in {function}(a, b) or "
            f"{function}(*models), not {strays[0] if strays else 'none'}."
        )
