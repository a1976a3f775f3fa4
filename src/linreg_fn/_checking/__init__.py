"""Checking a derivative that was worked out by hand."""

from linreg_fn._checking.derivative_check import DerivativeCheck, check_derivative

__all__ = ["DerivativeCheck", "check_derivative"]
