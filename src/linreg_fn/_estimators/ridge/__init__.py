"""Ridge regression at many penalties, with its leave-one-out error."""

from linreg_fn._estimators.ridge.path import RidgePath, ridge_path

__all__ = ["RidgePath", "ridge_path"]
