"""The versions of the file format: which arrays a file holds, and what makes them valid.

docs/file-format.md describes it. Files are kept for good, so a released table never changes: a new
layout is a new version.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from linreg_fn._data.status import Status
from linreg_fn._runtime.scaling import ZERO_EXPONENT
from linreg_fn._solver.fit import ARRAYS

Arrays = dict[str, NDArray[Any]]

FORMAT = "linreg_fn"
VERSION = 3
# The most bytes that a file's arrays may hold: four million fits of five features.
MAX_BYTES = 2**31
# The kinds of dtype that `.npy` holds without pickle or fields: numbers, text, bytes and times.
PLAIN_KINDS = "biufcUSMm"

# Each array's type, and its axes: b is the batch, and k the outputs; either may be no axis at all.
# p counts the features, c those and the outputs together, d is 1 + c, r is p + 2, m counts the
# rows of the whitener, and j those of a penalty.
HEADER = {"format": ("text", ""), "version": ("int64", ""), "kind": ("text", "")}
FIT_1 = {
    "feature_names": ("text", "p"),
    "has_intercept": ("bool", ""),
    "coef": ("float", "bpk"),
    "intercept": ("float", "bk"),
    "rss": ("float", "bk"),
    "n_obs": ("float", "b"),
    "rank": ("int32", "b"),
    "estimable": ("bool", "bp"),
    "intercept_estimable": ("bool", "b"),
    "condition": ("float", "b"),
    "error_bound": ("float", "b"),
    "status": ("int32", "b"),
    "x_mean": ("float", "bp"),
    "y_mean": ("float", "bk"),
    "x_norm": ("float", "bp"),
    "y_norm": ("float", "bk"),
    "explained_norm": ("float", "bk"),
    "residual_norm": ("float", "bk"),
    "weight_sum": ("float", "b"),
    "log_weight_sum": ("float", "b"),
    "whitener": ("float", "bmp"),
    "null_vector": ("float", "bp"),
    "penalised": ("bool", "b"),
}
SUMMARY_1 = {
    "feature_names": ("text", "p"),
    "output_names": ("text", "k"),
    "n_obs": ("uint64", "b"),
    "invalid": ("bool", "b"),
    "weight_sum": ("float", "b"),
    "weight_sum_low": ("float", "b"),
    "log_weight_sum": ("float", "b"),
    "log_weight_sum_low": ("float", "b"),
    "x_mean": ("float", "bp"),
    "x_mean_low": ("float", "bp"),
    "y_mean": ("float", "bk"),
    "y_mean_low": ("float", "bk"),
    "factor": ("float", "bcc"),
    "factor_low": ("float", "bcc"),
    "scale": ("float", "bc"),
}
FIT_2 = FIT_1 | {"method": ("text", ""), "columns": ("bool", "bp"), "absorbed": ("int32", "b")}
SUMMARY_2 = {
    "feature_names": ("text", "p"),
    "output_names": ("text", "k"),
    "n_obs": ("uint64", "b"),
    "invalid": ("bool", "b"),
    "gram": ("float", "b3dd"),
    "weight_exponent": ("int32", "b"),
    "x_exponent": ("int32", "bp"),
    "y_exponent": ("int32", "bk"),
    "log_weight_sum": ("float", "b"),
    "log_weight_sum_low": ("float", "b"),
    "cutoff": ("float", "b"),
}
# The fields of a `Minimum`.
MINIMUM = {
    **dict.fromkeys(("deviance", "log_likelihood", "scale", "threshold"), ("float", "b")),
    **dict.fromkeys(("has_offset", "has_given_scale"), ("bool", "")),
}
FIT = {
    "feature_names": ("text", "p"),
    "has_intercept": ("bool", ""),
    "method": ("text", ""),
    **{name: (dtype, f"b{axes}") for name, (dtype, axes) in ARRAYS.items()},
    "ridge": ("float", "bp"),
    "penalty": ("float", "bjp"),
    "penalty_target": ("float", "bjk"),
    "penalty_decayed": ("bool", "b"),
    **MINIMUM,
    "labels": ("any", "b"),
    "label_objects": ("text", "b"),
}
SUMMARY = SUMMARY_2 | {
    "gram": ("float", "b3rd"),
    "invalid_features": ("bool", "bp"),
    "weighted": ("bool", "b"),
    "rounded": ("bool", "b"),
    "decayed": ("bool", "b"),
    "decay_sums": ("float", "b22"),
    "decay_exponent": ("int32", "b"),
}
LAYOUTS = {
    1: {"fit": FIT_1, "summary": SUMMARY_1},
    2: {"fit": FIT_2, "summary": SUMMARY_2},
    3: {"fit": FIT, "summary": SUMMARY},
}
# The fields of a `Penalty`, in order.
PENALTY = ("penalty", "penalty_target", "penalty_decayed")
_OPTIONAL = {"feature_names", "output_names", "labels", "label_objects", *PENALTY}
OPTIONAL = {"fit": _OPTIONAL | MINIMUM.keys(), "summary": _OPTIONAL}


class Declared(NamedTuple):
    """What is known of an array before it is read."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]


