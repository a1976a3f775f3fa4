"""The errors of combinations cᵀ·terms under a model's covariance V.

Where columns are far from zero or nearly dependent, cᵀVc cancels, and loses digits as the square of
the condition number. Where they are dependent, V is NaN for terms that an estimable c may hold. In
both cases the model is fitted again to orthonormal columns, in whose terms neither can happen.
"""

from typing import NamedTuple

import numpy as np

from linreg_fn._inference.delta import from_gradient
from linreg_fn._inference.results import Covariance, Estimate, WaldTest
from linreg_fn._inference.terms import about_mean, is_exact, terms_of
from linreg_fn._inference.wald import wald_test
from linreg_fn._runtime.lapack import invert_lower, qr_triangle
from linreg_fn._runtime.namespace import as_operand, only
from linreg_fn._solver.fit import Fit, geometry, updated
from linreg_fn.formula._errors import Errors
from linreg_fn.formula._frames import Floats, Mask
from linreg_fn.formula._regressions import solve_model, take_out_effects

# Up to this condition number, cᵀVc keeps ten digits.
_WELL_CONDITIONED = 1e3
# A variance below this share of the classical one is the rounding of a sum that is zero.
_VANISHED = 1e4 * np.finfo(np.float64).eps


class Combinations(NamedTuple):
    """A model's covariance, in the basis in which it is to be combined.

    Attributes:
        model: The fit.
        basis: The same, or that to the columns (x − x̄)·rotationᵀ.
        covariance: That of the terms of `basis`. None is the classical one, which has its own root.
        rotation: `(rank, p)`, or None where `basis` is `model`.
    """

    model: Fit
    basis: Fit
    covariance: Covariance | None
    rotation: Floats | None = None

    @property
    def df(self) -> float:
        """The degrees of freedom of tests. A family has infinitely many."""
        return float(terms_of(self.model).df if self.covariance is None else self.covariance.df)

    def rotated(self, contrast: Floats) -> Floats:
        """Estimable combinations of the model's terms, as those of the terms of `basis`."""
        if self.rotation is None:
            return contrast
        constant, centred = about_mean(self.model, as_operand(contrast))
        slopes = centred @ self.rotation.T
        return np.column_stack([*[constant] * geometry(self.model).has_intercept, slopes])

    def balance(self, contrast: Floats) -> Floats:
        """M for which the rows of M·contrast are far from parallel, in the terms of `basis`.

        They are orthonormal where each term is measured in its classical error.
        """
        errors = np.linalg.norm(terms_of(self.basis).factor, axis=1)
        triangle = qr_triangle((self.rotated(contrast) * errors).T)
        return np.asarray(invert_lower(triangle.T))

    def has_vanished(self, stderr: Floats, classical: Floats) -> Mask:
        """Whether errors are 0 but for rounding, as where each cluster's scores sum to zero."""
        floor = 0 if self.rotation is None else _VANISHED**0.5
        is_noisy = not is_exact(self.model).all()
        return np.asarray((stderr <= floor * classical) & (classical > 0) & is_noisy)

    def estimate(self, value: Floats, gradient: Floats, level: float) -> Estimate:
        """That of functions of the terms which have this `value` and `gradient`."""
        with np.errstate(all="ignore"):
            rows = self.rotated(gradient)
        found = from_gradient(self.basis, value, rows, covariance=self.covariance, level=level)
        if self.rotation is None:
            return found
        classical = from_gradient(self.model, value, gradient)
        stderrs = np.asarray(found.stderr), np.asarray(classical.stderr)
        known = as_operand(~(np.isnan(stderrs[1]) | self.has_vanished(*stderrs)))
        fields = {name: only(field, known) for name, field in vars(found).items()}
        return Estimate(**fields | {"estimate": classical.estimate})

    def test(self, contrast: Floats, value: Floats | float) -> WaldTest:
        """That of contrast·terms = value."""
        if self.rotation is None:
            return wald_test(self.model, contrast, value, covariance=self.covariance)
        classical = wald_test(self.model, contrast, value)
        mix = self.balance(contrast)
        rows, gap = mix @ self.rotated(contrast), mix @ (contrast @ estimates(self.model) - value)
        target = rows @ estimates(self.basis) - gap
        found = wald_test(self.basis, rows, target, covariance=self.covariance)
        if found.f * _VANISHED > classical.f:
            raise ValueError("the covariance gives it no positive variance.")
        return found


def estimates(model: Fit) -> Floats:
    """A solution for all the terms, estimable or not."""
    return np.asarray(terms_of(model).estimate)[:, 0]


def combinations_of(
    model: Fit, covariance: Covariance | None, errors: Errors | None
) -> Combinations:
    """Choose the basis. `errors` made the `covariance`; a released pickle has lost them."""
    plain, kept = Combinations(model, model, covariance), geometry(model)
    if covariance is None or errors is None:
        return plain
    whitener, matrix = np.asarray(kept.whitener), errors.matrix
    # A column's norm about zero, over that of the part of it which no other column spans.
    norms = np.hypot(kept.x_norm, np.sqrt(kept.weight_sum) * kept.x_mean)
    condition = np.linalg.norm(whitener * norms, axis=0).max(initial=0)
    rotation = whitener[whitener.any(axis=1)]
    if not len(rotation) or (np.all(model.estimable) and condition <= _WELL_CONDITIONED):
        return plain
    origin = np.asarray(kept.x_mean) if matrix.groups is None else matrix.x.mean(axis=0)
    turned = matrix._replace(x=(matrix.x - origin) @ rotation.T)
    if matrix.instruments is not None:  # Each new column may hold a part of an endogenous one.
        turned = turned._replace(instruments=matrix.exogenous, endogenous=len(rotation))
    within = take_out_effects(turned)
    basis, stages = solve_model(within, tuple(map(str, range(len(rotation)))))
    basis = updated(basis, estimator=kept.estimator, minimum=kept.minimum)  # For a family's tests.
    again = errors._replace(matrix=turned).covariance(basis, within.rows, turned.x, stages)
    assert again is not None
    # The jackknife may lack the variance of some terms, and so of all the new ones.
    if basis.rank != model.rank or not np.isfinite(again.matrix).all():
        return plain
    return Combinations(model, basis, again, rotation)
