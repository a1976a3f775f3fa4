"""A `Fit` or a `Summary` as the named arrays of the file format, and back."""

from dataclasses import fields
from typing import Any, get_args

import jax
import numpy as np

from linreg_fn._inputs import Names, Status, is_traced
from linreg_fn._model.result import Fit, geometry
from linreg_fn._numerics.scaling import ZERO_EXPONENT
from linreg_fn._scale import Summary, Tally
from linreg_fn._solver import Geometry, Method
from linreg_fn._storage.layout import FORMAT, LAYOUTS, VERSION, Arrays
from linreg_fn._storage.sums import sums_from_arrays, sums_to_arrays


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
    if not (finite and (_is_factor if arrays["version"] == 1 else _is_gram)(arrays)):
        raise ValueError("its numbers are not those of a summary")


def _is_factor(arrays: Arrays) -> bool:
    triangular = not any(np.tril(arrays[name], -1).any() for name in ("factor", "factor_low"))
    return bool(triangular and (arrays["weight_sum"] >= 0).all() and (arrays["scale"] > 0).all())


def _is_gram(arrays: Arrays) -> bool:
    high, exponents = arrays["gram"][..., 0, :, :], (arrays[a] for a in arrays if "exponent" in a)
    return bool(
        np.allclose(high, high.mT)
        and (high.diagonal(axis1=-2, axis2=-1) >= 0).all()
        and (np.abs(arrays["gram"]) <= 4).all()  # The exponents bring the diagonal near 1.
        and all(((a >= ZERO_EXPONENT) & (a <= -ZERO_EXPONENT)).all() for a in exponents)
        and (arrays["cutoff"] >= 0).all()
    )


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
    names = {"feature_names": summary.feature_names, "output_names": summary._output_names}
    return names | sums_to_arrays(summary._tally.sums, summary._outputs)


def _summary(arrays: Arrays) -> Summary:
    return Summary(
        feature_names=_names(arrays, "feature_names"),
        _output_names=_names(arrays, "output_names"),
        _outputs=arrays["y_exponent"].shape[arrays["n_obs"].ndim :],
        _tally=Tally.of(sums_from_arrays(arrays)),
    )


def _names(arrays: Arrays, name: str) -> Names:
    return tuple(arrays[name].tolist()) if name in arrays else None
