"""`Summary`: any number of rows in O(p²) numbers, which can be merged and then solved."""

import math
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Int, UInt32

from linreg_fn._data.arguments import Weights, read_mask, read_ridge
from linreg_fn._data.faults import Source, check_status
from linreg_fn._data.penalty import Penalty
from linreg_fn._data.reading import read_if_sparse, read_table
from linreg_fn._data.rows import read_rows
from linreg_fn._data.sparse import SparseMatrix
from linreg_fn._data.status import Status
from linreg_fn._data.table import ArrayLike, listing
from linreg_fn._runtime.dispatch import at_once, intermediate
from linreg_fn._runtime.namespace import xp
from linreg_fn._runtime.placement import Numbers, as_jax, is_readable, is_traced
from linreg_fn._runtime.records import register_record
from linreg_fn._scale.chunks import column_order, is_spoilt, sum_chunk
from linreg_fn._scale.exchange import add_across, add_all
from linreg_fn._scale.seal import ALTERED, is_well_typed, opened, seal_of
from linreg_fn._solver.conclusion import conclude
from linreg_fn._solver.fit import Fit
from linreg_fn._solver.penalised import add_penalty, of_data_alone, out_of_range
from linreg_fn._solver.summation import add, decayed, solve_sums
from linreg_fn._solver.sums import COUNT_BASE, Sums

SUMMARY_FAULTS = {
    Status.EMPTY: (
        "There is no live row: no row of positive weight was summarized, or all have "
        "been discounted to nothing."
    ),
    Status.INVALID_INPUT: (
        "The summary took in NaN, inf, a negative weight or a factor out of range. Or a traced "
        "call found that its leaves had been changed by arithmetic, where merge was needed."
    ),
}


@register_record
@dataclass(frozen=True, kw_only=True, eq=False)
class Summary:
    """All that a fit needs of any number of rows, in O(p²) numbers. It is a pytree.

    `summarize` makes one, `merge` joins them, `discount` ages one, and `solve` gives the `Fit`.

    Whole summaries may be stacked, sliced and selected leaf by leaf, and all zeros are the summary
    of no rows. Arithmetic on the leaves, such as `psum`, is no merge. Its result is refused by a
    `ValueError`, or where it is traced gives `Status.INVALID_INPUT`.

    Attributes:
        feature_names: The column names of a data frame, or `None`. Static.
    """

    feature_names: tuple[str, ...] | None = field(metadata={"static": True})
    _output_names: tuple[str, ...] | None = field(metadata={"static": True})
    _outputs: tuple[int, ...] = field(metadata={"static": True})
    _sums: Sums
    _seal: UInt32[Array, "*batch"]
    # Whether it was sealed here, and has not been taken apart as a pytree since.
    _whole: bool = field(default=False, metadata={"dropped": True})

    @property
    def n_obs(self) -> int:
        """The exact number of rows of positive weight, of one concrete summary."""
        check_summary(self, "n_obs")
        high, low = np.asarray(sums_of(self).census.count).tolist()
        return int(high * COUNT_BASE + low)

    def __repr__(self) -> str:
        count = self._sums.census.count
        if not isinstance(count, jax.Array | np.ndarray):
            return f"Summary({count!r})"
        try:
            _check_types(self)
            parts = [f"batch={count.shape[:-1]}"] if count.ndim > 1 else []
            if count.ndim == 1 and not is_traced(self):
                parts.append(f"n_obs={self.n_obs}")
        except ValueError:
            return "Summary(with leaves that were changed by arithmetic, and not by merge)"
        parts.append(f"features={self._sums.p}")
        parts += [f"outputs={k}" for k in self._outputs]
        parts.append(f"dtype={_dtype(self)}")
        if self.feature_names is not None:
            parts.append(f"feature_names=[{listing([repr(n) for n in self.feature_names])}]")
        return f"Summary({', '.join(parts)})"


