"""Least squares on noisy columns, in O(np·min(n, p)) time and O(np) memory.

The solver judges a column against its own norm, so it would take what a projection leaves of an
absorbed feature for data. Here a column is dependent if the others leave no more than its noise.

1. Fit on all the columns. If that fit shows each of them to be far above its noise, it stands. That
   is the usual case, and takes one solve.
2. Otherwise pick a basis B among them, by pivoted QR.
3. Fit y and every column on the basis: y ≈ B·z and X ≈ B·R. With B·R in place of X the noise is
   gone, and the solutions are the w with R·w = z. Take the shortest, or the one that a ridge picks.

The values and the derivatives of steps 1 and 3 are all the solver's.
"""

from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from linreg_fn._data.rows import Rows
from linreg_fn._data.status import Status, is_fault
from linreg_fn._estimators.panel.noise import NoisyColumns, NoisyRows, side_by_side, uncentred
from linreg_fn._estimators.pivoting import centre, pivoted_qr, reduce_rows
from linreg_fn._runtime.control import when
from linreg_fn._runtime.dispatch import intermediate
from linreg_fn._runtime.linalg import epsilon, matmul, norm, reciprocal, root
from linreg_fn._runtime.namespace import positions, set_at, stop_gradient, xp, zero_unless
from linreg_fn._runtime.placement import Numbers
from linreg_fn._solver.fit import Fit, failed, fields_of, geometry, take_outputs, updated
from linreg_fn._solver.least_squares import least_squares

# In eps of a column's norm: just above what the solver is sure to find independent on any engine.
RESOLUTION = 256
# Below this Σ (noise / what the others leave)², step 2 would keep every column, even if the
# whitener of step 1 is off by a factor of two.
_BEYOND_DOUBT = 1 / 16
# `noise` is a bound of 16 eps, and few of a residual's directions meet it. So their product is
# taken for harmless up to this many eps.
_SLACK = 2**13
# What a fit says of its solution. Its other fields describe the data.
_OF_SOLUTION = (
    *("coef", "intercept", "rss", "residual_norm", "explained_norm", "whitener", "null_vector"),
    *("rank", "estimable", "intercept_estimable", "condition", "error_bound", "status"),
)


class _Basis(NamedTuple):
    """The places of min(n, p) features, and which of those are in the basis."""

    places: Int[Array, " m"]
    used: Bool[Array, " m"]

    def scatter(self, values: Array, p: int) -> Array:
        """Values for the places, along the first axis, as values for all p features."""
        return set_at(xp.zeros_like(values, shape=(p, *values.shape[1:])), self.places, values)


def regress(rows: NoisyRows, ridge: Numbers | None = None) -> Fit:
    """The minimum-norm fit, with a rank and an error bound that allow for the noise."""
    return allow_for_noise(_solve(rows, rows.y, ridge), rows, ridge)


def allow_for_noise(model: Fit, rows: NoisyRows, ridge: Numbers | None) -> Fit:
    """`regress`, given the solver's fit of all the columns."""
    if rows.x.size:
        model = when(_in_doubt(model, rows, ridge), _without_noise, model, rows, ridge)
    return updated(failed(_with_noise(model, rows, ridge), rows.status), absorbed=rows.absorbed)


def fit_independent(rows: NoisyRows) -> tuple[Fit, NoisyRows]:
    """Steps 1 and 2, which give the fitted values. The dependent columns are masked.

    Returns:
        The fit, and the rows whose features it has. Of more features than rows, those are only n.
    """
    if 0 < len(rows) < rows.x.shape[1]:
        rows = _of_basis(rows, _basis(rows, None))
        return _solve(rows, rows.y, None), rows

    def on_basis(_: Fit, rows: NoisyRows) -> Fit:
        kept = _members(_basis(rows, None), p=rows.x.shape[1])
        return _solve(replace(rows, columns=kept), rows.y, None)

    model = _solve(rows, rows.y, None)
    return when(_in_doubt(model, rows, None), on_basis, model, rows) if rows.x.size else model, rows


def fitted_noise(model: Fit, rows: NoisyRows, ridge: Array | None = None) -> Float[Array, " k"]:
    """How far noise moves the fitted values: ‖δy‖ + ‖δX·coef‖ + ‖δX·X⁺‖‖residual‖ (Wedin)."""
    x, y = rows.features, rows.targets
    turn = xp.sum(x.noise * sensitivity_of(model, ridge))
    return y.noise + matmul(x.noise, xp.abs(model.coef)) + turn * geometry(model).residual_norm


