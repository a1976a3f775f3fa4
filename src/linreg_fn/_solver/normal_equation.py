"""The differentiated normal equation, solved with the whitener alone. See `derivative.py`."""

from jax import Array

from linreg_fn._solver.scaled_problem import Change, ScaledProblem, weigh


class NormalEquation:
    """The part of dw in the range of G. A ridge needs more care, which subclasses take."""

    def __init__(self, at: ScaledProblem) -> None:
        self.at, self.residual = at, at.residual

    def solve(self, g: Array) -> Array:
        """G⁺g."""
        return self.at.whitener.T @ (self.at.whitener @ g)

    def fitted(self, g: Array) -> Array:
        """X·G⁺g."""
        return self.at.x @ self.solve(g)

    def pull(self, d: Change) -> Array:
        """dXᵀWr − dΛ·w."""
        at = self.at
        return d.x.T @ weigh(at.weights, self.residual) - at.scaled_ridge(d.ridge) * at.coef

    def tangent(self, d: Change, ds: Array) -> Array:
        """G⁺(dXᵀWr + Xᵀds − dΛ·w), where ds is the tangent of Wr at fixed w."""
        return self.solve(self.pull(d) + self.at.x.T @ ds)
