"""Double words, small linear algebra, control flow and helpers for autodiff."""

from linreg_fn._numerics.namespace import at_once, is_numpy, on_host, stop_gradient, xp

__all__ = ["at_once", "is_numpy", "on_host", "stop_gradient", "xp"]
