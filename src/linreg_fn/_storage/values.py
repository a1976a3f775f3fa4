"""A `Fit` or a `Summary` as the named arrays of the file format, and back."""

from dataclasses import fields
from typing import Any, get_args

import jax
import numpy as np

from linreg_fn._inputs import Names, Status, is_traced
from linreg_fn._model.result import Fit, geometry
from linreg_fn._scale.summary import Summary
from linreg_fn._scale.tally import WORD, Tally
from linreg_fn._solver import Geometry, Method, Moments
from linreg_fn._storage.layout import FORMAT, LAYOUTS, VERSION, Arrays


def to_arrays(value: Fit | Summary) -> Arrays:
    """The arrays of the file, in the order in which they are written."""
    if not isinstance(value, Fit | Summary):
        raise TypeError(f"save takes a Fit or a Summary, not {type(value).__name__}.")
    if is_traced(*jax.tree.leaves(value)):
        raise TypeError("save needs concrete values. Call it outside jit, vmap and grad.")
    if isinstance(value, Fit):
        kind, named = "fit", vars(value) | vars(geometry(value))
    else:
        kind, named = "summary", _summary_arrays(jax.device_get(value))
    arrays = {"format": np.array(FORMAT), "version": np.array(VERSION, np.int64)}
    arrays["kind"] = np.array(kind)
    for name, (dtype, _) in LAYOUTS[VERSION][kind].items():
        if named[name] is not None:
            arrays[name] = np.asarray(named[name], {"text": str, "float": None}.get(dtype, dtype))
            if name.endswith("_names") and _names(arrays, name) != named[name]:
                raise ValueError("A column name that ends in a null character cannot be saved.")
    return arrays


def check_numbers(arrays: Arrays) -> None:
    """Refuse arrays of the right layout that no `Fit` or `Summary` holds."""
    if arrays["kind"] == "fit":
        if not np.isin(arrays["status"], list(Status)).all():
            raise ValueError("its status holds an unknown code")
        if "method" in arrays and (method := str(arrays["method"])) not in get_args(Method):
            raise ValueError(f"it holds a fit by an unknown method, {method!r}")
        return
    finite = all(np.isfinite(a).all() for a in arrays.values() if a.dtype.kind == "f")
    triangular = not any(np.tril(arrays[name], -1).any() for name in ("factor", "factor_low"))
    positive = (arrays["weight_sum"] >= 0).all() and (arrays["scale"] > 0).all()
    if not (finite and triangular and positive):
        raise ValueError("its numbers are not those of a summary")


def from_arrays(arrays: Arrays) -> Fit | Summary:
    """The value that arrays of the present layout stand for."""
    value = _fit(arrays) if arrays["kind"] == "fit" else _summary(arrays)
    on_device: Fit | Summary = jax.device_put(value)
    return on_device


def _fit(arrays: Arrays) -> Fit:
    named: dict[str, Any] = dict(arrays)
    named["feature_names"] = _names(arrays, "feature_names")
    named["has_intercept"] = bool(arrays["has_intercept"])
    named["method"] = str(arrays["method"])
    named["_geometry"] = Geometry(**{field.name: named[field.name] for field in fields(Geometry)})
    return Fit(**{field.name: named[field.name] for field in fields(Fit)})


def _summary_arrays(summary: Summary) -> dict[str, Any]:
    part, moments = summary._tally, summary._tally.moments
    count = np.asarray(part.count, np.uint64)
    named = vars(part) | vars(moments)
    named["n_obs"] = count[..., 0] * np.uint64(WORD) + count[..., 1]
    named["feature_names"], named["output_names"] = summary.feature_names, summary._output_names
    p = moments.origin.shape[-1] - (summary._outputs or (1,))[0]
    for name, mean in (("mean", moments.origin), ("mean_low", moments.offset)):
        named[f"x_{name}"] = mean[..., :p]
        named[f"y_{name}"] = mean[..., p:] if summary._outputs else mean[..., p]
    return named


def _summary(arrays: Arrays) -> Summary:
    named: dict[str, Any] = dict(arrays)
    batch, dtype = arrays["n_obs"].shape, arrays["weight_sum"].dtype
    outputs = arrays["y_mean"].shape[len(batch) :]
    count = np.stack(np.divmod(arrays["n_obs"], np.uint64(WORD)), axis=-1).astype(np.uint32)
    named["count"] = count
    named["n_obs"] = count[..., 0].astype(dtype) * dtype.type(WORD) + count[..., 1].astype(dtype)
    for field, name in (("origin", "mean"), ("offset", "mean_low")):
        y = arrays[f"y_{name}"]
        named[field] = np.concatenate([arrays[f"x_{name}"], y if outputs else y[..., None]], -1)
    d = arrays["scale"].shape[-1] + 1
    named["perturbation"] = np.zeros((*batch, d, d), dtype)
    named["moments"] = Moments(**{field.name: named[field.name] for field in fields(Moments)})
    return Summary(
        feature_names=_names(arrays, "feature_names"),
        _output_names=_names(arrays, "output_names"),
        _outputs=outputs,
        _tally=Tally(**{field.name: named[field.name] for field in fields(Tally)}),
    )


def _names(arrays: Arrays, name: str) -> Names:
    return tuple(arrays[name].tolist()) if name in arrays else None
