"""The warning of a rank-deficient fit: which terms are left open, why, and what to do."""

import inspect
import warnings
from typing import Protocol

import numpy as np
from jax import Array

from linreg_fn._inputs.precision import ENABLE_X64, FLOAT32
from linreg_fn._inputs.problem import FUNCTIONS, Spelling
from linreg_fn._inputs.status import RankWarning, Status
from linreg_fn._inputs.table import Names, Numbers, label, listing
from linreg_fn._inputs.tracing import is_traced

_PACKAGE = __name__.partition(".")[0]


class _Spread(Protocol):
    @property
    def x_mean(self) -> Array: ...
    @property
    def x_norm(self) -> Array: ...
    @property
    def weight_sum(self) -> Array: ...


class Ranked(Protocol):
    """What a `Solution` says about rank."""

    @property
    def status(self) -> Array: ...
    @property
    def n_obs(self) -> Array: ...
    @property
    def estimable(self) -> Array: ...
    @property
    def intercept_estimable(self) -> Array: ...
    @property
    def geometry(self) -> _Spread: ...


def warn_if_deficient(
    result: Ranked, names: Names, mask: Numbers | None = None, spelling: Spelling = FUNCTIONS
) -> None:
    """Name the dependent columns of a concrete, unbatched fit of more rows than columns."""
    if is_traced(result, mask) or np.asarray(result.status).item() != Status.RANK_DEFICIENT:
        return
    estimable = np.asarray(result.estimable)
    used = np.ones_like(estimable) if mask is None else np.asarray(mask)
    if np.asarray(result.n_obs) <= used.sum():
        return
    open_terms = np.flatnonzero(used & ~estimable).tolist()
    terms = _columns(names, open_terms)
    if not np.asarray(result.intercept_estimable):
        terms += " and the intercept"
    remedy = advise_on_rank(result.geometry, names, open_terms, spelling)
    warnings.warn(
        f"The design is rank deficient: the data do not determine the terms of {terms}. This is "
        f"the solution of minimum norm. {remedy}",
        RankWarning,
        stacklevel=caller_level(),
    )


def warn_if_constant(line: Ranked) -> None:
    """The same for a concrete, deficient fit of one feature and an intercept."""
    if np.asarray(line.n_obs) > 1:
        remedy = ""
        if line.geometry.x_mean.dtype == FLOAT32:
            remedy = f" If it varies by less than float32 shows, centre it first, or {ENABLE_X64}."
        warnings.warn(
            "The design is rank deficient: x is constant, so the data do not determine the slope "
            f"and the intercept. This is the flat line through the mean of y.{remedy}",
            RankWarning,
            stacklevel=caller_level(),
        )


def caller_level() -> int:
    """The `stacklevel`, for our caller, of the first frame outside this package."""
    level, frame = 0, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == _PACKAGE:
        level, frame = level + 1, frame.f_back
    return level


def advise_on_rank(
    spread: _Spread, names: Names, open_terms: list[int], spelling: Spelling = FUNCTIONS
) -> str:
    """What to do about the features in `open_terms`, which the data do not determine."""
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
