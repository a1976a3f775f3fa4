"""Least squares by the normal equation, summed and factored in twice the precision.

For A = √weight·[1, x], the terms w = [intercept, coef] solve

    (AᵀA + ridge)·w = Aᵀy.

Forming AᵀA squares the condition number κ of A, and so loses twice the digits that the problem
itself does. So we work in `Twice` the precision, which has twice the digits to lose: float64 for
float32 data, or else pairs of floats. What is left of the error, about κ²·eps², is below one eps up
to κ = 10⁸ in float64.

Every column, y's included, is multiplied by √weight and scaled by a power of two, which is exact
and keeps its square in range. All that follows is in those units until `report`.

    q, k        the numbers of terms, 1 + p, and of outputs. An absent term is a column of zeros
    G, G⁺       AᵀA + ridge, and its inverse; or if it has none, the one that gives the least norm
    whitener    a matrix F with FᵀF = G⁺, the inverse of the transposed Cholesky factor
    rss         the residual sum of squares, ‖y − Aw‖²
    a.hi        the `Twice` number a, rounded to one float
    columns     each column's scale, norm and ridge, which terms are present, and if all is valid
    found       what step 2 finds: the `estimate`, which is w with its error bound, and G⁺
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from linreg_fn._data.rows import Rows
from linreg_fn._runtime.control import opaque, when
from linreg_fn._runtime.linalg import matmul
from linreg_fn._runtime.twice import Promoted, Twice
from linreg_fn._solver.fit import Solved
from linreg_fn._solver.portable import bounds
from linreg_fn._solver.portable.cholesky import pivoted_cholesky, plain_cholesky
from linreg_fn._solver.portable.columns import (
    Columns,
    describe_sums,
    gram_matrix,
    present_terms,
    with_ridge,
)
from linreg_fn._solver.portable.gram import sum_rows
from linreg_fn._solver.portable.min_norm import (
    Inverse,
    minimum_norm,
    plain_inverse,
    with_lost_ridge,
)
from linreg_fn._solver.portable.refine import Correction, gradient_and_rss, refine
from linreg_fn._solver.portable.report import Findings, report
from linreg_fn._solver.portable.wide import solve_wide
from linreg_fn._solver.sums import Sums, by_row


class _Solution(NamedTuple):
    """z and the whitener of the independent terms alone; G⁺, w = G⁺Aᵀy, and the w of all ridges."""

    z: Twice
    basic_whitener: Float[Array, "q q"]
    inverse: Inverse
    w: Twice
    chosen: Twice


def solve_rows(
    rows: Rows, ridge: Float[Array, " #p"] | None, *, intercept: bool, small: bool
) -> Solved:
    """Minimise Σ weights·(y − intercept − x·coef)² + Σ ridge·coef².

    In a `small` problem even the least term gets all its digits.
    """
    n, p = rows.x.shape
    # The barrier hides constant data, with which the compiler would simplify double words away.
    rows, ridge = opaque((rows, ridge))
    if n < p:  # AᵀA would be larger than the data, so the rows are factored instead.
        return solve_wide(rows, ridge, intercept=intercept)

    # 1. Sum the Gram matrix Aᵀ[A, y] in one pass. It has the columns' norms and means too.
    #    The mask comes after, so that a batch of masks shares the pass.
    sums = sum_rows(replace(rows, columns=None))
    columns = describe_sums(sums, ridge, present_terms(p, rows.columns, intercept))

    # 2. Solve the normal equation. That gives w with a bound on its error, and the whitener.
    found, basic_whitener = solve_normal_equation(sums, columns, ridged=ridge is not None)

    # 3. If the bound asks for it, go back to the rows and refine, w += G⁺·(Aᵀ(y − Aw) − ridge·w),
    #    until w has every digit. At full rank the two whiteners are one. If not, the first is that
    #    of the independent terms, and the other spreads their step over the rest, in least norm.
    def correction(w: Twice) -> Correction:
        gradient, rss = gradient_and_rss(rows, columns, w)
        whitened = matmul(basic_whitener, gradient)
        step = matmul(found.inverse.whitener.T, whitened)
        return Correction(step, jnp.sqrt(jnp.sum(whitened**2, axis=0)), rss)

    needed = ~bounds.is_accurate(found.estimate, columns, termwise=small)
    estimate = refine(found.estimate, correction, found.sensitivity, columns, needed)

    # 4. Undo the scaling, and say how the fit ended.
    found = found._replace(estimate=estimate)
    return report(found, columns, sums.census, intercept=intercept)


def solve_normal_equation(sums: Sums, columns: Columns, *, ridged: bool) -> tuple[Findings, Array]:
    """Step 2, for columns that are known to within the sums' `cutoff` of their norms."""
    q, cutoff, gram = len(columns.ridge), sums.cutoff, gram_matrix(sums, columns)
    matrix = with_ridge(gram, columns)  # [G, Aᵀy], over a row that ends in yᵀy.

    def with_pivoting(_: object = None) -> _Solution:
        # Elimination takes the ones column, then always the term with most left of it, until the
        # rest are rounding. It regresses every other column on those basic terms B, y's giving z.
        factor = pivoted_cholesky(matrix[:q], columns.norm, cutoff)
        z, inverse = factor.coefficients[:, q:], plain_inverse(factor.whitener, factor.basic)

        # At full rank w = z. If not, the dependent columns are A_N = A_B·K, every w with
        # w_B + K·w_N = z fits as well, and we take the one of least norm in the caller's units.
        deficient = lacks_a_term(factor.basic)
        # `when(c, f, a, ...)` is `f(a, ...) if c else a`.
        inverse, w = when(deficient, minimum_norm, (inverse, z), factor, columns)
        # A ridge that is too small to give a pivot still chooses among those w.
        lost = deficient & jnp.any(columns.has_small_ridge)
        chosen = when(lost, with_lost_ridge, w, gram, columns, cutoff) if ridged else w
        return _Solution(z, factor.whitener, inverse, w, chosen)

    def lacks_a_term(basic: Array) -> Array:
        return jnp.any(columns.present & ~basic) & columns.valid

    # In float64 the library factors G, and the usual problem, of full rank, needs nothing else.
    if isinstance(matrix, Promoted):
        whitener, plain, basic = plain_cholesky(matrix[:q], columns.norm, cutoff)
        usual = _Solution(plain, whitener, plain_inverse(whitener, basic), plain, plain)
        solution = when(lacks_a_term(basic), with_pivoting, usual)
    else:
        solution = with_pivoting()
    z, basic_whitener, inverse, w, chosen = solution

    # Sums of squares about the means. With c = Aᵀy, the normal equation says that the explained
    # one is wᵀAᵀAw = wᵀ(c − ridge·w), and so rss = yᵀy − wᵀ(c + ridge·w). Without an intercept
    # row 0 is zero, and so is the reciprocal of zero, so nothing is centred.
    mean = matrix[0] * matrix[0, 0].reciprocal()
    centred = matrix - mean.map(partial(by_row, like=matrix.hi)) * matrix[0][None]
    cross, penalty = centred[:q, q:], z * columns.ridge[:, None]
    explained = (z * (cross - penalty)).sum().hi
    rss = (centred[q, q:] - (z * (cross + penalty)).sum()).hi

    # G errs by about eps², and f = √diag(G⁺) says how far that can move each term.
    f = bounds.sensitivity_of(inverse.whitener)
    deficient = inverse.rank < jnp.sum(columns.present, dtype=jnp.int32)
    estimate = bounds.from_gram(w, rss, f, columns, cutoff, deficient)
    estimate = estimate._replace(w=chosen, error=estimate.error + jnp.abs(chosen.hi - w.hi))
    condition = bounds.condition_number(centred.hi[1:q, 1:q], basic_whitener[1:, 1:], columns)
    return Findings(estimate, inverse, f, explained, condition), basic_whitener