def _solve(rows: NoisyRows, y: Array, ridge: Numbers | None) -> Fit:
    problem = Rows(rows.x, y, rows.weights, rows.counts, rows.columns)
    return least_squares(problem, ridge, intercept=rows.intercept)


def _tolerance(x: NoisyColumns) -> Float[Array, " p"]:
    """A column's noise, and what the solver cannot resolve of it."""
    return x.noise + RESOLUTION * epsilon(x.noise) * x.spread


def _present(rows: NoisyRows) -> Bool[Array, " p"]:
    return xp.ones_like(rows.features.noise, bool) if rows.columns is None else rows.columns


def _unpenalised(rows: NoisyRows, ridge: Array | None) -> Bool[Array, " p"]:
    return _present(rows) if ridge is None else _present(rows) & (ridge == 0)


def sensitivity_of(model: Fit, ridge: Array | None) -> Float[Array, " p"]:
    """At least √diag (XᵀWX + ridge)⁺: how far a change of 1 in the fit can move each term."""
    shape = geometry(model)
    lengths = norm(shape.whitener)
    if ridge is None or len(shape.whitener) >= len(lengths):
        return lengths
    # A wide fit's whitener leaves out penalised columns. Invert by blocks, where their Schur
    # complement is at least their ridge.
    penalised = xp.where(shape.columns, reciprocal(root(ridge)), 0)
    return penalised + lengths * (1 + norm(penalised * shape.x_norm))


@intermediate
def _with_noise(model: Fit, rows: NoisyRows, ridge: Array | None) -> Fit:
    """Move a fit to the true means of its columns, and widen its error bound by their noise."""
    shape, x, y = geometry(model), rows.features, rows.targets
    # A term errs by at most the noise of the fitted values over what the others leave of it.
    sizes = uncentred(shape.x_norm, x.mean, model)
    error = (1 + xp.sum(sizes * sensitivity_of(model, ridge))) * fitted_noise(model, rows, ridge)
    largest = xp.max(sizes[:, None] * xp.abs(model.coef), 0, initial=0)
    error = error * reciprocal(xp.maximum(largest, uncentred(y.spread, y.mean, model)))
    return updated(
        model,
        intercept=model.intercept + matmul(shape.x_mean - x.mean, model.coef),
        x_mean=x.mean,
        error_bound=model.error_bound + stop_gradient(xp.max(error)),
    )


# Step 1.


@intermediate
def _in_doubt(model: Fit, rows: NoisyRows, ridge: Array | None) -> Bool[Array, ""]:
    """Whether a fit on all the columns fails to prove that their noise is harmless.

    A ridge keeps noise from deciding the rank. But along a direction that only the ridge holds,
    the noise of x meets that of y and the residual, and moves term j by their product times
    sensitivityⱼ².
    """
    x, sensitivity, free = rows.features, sensitivity_of(model, ridge), _unpenalised(rows, ridge)
    total = xp.sum(xp.where(free, _tolerance(x) * sensitivity, 0) ** 2)
    misfit = xp.max(geometry(model).residual_norm * reciprocal(geometry(model).y_norm))
    moved = (x.noise * sensitivity) * ((x.noise + x.spread * misfit / _SLACK) * sensitivity)
    damped = xp.all((moved <= epsilon(total)) | free | ~_present(rows))
    harmless = (total <= _BEYOND_DOUBT) & damped
    return ~(harmless & (model.status != Status.RANK_DEFICIENT.value)) & ~is_fault(model.status)


# Step 2.


