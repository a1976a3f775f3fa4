"""The F test of linear restrictions."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular
from jaxtyping import Bool, Float

from linreg_fn._inference import arguments
from linreg_fn._inference.distributions import f_tail
from linreg_fn._inference.results import WaldTest
from linreg_fn._inference.terms import (
    by_output,
    combine,
    is_estimable,
    only,
    ratio,
    terms_of,
    with_outputs,
)
from linreg_fn._inputs import ArrayLike
from linreg_fn._model.result import Fit, geometry
from linreg_fn._numerics.linalg import epsilon, matmul, norm

# A matrix counts as singular within this many eps of one that is, each entry being measured
# against the terms that were summed to give it. Such a sum is usually off by a few eps.
_SINGULAR_EPS = 16

_MESSAGES = {
    "not finite": "contrast and value must be finite.",
    "not estimable": (
        "contrast is not estimable: the design is rank deficient, and the data do not determine "
        "this combination of terms. model.estimable marks the features that they do determine."
    ),
    "dependent": "The rows of contrast are zero or depend on each other. Drop the redundant ones.",
    "unknown": (
        "covariance is NaN or inf for a term that contrast involves. If the term is not "
        "estimable, drop a dependent column and fit again."
    ),
    "singular": (
        "covariance is singular or not positive definite for this contrast, at this precision. "
        "A clustered covariance can test fewer restrictions than it has clusters."
    ),
}


def wald_test(
    model: Fit,
    contrast: ArrayLike,
    value: ArrayLike = 0.0,
    *,
    covariance: ArrayLike | None = None,
    df: ArrayLike | None = None,
) -> WaldTest:
    """Test the r restrictions Cw = value by F = dᵀ(CVCᵀ)⁻¹d / r, where d = Cw − value.

    If the restrictions are redundant or not estimable, or CVCᵀ is singular, a concrete call raises
    a `ValueError` and a traced one gives NaN. `p` has no derivative.

    Args:
        model: A fit, as for `infer`. Each output is tested by itself.
        contrast: C, `(r, q)`, or `(q,)` for one restriction. It has a column for each term, the
            intercept first. If the fit has feature names, a frame's columns are found by those
            names and "(Intercept)".
        value: A scalar or one number a restriction, with or without the outputs' trailing axis.
        covariance: V, as for `infer`. The classical one by default.
        df: The denominator degrees of freedom, by default the residual ones.

    Examples:
        Is the line y = x, of intercept 0 and slope 1?

        >>> from linreg_fn import fit, wald_test
        >>> model = fit([1, 2, 3, 4, 5], [1, 3, 2, 3, 5])
        >>> test = wald_test(model, [[1, 0], [0, 1]], [0, 1])
        >>> print(f"F = {test.f:.3f}, p = {test.p:.3f}")
        F = 0.375, p = 0.716
    """
    arguments.check_model(model, "wald_test")
    names = arguments.name_terms(model)
    rows = arguments.read_numbers(contrast, "contrast", model, model.feature_names and names)
    q = len(names)
    if rows.ndim not in (1, 2) or rows.shape[-1] != q:
        raise ValueError(
            f"contrast must have shape ({q},) or (r, {q}), {arguments.describe_terms(model)}, "
            f"not {rows.shape}."
        )
    r = len(rows) if rows.ndim == 2 else 1
    if not 1 <= r <= q:
        raise ValueError(f"contrast must have 1 to {q} rows, all independent, but has {r}.")
    target = arguments.read_numbers(value, "value", model)
    shapes = dict.fromkeys([(), (r,), rows.shape[:-1] + model.rss.shape])
    if target.shape not in shapes:
        raise ValueError(
            f"value must have shape {' or '.join(map(str, shapes))} to match contrast of shape "
            f"{rows.shape}, not {target.shape}."
        )
    test: WaldTest
    test, faults = _wald(
        arguments.unnamed(model),
        rows.reshape(r, q),
        target.reshape(r if target.ndim else 1, -1),
        arguments.read_covariance(covariance, model),
        arguments.read_df(df, model),
    )
    arguments.refuse(faults, _MESSAGES, test)
    return test


@jax.jit
def _wald(
    model: Fit,
    contrast: Float[Array, "r q"],
    value: Float[Array, "#r #k"],
    covariance: Float[Array, "q q ..."] | None,
    df: Float[Array, ""] | None,
) -> tuple[WaldTest, dict[str, Array]]:
    shape, terms = geometry(model), terms_of(model)
    constant, centred = jnp.zeros_like(contrast[:, 0]), contrast
    if shape.has_intercept:
        constant = contrast[:, 0]
        centred = contrast[:, 1:] - jnp.outer(constant, shape.x_mean)
    gap = matmul(contrast, terms.estimate) - value
    distance, dependent = _classical_distance(model, constant, centred, gap)
    unknown = singular = jnp.zeros(gap.shape[1], bool)
    if covariance is None:
        distance = ratio(distance, terms.sigma)
    else:
        each_output = jax.vmap(_given_distance, in_axes=(None, 2, 1))
        distance, unknown, singular = each_output(contrast, by_output(model, covariance), gap)
    faults = {
        "not finite": ~(jnp.isfinite(contrast).all() & jnp.isfinite(value).all()),
        "not estimable": ~is_estimable(model, constant, centred).all(),
        "dependent": dependent,
    }
    known = terms.defined & ~jnp.stack(list(faults.values())).any() & ~unknown & ~singular
    restrictions = jnp.asarray(len(contrast), contrast.dtype)
    f = with_outputs(model, only(distance**2 / restrictions, known))
    p = f_tail(f, restrictions, terms.df if df is None else df)
    faults |= {"unknown": unknown.any(), "singular": singular.any()}
    return WaldTest(f=f, df=restrictions, p=p), faults


def _classical_distance(
    model: Fit, constant: Float[Array, " r"], centred: Float[Array, "r p"], gap: Float[Array, "r k"]
) -> tuple[Float[Array, " k"], Bool[Array, ""]]:
    """√(gapᵀ(BBᵀ)⁻¹gap) for B = CT, by a QR of Bᵀ, and whether the rows of B are dependent."""
    rows, r = combine(model, constant, centred), len(gap)
    rows = jnp.pad(rows, ((0, 0), (0, max(0, r - rows.shape[1]))))
    summands = matmul(jnp.abs(centred), jnp.abs(geometry(model).whitener.T))
    size = jax.lax.stop_gradient(norm(summands, axis=1) + norm(rows, axis=1))
    size = jnp.where(size > 0, size, 1)[:, None]
    fixed = jnp.linalg.qr(jax.lax.stop_gradient(rows / size).T, mode="r").T
    dependent = _is_singular(fixed, power=1)
    stand_in = jnp.eye(r, rows.shape[1], dtype=rows.dtype)
    fixed = jnp.where(dependent, stand_in[:, :r], fixed)
    # Any change of basis keeps the distance. This one makes the rows orthonormal, so a Cholesky
    # factor can carry the derivatives: JAX's rule for QR multiplies at the default precision.
    rows, gap = (
        solve_triangular(fixed, a, lower=True)
        for a in (jnp.where(dependent, stand_in, rows / size), gap / size)
    )
    lower = jnp.linalg.cholesky(matmul(rows, rows.T))
    return norm(solve_triangular(lower, gap, lower=True), axis=0), dependent


def _given_distance(
    contrast: Float[Array, "r q"], covariance: Float[Array, "q q"], gap: Float[Array, " r"]
) -> tuple[Float[Array, ""], Bool[Array, ""], Bool[Array, ""]]:
    """√(gapᵀ(CVCᵀ)⁻¹gap), whether it needs a NaN of V, and whether CVCᵀ is singular."""
    involved, finite = (contrast != 0).any(axis=0), jnp.isfinite(covariance)
    unknown = (involved[:, None] & involved[None] & ~finite).any()
    covariance = jnp.where(finite, covariance, 0)
    stderr = jnp.sqrt(jnp.abs(jnp.diagonal(jax.lax.stop_gradient(covariance))))
    size = jax.lax.stop_gradient(matmul(jnp.abs(contrast), stderr))
    size = jnp.where(size > 0, size, 1)
    rows = contrast / size[:, None]
    middle = matmul(matmul(rows, covariance), rows.T)
    singular = _is_singular(jnp.linalg.cholesky(jax.lax.stop_gradient(middle)), power=2)
    lower = jnp.linalg.cholesky(jnp.where(singular, jnp.eye(len(gap), dtype=gap.dtype), middle))
    return norm(solve_triangular(lower, gap / size, lower=True), axis=0), unknown, singular


def _is_singular(lower: Float[Array, "r r"], *, power: int) -> Bool[Array, ""]:
    """Whether rounding could account for a pivot of `lower`.

    It factors a matrix whose entries are off by eps: as L·Qᵀ for power 1, and as L·Lᵀ for power 2.
    """
    inverse = solve_triangular(lower, jnp.eye(len(lower), dtype=lower.dtype), lower=True)
    magnified: Array = norm(inverse, axis=1).max() ** power * epsilon(lower)
    return ~(_SINGULAR_EPS * magnified < 1)
