"""The checks and arguments that the inference functions share."""

from collections.abc import Mapping
from dataclasses import replace

import jax
import numpy as np
from jax import Array

from linreg_fn._inputs import Names, Numbers, Status, as_float, is_traced, read_table, unsplit
from linreg_fn._model import Fit, check_single, geometry

_NO_INFERENCE = {
    "lasso": (
        "a lasso fit: the penalty biases the coefficients, and the data chose which are zero. To "
        "test the chosen features, fit them to other rows with fit(x, y, columns=model.coef != 0)."
    ),
    "bounds": (
        "a bounded fit: bounds and constraints bias the coefficients, whose errors are then not "
        "normal. Bootstrap the fit, or test constraints on an unconstrained one with wald_test."
    ),
}
_NO_LEVERAGE = {
    "effects": "a fit with fixed effects keeps none: they depend on the absorbed dummies",
    "instruments": "a fit with instruments has none: its residuals are not a projection of y",
}


def check_model(model: Fit, caller: str, *, needs_residuals: bool = True) -> None:
    """Refuse what is not one `Fit`, and one of which statistics mean nothing, if that is known."""
    check_single(model, caller)
    if reason := _NO_INFERENCE.get(geometry(model).method):
        raise ValueError(f"{caller} is not defined for {reason}")
    if is_traced(model):
        return
    status, n_obs, rank, absorbed = (
        np.asarray(value).item()
        for value in (model.status, model.n_obs, model.rank, model.absorbed)
    )
    if status not in (Status.OK, Status.RANK_DEFICIENT):
        raise ValueError(f"model has status {Status(status).name}, so it has no statistics.")
    if np.asarray(geometry(model).penalised):
        raise ValueError(
            f"{caller} is not defined for a penalised fit: a ridge biases the coefficients. "
            "Fit again with ridge=0."
        )
    if np.isinf(geometry(model).weight_sum):
        raise ValueError(
            f"The weights of model sum past the range of {model.coef.dtype}. Divide them by a "
            "constant, which changes no standard error, and fit again."
        )
    if needs_residuals and n_obs <= rank + absorbed:
        effects = f", with {absorbed} more for the fixed effects," if absorbed else ""
        raise ValueError(
            f"model has no residual degrees of freedom: {n_obs:.0f} live rows and rank {rank}"
            f"{effects} leave nothing from which to estimate the noise. Use more rows or fewer "
            "features."
        )


def check_has_leverages(model: Fit, what: str, remedy: str) -> None:
    """Refuse a fit whose hat matrix is not known."""
    if reason := _NO_LEVERAGE.get(geometry(model).method):
        raise ValueError(f"{what} needs leverages, and {reason}. {remedy}")


def refuse(faults: Mapping[str, Array], messages: Mapping[str, str], result: object) -> None:
    """Raise the first of `messages` whose fault is set, unless `result` is traced."""
    if not is_traced(faults, result):
        for name, message in messages.items():
            if np.asarray(faults[name]):
                raise ValueError(message)


def name_terms(model: Fit) -> tuple[str, ...]:
    """The label of each term, the intercept first."""
    features = model.feature_names or tuple(f"x{j}" for j in range(model.coef.shape[0]))
    return ("(Intercept)",) * geometry(model).has_intercept + features


def unnamed(model: Fit) -> Fit:
    """`model` for a kernel. Names are static, so each new set of them would compile it again."""
    return replace(model, feature_names=None)


def dtype_of(model: Fit) -> np.dtype[np.floating]:
    """The precision of `model`, which is that of its statistics."""
    return jax.dtypes.canonicalize_dtype(model.coef.dtype)


def read_numbers(value: object, argument: str, model: Fit, columns: Names = None) -> Numbers:
    """Any argument in the precision of `model`. A frame gives `columns`, in that order."""
    return unsplit(as_float(read_table(value, argument, columns), dtype_of(model)))


def read_tail(level: object, model: Fit) -> Numbers:
    """1 − level, subtracted before rounding, so that a level near 1 survives float32."""
    table = read_table(level, "level")
    _check_scalar(table.values, "level")
    if not is_traced(table.values) and not 0 < np.asarray(table.values) < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {table.values}.")
    return read_numbers(1 - table.values, "level", model)


def read_df(df: object, model: Fit) -> Numbers | None:
    """Degrees of freedom: positive, and possibly fractional or infinite."""
    if df is None:
        return None
    value = read_numbers(df, "df", model)
    _check_scalar(value, "df")
    if not is_traced(value) and not np.asarray(value) > 0:
        raise ValueError(f"df must be positive, not {value}.")
    return value


def read_covariance(covariance: object, model: Fit) -> Numbers | None:
    """A covariance of the terms of `model`."""
    if covariance is None:
        return None
    if isinstance(covariance, str):
        raise TypeError(
            f"covariance must be a matrix, not {covariance!r}. Compute one with "
            "robust_covariance, cluster_covariance or hac_covariance."
        )
    table, terms = read_table(covariance, "covariance"), name_terms(model)
    pairs = zip(table.names or (), terms, strict=False)
    if model.feature_names and any(name != term and name in terms for name, term in pairs):
        raise ValueError(f"covariance must have its rows and columns in the order {terms}.")
    matrix = as_float(table, dtype_of(model))
    shape = (len(terms), len(terms), *model.rss.shape)
    if matrix.shape != shape:
        raise ValueError(
            f"covariance must have shape {shape}, {describe_terms(model)}, not {matrix.shape}."
        )
    return matrix


def describe_terms(model: Fit) -> str:
    """What an axis of terms holds, for a message about shapes."""
    first = "the intercept and then " if geometry(model).has_intercept else ""
    p = model.coef.shape[0]
    return f"for {first}{p} feature{'s' * (p != 1)}"


def _check_scalar(value: Numbers, argument: str) -> None:
    if value.ndim:
        raise ValueError(f"{argument} must be a scalar, not of shape {value.shape}.")