@intermediate
def _basis(rows: NoisyRows, ridge: Array | None) -> _Basis:
    """Columns that leave no more of any other than its noise. Those without a ridge come first.

    Among columns that stand about as clear of their noise, the largest is taken. So a large column
    is not written in small ones, where the shortest solution would make use of its noise.
    """
    rows, ridge = stop_gradient((rows, ridge))
    weights, free = rows.row_weights, _unpenalised(rows, ridge)
    x = centre(zero_unless(rows.x, _present(rows)[None]), weights, rows.intercept)[1]

    def merit(remainder: Array, clearance: Array) -> Array:
        clearance = xp.where(free | ~xp.any(free & (clearance > 0)), clearance, 0)
        return xp.where(clearance > epsilon(x) ** 0.25 * xp.max(clearance), remainder, -1)

    few = reduce_rows(xp.sqrt(weights)[:, None] * x, x[:, :0])
    noise = xp.stack([_tolerance(rows.features)] * 2)
    _, order, rank = pivoted_qr(few, noise, xp.sum(weights > 0) - int(rows.intercept), merit)
    return _Basis(order[: len(few)], positions(few) < rank)


@intermediate
def _members(basis: _Basis, *, p: int) -> Bool[Array, " p"]:
    return basis.scatter(basis.used, p)


@intermediate
def _of_basis(rows: NoisyRows, basis: _Basis) -> NoisyRows:
    return replace(rows.posing(rows.features.take(basis.places), rows.targets), columns=basis.used)


def _without_noise(model: Fit, rows: NoisyRows, ridge: Numbers | None) -> Fit:
    basis = _basis(rows, ridge)
    return when(_leaves_some_out(basis, rows), _from_basis, model, rows, ridge, basis)


@intermediate
def _leaves_some_out(basis: _Basis, rows: NoisyRows) -> Bool[Array, ""]:
    return xp.sum(basis.used) < xp.sum(_present(rows))


# Step 3.


class _Relations(NamedTuple):
    """X ≈ B·(R + noise), and whether the ones column is free of every relation."""

    r: Float[Array, "m p"]
    noise: Float[Array, "m p"]
    intercept_estimable: Bool[Array, ""]


def _from_basis(model: Fit, rows: NoisyRows, ridge: Numbers | None, basis: _Basis) -> Fit:
    """`model`, with the solution for B·R in place of X."""
    part = _of_basis(rows, basis)
    of_y, of_x = _split_outputs(_solve(part, side_by_side(rows.y, rows.x), None), k=rows.y.shape[1])
    relations = _relations(of_x, rows, ridge, basis)
    # First a solution in which the basis stands for all the features that have no ridge.
    if ridge is None:
        model = _with_solution_of(of_y, model, basis)
    else:
        reduced = _reduced(of_y, part, relations, rows, ridge, basis)
        model = _with_ridged(least_squares(reduced, ridge, intercept=False), of_y, model)
    equations = _equations(model, relations, rows, ridge, basis)
    return _with_shortest(least_squares(equations, intercept=False), model, relations, basis)


@intermediate
def _split_outputs(model: Fit, *, k: int) -> tuple[Fit, Fit]:
    """The fit of [y, x] as that of y and that of x."""
    return take_outputs(model, slice(k)), take_outputs(model, slice(k, None))


@intermediate
def _relations(of_x: Fit, rows: NoisyRows, ridge: Array | None, basis: _Basis) -> _Relations:
    """An entry that adds no more than noise is 0 where it could do harm.

    That is where it alone would involve a feature in a relation, and where it writes a large column
    in a small one. A column without a ridge has no entry for one that has.
    """
    x, r, free = rows.features, of_x.coef, _unpenalised(rows, ridge)
    own, sensitivity = x.take(basis.places), norm(geometry(of_x).whitener)
    slack = _tolerance(x) + matmul(own.noise, xp.abs(r))
    others = (_present(rows) & ~basis.scatter(basis.used, len(free)))[None]
    possible = others & (free[basis.places][:, None] | ~free[None])
    clear = possible & (xp.abs(r) > xp.outer(sensitivity, slack))
    involved = possible & xp.where(free[None], xp.any(clear & free[None], 1)[:, None], True)
    kept = clear | (involved & (x.spread[None] <= 4 * own.spread[:, None]))
    itself = basis.used[:, None] & (
        basis.places[:, None] == positions(free).astype(basis.places.dtype)[None]
    )
    exact = xp.where(kept, r, itself.astype(r.dtype))

    offset = xp.where(others[0], x.mean - matmul(own.mean, exact), 0)
    leverage = xp.sum(xp.where(kept, (sensitivity * xp.abs(own.mean))[:, None], 0), 0)
    of_ones = reciprocal(xp.sqrt(geometry(of_x).weight_sum))
    estimable = xp.all(xp.abs(offset) <= slack * (of_ones + leverage))
    return _Relations(exact, xp.where(involved & ~kept & free[None], r, 0), estimable)


