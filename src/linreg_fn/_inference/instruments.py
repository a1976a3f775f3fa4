"""The first stage of a fit with instruments, which its sandwich needs and the fit does not keep."""

from functools import partial

import numpy as np
from jax import Array
from jaxtyping import Float, Int

from linreg_fn._estimators.panel import Columns, as_given, fit_on_nothing, independent_columns
from linreg_fn._inference import arguments
from linreg_fn._inference.terms import demeaning_error, zero_unless
from linreg_fn._inputs import Problem, Status, as_float, check_rows, is_traced, read_table, unsplit
from linreg_fn._model import Fit, geometry
from linreg_fn._numerics import as_operand, at_once, stop_gradient, xp
from linreg_fn._numerics.linalg import matmul
from linreg_fn._solver import Solution, least_squares


def project(model: Fit, problem: Problem, instruments: object) -> Float[Array, "n p"] | None:
    """The features as the instruments predict them, less their means. None without instruments."""
    if geometry(model).method != "instruments":
        if instruments is not None:
            raise ValueError(
                "instruments were given, but model was fitted without any. Leave them out, or fit "
                "with fit_iv(x, y, instruments)."
            )
        return None
    if instruments is None:
        raise ValueError(
            "model was fitted with instruments, and its covariance needs them. Pass the z of "
            "`fit_iv` as instruments=z, demeaned if the fit had groups."
        )
    table, n = read_table(instruments, "instruments"), len(problem.x)
    if table.values.ndim not in (1, 2) or len(table.values) != n:
        raise ValueError(
            f"instruments must have shape ({n},) or ({n}, m), one row for each row of x, "
            f"not {table.values.shape}."
        )
    z = unsplit(as_float(table, arguments.dtype_of(model), keep="spread", weights=problem.weights))
    z = as_operand(z[:, None] if z.ndim == 1 else z)
    weights = as_operand(np.ones(n, z.dtype) if problem.weights is None else problem.weights)
    intercept = geometry(model).has_intercept
    about = fit_on_nothing(stop_gradient(z), stop_gradient(weights), intercept)
    if not is_traced(about) and np.asarray(about.status) == Status.INVALID_INPUT:
        check_rows([*problem.tables, table._replace(values=z)], problem.weights)
    (columns,) = as_given(z, about.geometry, widths=(z.shape[1],))
    kept = independent_columns(_allow_for_demeaning(columns, model.absorbed), weights, intercept)
    stage = least_squares(z, problem.x, weights, None, intercept=intercept, columns=kept)
    return _centred_prediction(stage, z, weights)


@partial(at_once, intermediate=True)
def _allow_for_demeaning(z: Columns, absorbed: Int[Array, ""]) -> Columns:
    """Instruments that differ only by effects still differ, once demeaned, by its rounding."""
    return z._replace(
        noise=z.noise + xp.where(absorbed > 0, demeaning_error(z.noise) * z.spread, 0)
    )


@partial(at_once, intermediate=True)
def _centred_prediction(
    stage: Solution, z: Float[Array, "n m"], weights: Float[Array, " n"]
) -> Float[Array, "n p"]:
    centred = zero_unless(z - stage.geometry.x_mean[None], xp.isfinite(z))
    prediction = matmul(centred, stage.coef)
    if not stage.geometry.has_intercept:
        return prediction
    # Far from zero the rounding of the means of z is a visible part of a centred row.
    share = weights / xp.where(stage.n_obs > 0, stage.geometry.weight_sum, 1)
    offset = matmul(share, zero_unless(prediction, share[:, None] > 0))
    return prediction - stop_gradient(offset)[None]
