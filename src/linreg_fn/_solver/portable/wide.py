"""A design with fewer rows than columns, in O(n²p) time and O(np) memory.

With the residuals r as unknowns too, the fit is the cheapest solution of [A I]·[w; r] = y. So one
right inverse of [A I] serves every wide problem:

1. Rotate the rows so that the columns which no ridge holds fill the first few. That is their rank.
2. Take the right inverse (`min_norm.py`). Its part for w is P, with w = Py. Every ridge counts in
   it, however small.
3. Refine, with G⁺ applied through P.

In float64 the usual problem with a ridge needs none of that: see `dual.py`.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from linreg_fn._data.rows import Rows
from linreg_fn._runtime.control import Span, fold_spans, when
from linreg_fn._runtime.linalg import epsilon, generic, matmul, reciprocal
from linreg_fn._runtime.scaling import ldexp
from linreg_fn._runtime.twice import Promoted, Twice, twice
from linreg_fn._solver.fit import Solved
from linreg_fn._solver.portable.blocks import SPAN_COLUMNS, read_block
from linreg_fn._solver.portable.bounds import Estimate, sensitivity_of, wide_condition
from linreg_fn._solver.portable.cholesky import PIVOT_TOLERANCE, barring_hidden, is_hidden
from linreg_fn._solver.portable.columns import FREE, Columns, describe, present_terms
from linreg_fn._solver.portable.dual import WideFindings, has_dual, least_share, solve_dual
from linreg_fn._solver.portable.gram import census_of
from linreg_fn._solver.portable.min_norm import (
    Inverse,
    RightInverse,
    ridge_inverse,
    without_noise,
)
from linreg_fn._solver.portable.orthogonal import Basis, invert, pivoted_basis
from linreg_fn._solver.portable.refine import Correction, gradient_and_rss, refine
from linreg_fn._solver.portable.report import Findings, report

# A √ridge below this many eps of its column's norm does not make the column independent, by the
# Rank contract.
LOST_RIDGE = 2.0
# Refinement leaves about κ·eps of the error that only the ridge determines, but first adds κ²·eps²
# to it. Unless κ·eps is below this, that part of the stable solution is left as it is.
MOST_CONTRACTION = 1e-3
# A ridge adds 1 − leverage of its term's entry of G⁺. Refinement can do without so small a share,
# where dividing by that ridge would only blow up rounding.
LEAST_SHRINKAGE = 1 / 64


class _Rotated(NamedTuple):
    """The problem after step 1.

    `system` is the rotated [A I], with columns of norm 1, of which the free ones end at row `rank`.
    It is as large as the data, so products with A read it whole, where a slice would be a copy.
    """

    system: Float[Array, "n q+n"]
    y: Float[Array, "n k"]
    rank: Int[Array, ""]
    estimable: Bool[Array, " q"]
    null_vector: Float[Array, " q"]

    def times(self, v: Float[Array, "q k"]) -> Float[Array, "n k"]:
        """Av."""
        return matmul(self.system, jnp.pad(v, ((0, len(self.y)), (0, 0))))

    def transposed_times(self, t: Float[Array, "n k"]) -> Float[Array, "q k"]:
        """Aᵀt."""
        return matmul(t.T, self.system).T[: -len(t)]


def solve_wide(rows: Rows, ridge: Float[Array, " #p"] | None, *, intercept: bool) -> Solved:
    """The solution for n < p."""
    n, p = rows.x.shape
    block = read_block(rows, live=jnp.ones(n, bool))
    exponent = block.exponent()
    a, present = block.scaled(exponent), present_terms(p, rows.columns, intercept)
    columns = describe((a * a[:, :1]).sum(), (a * a).sum(), exponent, ridge, present)
    a = block.scaled(columns.exponent)

    def by_rotation(_: object = None) -> WideFindings:
        return _solve_rotated(rows, a, columns, ridged=ridge is not None, first=int(intercept))

    if ridge is not None and isinstance(a, Promoted):
        wide = when(~has_dual(columns) & columns.valid, by_rotation, solve_dual(a, columns))
    else:
        wide = by_rotation()
    solved = report(wide.found, columns, census_of(rows), intercept=intercept)
    if ridge is None:
        return solved
    x_exponent, y_exponent = columns.exponent[None, 1 : 1 + p], columns.exponent[None, 1 + p :]
    return solved._replace(
        pseudoinverse=ldexp(wide.pseudoinverse, -x_exponent),
        residual=ldexp(wide.residual, y_exponent),
    )


def _solve_rotated(
    rows: Rows, a: Twice, columns: Columns, *, ridged: bool, first: int
) -> WideFindings:
    """The three steps, for the scaled rows `a`. The first feature's row is `first`."""
    n, q = len(rows), len(columns.ridge)
    norm = jnp.where(columns.data_norm[:q] > 0, columns.data_norm[:q], 1)
    held = jnp.sqrt(columns.ridge) > LOST_RIDGE * epsilon(norm) * columns.data_norm[:q]
    rotated = _rotate(a, columns, columns.present & ~held)

    inverse = ridge_inverse(rotated.system, norm, columns)
    to_w, to_residual = inverse.transposed[:, :q] / norm[None], inverse.transposed[:, q:]
    leverage = jnp.sum(to_w * rotated.system[:, :q], axis=0) * norm
    # Any smaller ridge gives the same verdict on the rank as this one, which is in range.
    root_ridge = jnp.maximum(jnp.sqrt(columns.ridge), epsilon(norm) / 16 * columns.norm)
    damping = jnp.where(columns.has_ridge & (leverage < 1 - LEAST_SHRINKAGE), 1 / root_ridge, 0)
    f = sensitivity_of(to_w)
    if ridged:
        f = _sensitivity(to_w, rotated, norm, leverage, damping)
    converges = epsilon(f) * jnp.max(f * columns.norm) < MOST_CONTRACTION

    def correction(w: Twice) -> Correction:
        # For the step d = G⁺g, t = Ad is Pᵀg, and then ridge·d = g − Aᵀt where there is a ridge.
        gradient, rss = gradient_and_rss(rows, columns, w)
        t = matmul(to_w, gradient)
        squares, step = jnp.sum(t * t, axis=0), jnp.zeros_like(gradient)
        if ridged:
            damped = damping[:, None] * (gradient - norm[:, None] * rotated.transposed_times(t))
            squares += jnp.sum(damped * damped, axis=0)
            step = jnp.where(converges, damping[:, None] * damped, 0)
            t -= rotated.times(norm[:, None] * step)
        return Correction(step + matmul(t.T, to_w).T, jnp.sqrt(squares), rss)

    w = matmul(rotated.y.T, to_w).T
    start = Estimate(twice(w), jnp.zeros_like(w), jnp.zeros_like(w[0]))
    estimate = refine(start, correction, f, columns, needed=jnp.array(True))

    # Penalised columns may explain a free one, and their ridge be too small to tell them apart.
    hidden = rotated.estimable & is_hidden((f * columns.norm) ** 2)
    if ridged:
        whitener = _whitener(inverse, rotated.system, columns) / norm[None]
    else:
        whitener = jnp.where((jnp.arange(n, dtype=jnp.int32) < rotated.rank)[:, None], to_w, 0)

    def centred_gram_times(v: Array) -> Array:
        centred = rotated.times(jnp.pad(norm[1:, None] * v, ((1, 0), (0, 0)))).at[:first].set(0)
        return (norm[:, None] * rotated.transposed_times(centred))[1:]

    found = Findings(
        estimate=estimate,
        inverse=Inverse(
            whitener=jnp.pad(whitener, ((1 - first, first), (0, 0))),
            rank=rotated.rank + jnp.sum(held, dtype=jnp.int32) - jnp.any(hidden).astype(jnp.int32),
            estimable=(rotated.estimable & ~hidden) | held,
            null_vector=rotated.null_vector / norm,
        ),
        sensitivity=f,
        explained=jnp.sum(rotated.times(norm[:, None] * estimate.w.hi)[first:] ** 2, axis=0),
        condition=wide_condition(centred_gram_times, f, columns),
    )
    pseudoinverse = matmul(rotated.system[:, q:].T, to_w)[:, 1:]
    return WideFindings(found, pseudoinverse, matmul(to_residual.T, rotated.y))


