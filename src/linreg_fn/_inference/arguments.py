"""The checks and arguments that the inference functions share."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax import Array

from linreg_fn._data.faults import Source, check_status
from linreg_fn._data.precision import as_float
from linreg_fn._data.reading import read_table, static_integer
from linreg_fn._data.rows import Rows, read_rows
from linreg_fn._data.status import Status
from linreg_fn._data.table import Names, Table
from linreg_fn._inference.results import Covariance
from linreg_fn._inference.terms import outputs_of
from linreg_fn._runtime.namespace import as_operand
from linreg_fn._runtime.placement import Numbers, check_room, is_readable, is_traced, unsplit
from linreg_fn._solver.fit import Fit, check_single, geometry


def check_model(
    model: Fit,
    caller: str,
    *,
    needs_residuals: bool = True,
    takes_batch: bool = False,
    classical: bool = False,
) -> None:
    """Refuse what is not a `Fit`, and one of which statistics mean nothing, if that is known.

    A member of a batch is never refused: like a traced fit, it gets NaN. `classical` says that the
    caller will use the classical covariance.
    """
    if not (takes_batch and isinstance(model, Fit)):
        check_single(model, caller)
    estimator = geometry(model).estimator
    if estimator.no_inference:
        raise ValueError(f"{caller} is not defined for {estimator.no_inference}")
    if classical and estimator.inverse_link:  # A family knows its variance.
        needs_residuals = False
    elif classical and estimator.loss:
        raise ValueError(
            f"{caller} has no classical covariance for a Huber fit, whose errors are not normal. "
            "infer, wald_test and delta_method take covariance=robust_covariance(model, x, y), or "
            "a clustered one."
        )
    if model.status.ndim or is_traced(model):
        return
    check_status(model.status, Source(), model, explain=_no_statistics)
    if estimator.loss and np.asarray(model.scale) == 0:
        raise ValueError(
            f"{caller} is not defined for a fit whose scale is 0: it passes exactly through so "
            "many rows that its objective has no Hessian. Give it a scale, or a larger threshold."
        )
    counts = geometry(model).effective_rows, model.rank, model.absorbed
    n, rank, absorbed = (np.asarray(value).item() for value in counts)
    if np.asarray(geometry(model).penalised):
        other = ", or use posterior(model)" * estimator.has_posterior
        raise ValueError(
            f"{caller} is not defined for a penalised fit: a ridge or a penalty biases the "
            f"coefficients. Fit again with ridge=0 and no penalty{other}."
        )
    if np.isinf(geometry(model).weight_sum):
        raise ValueError(
            f"The weights of model sum past the range of {model.coef.dtype}. Divide them by a "
            "constant, which changes no standard error, and fit again."
        )
    if needs_residuals and n <= rank + absorbed:
        if n < np.asarray(model.n_obs):
            raise ValueError(
                f"model has no residual degrees of freedom: its rows have decayed to {n:.3g} "
                f"effective ones, for a rank of {rank}. Use a longer half-life or fewer features."
            )
        effects = f", with {absorbed} more for the fixed effects," if absorbed else ""
        raise ValueError(
            f"model has no residual degrees of freedom: {n:.0f} live rows and rank {rank}"
            f"{effects} leave nothing from which to estimate the noise. Use more rows or fewer "
            "features."
        )


def _no_statistics(status: Status) -> str:
    return f"model has status {status.name}, so it has no statistics."


def check_not_batch(model: object, caller: str, more: str = "") -> None:
    """Refuse a batch of fits with a recipe for its rows. `more` holds the caller's other ones."""
    if isinstance(model, Fit) and (batch := np.shape(model.status)):
        raise ValueError(
            f"{caller} takes one Fit, but the model is a batch of shape {batch}. Each member needs "
            "the rows that it was fitted to, so give all other rows weight zero: "
            f"jax.vmap(lambda one, mask: {caller}(one, x, y{more}, weights=mask))(models, masks). "
            "For fit_groups, masks = numpy.asarray(labels) == models.labels[:, None], and with "
            "num_groups masks = numpy.asarray(codes) == numpy.arange(len(models))[:, None]. "
            "Multiply them by the weights, if the fit had any. Or take one member with its own "
            f"rows: {caller}(models[i], x[rows], y[rows], ...)."
        )


def check_has_leverages(model: Fit, what: str, remedy: str) -> None:
    """Refuse a fit whose hat matrix is not known."""
    if reason := geometry(model).estimator.no_leverages:
        raise ValueError(f"{what} needs leverages, and {reason}. {remedy}")


def check_is_squares(model: Fit, what: str) -> None:
    """Refuse a fit of another loss."""
    if loss := geometry(model).estimator.loss:
        raise ValueError(f"{what} is defined for least squares, but the loss of model is {loss!r}.")


def check_room_for_covariance(model: Fit) -> None:
    """Refuse a covariance that memory cannot hold, as that of a wide fit may be."""
    kept, batch = geometry(model), model.status.shape
    q = kept.columns.shape[-1] + int(kept.has_intercept)
    check_room(((*batch, q, q, *model.rss.shape[len(batch) :]), dtype_of(model)))


