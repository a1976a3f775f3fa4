"""The F test of linear restrictions."""

from jax import Array
from jaxtyping import Bool, Float

from linreg_fn._data.table import ArrayLike
from linreg_fn._inference import arguments
from linreg_fn._inference.distributions import f_tail
from linreg_fn._inference.results import WaldTest
from linreg_fn._inference.terms import (
    SINGULAR_EPS,
    about_mean,
    by_output,
    combine,
    is_estimable,
    terms_of,
    with_outputs,
)
from linreg_fn._runtime import lapack
from linreg_fn._runtime.control import map_over
from linreg_fn._runtime.dispatch import at_once
from linreg_fn._runtime.linalg import epsilon, matmul, norm, power_of_two
from linreg_fn._runtime.namespace import only, positions, stop_gradient, xp
from linreg_fn._solver.fit import Fit, geometry

_MESSAGES = {
    "not finite": "contrast and value must be finite.",
    "masked": (
        "contrast involves a feature that `columns` left out of the fit. Give it 0 in contrast."
    ),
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
        "A clustered covariance can test fewer restrictions than it has clusters, and none whose "
        "variance is zero but for rounding, as with two clusters and a dummy for each period. "
        "Features far from zero cancel in it too: centre them, and fit again."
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
    a `ValueError` and a traced one gives NaN.

    Args:
        model: A fit, as for `infer`. Each output is tested by itself.
        contrast: C, `(r, q)`, or `(q,)` for one restriction. It has a column for each term, the
            intercept first. If the fit has feature names, a frame's columns are found by those
            names and "(Intercept)".
        value: A scalar or one number a restriction, with or without the outputs' trailing axis.
        covariance: V, as for `infer`. The classical one by default.
        df: The denominator degrees of freedom, by default those of a `Covariance`, or else the
            residual ones.

    Examples:
        Is the line y = x, of intercept 0 and slope 1?

        >>> from linreg_fn import fit, wald_test
        >>> model = fit([1, 2, 3, 4, 5], [1, 3, 2, 3, 5])
        >>> test = wald_test(model, [[1, 0], [0, 1]], [0, 1])
        >>> print(f"F = {test.f:.3f}, p = {test.p:.3f}")
        F = 0.375, p = 0.716
    """
    arguments.check_model(model, "wald_test", classical=covariance is None)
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
    test, faults = _wald(
        arguments.unnamed(model),
        rows.reshape(r, q),
        target.reshape(r if target.ndim else 1, -1),
        arguments.read_covariance(covariance, model),
        arguments.read_df(df, covariance, model),
    )
    arguments.refuse(faults, _MESSAGES, test)
    return test


@at_once
def _wald(
    model: Fit,
    contrast: Float[Array, "r q"],
    value: Float[Array, "#r #k"],
    covariance: Float[Array, "q q ..."] | None,
    df: Float[Array, ""] | None,
) -> tuple[WaldTest, dict[str, Array]]:
    kept, terms = geometry(model), terms_of(model)
    constant, centred = about_mean(model, contrast)
    gap = matmul(contrast, terms.estimate) - value
    exact = terms.sigma == 0
    in_sigmas = gap / xp.where(exact, 1, terms.sigma)[None]
    distance, dependent = _classical_distance(model, constant, centred, in_sigmas)
    unknown = singular = xp.zeros(gap.shape[1], bool)
    if covariance is None:
        distance = xp.where(exact, stop_gradient(norm(gap) / terms.sigma), distance)
    else:
        matrices = by_output(model, covariance)
        distance, unknown, singular = map_over(
            lambda j: _given_distance(contrast, matrices[..., j], gap[:, j]), positions(gap.T)
        )
    faults = {
        "not finite": ~(xp.isfinite(contrast).all() & xp.isfinite(value).all()),
        "masked": ((centred != 0) & ~kept.columns[None]).any(),
        "not estimable": ~is_estimable(model, constant, centred).all(),
        "dependent": dependent,
    }
    known = terms.defined & ~xp.stack(list(faults.values())).any() & ~unknown & ~singular
    restrictions = xp.full_like(terms.df, len(contrast))
    f = with_outputs(model, only(distance / restrictions, known))
    p = f_tail(f, restrictions, terms.df if df is None else df)
    faults |= {"unknown": unknown.any(), "singular": singular.any()}
    return WaldTest(f=f, df=restrictions, p=p), faults


def _classical_distance(
    model: Fit, constant: Float[Array, " r"], centred: Float[Array, "r p"], gap: Float[Array, "r k"]
) -> tuple[Float[Array, " k"], Bool[Array, ""]]:
    """gapᵀ(BBᵀ)⁻¹gap for B = CT, by a QR of Bᵀ, and whether the rows of B are dependent."""
    rows, r = combine(model, constant, centred), len(gap)
    rows = xp.pad(rows, ((0, 0), (0, max(0, r - rows.shape[1]))))
    summands = matmul(xp.abs(centred), xp.abs(geometry(model).whitener.T))
    size = stop_gradient(norm(summands, axis=1) + norm(rows, axis=1))
    size = xp.where(size > 0, size, 1)[:, None]
    rows, gap = rows / size, gap / size
    inverse = lapack.invert_lower(lapack.qr_triangle(rows.T).T)
    dependent = _is_singular(inverse, power=1)
    inverse = xp.where(dependent, 0, inverse)
    rows = matmul(inverse, rows)
    return _distance(matmul(rows, rows.T), matmul(inverse, gap)), dependent


def _given_distance(
    contrast: Float[Array, "r q"], covariance: Float[Array, "q q"], gap: Float[Array, " r"]
) -> tuple[Float[Array, ""], Bool[Array, ""], Bool[Array, ""]]:
    """gapᵀ(CVCᵀ)⁻¹gap, whether it needs a NaN of V, and whether CVCᵀ is singular."""
    involved, finite = (contrast != 0).any(axis=0), xp.isfinite(covariance)
    unknown = (involved[:, None] & involved[None] & ~finite).any()
    covariance = xp.where(finite, covariance, 0)
    stderr = xp.sqrt(xp.abs(xp.diagonal(stop_gradient(covariance))))
    size = stop_gradient(matmul(xp.abs(contrast), stderr))
    size = xp.where(size > 0, size, 1)
    rows = contrast / size[:, None]
    middle = matmul(matmul(rows, covariance), rows.T)
    inverse = lapack.invert_lower(lapack.cholesky_lower(middle))
    singular = _is_singular(inverse, power=2)
    inverse = xp.where(singular, 0, inverse)
    whitened = matmul(matmul(inverse, middle / 2 + middle.T / 2), inverse.T)
    return _distance(whitened, matmul(inverse, gap / size)[:, None])[0], unknown, singular


def _distance(covariance: Float[Array, "r r"], gap: Float[Array, "r k"]) -> Float[Array, " k"]:
    """gapᵀ·covariance⁻¹·gap for each output, where the covariance is the identity in value.

    Any change of basis keeps the distance, so the factor that whitened both needs no derivative.
    """
    unit = power_of_two(norm(gap, axis=0))
    gap = gap / unit[None]
    solved = lapack.solve_near_identity(lambda v: matmul(covariance, v), gap)
    return unit * (gap * solved).sum(axis=0) * unit


def _is_singular(inverse: Float[Array, "r r"], *, power: int) -> Bool[Array, ""]:
    """Whether rounding could account for a pivot of the triangle L that has this inverse.

    L factors a matrix whose entries are off by eps: as L·Qᵀ for power 1, and as L·Lᵀ for power 2.
    """
    magnified: Array = norm(inverse, axis=1).max() ** power * epsilon(inverse)
    return ~(SINGULAR_EPS * magnified < 1)
