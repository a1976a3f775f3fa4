"""What outlives a process: `save` and `load` of versioned `.npz` files, and earlier pickles."""

from linreg_fn._storage.files import load, save
from linreg_fn._storage.pickles import restore_former_names

__all__ = ["load", "save"]

restore_former_names()