def summarize(
    x: ArrayLike | SparseMatrix,
    y: ArrayLike,
    *,
    weights: Weights = None,
    axis_name: str | tuple[str, ...] | None = None,
) -> Summary:
    """Reduce rows to their Gram matrix, Σ weightᵢ·aᵢaᵢᵀ for a = [1, x, y], in twice the precision.

    The summary of no live row is the identity of `merge`.

    Args:
        x: Features, `(n,)` or `(n, p)`, or a data frame. It may be sparse, as for `fit`.
        y: `(n,)` or `(n, k)`.
        weights: `(n,)` precision weights, a mask or `Counts`. A row of weight zero does not exist.
        axis_name: Inside `shard_map`, the mesh axis or axes over which the rows are split. Every
            device then gets the summary of them all.

    Raises:
        ValueError: A concrete live row is not finite, or a weight is negative. A traced call
            leaves that to the status of `solve`.

    Examples:
        >>> summarize([1.0, 2.0, 3.0], [2.0, 4.0, 7.0])
        Summary(n_obs=3, features=1, dtype=float32)
    """
    rows = read_rows(read_if_sparse(x), y, weights)
    sums = sum_chunk(rows)
    sums = sums if axis_name is None else add_across(sums, axis_name)
    if is_spoilt(sums):
        check_status(Status.INVALID_INPUT, rows.source, sums)
    return summary_of(sums, rows.source)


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
        check_summary(summary, "merge")
    first = replace(
        a,
        feature_names=next((s.feature_names for s in summaries if s.feature_names), None),
        _output_names=next((s._output_names for s in summaries if s._output_names), None),
    )
    parts = [_aligned(summary, first, at) for at, summary in enumerate(summaries)]
    if more and is_traced(parts):
        stacked = jax.tree.map(lambda *fields: jnp.stack(fields), *parts)
        return summary_of(add_all(stacked), source_of(first))
    return summary_of(reduce(add, parts), source_of(first))


