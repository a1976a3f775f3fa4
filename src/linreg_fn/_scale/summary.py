"""`Summary`: any number of rows in O(p²) numbers, which can be merged and then solved."""

import math
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import register_dataclass

from linreg_fn._inputs import (
    ArrayLike,
    Status,
    Table,
    as_float,
    check_flag,
    check_penalty,
    is_readable,
    is_traced,
    listing,
    read_mask,
    read_problem,
    read_ridge,
    read_table,
    warn_if_deficient,
)
from linreg_fn._model import Fit
from linreg_fn._numerics import as_jax, is_numpy
from linreg_fn._scale import algebra
from linreg_fn._scale.chunks import check_chunk, column_order, is_finite, tally_padded
from linreg_fn._scale.exchange import add_across
from linreg_fn._scale.members import as_matrix, finished
from linreg_fn._scale.sums import COUNT_BASE
from linreg_fn._scale.tally import Tally


@register_dataclass
@dataclass(frozen=True, kw_only=True, eq=False)
class Summary:
    """All that a fit needs of any number of rows, in O(p²) numbers. It is a pytree.

    `summarize` makes one, `merge` joins them, `discount` ages one, and `solve` gives the `Fit`.

    Attributes:
        feature_names: The column names of a data frame, or `None`. Static.
    """

    feature_names: tuple[str, ...] | None = field(metadata={"static": True})
    _output_names: tuple[str, ...] | None = field(metadata={"static": True})
    _outputs: tuple[int, ...] = field(metadata={"static": True})
    _tally: Tally

    @property
    def n_obs(self) -> int:
        """The exact number of rows of positive weight, of one concrete summary."""
        _check_single(self, "n_obs")
        high, low = np.asarray(self._tally.sums.count).tolist()
        return int(high * COUNT_BASE + low)

    def __repr__(self) -> str:
        count = self._tally.sums.count
        if not isinstance(count, jax.Array | np.ndarray):
            return f"Summary({count!r})"
        parts = [f"batch={count.shape[:-1]}"] if count.ndim > 1 else []
        if count.ndim == 1 and not is_traced(count):
            parts.append(f"n_obs={self.n_obs}")
        parts.append(f"features={_width(self)}")
        parts += [f"outputs={k}" for k in self._outputs]
        parts.append(f"dtype={_dtype(self)}")
        if self.feature_names is not None:
            parts.append(f"feature_names=[{listing([repr(n) for n in self.feature_names])}]")
        return f"Summary({', '.join(parts)})"


def summarize(
    x: ArrayLike,
    y: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    axis_name: str | tuple[str, ...] | None = None,
) -> Summary:
    """Reduce rows to their Gram matrix, Σ weightᵢ·aᵢaᵢᵀ for a = [1, x, y], in twice the precision.

    The summary of no live row is the identity of `merge`.

    Args:
        x: Features, `(n,)` or `(n, p)`, or a data frame.
        y: `(n,)` or `(n, k)`.
        weights: `(n,)` precision weights or a mask. A row of weight zero does not exist.
        axis_name: Inside `shard_map`, the mesh axis or axes over which the rows are split. Every
            device then gets the summary of them all.

    Raises:
        ValueError: A concrete live row is not finite, or a weight is negative. A traced call
            leaves that to the status of `solve`.

    Examples:
        >>> summarize([1.0, 2.0, 3.0], [2.0, 4.0, 7.0])
        Summary(n_obs=3, features=1, dtype=float32)
    """
    problem = read_problem(x, y, weights)
    x, y, weights = problem.x, problem.y, problem.weights
    total = tally_padded(x, as_matrix(y), weights)
    if axis_name is not None:
        total = add_across(total, axis_name)
    if not is_traced(total, x, y, weights) and not is_finite(total):
        check_chunk(problem.tables, weights)
        raise ValueError("A live row holds NaN or inf, or a weight is negative.")
    return Summary(
        feature_names=problem.feature_names,
        _output_names=problem.output_names if y.ndim == 2 else None,
        _outputs=y.shape[1:],
        _tally=_on_device(total),
    )


def merge(a: Summary, b: Summary, *more: Summary) -> Summary:
    """The summary of all the rows of the given ones.

    It is associative and commutative up to rounding, which does not build up over a long chain of
    merges. Named columns are matched by name, and keep the order of the first summary with names.

    Raises:
        ValueError: The summaries differ in their columns or their dtype.

    Examples:
        >>> merge(summarize([1.0, 2.0], [2.0, 4.0]), summarize([3.0], [7.0])).n_obs
        3
    """
    summaries = (a, b, *more)
    for summary in summaries:
        _check_single(summary, "merge")
    first = replace(
        a,
        feature_names=next((s.feature_names for s in summaries if s.feature_names), None),
        _output_names=next((s._output_names for s in summaries if s._output_names), None),
    )
    parts = [_aligned(summary, first, at) for at, summary in enumerate(summaries)]
    if more and is_traced(parts):
        stacked = jax.tree.map(lambda *fields: jnp.stack(fields), *parts)
        return replace(first, _tally=algebra.add_all(stacked))
    return replace(first, _tally=_on_device(reduce(algebra.add, parts)))


