"""Marginal means: the fitted function, averaged over a grid on which the factors are balanced.

Each numeric variable stands at its mean. The grid has an axis for each variable that is a factor,
as in `g`, `C(g)` and `i(g)`, or that has no mean: text inside numeric code, and a boolean that is a
condition. All code that reads such a variable follows it. Any other factor of categories, such as
`C(x > 0)`, is an axis of its own.
"""

import ast
import math
from collections.abc import Mapping
from contextlib import suppress
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pandas as pd

from linreg_fn._data.precision import FLOAT64
from linreg_fn._native.allowance import Layout, check_memory
from linreg_fn._solver.fit import geometry
from linreg_fn.formula._combinations import Combinations
from linreg_fn.formula._estimates import Table, of_linear
from linreg_fn.formula._expressions import called
from linreg_fn.formula._factors import Values, compute
from linreg_fn.formula._frames import Column, Columns, Floats, Mask, listed
from linreg_fn.formula._hypothesis import spelling
from linreg_fn.formula._learning import Learnt
from linreg_fn.formula._prediction import Encoding, total_offset
from linreg_fn.formula._time import Clock, Integers
from linreg_fn.formula._tukey import tukey_critical, tukey_tail

# Contrasts that sum to zero leave a few eps of their size, which would pass for a part of a mean.
_ROUNDING = 16 * np.finfo(np.float64).eps
_CHOOSING = ("where", "mask", "select", "logical_and", "logical_or", "logical_not", "logical_xor")


def typical_values(
    encoding: Encoding, columns: Columns, used: Mask, counts: Floats | None
) -> dict[str, Column]:
    """What the grid needs of each variable in the `used` rows: its distinct labels, or its mean."""
    factors = [*encoding.factors, *encoding.offsets]
    names = dict.fromkeys(n for f in factors for n in f.expression.names if n in columns)
    labels = {f.variable for f in factors} | {n for n in names if columns[n].dtype.kind == "O"}
    conditions = {n for f in factors if _has_condition(f) for n in f.expression.names if n in names}
    labels |= {name for name in conditions if columns[name].dtype.kind == "b"}
    if all(f.levels is None for f in factors) and not labels & names.keys():
        return {}  # There is no factor to ask about.

    def typical(name: str) -> Column:
        column = columns[name] if used.all() else columns[name][used]
        if name in labels:
            return column.drop_duplicates().dropna().sort_values(ignore_index=True)
        if not (known := column.notna().to_numpy()).any():
            return column[:1].copy()
        shares = None if counts is None else counts[known]
        if column.dtype.kind not in "mM":
            numbers = column.to_numpy(np.float64, na_value=np.nan)[known]
            with np.errstate(all="ignore"):
                return pd.Series([np.average(numbers, weights=shares)])
        first, day = column[known].iloc[0], pd.Timedelta(days=1)
        return pd.Series([first + day * np.average((column[known] - first) / day, weights=shares)])

    return {name: typical(name) for name in names}


def marginal_means(
    errors: Combinations,
    grid: "Grid",
    factor: object,
    *,
    pairs: bool,
    level: float,
) -> Table:
    """The table of the means of a factor's levels, or of their differences."""
    axis, model = grid.find(factor), errors.model
    if grid.encoding.effects and not pairs:
        raise ValueError(
            "A mean needs the fixed effects, whose errors a model that absorbs them does not have. "
            "They cancel with pairs=True. Effects with few levels can be terms, as in C(year)."
        )
    order = grid.order(axis)
    names = [str(label) for label in np.asarray(grid.axes[axis].astype(object))[order]]
    rows = grid.averages(axis)[order]
    rows = np.column_stack([np.ones((len(rows), int(geometry(model).has_intercept))), rows])
    if not pairs:
        return of_linear(errors, tuple(names), rows, level)

    check_memory([Layout((math.comb(len(rows), 2), rows.shape[1]), FLOAT64)])
    earlier, later = np.triu_indices(len(rows), 1)
    terms = tuple(f"{names[a]} - {names[b]}" for a, b in zip(earlier, later, strict=True))
    differences = rows[earlier] - rows[later]
    if any(f.is_held for text, f in grid.factors.items() if axis in (text, f.variable)):
        differences[:] = np.nan  # A part of each lies in the effects.
    table = of_linear(errors, terms, differences, level)
    # The family is the levels that can be compared. Of two, Tukey's test is the t test.
    known = ~np.isnan(table["estimate"])
    if (k := len(np.union1d(earlier[known], later[known]))) <= 2:
        return table
    half = tukey_critical(1 - level, k, errors.df) * table["stderr"]
    limits = {"lower": table["estimate"] - half, "upper": table["estimate"] + half}
    return table | {"p": tukey_tail(table["t"], k, errors.df)} | limits


