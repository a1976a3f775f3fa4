"""The delta method: functions of the terms, with the errors of their tangents at the estimates."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from linreg_fn._data.table import ArrayLike
from linreg_fn._inference import arguments
from linreg_fn._inference.distributions import critical_value, t_tail
from linreg_fn._inference.results import Estimate
from linreg_fn._inference.terms import (
    SINGULAR_EPS,
    about_mean,
    by_output,
    combine,
    is_estimable,
    is_exact,
    is_least_squares,
    outputs_of,
    ratio,
    terms_of,
    with_outputs,
)
from linreg_fn._runtime.dispatch import at_once, intermediate
from linreg_fn._runtime.linalg import epsilon, matmul, norm, root
from linreg_fn._runtime.namespace import only, stop_gradient, xp
from linreg_fn._runtime.placement import Numbers, as_jax, is_traced
from linreg_fn._solver.fit import Fit, geometry


def delta_method(
    model: Fit,
    f: Callable[[Array], ArrayLike],
    *,
    covariance: ArrayLike | None = None,
    df: ArrayLike | None = None,
    level: ArrayLike = 0.95,
) -> Estimate:
    """A function of the terms w, with the standard error √(∇fᵀ·V·∇f), its test and its interval.

    Autodiff gives the gradient, so no step size costs digits. An entry of f is NaN if it moves
    with a masked term, or with a combination of terms that the data do not determine.

    Args:
        model: A fit, as for `infer`. With several outputs, f is applied to each.
        f: A JAX function of the `(q,)` terms, the intercept first. Its value may have any shape.
        covariance: V, as for `infer`. The classical one by default.
        df: The degrees of freedom of the t tests and intervals, as for `infer`.
        level: The confidence level of `lower` and `upper`.

    Examples:
        Where does the line reach 4?

        >>> from linreg_fn import delta_method, fit
        >>> model = fit([1, 2, 3, 4, 5], [1, 3, 2, 3, 5])
        >>> crossing = delta_method(model, lambda w: (4 - w[0]) / w[1])
        >>> print(f"{crossing.estimate:.2f} ± {crossing.stderr:.2f}")
        4.50 ± 0.73
    """
    arguments.check_model(model, "delta_method", classical=covariance is None)
    if not callable(f):
        raise TypeError(
            f"f must be a function of the terms, such as lambda w: w[1] / w[2], not {f!r:.40}."
        )
    arguments.check_room_for_covariance(model)
    value, gradient = tangent(model, f)
    return from_gradient(model, value, gradient, covariance=covariance, df=df, level=level)


def tangent(model: Fit, f: Callable[[Array], ArrayLike]) -> tuple[Array, Array]:
    """The value and the gradient of f at the estimates, as `from_gradient` takes them."""
    plain = arguments.unnamed(model)
    deficient = is_traced(model) or np.asarray(geometry(model).null_vector).any()
    linearise = partial(_linearise, f, as_jax(_null_direction(plain)) if deficient else None)
    if outputs_of(model):
        linearise = jax.vmap(linearise, -1, -1)
    return linearise(as_jax(_estimates(plain)))


def from_gradient(
    model: Fit,
    value: Numbers,
    gradient: Numbers,
    *,
    covariance: ArrayLike | None = None,
    df: ArrayLike | None = None,
    level: ArrayLike = 0.95,
) -> Estimate:
    """`delta_method` of a function whose gradient is known, as a linear one's. It compiles nothing.

    `value` is `(*shape, *outputs)`, and `gradient` is `(*shape, q, *outputs)`.
    """
    return _estimate(
        arguments.unnamed(model),
        value,
        gradient,
        arguments.read_covariance(covariance, model),
        arguments.read_df(df, covariance, model),
        arguments.read_tail(level, model),
    )


@intermediate
def _estimates(model: Fit) -> Float[Array, "q ..."]:
    return with_outputs(model, terms_of(model).estimate)


@intermediate
def _null_direction(model: Fit) -> Float[Array, " q"]:
    """A generic change of the terms that changes no fitted value. Its largest slope is 1."""
    model = stop_gradient(model)
    kept = geometry(model)
    size = xp.abs(kept.null_vector).max(initial=0)
    slopes = kept.null_vector / xp.where(size > 0, size, 1)
    if not kept.has_intercept:
        return slopes
    intercept = xp.where(model.intercept_estimable, 0, -matmul(kept.x_mean, slopes))
    return xp.concatenate([intercept[None], slopes])


def _linearise(
    f: Callable[[Array], Any], null: Float[Array, " q"] | None, terms: Float[Array, " q"]
) -> tuple[Array, Array]:
    """f and its gradient. Outside `jit`, each operation is compiled once, however many f use it.

    f is NaN where it differs at another solution, along `null`. Its gradient may not show that: at
    the least norm two copies of a column have equal terms a and b, and a·b is flat along a − b.
    """

    def checked(terms: Array) -> Array:
        value = jnp.asarray(f(terms))
        if not jnp.issubdtype(value.dtype, jnp.floating):
            raise TypeError(f"f must give floats, which have a derivative, not {value.dtype}.")
        return value if value.dtype == terms.dtype else value.astype(terms.dtype)

    along: Any = jax.vmap(lambda change: jax.jvp(checked, [terms], [change]), out_axes=(None, -1))
    try:  # In forward mode, an entry that is NaN spoils no other.
        value, gradient = along(as_jax(np.eye(len(terms), dtype=terms.dtype)))
    except TypeError as error:
        if "custom_vjp" not in str(error):
            raise
        value, gradient = checked(terms), jax.jacrev(checked)(terms)
    if null is None:
        return value, gradient
    start, here, slope = stop_gradient((terms, value, gradient))
    size = jnp.abs(jnp.where(null != 0, start, 0)).max(initial=0)
    step = null * jnp.where(size > 0, size, 1)
    # The null vector is granted half the digits, as in `is_estimable`.
    slack = epsilon(step) ** 0.5 * (jnp.abs(here) + matmul(jnp.abs(slope), jnp.abs(step)))
    there = checked(start + step)
    return only(value, (there == here) | (jnp.abs(there - here) <= slack)), gradient


@at_once
def _estimate(
    model: Fit,
    value: Float[Array, "..."],
    gradient: Float[Array, "..."],
    covariance: Float[Array, "q q ..."] | None,
    df: Float[Array, ""] | None,
    tail: Float[Array, ""],
) -> Estimate:
    terms, shape = terms_of(model), value.shape
    q, k = terms.estimate.shape
    value = value.reshape(value.size // k, k).T
    gradient = xp.moveaxis(gradient.reshape(value.shape[1], q, k), -1, 0)
    finite = xp.isfinite(gradient)
    gradient, smooth = xp.where(finite, gradient, 0), finite.all(axis=-1) & xp.isfinite(value)

    constant, centred = about_mean(model, gradient.reshape(value.size, q))
    masked = ((centred != 0) & ~geometry(model).columns[None]).any(axis=1)
    estimable = (is_estimable(model, constant, centred) & ~masked).reshape(value.shape)
    if covariance is None:
        length = norm(combine(model, constant, centred), axis=1).reshape(value.shape)
        stderr, known = length * terms.sigma[:, None], smooth
    else:
        matrices = xp.moveaxis(by_output(model, covariance), -1, 0)
        stderr, known = _given_stderr(gradient, matrices, is_exact(model))
    known = known & smooth & estimable & terms.defined

    df = terms.df if df is None else only(df, df > 0)
    critical, has_critical = critical_value(tail, df)
    # Stand-ins keep an entry that is NaN out of the others' derivatives.
    centre, stderr = xp.where(known, value, 0), xp.where(known, stderr, 1)
    t = only(ratio(centre, stderr), known)
    fields = {
        "estimate": only(value, estimable & is_least_squares(model)),
        "stderr": only(stderr, known),
        "t": t,
        "p": t_tail(t, df),
        "lower": only(centre - critical * stderr, known & has_critical),
        "upper": only(centre + critical * stderr, known & has_critical),
    }
    return Estimate(**{name: field.T.reshape(shape) for name, field in fields.items()})


def _given_stderr(
    gradient: Float[Array, "k c q"], covariance: Float[Array, "k q q"], exact: Bool[Array, " k"]
) -> tuple[Float[Array, "k c"], Bool[Array, "k c"]]:
    """√(∇fᵀ·V·∇f), and whether it needs no NaN of V and is more than the rounding of its terms."""
    involved, finite = (gradient != 0).astype(gradient.dtype), xp.isfinite(covariance)
    unknown = (matmul(involved, (~finite).astype(gradient.dtype)) * involved).any(axis=-1)
    covariance = xp.where(finite, covariance, 0)
    of_terms = xp.sqrt(xp.abs(xp.diagonal(stop_gradient(covariance), axis1=1, axis2=2)))
    size = stop_gradient(xp.abs(gradient) * of_terms[:, None]).sum(axis=-1)
    rows = gradient / xp.where(size > 0, size, 1)[..., None]
    relative = (matmul(rows, covariance) * rows).sum(axis=-1)
    # A variance of zero is right for a constant and in an exact fit. Else the estimator has failed.
    certain = (size == 0) & (exact[:, None] | ~involved.any(axis=-1))
    return size * root(relative), ~unknown & ((relative > SINGULAR_EPS * epsilon(rows)) | certain)