def _taking(solution: Fit, model: Fit) -> Fit:
    return updated(model, **{name: fields_of(solution)[name] for name in _OF_SOLUTION})


@intermediate
def _with_solution_of(of_y: Fit, model: Fit, basis: _Basis) -> Fit:
    """z, with 0 for the features outside the basis."""
    shape, p = geometry(of_y), len(model.coef)
    return updated(
        _taking(of_y, model),
        coef=basis.scatter(of_y.coef, p),
        estimable=basis.scatter(of_y.estimable, p),
        whitener=basis.scatter(shape.whitener.T, p).T,
        null_vector=basis.scatter(shape.null_vector, p),
    )


@intermediate
def _reduced(
    of_y: Fit, part: NoisyRows, relations: _Relations, rows: NoisyRows, ridge: Array, basis: _Basis
) -> Rows:
    """The rows U·[R, z], where UᵀU = BᵀWB. They are no more than the rank, so none is noise."""
    whitener, x = geometry(of_y).whitener, part.x - geometry(of_y).x_mean[None]
    orthonormal = matmul(x, whitener.T)
    u = matmul((part.row_weights[:, None] * orthonormal).T, x)
    columns = _present(rows) & (basis.scatter(basis.used, rows.x.shape[1]) | (ridge != 0))
    live = _at_least_one(xp.any(whitener != 0, axis=1), u)
    return Rows(matmul(u, relations.r), matmul(u, of_y.coef), live, columns=columns)


@intermediate
def _with_ridged(reduced: Fit, of_y: Fit, model: Fit) -> Fit:
    """The fit of the `_reduced` rows, with what the basis leaves of y."""
    left = xp.stack([geometry(reduced).residual_norm, geometry(of_y).residual_norm])
    shape = geometry(model)
    return updated(
        _taking(reduced, model),
        intercept=shape.y_mean - matmul(shape.x_mean, reduced.coef),
        rank=reduced.rank + int(shape.has_intercept),
        rss=reduced.rss + of_y.rss,
        residual_norm=norm(left),
    )


@intermediate
def _equations(
    model: Fit, relations: _Relations, rows: NoisyRows, ridge: Array | None, basis: _Basis
) -> Rows:
    """R·w = the basis's coefficients, among the features that have no ridge, in like sizes."""
    free = _unpenalised(rows, ridge)
    live = basis.used & free[basis.places]
    sizes = stop_gradient(xp.where(live, rows.features.spread[basis.places], 0))[:, None]
    x, y = sizes * relations.r, sizes * model.coef[basis.places]
    return Rows(x, y, _at_least_one(live, x), columns=free)


def _at_least_one(live: Bool[Array, " m"], like: Array) -> Float[Array, " m"]:
    """Weights for rows that are zero unless `live`. With none, a fit would be EMPTY."""
    return (live | ((positions(live) == 0) & ~live.any())).astype(like.dtype)


@intermediate
def _with_shortest(shortest: Fit, model: Fit, relations: _Relations, basis: _Basis) -> Fit:
    """`model`, with the solution of its `_equations`, if they leave any feature open."""
    shape, free, p = geometry(model), geometry(shortest).columns, len(model.coef)
    # The basis makes up for the entries that R left out, so that the fitted values are those of z.
    coef = shortest.coef - basis.scatter(matmul(relations.noise, shortest.coef), p)
    coef = xp.where(free[:, None], coef, model.coef)
    spread = updated(
        model,
        coef=coef,
        intercept=model.intercept + matmul(shape.x_mean, model.coef - coef),
        estimable=model.estimable & (shortest.estimable | ~free),
        intercept_estimable=model.intercept_estimable & relations.intercept_estimable,
        condition=xp.full_like(model.condition, np.inf),
        status=xp.maximum(model.status, Status.RANK_DEFICIENT.value),
        # The solver may have found a dependence of its own, on the ones column.
        null_vector=shape.null_vector + geometry(shortest).null_vector,
    )
    is_open = xp.any(free & ~basis.scatter(basis.used, p))
    chosen: Fit = jax.tree.map(lambda a, b: xp.where(is_open, a, b), spread, model)
    return chosen