def discount(summary: Summary, factor: ArrayLike) -> Summary:
    """The summary of the same rows, with every weight times `factor`. `n_obs` stays as it is.

    Discounting before each `merge` weighs rows by their age, and so gives recursive least squares
    with forgetting. It is differentiable in `factor`. Decay is not precision: with factors d,
    `infer` counts (Σd)²/Σd² effective rows.

    Args:
        summary: The rows so far.
        factor: One number from 0 to 1. A half-life of h steps is 2^(−1/h). Zero is a reset: it
            gives the summary of no rows, whatever they held.

    Raises:
        ValueError: A concrete `factor` is out of that range. A traced one leaves that to the status
            of `solve`.

    Examples:
        >>> old, new = summarize([0.0, 1.0], [0.0, 0.0]), summarize([0.0, 1.0], [0.0, 3.0])
        >>> round(solve(merge(discount(old, 0.5), new)).coef.item(), 4)
        2.0
    """
    check_summary(summary, "discount")
    given = read_table(factor, "factor").values
    if given.shape != ():
        raise ValueError(f"factor must be one number, not an array of shape {given.shape}.")
    dtype, power = _dtype(summary), 0
    number: Numbers
    if is_readable(given):
        if not 0 <= (value := np.asarray(given)) <= 1:
            raise ValueError(f"factor must be from 0 to 1, not {value}.")
        power = min((math.frexp(value)[1] + 1) // 2, 0)  # It may be below the range of `dtype`.
        number = np.array(math.ldexp(value, -2 * power), dtype)
    else:
        number = jnp.where((given >= 0) & (given <= 1), jnp.asarray(given, dtype), np.nan)
    older = decayed(sums_of(summary), number, np.array(power, np.int32))
    return summary_of(older, source_of(summary))


def summary_of(sums: Sums, source: Source) -> Summary:
    """The public form of `sums`, in JAX arrays and sealed."""
    names, output_names, outputs, *_ = source
    sums, seal = as_jax((sums, seal_of(sums)))
    return Summary(
        feature_names=names,
        _output_names=output_names if outputs else None,
        _outputs=outputs,
        _sums=sums,
        _seal=seal,
        _whole=True,
    )


def sums_of(summary: Summary) -> Sums:
    """The sums of a summary or of a batch, unless their leaves have been changed."""
    _check_types(summary)
    return summary._sums if summary._whole else opened(summary._sums, summary._seal)


def plain_fit(
    summary: Summary,
    ridge: object,
    columns: object,
    penalty: Penalty | None = None,
    *,
    intercept: bool,
) -> Fit:
    """The least-squares fit of one summary, as the caller gets it."""
    sums, source = sums_of(summary), source_of(summary)
    diagonal = read_ridge(ridge, sums.p, _dtype(summary), source.feature_names)
    mask = read_mask(columns, sums.p, source.feature_names)
    if penalty is None:
        model = solve_sums(sums, diagonal, mask, intercept=intercept)
        return conclude(model, source, ridge=diagonal, explain=SUMMARY_FAULTS.get)
    both, counted = add_penalty(sums, penalty, intercept=intercept)
    model = solve_sums(both, diagonal, mask, intercept=intercept)

    def explain(status: Status) -> str | None:
        return (None if is_spoilt(sums) else out_of_range(source, status)) or SUMMARY_FAULTS.get(
            status
        )

    model = intermediate(of_data_alone)(model, *counted)
    return conclude(model, source, ridge=diagonal, explain=explain)


def source_of(summary: Summary) -> Source:
    """What a summary still knows of its rows' arguments."""
    return Source(summary.feature_names, summary._output_names, summary._outputs)


def _dtype(summary: Summary) -> np.dtype[Any]:
    return summary._sums.anchor.dtype


def check_summary(summary: object, function: str) -> None:
    """Refuse anything but one `Summary` that the public `function` can take."""
    if not isinstance(summary, Summary):
        raise TypeError(f"{function} takes a Summary, not {type(summary).__name__}.")
    _check_types(summary)
    if batch := summary._sums.census.count.shape[:-1]:
        raise ValueError(
            f"{function} is for one summary, but this is a batch of shape {batch}. Use jax.vmap, "
            "or take one with jax.tree.map(lambda field: field[i], summary)."
        )
    dtype = _dtype(summary)
    if function != "n_obs" and dtype != jax.dtypes.canonicalize_dtype(dtype):
        raise ValueError(f"The summary is {dtype}, and {function} would round it. Enable x64.")


def _check_types(summary: Summary) -> None:
    if not (summary._whole or is_well_typed(summary._sums, summary._seal)):
        raise ValueError(ALTERED)


def _aligned(summary: Summary, first: Summary, at: int) -> Sums:
    """The sums of summary number `at`, with the columns of `first`."""
    p = first._sums.p
    try:
        features = column_order(summary.feature_names, first.feature_names, "x")
        outputs = column_order(summary._output_names, first._output_names, "y")
    except ValueError as error:
        raise ValueError(f"Cannot merge summary {at} (counting from 0): {error}") from None
    if (summary._sums.p, summary._outputs) != (p, first._outputs):
        shapes = [f"x {('n', s._sums.p)} and y {('n', *s._outputs)}" for s in (first, summary)]
        raise ValueError("Cannot merge summaries of {} with {}.".format(*shapes).replace("'", ""))
    if _dtype(summary) != _dtype(first):
        raise ValueError(
            "Cannot merge a float32 summary with a float64 one: the result would claim digits that "
            "it lacks. Cast the rows to one dtype before summarize."
        )
    if features is None and outputs is None:
        return sums_of(summary)
    k = math.prod(first._outputs)
    order = [0, *(1 + j for j in features or range(p)), *(1 + p + j for j in outputs or range(k))]
    return _reordered(sums_of(summary), np.array(order, np.int32))


@at_once
def _reordered(sums: Sums, order: Int[Array, " c"]) -> Sums:
    """The same rows, with column `order[j]` of [1, x, y] as column j. Terms stay before outputs."""
    q = 1 + sums.p
    entries = ..., xp.pad(order[:q], (0, 1), constant_values=q)[:, None], order[None]
    return sums._replace(
        words=sums.words[entries],
        exponent=sums.exponent[order],
        perturbation=sums.perturbation[entries],
        anchor=sums.anchor[order],
    )
