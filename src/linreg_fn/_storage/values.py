"""A `Fit` or a `Summary` as the named arrays of today's file format, and back."""

import math
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from linreg_fn._data.faults import Source
from linreg_fn._data.penalty import Penalty
from linreg_fn._data.table import Names
from linreg_fn._runtime.placement import is_traced
from linreg_fn._scale.summary import Summary, summary_of, sums_of
from linreg_fn._solver.estimator import Estimator
from linreg_fn._solver.fit import ARRAYS, Fit, Minimum, fields_of, fit_of, geometry
from linreg_fn._solver.sums import COUNT_BASE, DECAYED, ROUNDED, WEIGHTED, Census, Sums
from linreg_fn._storage.labels import labels_from_arrays, labels_to_arrays
from linreg_fn._storage.layout import FORMAT, LAYOUTS, MINIMUM, PENALTY, VERSION, Arrays

_MARKS = {"weighted": WEIGHTED, "rounded": ROUNDED, "decayed": DECAYED}


def to_arrays(value: Fit | Summary) -> Arrays:
    """The arrays of the file, in the order in which they are written."""
    if not isinstance(value, Fit | Summary):
        raise TypeError(f"save takes a Fit or a Summary, not {type(value).__name__}.")
    if is_traced(*jax.tree.leaves(value)):
        raise TypeError("save needs concrete values. Call it outside jit, vmap and grad.")
    if isinstance(value, Fit):
        kind, named = "fit", _fit_arrays(value)
    else:
        kind, named = "summary", _summary_arrays(value)
    arrays = {"format": np.array(FORMAT), "version": np.array(VERSION, np.int64)}
    arrays["kind"] = np.array(kind)
    for name, (dtype, _) in LAYOUTS[VERSION][kind].items():
        if named.get(name) is not None:
            wanted = {"text": str, "float": None, "any": None}.get(dtype, dtype)
            arrays[name] = np.asarray(named[name], wanted)
            if name.endswith("_names") and _names(arrays, name) != named[name]:
                raise ValueError("a column name ends in a null character, which NumPy would drop")
    return arrays


def from_arrays(arrays: Arrays) -> Fit | Summary:
    """The value that `to_arrays` was given, in JAX arrays."""
    return _fit(arrays) if arrays["kind"] == "fit" else _summary(arrays)


def _fit_arrays(model: Fit) -> dict[str, Any]:
    named = fields_of(model)
    labels = labels_to_arrays(named.pop("labels"))
    if (penalty := named.pop("penalty")) is not None:
        named |= zip(PENALTY, (penalty.matrix, penalty.target, penalty.decayed), strict=True)
    if (minimum := named.pop("minimum")) is not None:
        named |= vars(minimum)
    return named | labels | {"method": geometry(model).estimator.name}


def _fit(arrays: Arrays) -> Fit:
    others: dict[str, Any] = {
        "feature_names": _names(arrays, "feature_names"),
        "labels": labels_from_arrays(arrays),
        "has_intercept": bool(arrays["has_intercept"]),
        "estimator": Estimator.named(str(arrays["method"])),
    }
    named: dict[str, Any] = {name: arrays[name] for name in (*ARRAYS, "ridge")}
    parts: Any = map(arrays.get, PENALTY)
    named["penalty"] = Penalty(*parts) if "penalty" in arrays else None
    named["minimum"] = _minimum(arrays, others["estimator"])
    return fit_of(jax.device_put(named) | others)


def _minimum(arrays: Arrays, estimator: Estimator) -> Minimum | None:
    """A family has a likelihood, Huber's loss a scale and a threshold, and the square nothing."""
    lacks = {"scale", "threshold"} if estimator.inverse_link else {"log_likelihood"}
    names = MINIMUM.keys() - lacks if estimator.loss else set()
    if names != MINIMUM.keys() & arrays.keys():
        raise ValueError(f"its arrays are not those of the method {estimator.name!r}")
    own: Any = {name: bool(arrays[name]) if "has_" in name else arrays[name] for name in names}
    return Minimum(**own) if own else None


def _summary_arrays(summary: Summary) -> dict[str, Any]:
    names = {"feature_names": summary.feature_names, "output_names": summary._output_names}
    return names | sums_to_arrays(jax.device_get(sums_of(summary)), summary._outputs)


