"""`Summary`: any number of rows in O(p²) numbers, which can be merged and then solved."""

from dataclasses import dataclass, field, replace
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import register_dataclass

from linreg_fn._inputs import (
    ArrayLike,
    Names,
    Status,
    check_flag,
    check_penalty,
    is_traced,
    read_problem,
    read_ridge,
    warn_if_deficient,
)
from linreg_fn._model.result import Fit, as_fit
from linreg_fn._scale.chunks import check_chunk, column_order, padded, sizes
from linreg_fn._scale.tally import WORD, Tally, add, add_across, add_all, reorder, tally
from linreg_fn._solver import solve_moments
from linreg_fn._solver.results import Moments


@register_dataclass
@dataclass(frozen=True, kw_only=True, eq=False)
class Summary:
    """All that a fit needs of any number of rows, in O(p²) numbers. It is a pytree.

    `summarize` makes one, `merge` joins them, and `solve` gives the `Fit`.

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
        high, low = np.asarray(self._tally.count).tolist()
        return int(high * WORD + low)

    def __repr__(self) -> str:
        count = self._tally.count
        if not isinstance(count, jax.Array | np.ndarray):
            return f"Summary({count!r})"
        parts = [f"batch={count.shape[:-1]}"] if count.ndim > 1 else []
        if count.ndim == 1 and not is_traced(count):
            parts.append(f"n_obs={self.n_obs}")
        parts.append(f"features={_width(self)}")
        parts += [f"outputs={k}" for k in self._outputs]
        return f"Summary({', '.join(parts)}, dtype={self._tally.factor_low.dtype})"


def summarize(
    x: ArrayLike,
    y: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    axis_name: str | tuple[str, ...] | None = None,
) -> Summary:
    """Reduce rows to their weight, their mean and a triangular factor of their spread about it.

    With z = [x, y], the factor R has RᵀR = Σ weightᵢ·(zᵢ − z̄)(zᵢ − z̄)ᵀ. The summary of no live
    row is the identity of `merge`.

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
    x, y, weights = problem[:3]
    total = tally(*padded(x, y, weights, sizes(x, y)))
    if axis_name is not None:
        total = add_across(total, axis_name)
    invalid = total.moments.invalid
    if not is_traced(invalid, x, y, weights) and invalid:
        check_chunk(problem.tables, weights)
        raise ValueError("A live row holds NaN or inf, a weight is negative, or the sums overflow.")
    return Summary(
        feature_names=problem.feature_names,
        _output_names=problem.output_names if y.ndim == 2 else None,
        _outputs=y.shape[1:],
        _tally=total,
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
    if more and is_traced(*jax.tree.leaves(parts)):
        return replace(first, _tally=add_all(jax.tree.map(lambda *all_: jnp.stack(all_), *parts)))
    return replace(first, _tally=reduce(add, parts))


def solve(summary: Summary, *, ridge: ArrayLike = 0.0, intercept: bool = True) -> Fit:
    """The `Fit` of the rows of a summary, in O(p³) whatever their number.

    `ridge` and `intercept` are those of `fit`, so one summary serves any number of penalties. The
    rows are read once and cannot refine the answer: it is as accurate as that of Householder QR.

    Raises:
        ValueError: A concrete summary has no live row or took in a bad one, or a ridge is negative.

    Examples:
        >>> model = solve(summarize([1.0, 2.0, 3.0], [3.0, 5.0, 7.0]))
        >>> round(float(model.coef[0]), 4), round(float(model.intercept), 4)
        (2.0, 1.0)
    """
    _check_single(summary, "solve")
    intercept = check_flag(intercept, "intercept")
    return fit_moments(
        summary._tally.moments, summary._outputs, summary.feature_names, ridge, intercept
    )


def fit_moments(
    moments: Moments, outputs: tuple[int, ...], names: Names, ridge: ArrayLike, intercept: bool
) -> Fit:
    """Solve, with the errors and the warning of a concrete call."""
    p = len(moments.origin) - (outputs[0] if outputs else 1)
    penalty = read_ridge(ridge, p, moments.origin.dtype, names)
    solution = solve_moments(moments, penalty, intercept=intercept, outputs=outputs)
    if not is_traced(solution.status, solution.coef):
        status = Status(np.asarray(solution.status).item())
        if status in (Status.EMPTY, Status.INVALID_INPUT):
            check_penalty(penalty, names)
            raise ValueError(
                "There is no live row: no row of positive weight was summarized."
                if status == Status.EMPTY
                else "The summary took in NaN, inf or a negative weight, or its sums overflowed."
            )
        warn_if_deficient(solution, names)
    return as_fit(solution, names)


def _width(summary: Summary) -> int:
    return summary._tally.factor_low.shape[-1] - (summary._outputs[0] if summary._outputs else 1)


def _check_single(summary: object, function: str) -> None:
    if not isinstance(summary, Summary):
        raise TypeError(f"{function} takes a Summary, not {type(summary).__name__}.")
    if batch := summary._tally.count.shape[:-1]:
        raise ValueError(
            f"{function} is for one summary, but this is a batch of shape {batch}. Use jax.vmap, "
            "or take one with jax.tree.map(lambda field: field[i], summary)."
        )
    dtype = summary._tally.factor_low.dtype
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
    if part.factor_low.dtype != first._tally.factor_low.dtype:
        raise ValueError(
            "Cannot merge a float32 summary with a float64 one: the result would claim digits that "
            "it lacks. Cast the rows to one dtype before summarize."
        )
    if features is None and outputs is None:
        return part
    k = len(part.factor_low) - p
    order = [*(features or range(p)), *(p + j for j in outputs or range(k))]
    moved: Tally = reorder(part, np.array(order, np.int32))
    return moved
