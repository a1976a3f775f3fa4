"""The end of every estimator: errors and warnings, and the fit in the form that the caller gets."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from operator import attrgetter
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from linreg_fn._data.faults import Explanation, Source, check_status
from linreg_fn._data.precision import ENABLE_X64, FLOAT32
from linreg_fn._data.rows import Rows
from linreg_fn._data.status import RankWarning, Status, caller_level
from linreg_fn._data.table import Names, label, listing
from linreg_fn._runtime.dispatch import intermediate
from linreg_fn._runtime.linear import linear, may_be_transposed
from linreg_fn._runtime.namespace import xp
from linreg_fn._runtime.placement import Numbers, as_jax, can_defer, is_numpy
from linreg_fn._solver.estimator import LEAST_SQUARES, Estimator
from linreg_fn._solver.fit import (
    PER_OUTPUT,
    Fit,
    Geometry,
    deferred_fit,
    fields_of,
    fit_of,
    geometry,
    has_decayed,
    updated,
)

_DECAY = "Rows that have decayed away determine nothing, so a longer half-life may help. "


def linear_in_y(estimate: Callable[[Rows], Fit], rows: Rows) -> Fit:
    """`estimate(rows)`, whose `coef` and `intercept` are linear in y, and can be transposed."""
    if not may_be_transposed(rows.y):
        return estimate(rows)
    model = linear(
        lambda y: estimate(replace(rows, y=y)), rows.y, gives=attrgetter("coef", "intercept")
    )
    # `predict` reads the mask, which must not seem to depend on y.
    columns = True if rows.columns is None else rows.columns
    return updated(model, columns=jnp.broadcast_to(columns, geometry(model).columns.shape))


def conclude(
    model: Fit,
    source: Source,
    estimator: Estimator = LEAST_SQUARES,
    *,
    ridge: Numbers | None = None,
    explain: Explanation = lambda _: None,
) -> Fit:
    """The caller's `Fit`: in JAX arrays, with their names and the shape of their y.

    A concrete call for one fit raises if it has no solution, and warns if it has many. `ridge` and
    `explain` are as in `check_status`.
    """
    named = _callers_fields(model, source, estimator, ridge)
    code, plain = named["status"], named["penalty"] is named["minimum"] is None
    if plain and is_numpy(code) and not code.ndim and not code and can_defer():
        check_status(Status.OK, source, model)
        return deferred_fit(named)
    model = as_jax(fit_of(named))
    if model.status.ndim == 0:
        status = check_status(model.status, source, model, ridge=ridge, explain=explain)
        if status == Status.RANK_DEFICIENT:
            warn_if_deficient(model, source)
    return model


def in_callers_form(model: Fit, source: Source, estimator: Estimator) -> Fit:
    """`model` with its estimator, the caller's names, and the shape of their y."""
    return fit_of(_callers_fields(model, source, estimator, None))


def _callers_fields(
    model: Fit, source: Source, estimator: Estimator, ridge: Numbers | None
) -> dict[str, Any]:
    named = fields_of(model)
    mask, like = named["columns"], named["x_mean"]
    # Every fit has this array, so that those with a ridge and without one stack.
    plain = ridge is None and is_numpy(like)
    each = np.zeros(like.shape, like.dtype) if plain else _for_each_feature(ridge, mask, like)
    named.update(feature_names=source.feature_names, estimator=estimator, ridge=each)
    if not source.outputs:
        arrays = [named[name] for name in PER_OUTPUT]
        only_one = _first_output if is_numpy(arrays) else intermediate(_first_output)
        named.update(zip(PER_OUTPUT, only_one(arrays), strict=True))
    return named


@intermediate
def _for_each_feature(ridge: Array | None, columns: Array, like: Array) -> Array:
    # It reads `columns` even without a ridge: `jit` finds its devices by the arguments it uses.
    zeros = xp.zeros_like(like)
    return xp.where(columns, zeros if ridge is None else xp.broadcast_to(ridge, like.shape), zeros)


def warn_if_deficient(model: Fit, source: Source) -> None:
    """Name the terms that a concrete fit leaves open, if it has more rows than columns."""
    used = np.asarray(geometry(model).columns)
    open_terms = np.flatnonzero(used & ~np.asarray(model.estimable)).tolist()
    if np.asarray(model.status) != Status.RANK_DEFICIENT or np.asarray(model.n_obs) <= used.sum():
        return
    terms = _columns(source.feature_names, open_terms)
    if not np.asarray(model.intercept_estimable):
        terms += " and the intercept"
    kept = geometry(model)
    text = kept.estimator.ambiguity.format(terms=terms)
    if kept.estimator.has_all_rows:
        text += f" {_DECAY * bool(np.asarray(intermediate(has_decayed)(model)))}"
        text += _advise_on_rank(kept, source, open_terms)
    warnings.warn(text, RankWarning, stacklevel=caller_level())


def _first_output(arrays: list[Array]) -> list[Array]:
    return [a[..., 0] for a in arrays]


def _advise_on_rank(spread: Geometry, source: Source, open_terms: list[int]) -> str:
    """What to do about the features in `open_terms`, which the data do not determine."""
    names, spelling = source.feature_names, source.spelling
    # Without an intercept the means are zero, so no column counts as constant.
    mean = np.asarray(spread.x_mean)
    deviation = np.asarray(spread.x_norm) / np.sqrt(np.asarray(spread.weight_sum))
    constant = [at for at in open_terms if deviation[at] < np.finfo(mean.dtype).eps * abs(mean[at])]
    zero = [at for at in open_terms if deviation[at] == 0 == mean[at]]
    remedies = []
    if constant:
        remedies.append(
            "fit adds the intercept itself, so x needs no column of ones or other constant: drop "
            f"{_columns(names, constant)}, or keep one constant and pass {spelling.no_intercept}."
        )
    if zero:
        remedies.append(f"Every live row is zero in {_columns(names, zero)}, so leave that out.")
    if len(constant) + len(zero) < len(open_terms):
        remedies.append(
            "Drop a dependent column, such as one of each set of dummies, or add a ridge with "
            f"{spelling.ridge}."
        )
    plain = zero + [at for at in constant if mean[at] == 1]
    if mean.dtype == FLOAT32 and len(plain) < len(open_terms):
        remedies.append(
            "In float32, columns far from zero can look dependent when they are not. Centre them, "
            f"by subtracting their means before taking powers or products. Or {ENABLE_X64}, "
            "and pass float64 data."
        )
    return " ".join(remedies)


def _columns(names: Names, positions: list[int]) -> str:
    return f"column{'s' * (len(positions) > 1)} {listing([label(names, at) for at in positions])}"