def refuse(faults: Mapping[str, Array], messages: Mapping[str, str], result: object) -> None:
    """Raise the first of `messages` whose fault is set, unless `result` is traced."""
    if not is_traced(faults, result):
        for name, message in messages.items():
            if np.asarray(faults[name]):
                raise ValueError(message)


def name_terms(model: Fit) -> tuple[str, ...]:
    """The label of each term, the intercept first."""
    features = model.feature_names or tuple(f"x{j}" for j in range(model.estimable.shape[-1]))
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


def read_fitted_rows(model: Fit, x: object, y: object, weights: object, **beside: Any) -> Rows:
    """`read_rows` for the fitted data again, in the shapes and the precision of `model`."""
    check_has_scores(model, "A statistic of the rows")
    used = geometry(model).columns
    mask = used if is_readable(used) and not np.asarray(used).all() else None
    rows = read_rows(
        x, y, weights, columns=mask, feature_names=model.feature_names, like=model.coef, **beside
    )
    n, p = len(rows), model.coef.shape[0]
    if rows.x.shape != (n, p):
        raise ValueError(f"x must have shape (n, {p}), as in the fit, not {rows.x.shape}.")
    if rows.source.outputs != model.rss.shape:
        expected, found = (n, *model.rss.shape), (n, *rows.source.outputs)
        raise ValueError(f"y must have shape {expected}, as in the fit, not {found}.")
    return rows.map(lambda a: as_operand(unsplit(as_float(Table("", a), dtype_of(model)))))


def read_num_groups(num_groups: object) -> tuple[int, ...]:
    """A limit on the clusters of each of two ways."""
    pair = num_groups if isinstance(num_groups, tuple | list) else (num_groups, num_groups)
    if len(pair) != 2:
        raise TypeError(f"num_groups must be an integer or a pair of them, not {num_groups!r}.")
    limits = tuple(static_integer(limit, "num_groups") for limit in pair)
    if min(limits) < 1:
        raise ValueError(f"num_groups must be positive, not {num_groups}.")
    return limits


def read_tail(level: object, model: Fit) -> Numbers:
    """1 − level, subtracted before rounding, so that a level near 1 survives float32."""
    table = read_table(level, "level")
    _check_scalar(table.values, "level")
    if not is_traced(table.values) and not 0 < np.asarray(table.values) < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {table.values}.")
    return read_numbers(1 - table.values, "level", model)


def read_sigma(sigma: object, model: Fit) -> Numbers | None:
    """A known deviation of the noise: one number, or one for each output of each member."""
    if sigma is None:
        return None
    value, shape = read_numbers(sigma, "sigma", model), model.rss.shape
    if value.shape not in ((), shape):
        also = f" or have shape {shape}" if shape else ""
        raise ValueError(f"sigma must be a scalar{also}, not of shape {value.shape}.")
    if not (is_traced(value) or ((np.asarray(value) > 0) & np.isfinite(np.asarray(value))).all()):
        raise ValueError(f"sigma must be positive and finite, not {value}.")
    return value


def check_has_scores(model: Fit, what: str) -> None:
    """Refuse a fit whose rows cannot be taken one by one."""
    if reason := geometry(model).estimator.no_scores:
        raise ValueError(f"{what} is not defined for this fit, as {reason}.")


def read_df(df: object, covariance: object, model: Fit) -> Numbers | None:
    """The caller's degrees of freedom, or a `Covariance`'s. They may be fractional or infinite.

    A batch takes one number, or one for each member. Of those, one that is not positive gives NaN.
    """
    given = covariance.df if df is None and isinstance(covariance, Covariance) else df
    if given is None:
        return None
    value = read_numbers(given, "df", model)
    if not (batch := model.status.shape):
        _check_scalar(value, "df")
    elif value.shape not in ((), batch):
        raise ValueError(
            f"df must be a scalar or have the batch's shape {batch}, not {value.shape}."
        )
    if df is not None and not (value.ndim or is_traced(value) or np.asarray(value) > 0):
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
    if isinstance(covariance, Covariance):
        covariance = covariance.matrix
    table, terms = read_table(covariance, "covariance"), name_terms(model)
    pairs = zip(table.names or (), terms, strict=False)
    if model.feature_names and any(name != term and name in terms for name, term in pairs):
        raise ValueError(f"covariance must have its rows and columns in the order {terms}.")
    matrix = as_float(table, dtype_of(model))
    shape = (*model.status.shape, len(terms), len(terms), *outputs_of(model))
    if matrix.shape != shape:
        raise ValueError(
            f"covariance must have shape {shape}, {describe_terms(model)}, not {matrix.shape}."
        )
    return matrix


def describe_terms(model: Fit) -> str:
    """What an axis of terms holds, for a message about shapes."""
    first = "the intercept and then " if geometry(model).has_intercept else ""
    p = model.estimable.shape[-1]
    return f"for {first}{p} feature{'s' * (p != 1)}"


def _check_scalar(value: Numbers, argument: str) -> None:
    if value.ndim:
        raise ValueError(f"{argument} must be a scalar, not of shape {value.shape}.")