def discount(summary: Summary, factor: ArrayLike) -> Summary:
    """The summary of the same rows, with every weight times `factor`. `n_obs` stays as it is.

    Discounting before each `merge` weighs rows by their age, and so gives recursive least squares
    with forgetting. It is differentiable in `factor`.

    Args:
        summary: The rows so far.
        factor: One number above 0 and at most 1. A half-life of h steps is 2^(−1/h).

    Raises:
        ValueError: A concrete `factor` is out of that range. A traced one leaves that to the status
            of `solve`.

    Examples:
        >>> old, new = summarize([0.0, 1.0], [0.0, 0.0]), summarize([0.0, 1.0], [0.0, 3.0])
        >>> round(solve(merge(discount(old, 0.5), new)).coef.item(), 4)
        2.0
    """
    _check_single(summary, "discount")
    given = read_table(factor, "factor").values
    if given.shape != ():
        raise ValueError(f"factor must be one number, not an array of shape {given.shape}.")
    if is_readable(given):
        given = np.asarray(given)
        if not 0 < given <= 1:
            raise ValueError(f"factor must be above 0 and at most 1, not {given}.")
        number = as_float(Table("factor", given), _dtype(summary), keep="range")
    else:
        number = jnp.where((given > 0) & (given <= 1), jnp.asarray(given, _dtype(summary)), np.nan)
    return replace(summary, _tally=_on_device(algebra.discount(summary._tally, number)))


def solve(
    summary: Summary,
    *,
    ridge: ArrayLike = 0.0,
    intercept: bool = True,
    columns: ArrayLike | None = None,
) -> Fit:
    """The `Fit` of the rows of a summary, in O(p³) whatever their number.

    `ridge`, `intercept` and `columns` are those of `fit`, so one summary serves any number of
    penalties and of subsets of its features. The rows are gone, and cannot refine the answer.

    Raises:
        ValueError: A concrete summary has no live row or took in a bad one, or a ridge is negative.

    Examples:
        >>> model = solve(summarize([1.0, 2.0, 3.0], [3.0, 5.0, 7.0]))
        >>> round(float(model.coef[0]), 4), round(float(model.intercept), 4)
        (2.0, 1.0)
    """
    _check_single(summary, "solve")
    intercept = check_flag(intercept, "intercept")
    p, names = _width(summary), summary.feature_names
    penalty, mask = read_ridge(ridge, p, _dtype(summary), names), read_mask(columns, p, names)
    solution = algebra.solve_tally(summary._tally, penalty, mask, p=p, intercept=intercept)
    if not is_traced(solution.status, solution.coef):
        status = Status(np.asarray(solution.status).item())
        if status in (Status.EMPTY, Status.INVALID_INPUT):
            check_penalty(penalty, names)
            raise ValueError(
                "There is no live row: no row of positive weight was summarized."
                if status == Status.EMPTY
                else "The summary took in NaN, inf, a negative weight or a factor out of range."
            )
        warn_if_deficient(solution, names, mask)
    return finished(solution, summary._outputs, names)


def _width(summary: Summary) -> int:
    return summary._tally.anchor.shape[-1] - 1 - math.prod(summary._outputs)


def _dtype(summary: Summary) -> np.dtype[Any]:
    return summary._tally.anchor.dtype


def _on_device(tally: Tally) -> Tally:
    """The native engine's NumPy results as JAX arrays, beside the arrays that are already."""
    if is_traced(tally):
        return tally
    leaves, tree = jax.tree.flatten(tally)
    fresh = iter(as_jax([leaf for leaf in leaves if is_numpy(leaf)]))
    moved: Tally = jax.tree.unflatten(tree, [next(fresh) if is_numpy(a) else a for a in leaves])
    return moved


def _check_single(summary: object, function: str) -> None:
    if not isinstance(summary, Summary):
        raise TypeError(f"{function} takes a Summary, not {type(summary).__name__}.")
    if batch := summary._tally.sums.count.shape[:-1]:
        raise ValueError(
            f"{function} is for one summary, but this is a batch of shape {batch}. Use jax.vmap, "
            "or take one with jax.tree.map(lambda field: field[i], summary)."
        )
    dtype = _dtype(summary)
    if function != "n_obs" and dtype != jax.dtypes.canonicalize_dtype(dtype):
        raise ValueError(f"The summary is {dtype}, and {function} would round it. Enable x64.")


def _aligned(summary: Summary, first: Summary, at: int) -> Tally:
    """The tally of summary number `at`, with the columns of `first`."""
    p, part = _width(first), summary._tally
    try:
        features = column_order(summary.feature_names, first.feature_names, "x")
        outputs = column_order(summary._output_names, first._output_names, "y")
    except ValueError as error:
        raise ValueError(f"Cannot merge summary {at} (counting from 0): {error}") from None
    if (_width(summary), summary._outputs) != (p, first._outputs):
        shapes = [f"x {('n', _width(s))} and y {('n', *s._outputs)}" for s in (first, summary)]
        raise ValueError("Cannot merge summaries of {} with {}.".format(*shapes).replace("'", ""))
    if _dtype(summary) != _dtype(first):
        raise ValueError(
            "Cannot merge a float32 summary with a float64 one: the result would claim digits that "
            "it lacks. Cast the rows to one dtype before summarize."
        )
    if features is None and outputs is None:
        return part
    k = math.prod(first._outputs)
    order = [0, *(1 + j for j in features or range(p)), *(1 + p + j for j in outputs or range(k))]
    return algebra.reorder(part, np.array(order, np.int32))