def check_size(size: int) -> None:
    """Refuse arrays of more bytes than a file may hold."""
    if size > MAX_BYTES:
        raise ValueError(f"its size is {size:,} bytes, past the limit of {MAX_BYTES:,}")


def check_layout(version: int, kind: str, arrays: Mapping[str, Declared]) -> None:
    """Refuse arrays that are not those of a `kind`, or do not agree with each other."""
    if kind not in LAYOUTS[version]:
        raise ValueError(f"it holds an unknown kind of value, {kind!r}")
    layout = HEADER | LAYOUTS[version][kind]
    for name in sorted(layout.keys() - OPTIONAL[kind] - arrays.keys())[:1]:
        raise ValueError(f"it lacks the array {name!r}")
    for name in sorted(arrays.keys() - layout.keys())[:1]:
        raise ValueError(f"it has an unknown array, {name!r}")
    batch, real = arrays["n_obs"].shape, arrays["log_weight_sum"].dtype.name
    names = ("x_mean", "y_mean") if "x_mean" in layout else ("x_exponent", "y_exponent")
    features, outputs = (arrays[name].shape[len(batch) :] for name in names)
    if len(features) != 1 or len(outputs) > 1 or real not in ("float32", "float64"):
        raise ValueError(
            f"its {names[0]}, {names[1]} or log_weight_sum has the wrong shape or type"
        )
    axes = {"b": batch, "k": outputs, "p": features, "c": (features[0] + (outputs or (1,))[0],)}
    axes |= {"d": (1 + axes["c"][0],), "r": (features[0] + 2,), "2": (2,), "3": (3,)}
    axes["m"] = arrays["whitener"].shape[-2:-1] if kind == "fit" else ()
    matrix, target, decayed = (name in arrays for name in PENALTY)
    if matrix != decayed or target > matrix or (matrix and len(arrays["penalty"].shape) < 2):
        raise ValueError("it has only a part of a penalty")
    axes["j"] = arrays["penalty"].shape[-2:-1] if matrix else ()
    for name, (shape, dtype) in arrays.items():
        wanted_type, letters = layout[name]
        wanted = tuple(size for letter in letters for size in axes[letter])
        found_type = "text" if dtype.kind == "U" else dtype.name
        wanted_type = {"float": real, "any": found_type}.get(wanted_type, wanted_type)
        if (found_type, shape) != (wanted_type, wanted):
            raise ValueError(f"its {name} is {found_type} {shape}, not {wanted_type} {wanted}")
    if (kind == "fit" and not axes["m"]) or ("output_names" in arrays and not outputs):
        raise ValueError("its whitener or its output_names lack an axis")
    if "labels" in arrays and "label_objects" in arrays:
        raise ValueError("it has two sets of labels")


def check_numbers(arrays: Arrays) -> None:
    """Refuse arrays of the right layout that no `Fit` or `Summary` holds."""
    if arrays["kind"] == "fit":
        if not np.isin(arrays["status"], list(Status)).all():
            raise ValueError("its status holds an unknown code")
        return
    finite = all(np.isfinite(a).all() for a in arrays.values() if a.dtype.kind == "f")
    if not (finite and (_is_factor if arrays["version"] == 1 else _is_gram)(arrays)):
        raise ValueError("its numbers are not those of a summary")


def _is_factor(arrays: Arrays) -> bool:
    triangular = not any(np.tril(arrays[name], -1).any() for name in ("factor", "factor_low"))
    return bool(triangular and (arrays["weight_sum"] >= 0).all() and (arrays["scale"] > 0).all())


def _is_gram(arrays: Arrays) -> bool:
    high, exponents = arrays["gram"][..., 0, :, :], (arrays[a] for a in arrays if "exponent" in a)
    q = high.shape[-2] - (arrays["version"] > 2)
    terms = high[..., :q, :q]
    squares = high[..., -1, :] if arrays["version"] > 2 else high.diagonal(axis1=-2, axis2=-1)
    return bool(
        np.allclose(terms, terms.mT)
        and np.allclose(terms.diagonal(axis1=-2, axis2=-1), squares[..., :q])
        and (squares >= 0).all()
        and (np.abs(arrays["gram"]) <= 4).all()  # The exponents bring the diagonal near 1.
        and all(((a >= ZERO_EXPONENT) & (a <= -ZERO_EXPONENT)).all() for a in exponents)
        and (arrays["cutoff"] >= 0).all()
        and (arrays["version"] == 2 or _is_decay(arrays))
    )


def _is_decay(arrays: Arrays) -> bool:
    """Factors are positive and at most 1, and their exponent keeps their sums from underflow."""
    sums, counted = arrays["decay_sums"][..., 0], arrays["n_obs"][..., None] > 0
    in_range = np.where(counted, sums >= 0.25, sums == 0).all(axis=-1) | arrays["invalid"]
    return bool(in_range.all() and (arrays["decay_exponent"] <= 0).all())
