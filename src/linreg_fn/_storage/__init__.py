"""`save` and `load`: a `Fit` or a `Summary` as a versioned `.npz` file."""

from linreg_fn._storage.files import load, save

__all__ = ["load", "save"]
