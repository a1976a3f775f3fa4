"""Least squares by the normal equation, summed and factored in twice the precision.

For A = √weight·[1, x], the terms w = [intercept, coef] solve

    (AᵀA + ridge)·w = Aᵀy.

Forming AᵀA squares the condition number κ of A, and so loses twice the digits that the problem
itself does. Double words, which are pairs of floats, have twice the digits to lose. What is left of
the error, about κ²·eps², is below one eps up to κ = 10⁸ in float64.

Every column is scaled by a power of two, which is exact and keeps its square in range. There are
q = 1 + p terms and k outputs, and all that follows is in those scaled units until `report`.
"""

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from linreg_fn._numerics.control import opaque, when
from linreg_fn._numerics.double_word import DoubleWord
from linreg_fn._numerics.linalg import epsilon, matmul
from linreg_fn._solver.portable import bounds
from linreg_fn._solver.portable.bounds import Estimate
from linreg_fn._solver.portable.cholesky import pivoted_cholesky
from linreg_fn._solver.portable.columns import Columns, describe_gram, normal_matrix, present_terms
from linreg_fn._solver.portable.gram import Gram, sum_gram
from linreg_fn._solver.portable.min_norm import Inverse, minimum_norm, plain_inverse
from linreg_fn._solver.portable.refine import Correction, gradient_and_rss, refine
from linreg_fn._solver.portable.report import Findings, report
from linreg_fn._solver.portable.rows import Rows
from linreg_fn._solver.results import Solution, Solved

# Up to this many entries a pass over the rows takes about a millisecond, so it is always made.
SMALL = 2**17


def solve(
    x: Float[Array, "n p"],
    y: Float[Array, "n k"],
    weights: Float[Array, " n"] | None,
    ridge: Float[Array, " p"] | None,
    columns: Bool[Array, " p"] | None,
    *,
    intercept: bool,
) -> Solved:
    """Minimise Σ weights·(y − intercept − x·coef)² + Σ ridge·coef² over the chosen `columns`."""
    # The barrier hides constant data, with which the compiler would simplify double words away.
    rows, ridge = opaque((Rows(x, y, weights, columns), ridge))
    present = present_terms(x.shape[1], columns, intercept)

    # 1. Sum the Gram matrix of [A, y] in one pass, and read the columns' norms and means from it.
    gram = sum_gram(rows)
    scaled = describe_gram(gram, ridge, present)

    # 2. Solve the normal equation.
    found, basic_whitener = _solve_normal_equation(gram, scaled, jnp.zeros((), x.dtype))

    # 3. Refine, w += G⁺·(Aᵀ(y − Aw) − ridge·w), if the problem is small or its bound asks for it.
    def correction(w: DoubleWord) -> Correction:
        gradient, rss = gradient_and_rss(rows, scaled, w)
        whitened = matmul(basic_whitener, gradient)
        step = matmul(found.inverse.whitener.T, whitened)
        return Correction(step, jnp.sqrt(jnp.sum(whitened**2, axis=0)), rss)

    needed = (x.size + y.size <= SMALL) | ~bounds.is_accurate(found.estimate, scaled)
    estimate = refine(found.estimate, correction, found.sensitivity, scaled, needed)
    found = found._replace(estimate=estimate)
    return Solved(report(found, scaled, rows.n_obs(), rows.log_weight_sum(), intercept=intercept))


def solve_gram(
    gram: Gram,
    n_obs: Float[Array, ""],
    log_weight_sum: Float[Array, ""],
    ridge: Float[Array, " p"] | None,
    columns: Bool[Array, " p"] | None,
    perturbation: Float[Array, ""] | float = 0.0,
    *,
    p: int,
    intercept: bool,
) -> Solution:
    """Step 2 alone, for rows that are gone. Their columns may be off by `perturbation` of their norms."""
    gram, ridge = opaque((gram, ridge))
    perturbation = jnp.asarray(perturbation, n_obs.dtype)
    scaled = describe_gram(gram, ridge, present_terms(p, columns, intercept))
    found, _ = _solve_normal_equation(gram, scaled, perturbation)
    return report(
        found, scaled, n_obs, log_weight_sum, intercept=intercept, perturbation=perturbation
    )


def _solve_normal_equation(
    gram: Gram, columns: Columns, perturbation: Array
) -> tuple[Findings, Array]:
    q, eps = len(columns.ridge), epsilon(columns.ridge)
    matrix = normal_matrix(gram, columns)
    factor = pivoted_cholesky(matrix, columns.norm, perturbation)
    z = factor.coefficients[:, q:]

    def shortest(state: tuple[Inverse, DoubleWord]) -> tuple[Inverse, DoubleWord]:
        inverse, lift = minimum_norm(state[0], factor, columns)
        return inverse, DoubleWord.of(matmul(lift, z.hi))

    deficient = jnp.any(columns.present & ~factor.basic)
    inverse, w = when(deficient & columns.valid, shortest, (plain_inverse(factor), z))

    centred = matrix - (matrix[0] * matrix[0, 0].reciprocal())[:, None] * matrix[0][None]
    cross, penalty = centred[:q, q:], z * columns.ridge[:, None]
    explained = (z * (cross - penalty)).sum().hi
    rss = (centred[q:, q:].map(jnp.diagonal) - (z * (cross + penalty)).sum()).hi
    size = bounds.size_of(z.hi, columns)
    rss = jnp.where(rss > (bounds.ROUNDING * eps**2 + perturbation**2) * size**2, rss, 0)

    f = bounds.sensitivity_of(inverse.whitener)
    error = bounds.rounding_error(w.hi, size, f, columns)
    error += jnp.where(deficient, bounds.ROUNDING * eps * f[:, None] * size[None], 0)
    condition = bounds.condition_number(centred.hi[1:q, 1:q], factor.whitener[1:, 1:], columns)
    return Findings(Estimate(w, error, rss), inverse, f, explained, condition), factor.whitener
