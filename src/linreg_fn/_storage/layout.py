"""The versions of the file format: which arrays a file holds, with their types and shapes.

docs/file-format.md describes it. Files are kept for good, so a released table never changes: a new
layout is a new version.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]

FORMAT = "linreg_fn"
VERSION = 2
# The most bytes that a file's arrays may hold: four million fits of five features.
MAX_BYTES = 2**31

# Each array's type, and its axes: b is the batch, and o the outputs; either may be no axis at all.
# p counts the features, c those and the outputs together, d is 1 + c, and m counts the rows of the
# whitener.
HEADER = {"format": ("text", ""), "version": ("int64", ""), "kind": ("text", "")}
FIT_1 = {
    "feature_names": ("text", "p"),
    "has_intercept": ("bool", ""),
    "coef": ("float", "bpo"),
    "intercept": ("float", "bo"),
    "rss": ("float", "bo"),
    "n_obs": ("float", "b"),
    "rank": ("int32", "b"),
    "estimable": ("bool", "bp"),
    "intercept_estimable": ("bool", "b"),
    "condition": ("float", "b"),
    "error_bound": ("float", "b"),
    "status": ("int32", "b"),
    "x_mean": ("float", "bp"),
    "y_mean": ("float", "bo"),
    "x_norm": ("float", "bp"),
    "y_norm": ("float", "bo"),
    "explained_norm": ("float", "bo"),
    "residual_norm": ("float", "bo"),
    "weight_sum": ("float", "b"),
    "log_weight_sum": ("float", "b"),
    "whitener": ("float", "bmp"),
    "null_vector": ("float", "bp"),
    "penalised": ("bool", "b"),
}
SUMMARY_1 = {
    "feature_names": ("text", "p"),
    "output_names": ("text", "o"),
    "n_obs": ("uint64", "b"),
    "invalid": ("bool", "b"),
    "weight_sum": ("float", "b"),
    "weight_sum_low": ("float", "b"),
    "log_weight_sum": ("float", "b"),
    "log_weight_sum_low": ("float", "b"),
    "x_mean": ("float", "bp"),
    "x_mean_low": ("float", "bp"),
    "y_mean": ("float", "bo"),
    "y_mean_low": ("float", "bo"),
    "factor": ("float", "bcc"),
    "factor_low": ("float", "bcc"),
    "scale": ("float", "bc"),
}
FIT = FIT_1 | {"method": ("text", ""), "columns": ("bool", "bp"), "absorbed": ("int32", "b")}
SUMMARY = {
    "feature_names": ("text", "p"),
    "output_names": ("text", "o"),
    "n_obs": ("uint64", "b"),
    "invalid": ("bool", "b"),
    "gram": ("float", "b3dd"),
    "weight_exponent": ("int32", "b"),
    "x_exponent": ("int32", "bp"),
    "y_exponent": ("int32", "bo"),
    "log_weight_sum": ("float", "b"),
    "log_weight_sum_low": ("float", "b"),
    "cutoff": ("float", "b"),
}
LAYOUTS = {1: {"fit": FIT_1, "summary": SUMMARY_1}, 2: {"fit": FIT, "summary": SUMMARY}}
OPTIONAL = {"feature_names", "output_names"}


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
    for name in sorted(layout.keys() - OPTIONAL - arrays.keys())[:1]:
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
    axes = {"b": batch, "o": outputs, "p": features, "c": (features[0] + (outputs or (1,))[0],)}
    axes |= {"d": (1 + axes["c"][0],), "3": (3,)}
    axes["m"] = arrays["whitener"].shape[-2:-1] if kind == "fit" else ()
    for name, (shape, dtype) in arrays.items():
        wanted_type, letters = layout[name]
        wanted_type = real if wanted_type == "float" else wanted_type
        wanted = tuple(size for letter in letters for size in axes[letter])
        found_type = "text" if dtype.kind == "U" else dtype.name
        if (found_type, shape) != (wanted_type, wanted):
            raise ValueError(f"its {name} is {found_type} {shape}, not {wanted_type} {wanted}")
    if (kind == "fit" and not axes["m"]) or ("output_names" in arrays and not outputs):
        raise ValueError("its whitener or its output_names lack an axis")
