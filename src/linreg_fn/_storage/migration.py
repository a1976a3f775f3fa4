"""The arrays of an earlier version of the file format, as those of the present one."""

import numpy as np

from linreg_fn._storage.layout import Arrays


def migrate(arrays: Arrays) -> Arrays:
    """The arrays that `save` would write today for the same value."""
    if arrays["version"] == 1:
        return _fit_from_1(arrays) if arrays["kind"] == "fit" else _summary_from_1(arrays)
    return arrays


def _fit_from_1(arrays: Arrays) -> Arrays:
    """Every fit was plain least squares on all of its columns."""
    return arrays | {
        "method": np.array("least squares"),
        "columns": np.ones_like(arrays["estimable"]),
        "absorbed": np.zeros_like(arrays["rank"]),
    }


def _summary_from_1(arrays: Arrays) -> Arrays:
    return arrays
