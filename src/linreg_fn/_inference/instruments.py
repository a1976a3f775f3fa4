"""What a sandwich needs and a fit does not keep: its rows less the effects, and its first stage."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jax import Array
from jaxtyping import Float, Int

from linreg_fn._data.reading import read_table
from linreg_fn._data.rows import Rows
from linreg_fn._data.status import Status, is_fault
from linreg_fn._data.table import Table
from linreg_fn._estimators.panel.dummies import Ways
from linreg_fn._estimators.panel.instruments import (
    as_instruments,
    centred,
    first_stage,
    with_instruments,
)
from linreg_fn._estimators.panel.noise import NoisyColumns, NoisyRows
from linreg_fn._estimators.panel.within import absorb, read_ways
from linreg_fn._inference.losses import Sample, read_sample
from linreg_fn._inference.terms import demeaning_error
from linreg_fn._runtime.dispatch import intermediate
from linreg_fn._runtime.namespace import invalidate, xp
from linreg_fn._runtime.placement import is_traced
from linreg_fn._solver.fit import Fit, geometry


class FittedWith(NamedTuple):
    """The instruments and the fixed effects of a fit, and its sample if it is of another loss."""

    z: Table | None
    ways: Ways
    sample: Sample | None = None


def read_fitted_with(
    model: Fit,
    rows: Rows,
    instruments: object,
    effects: object,
    num_effects: object,
    offset: object,
) -> FittedWith:
    """What the caller says that `model` was fitted with."""
    z = _read_instruments(model, rows, instruments)
    ways = _read_effects(model, rows, effects, num_effects)
    return FittedWith(z, ways, read_sample(model, rows, offset, ways))


def as_fitted(model: Fit, rows: Rows, given: FittedWith) -> tuple[Rows, Float[Array, "n p"] | None]:
    """The rows that the solver saw, and with instruments the centred features that they predict.

    With effects, the rows and the instruments are those that the fit was given. Without, they are
    already demeaned. A fault raises, or if traced makes y NaN and is the rows' status.
    """
    z, ways, sample = given
    rows = rows if sample is None else sample.working_rows(model, rows)
    if z is None and not ways:
        return rows, None
    if z is None:
        within, _ = absorb(replace(rows, columns=geometry(model).columns), ways)
        projected = None
    else:
        within, columns = with_instruments(rows, z, ways, intercept=geometry(model).has_intercept)
        columns = columns if ways else _allow_for_demeaning(columns, model.absorbed)
        projected = centred(first_stage(within, columns)[0])
    if ways:
        _check_absorbed(model, within)
    y, status = _after_faults(within, model.absorbed if ways else within.absorbed)
    fitted = replace(rows, x=within.x, y=y, status=status)
    return fitted if rows.weights is None else replace(fitted, weights=within.weights), projected


def _read_instruments(model: Fit, rows: Rows, instruments: object) -> Table | None:
    if not geometry(model).estimator.instrumented:
        if instruments is not None:
            raise ValueError(
                "instruments were given, but model was fitted without any. Leave them out, or fit "
                "with fit_iv(x, y, instruments)."
            )
        return None
    if instruments is None:
        raise ValueError(
            "model was fitted with instruments, and its covariance needs them. Pass the z of "
            "`fit_iv` as instruments=z, and its groups, if it had any, as effects=groups."
        )
    return as_instruments(read_table(instruments, "instruments"), rows)


def _read_effects(model: Fit, rows: Rows, effects: object, num_effects: object) -> Ways:
    if effects is None:
        if num_effects is not None:
            raise ValueError("num_effects was given without effects.")
        return ()
    # Under a trace only the intercept is known, and no fit has both.
    if geometry(model).has_intercept or not (is_traced(model) or np.asarray(model.absorbed)):
        raise ValueError(
            "effects were given, but model was fitted without any. Leave them out, or fit with "
            "fit_effects(x, y, groups)."
        )
    return read_ways(effects, num_effects, rows, names=("effects", "num_effects"))


def _check_absorbed(model: Fit, within: NoisyRows) -> None:
    if is_traced(model, within):
        return
    if (found := int(within.absorbed)) != (expected := int(model.absorbed)):
        raise ValueError(
            f"These effects take {found} degrees of freedom, but those of model took {expected}. "
            "Pass as effects the groups that it was fitted with, every way of them, and the same "
            "rows and weights."
        )


@intermediate
def _after_faults(within: NoisyRows, absorbed: Int[Array, ""]) -> tuple[Array, Array]:
    """y and the status, where another count of effects than `absorbed` is a fault too."""
    status = xp.where(within.absorbed == absorbed, within.status, Status.INVALID_INPUT.value)
    return invalidate(within.y, is_fault(status)), status


@intermediate
def _allow_for_demeaning(z: NoisyColumns, absorbed: Int[Array, ""]) -> NoisyColumns:
    """Instruments that differ only by effects still differ, once demeaned, by its rounding."""
    return z._replace(
        noise=z.noise + xp.where(absorbed > 0, demeaning_error(z.noise) * z.spread, 0)
    )