def _rotate(rows: Twice, columns: Columns, free: Bool[Array, " q"]) -> _Rotated:
    """Step 1, for the scaled rows [A, y]. The means come out first, or they would cost digits."""
    (n, c), q, dtype = rows.hi.shape, len(free), rows.hi.dtype
    ones, is_ones = rows[:, :1], jnp.arange(c) == 0
    mean = jnp.where(is_ones, 0, columns.mean)
    per_norm = reciprocal(columns.data_norm).at[q:].set(1)

    def unit(part: slice) -> Array:
        centred = (rows[:, part] - ones * mean[None, part]).hi
        return jnp.where(columns.valid, centred * per_norm[None, part], 0)

    along_ones = jnp.where(columns.valid, mean * columns.data_norm[0] * per_norm, 0)
    # Columns of the identity, taken last, complete the basis.
    candidates = jnp.concatenate([unit(slice(q)), jnp.eye(n, dtype=dtype)], axis=1)
    tolerance = PIVOT_TOLERANCE * epsilon(candidates)

    def factor(barred: Bool[Array, " q"]) -> tuple[tuple[Basis, Array], Array]:
        priority = jnp.where(free & ~barred, jnp.full(q, FREE, dtype).at[0].mul(2), -jnp.inf)
        basis = pivoted_basis(candidates, jnp.pad(priority, (0, n)), tolerance)
        basic = basis.pivots < q
        pivots = jnp.where(basic, basis.pivots, 0)
        triangle = jnp.triu(matmul(basis.vectors, candidates[:, pivots]))
        inverse = invert(triangle.at[0].add(along_ones[pivots]), basic)
        return (basis, inverse), jnp.zeros(q, dtype).at[pivots].add(jnp.sum(inverse**2, axis=1))

    basis, triangle_inverse = barring_hidden(factor, candidates[0, :q])
    basic = basis.pivots < q
    rotated = matmul(basis.vectors, candidates).at[0, :q].add(along_ones[:q])
    # The ones column ends at row 0, and what the basic columns leave of a free one is rounding.
    is_rounding = (~basic[:, None] & jnp.pad(free, (0, n))[None]) | (
        (jnp.arange(n) > 0)[:, None] & (jnp.arange(q + n) == 0)[None]
    )
    system = jnp.where(is_rounding, 0, rotated)

    def by_term(values: Array) -> Array:
        return jnp.zeros(q, values.dtype).at[basis.pivots].set(values, mode="drop")

    dependent = free & ~by_term(basic)
    null = jnp.where(dependent, generic(q, dtype), 0)
    related, made_up = _relations(null, triangle_inverse, system)
    return _Rotated(
        system=system,
        y=matmul(basis.vectors, unit(slice(q, c))).at[0].add(along_ones[q:]),
        rank=jnp.sum(basic, dtype=jnp.int32),
        estimable=by_term(~related),
        null_vector=null - by_term(made_up),
    )


