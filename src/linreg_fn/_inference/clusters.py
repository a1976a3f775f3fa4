"""From cluster labels, as people hold them, to dense codes. A missing label gets the code −1."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import narwhals as nw
import numpy as np
from jax import Array
from jaxtyping import Bool, Int, Shaped
from numpy.typing import NDArray

from linreg_fn._inputs import Numbers, is_traced
from linreg_fn._inputs.frames import as_frame

# Room for this many clusters costs next to nothing, so any smaller number is given it too.
_FEW_CLUSTERS = 64


def read_clusters(
    groups: object, n: int, weights: Numbers | None, limits: tuple[int, ...]
) -> tuple[list[Numbers], tuple[int, ...]]:
    """Codes for each way of clustering, then for their intersection, and a bound on each's codes.

    `limits` bounds the number of clusters in each way, and holds two entries even for one way.
    """
    ways = _columns(groups, n)
    if is_traced(*ways):
        sizes = [min(n, limit) for limit in limits[: len(ways)]]
        traced = _traced_codes([jnp.asarray(way) for way in ways], weights)
        return traced, (*sizes, min(n, sizes[0] * sizes[-1]))[: len(traced)]
    codes = [_host_codes(np.asarray(way)) for way in ways]
    if len(codes) == 2:
        codes.append(_host_codes(codes[0].astype(np.int64) * n + codes[1]))
    # A power of two, so that data with a few clusters more or fewer share a compilation.
    bounds = (1 << int(way.max(initial=_FEW_CLUSTERS - 1)).bit_length() for way in codes)
    return list(codes), tuple(min(n, bound) for bound in bounds)


def _columns(groups: Any, n: int) -> list[Numbers]:
    if getattr(groups, "nlevels", 1) > 1:  # A pandas MultiIndex, such as (firm, year).
        groups = groups.to_frame()
    frame = as_frame(groups, "groups")
    shape: tuple[int, ...]
    columns: list[Numbers]
    if isinstance(frame, nw.DataFrame):
        shape, columns = frame.shape, [_series_labels(series) for series in frame.iter_columns()]
    elif frame is not None:
        shape, columns = frame.shape, [_series_labels(frame)]
    else:
        labels = _array_labels(groups)
        shape = labels.shape
        columns = [labels] if labels.ndim != 2 else [labels[:, j] for j in range(shape[1])[:2]]
    if shape not in ((n,), (n, 1), (n, 2)):
        raise ValueError(
            f"groups must have shape ({n},), or ({n}, 2) to cluster two ways, not {shape}."
        )
    return columns


def _array_labels(groups: Any) -> Numbers:
    if isinstance(groups, jax.Array):
        return groups
    if isinstance(groups, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(groups), np.array(None), groups.data.astype(object))
    if is_traced(*jax.tree.leaves(groups)):
        return jnp.asarray(groups)
    # NumPy would turn a list's NaN into text beside text, and round its ids beside a NaN.
    return np.asarray(groups, dtype=object if isinstance(groups, list | tuple) else None)


def _series_labels(series: nw.Series[Any]) -> NDArray[Any]:
    missing = np.asarray(series.is_null().to_numpy(), bool)
    if not missing.any():
        return np.asarray(series.to_numpy())
    # With a null among them, integer ids would come out as floats, and large ones would merge.
    labels = np.full(len(series), None, object)
    labels[~missing] = series.drop_nulls().to_list()
    return labels


def _host_codes(labels: NDArray[Any]) -> NDArray[np.int32]:
    if labels.dtype.kind == "O":
        seen = {label: code for code, label in enumerate(dict.fromkeys(labels))}
        seen |= {label: -1 for label in seen if _is_missing(label)}
        return np.fromiter(map(seen.__getitem__, labels), np.int32, len(labels))
    codes = np.unique(labels, return_inverse=True)[1].astype(np.int32)
    return np.where(labels != labels, np.int32(-1), codes)


def _is_missing(label: object) -> bool:
    # NaN and NaT differ from themselves, and pandas' NA answers every comparison with NA.
    same = label == label
    return label is None or not (isinstance(same, bool | np.bool_) and same)


@jax.jit
def _traced_codes(ways: list[Shaped[Array, " n"]], weights: Array | None) -> list[Int[Array, " n"]]:
    dead = jnp.zeros(len(ways[0]), bool) if weights is None else ~(weights > 0)
    codes = partial(_rank_labels, dead)
    ways = jax.lax.stop_gradient(ways)
    return [codes(way) for way in ways] + ([codes(*ways)] if len(ways) == 2 else [])


def _rank_labels(dead: Bool[Array, " n"], *keys: Shaped[Array, " n"]) -> Int[Array, " n"]:
    """Number the distinct keys by sorting them. Dead rows sort last, so they use up no code."""
    position = jnp.arange(len(dead), dtype=jnp.int32)
    *ordered, order = jax.lax.sort((dead, *keys, position), num_keys=1 + len(keys))
    starts = jnp.stack([key != jnp.roll(key, 1) for key in ordered]).any(axis=0) & (position > 0)
    codes = jnp.zeros_like(position).at[order].set(jnp.cumsum(starts, dtype=jnp.int32))
    return jnp.where(jnp.stack([key != key for key in keys]).any(axis=0), -1, codes)