class Grid:
    """The grid of a model. It is never laid out whole, since a term depends on few of its axes.

    Attributes:
        axes: The levels of each axis, by the name of its variable or its factor.
        follows: The axes on which each factor depends.
    """

    def __init__(self, encoding: Encoding, typical: Mapping[str, Column]) -> None:
        self.encoding, self.typical = encoding, typical
        self.factors = {f.expression.text: f for f in [*encoding.factors, *encoding.offsets]}
        self.axes: dict[str, Any] = {}
        for factor in self.factors.values():
            read = [name for name in factor.expression.names if name in typical]
            texts = [n for n in read if factor.levels is None and typical[n].dtype.kind in "Ob"]
            self.axes |= {n: typical[n] for n in read if n in texts or n == factor.variable}
        variables = set(self.axes)
        self.follows = {t: variables & set(f.expression.names) for t, f in self.factors.items()}
        for text, factor in self.factors.items():
            if factor.levels is not None and (
                factor.expression.looks_back or not self.follows[text]
            ):
                self.axes[text], self.follows[text] = factor.levels, {text}

    def find(self, name: object) -> str:
        """The axis that the caller means by a variable or a factor."""
        if not isinstance(name, str):
            raise ValueError(f"factor must be the name of one factor, not {name!r:.40}.")
        aliases = {spelling(t): f.variable or t for t, f in self.factors.items()}
        axis = name if name in self.axes else aliases.get(spelling(name), name.strip("`"))
        read = self.factors[axis].expression.names if axis in self.factors else [axis]
        for way, effect in self.encoding.effects.items():
            if any(set(read) & set(each.expression.names) for each in effect.factors):
                raise ValueError(
                    f"The fixed effects {way!r} change with {name!r}, and have no errors. Make "
                    "them terms, as in C(year)."
                )
        if axis not in self.axes:
            advice = f" To take numbers as levels, write C({name})." * (
                axis in self.encoding.columns
            )
            raise ValueError(
                f"The terms have no factor {name!r}. "
                f"They have {listed(self.axes) or 'none'}.{advice}"
            )
        return axis

    def order(self, axis: str) -> list[int]:
        """The positions of an axis's levels: as in `C(g, levels=...)`, or else as they are."""
        labels = self.axes[axis].tolist()
        for text, factor in self.factors.items():
            if axis in (text, factor.variable) and factor.expression.function() == "C":
                for option in factor.expression.calls()[0].keywords:
                    with suppress(ValueError):  # Only a list that is written out is known.
                        if option.arg == "levels" and (given := ast.literal_eval(option.value)):
                            return sorted(range(len(labels)), key=lambda a: given.index(labels[a]))
        return list(range(len(labels)))

    def averages(self, axis: str) -> Floats:
        """For each level of `axis`, the mean of each regressor over the grid, and of the offset."""
        design = self.encoding.design
        owners = [term for term, _, columns in design.spec.structure or () for _ in columns]
        reads = [[factor.expr for factor in owners[at].factors] for at in design.order]
        reads.append([factor.expression.text for factor in self.encoding.offsets])
        # Columns that depend on the same axes share a block of cells, with `axis` the slowest.
        blocks: dict[tuple[str, ...], list[int]] = {}
        for column, texts in enumerate(reads):
            spanned = {name for text in texts for name in self.follows[text]}
            blocks.setdefault(tuple(sorted(spanned, key=lambda n: (n != axis, n))), []).append(
                column
            )
        shapes = [[len(self.axes[name]) for name in names] for names in blocks]
        ends = list(accumulate(map(math.prod, shapes), initial=0))
        check_memory([Layout((ends[-1], len(reads) + len(self.axes)), FLOAT64)])
        codes = {name: np.zeros(ends[-1], np.int64) for name in self.axes}
        for names, shape, (start, end) in zip(blocks, shapes, pairwise(ends), strict=True):
            for name, along in zip(names, np.indices(shape), strict=True):
                codes[name][start:end] = along.ravel()

        cells, k = self._encode(codes, ends[-1]), len(self.axes[axis])
        means = np.empty((k, len(reads)))
        for (names, columns), (start, end) in zip(blocks.items(), pairwise(ends), strict=True):
            block = cells[start:end, columns].reshape(k if axis in names else 1, -1, len(columns))
            mean = block.mean(axis=1)
            means[:, columns] = mean * (np.abs(mean) > _ROUNDING * np.abs(block).mean(axis=1))
        return means

    def _encode(self, codes: Mapping[str, Integers], n: int) -> Floats:
        """The regressors and then the offset, in n cells that have these `codes` on each axis."""
        first = np.zeros(n, np.int64)
        columns = {
            name: values.take(codes.get(name, first)).reset_index(drop=True)
            for name, values in self.typical.items()
        }
        clock = _Steady(first, np.arange(n), np.ones(n, bool))
        values = {t: self._values(f, columns, codes, clock) for t, f in self.factors.items()}
        offset = total_offset([factor.expression for factor in self.encoding.offsets], values)
        return np.column_stack([self.encoding.design.encode(values, n), np.zeros(n) + offset])

    def _values(
        self, factor: Learnt, columns: Columns, codes: Mapping[str, Integers], clock: Clock
    ) -> Values:
        expression, as_labels = factor.expression, factor.levels is not None
        refusal = ValueError(
            f"{expression.text!r} has no value where its variables stand at their means. Compute "
            "it as a column of data, which then stands at its own mean."
        )
        state, rows = dict(factor.state), clock.placed
        try:
            values = compute(expression, columns, rows, state, as_labels=as_labels, clock=clock)
        except ValueError as error:
            raise refusal from error
        if as_labels and expression.text in codes and factor.variable is None:
            data = pd.Categorical.from_codes(codes[expression.text], factor.levels)
            return values._replace(data=data)
        if as_labels:
            values = values._replace(data=values.data.set_categories(factor.levels))
        has_values = not values.undefined().any() and (as_labels or np.isfinite(values.data).all())
        if not (has_values and (factor.trace is None or expression.is_transparent())):
            raise refusal
        return values


class _Steady(Clock):
    """A variable at its mean has always been there, so a lag of it is itself."""

    def pairs(self, back: int = 0) -> Any:
        return super().pairs()


def _has_condition(factor: Learnt) -> bool:
    """Whether its code takes something for true or false, which a share of rows is not."""
    logic = ast.BitAnd | ast.BitOr | ast.Invert | ast.Compare
    return any(
        isinstance(node, logic) or (isinstance(node, ast.Call) and called(node) in _CHOOSING)
        for node in ast.walk(factor.expression.tree())
    )
