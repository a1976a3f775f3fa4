"""`LinearModel`, the result of `lm`."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Any, Literal, overload

import jax
import narwhals.stable.v1 as nw
import numpy as np

from linreg_fn._inference import Inference, WaldTest, infer, table_html, table_text, wald_test
from linreg_fn._inputs import ArrayLike
from linreg_fn._model import Fit
from linreg_fn.formula import _intervals, _report
from linreg_fn.formula._covariance import Covariance
from linreg_fn.formula._frames import Floats, Frame, Mask, read_data, write_frame
from linreg_fn.formula._hypothesis import read_hypothesis
from linreg_fn.formula._prediction import Encoding, Linear, is_determined
from linreg_fn.formula._sample import Sample, as_numpy, read_only
from linreg_fn.formula._statistics import Statistics


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LinearModel:
    """A model that `lm` fitted. Print it to read its table. It is immutable, and it pickles.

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
    _sample: Sample
    _covariance: Covariance
    _encoding: Encoding
    _function: Linear
    _null: Linear
    _library: nw.Implementation

    @property
    def statistics(self) -> Mapping[str, Any]:
        """The figures of the whole model. Their tests are classical, whatever the covariance.

        They are `n_obs`, `r2`, `adjusted_r2`, `f`, `aic`, `bic`, `breusch_pagan` and
        `durbin_watson`. Effects add `within_r2`. Instruments add `first_stage_f`, with one for each
        endogenous column, `sargan` and `wu_hausman`.
        """
        return MappingProxyType(self._statistics)

    @property
    def rows(self) -> Mask:
        """A mask over the rows of the data, true for those that were used."""
        return read_only(self._rows)

    @property
    def fitted(self) -> Floats:
        """For each row used, with the effects. With instruments it is x̂·coef, as in fixest."""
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

    def tidy(self, level: float = 0.95) -> Frame:
        """A frame of `term`, `estimate`, `stderr`, `t`, `p`, and `lower` and `upper` at `level`."""
        matrix, df, _ = self._covariance
        with jax.enable_x64(True):
            table = infer(self.fit, covariance=matrix, df=df, level=_intervals.read_level(level))
        return write_frame(table.to_dict(), self._library)

    @overload
    def predict(
        self,
        data: Frame,
        *,
        interval: None = None,
        level: float = 0.95,
        weights: str | ArrayLike | None = None,
    ) -> Floats: ...

    @overload
    def predict(
        self,
        data: Frame,
        *,
        interval: Literal["confidence", "prediction"],
        level: float = 0.95,
        weights: str | ArrayLike | None = None,
    ) -> Frame: ...

    def predict(
        self,
        data: Frame,
        *,
        interval: Literal["confidence", "prediction"] | None = None,
        level: float = 0.95,
        weights: str | ArrayLike | None = None,
    ) -> Floats | Frame:
        """Predict new rows, with the transforms, the levels and the effects of the fit.

        A row is NaN if a value is missing in it, or if the fit does not determine its prediction,
        as where it joins two sets of levels that no row connected.

        Args:
            data: A frame with the columns of the regressors and the effects.
            interval: "confidence" covers the mean, and "prediction" a new observation. Both use the
                model's covariance. A model with effects or instruments has neither.
            level: The confidence level.
            weights: The precision of new observations: a column's name, or numbers.

        Returns:
            An array, or with `interval` a frame of `fit`, `lower` and `upper`.

        Raises:
            ValueError: If a column is absent, or has a level that the fit did not see.
        """
        level = _intervals.read_level(level)
        _intervals.check_kind(interval, self._sample)
        frame = read_data(data)
        rows = self._encoding.read(frame)
        known = is_determined(self._null, rows)
        values = rows.spread(np.where(known, self._function(rows.x, rows.groups), np.nan))
        if interval is None:
            return values
        precision = _intervals.read_precision(weights, frame, rows.complete)
        with jax.enable_x64(True):
            half = _intervals.half_width(
                self.fit, self._covariance, rows.x, precision, level, interval
            )
        half = rows.spread(half)
        return frame.alongside({"fit": values, "lower": values - half, "upper": values + half})

    def test(self, hypothesis: str) -> WaldTest:
        """The F test of linear restrictions, such as "a = b, c = 0", under the model's covariance.

        Terms have the names of the table. "a = b = 0" is two restrictions, and "a" is "a = 0".

        Raises:
            ValueError: If a term is unknown, or the restrictions are redundant or not estimable.
        """
        contrast, value = read_hypothesis(hypothesis, self.inference.terms)
        matrix, df, _ = self._covariance
        try:
            with jax.enable_x64(True):
                return as_numpy(wald_test(self.fit, contrast, value, covariance=matrix, df=df))
        except ValueError as error:
            raise ValueError(f"The hypothesis {hypothesis!r} cannot be tested: {error}") from None

    def __repr__(self) -> str:
        return table_text(_report.report(self._description, self.inference, self._statistics))

    def _repr_html_(self) -> str:
        return table_html(_report.report(self._description, self.inference, self._statistics))


def check_models(models: tuple[object, ...], function: str) -> None:
    """Refuse anything but one or more `LinearModel`s as the arguments of `function`."""
    strays = [type(model).__name__ for model in models if not isinstance(model, LinearModel)]
    if strays or not models:
        raise ValueError(
            f"{function} takes models from `lm`, as in {function}(a, b) or {function}(*models), "
            f"not {strays[0] if strays else 'none'}."
        )
