"""The first stage of a fit with instruments, which its sandwich needs and the fit does not keep."""

import numpy as np
from jax import Array
from jaxtyping import Float

from linreg_fn._inference import arguments
from linreg_fn._inference.terms import zero_unless
from linreg_fn._inputs import Problem, Status, as_float, check_rows, is_traced, read_table, unsplit
from linreg_fn._model import Fit, geometry
from linreg_fn._numerics import at_once, stop_gradient, xp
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
    z = z[:, None] if z.ndim == 1 else z
    stage = least_squares(
        z, problem.x, problem.weights, None, intercept=geometry(model).has_intercept
    )
    if not is_traced(stage) and np.asarray(stage.status) == Status.INVALID_INPUT:
        check_rows([*problem.tables, table._replace(values=z)], problem.weights)
    return _centred_prediction(stage, z, problem.weights)


@at_once
def _centred_prediction(
    stage: Solution, z: Float[Array, "n m"], weights: Float[Array, " n"] | None
) -> Float[Array, "n p"]:
    centred = zero_unless(z - stage.geometry.x_mean[None], xp.isfinite(z))
    prediction = matmul(centred, stage.coef)
    if not stage.geometry.has_intercept:
        return prediction
    # Far from zero the rounding of the means of z is a visible part of a centred row.
    weights = xp.ones_like(z, shape=len(z)) if weights is None else weights
    share = weights / xp.where(stage.n_obs > 0, stage.geometry.weight_sum, 1)
    offset = matmul(share, zero_unless(prediction, share[:, None] > 0))
    return prediction - stop_gradient(offset)[None]