def _summary(arrays: Arrays) -> Summary:
    outputs = arrays["y_exponent"].shape[arrays["n_obs"].ndim :]
    source = Source(_names(arrays, "feature_names"), _names(arrays, "output_names"), outputs)
    return summary_of(jax.device_put(_sums(arrays)), source)


def _names(arrays: Arrays, name: str) -> Names:
    return tuple(arrays[name].tolist()) if name in arrays else None


def sums_to_arrays(sums: Sums, outputs: tuple[int, ...]) -> Arrays:
    """The arrays for a `y` of the trailing shape `outputs`. Flags take the place of NaN."""
    words, exponent, census, cutoff = jax.tree.map(np.asarray, sums[:4])
    bad, k = ~np.isfinite(words).all(axis=-3), math.prod(outputs)
    invalid_features = bad[..., -1, 1:-k]
    invalid = np.asarray((bad & ~_entries_of(invalid_features, k)).any(axis=(-2, -1)))
    x_exponent, y_exponent = np.split(exponent[..., 1:], [-k], axis=-1)
    return census_to_arrays(census) | {
        "invalid": invalid,
        "invalid_features": invalid_features,
        "gram": np.where((bad | invalid[..., None, None])[..., None, :, :], 0, words),
        "weight_exponent": exponent[..., 0],
        "x_exponent": x_exponent,
        "y_exponent": y_exponent.reshape(invalid.shape + outputs),
        "cutoff": cutoff,
    }


def census_to_arrays(census: Census) -> Arrays:
    """The arrays that hold a census of NumPy arrays."""
    count, totals = census.count, np.where(np.isfinite(census.totals), census.totals, 0)
    return {name: np.asarray(census.has(mark)) for name, mark in _MARKS.items()} | {
        "n_obs": np.asarray(count[..., 0] * np.uint64(COUNT_BASE) + count[..., 1]),
        "log_weight_sum": totals[..., 0, 0],
        "log_weight_sum_low": totals[..., 0, 1],
        "decay_sums": totals[..., 1:, :],
        "decay_exponent": np.asarray(census.decay_exponent),
    }


def _sums(arrays: Arrays) -> Sums:
    """The sums that `sums_to_arrays` was given."""
    logs = np.stack([arrays["log_weight_sum"], arrays["log_weight_sum_low"]], axis=-1)
    census: Any = (
        count_digits(arrays["n_obs"]),
        np.concatenate([logs[..., None, :], arrays["decay_sums"]], axis=-2),
        arrays["decay_exponent"],
        np.asarray(sum(arrays[name] * mark for name, mark in _MARKS.items()), np.int32),
    )
    gram, features = arrays["gram"], arrays["invalid_features"]
    bad = _entries_of(features, gram.shape[-1] - 1 - features.shape[-1])
    fields: Any = (
        np.where((bad | arrays["invalid"][..., None, None])[..., None, :, :], np.nan, gram),
        side_by_side(
            arrays["weight_exponent"][..., None], arrays["x_exponent"], arrays["y_exponent"]
        ),
        Census(*census),
        arrays["cutoff"],
    )
    return Sums.of(*fields)


def _entries_of(features: NDArray[np.bool_], k: int) -> NDArray[np.bool_]:
    """The entries of a word that are in the row or the column of one of these features."""
    batch = [(0, 0)] * (features.ndim - 1)
    rows, columns = (np.pad(features, [*batch, (1, after)]) for after in (1, k))
    entries: NDArray[np.bool_] = rows[..., None] | columns[..., None, :]
    return entries


def count_digits(n_obs: NDArray[np.uint64]) -> NDArray[np.uint32]:
    """A count as `Sums` holds it."""
    return np.stack(np.divmod(n_obs, np.uint64(COUNT_BASE)), axis=-1).astype(np.uint32)


def side_by_side(*parts: NDArray[Any]) -> NDArray[Any]:
    """Join values for columns. Those of a 1-D `y` lack the last axis of the first part."""
    return np.concatenate([a if a.ndim == parts[0].ndim else a[..., None] for a in parts], axis=-1)