def _relations(
    v: Float[Array, " q"], triangle_inverse: Float[Array, "n n"], system: Float[Array, "n q+n"]
) -> tuple[Bool[Array, " n"], Float[Array, " n"]]:
    """Which rows of K are not zero, and Kv. The columns where v ≠ 0 are A_N = A_B·K."""
    inflation = jnp.sum(triangle_inverse**2, axis=1)

    def add(sums: tuple[Array, Array], span: Span) -> tuple[Array, Array]:
        part = jnp.where(span.new, span.of(v), 0)
        k = without_noise(matmul(triangle_inverse, span.of(system, axis=1)), inflation, part != 0)
        return sums[0] | jnp.any(k != 0, axis=1), sums[1] + matmul(k, part)

    zeros = jnp.zeros_like(inflation)
    return fold_spans(len(v), SPAN_COLUMNS, add, (zeros != 0, zeros), reads=(system, v))


def _whitener(inverse: RightInverse, system: Array, columns: Columns) -> Float[Array, "n q"]:
    """That of the free columns, and of the first pivots whose ridge is too small to divide by."""
    q, (vectors, pivots, *_), free = len(columns.ridge), inverse.basis, ~columns.has_ridge
    inflation = jnp.sum(inverse.triangle_inverse**2, axis=0)
    share = jnp.pad(columns.ridge * reciprocal(columns.norm) ** 2, (0, 1), constant_values=1)
    small = jnp.cumsum(share[jnp.minimum(pivots, q)] * jnp.maximum(inflation, 1))
    taken = (inverse.basis.used & (small <= least_share(system)))[:, None]
    of_pivots = jnp.where(taken, inverse.triangle_inverse.T, 0)
    ridged = jnp.zeros((len(system), q), system.dtype).at[:, pivots].add(of_pivots, mode="drop")
    ridged = jnp.where(free[None], 0, ridged)
    # What those leave of each vector of the basis lies among the free columns, in their least norm.
    rest = jnp.where(taken, vectors, 0) - matmul(ridged, system[:, :q].T)
    return jnp.where(free[None], matmul(rest, inverse.transposed)[:, :q], ridged)


def _sensitivity(
    to_w: Array, rotated: _Rotated, norm: Array, leverage: Array, damping: Array
) -> Float[Array, " q"]:
    """The roots of the diagonal of G⁺ = PPᵀ + (I − PA)·ridge⁻¹·(I − PA)ᵀ.

    The n terms of highest leverage, (PA)ⱼⱼ, get that formula. For the others 1/√ridge is a close
    upper bound.
    """
    _, top = lax.top_k(leverage, len(to_w))
    is_top = top[:, None] == jnp.arange(len(norm), dtype=top.dtype)[None]
    hat = rotated.transposed_times(to_w[:, top]).T * norm[None]
    rest = (is_top.astype(norm.dtype) - hat) * damping[None]
    through_data = sensitivity_of(to_w)
    exact = jnp.hypot(through_data[top], sensitivity_of(rest.T))
    return jnp.maximum(through_data, damping).at[top].set(exact)
