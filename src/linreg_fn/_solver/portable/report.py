"""From the solver's units back to the caller's, with a status and error bounds."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from linreg_fn._data.status import Status
from linreg_fn._runtime.linalg import epsilon, reciprocal, root
from linreg_fn._runtime.scaling import ldexp
from linreg_fn._solver.fit import UNSPOILT, Fit, Geometry, Solved
from linreg_fn._solver.portable.bounds import Estimate, contract_scale, cutoff_error
from linreg_fn._solver.portable.cholesky import PIVOT_TOLERANCE
from linreg_fn._solver.portable.columns import Columns
from linreg_fn._solver.portable.min_norm import Inverse
from linreg_fn._solver.sums import Census


class Findings(NamedTuple):
    """All that the solver found, in its own units. `sensitivity` is the f of `bounds.py`."""

    estimate: Estimate
    inverse: Inverse
    sensitivity: Float[Array, " q"]
    explained: Float[Array, " k"]
    condition: Float[Array, ""]


def report(
    found: Findings,
    columns: Columns,
    census: Census,
    *,
    intercept: bool,
    cutoff: Array | float = 0.0,
    fading: Array | None = None,
) -> Solved:
    """The solution in the caller's units. Columns are known to `cutoff` of their norms.

    The terms that are `fading` are never taken for noise.
    """
    n_obs = census.n_obs
    (_, error, rss), inverse, eps = found.estimate, found.inverse, epsilon(n_obs)
    q, exponent = len(error), columns.exponent
    x_exponent, y_exponent = exponent[1:q], exponent[q:]
    deficient, empty = inverse.rank < jnp.sum(columns.present, dtype=jnp.int32), n_obs == 0
    usable = columns.valid & ~empty

    w = _without_noise(found.estimate, columns)
    w = w if fading is None else jnp.where(fading[:, None], found.estimate.w.hi, w)
    terms = ldexp(w, y_exponent[None] - exponent[:q, None])
    # The way back shows what overflow or underflow lost.
    error += jnp.abs(ldexp(terms, exponent[:q, None] - y_exponent[None]) - found.estimate.w.hi)
    error = jnp.max(jnp.where(inverse.estimable[:, None], columns.norm[:, None] * error, 0), axis=0)
    # Calling a column dependent changes it by up to the tolerance.
    moved = jnp.maximum(deficient.astype(w.dtype) * PIVOT_TOLERANCE * eps, cutoff)
    relative = error * reciprocal(contract_scale(w, columns))
    relative += cutoff_error(moved, rss, found.sensitivity, columns)
    # The contract divides by the size of the exact solution, which may be smaller by the error.
    bound = eps + relative
    bound = jnp.where(bound < 0.5, bound / (1 - jnp.minimum(bound, 0.5)), jnp.inf)

    mean, norm = ldexp(columns.mean, exponent - exponent[0]), ldexp(columns.centred_norm, exponent)
    status = jnp.select(
        [~columns.valid, empty, deficient],
        [Status.INVALID_INPUT.value, Status.EMPTY.value, Status.RANK_DEFICIENT.value],
        Status.OK.value,
    )
    model = Fit(
        coef=terms[1:],
        intercept=terms[0],
        rss=ldexp(rss, 2 * y_exponent),
        n_obs=n_obs,
        rank=jnp.where(usable, inverse.rank, 0),
        estimable=inverse.estimable[1:] & usable,
        intercept_estimable=(inverse.estimable[0] | (not intercept)) & usable,
        condition=jnp.where(deficient, jnp.inf, jnp.maximum(found.condition, 1)),
        error_bound=jnp.max(bound, initial=eps),
        status=status.astype(jnp.int32),
        _geometry=Geometry(
            x_mean=mean[1:q],
            y_mean=mean[q:],
            x_norm=norm[1:q],
            y_norm=norm[q:],
            explained_norm=ldexp(
                jnp.minimum(root(found.explained), columns.centred_norm[q:]), y_exponent
            ),
            residual_norm=ldexp(jnp.sqrt(rss), y_exponent),
            weight_sum=columns.weight_sum,
            log_weight_sum=census.log_weight_sum[0],
            effective_rows=jnp.copy(n_obs),
            mean_decay=jnp.ones_like(n_obs),
            whitener=ldexp(inverse.whitener[1:, 1:], -x_exponent[None]),
            null_vector=ldexp(inverse.null_vector[1:], exponent[0] - x_exponent),
            weighted=census.weighted,
            penalised=jnp.any(columns.has_ridge),
            columns=columns.present[1:],
            absorbed=jnp.zeros((), jnp.int32),
            ridge=None,
            has_intercept=intercept,
        ),
    )

    def blanked(field: Array) -> Array:
        if field is n_obs or field.dtype != n_obs.dtype:
            return field
        return jnp.where(columns.valid, jnp.where(empty, 0, field), jnp.nan)

    return Solved(jax.tree.map(blanked, model), bounds=blanked(bound), status=UNSPOILT)


def _without_noise(estimate: Estimate, columns: Columns) -> Float[Array, "q k"]:
    """w, with an exact zero for each term that is below its error and that the fit cannot see.

    A term that a large ridge makes tiny keeps its digits, as its error shrinks along with it.
    """
    w, norm = estimate.w.hi, columns.norm
    unseen = epsilon(w) ** 1.5 * contract_scale(w, columns)[None] * reciprocal(norm)[:, None]
    share = columns.data_norm[: len(w)] * reciprocal(norm)
    return jnp.where(jnp.abs(w) <= jnp.minimum(estimate.error, unseen) * share[:, None], 0, w)
