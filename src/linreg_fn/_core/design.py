"""The design matrix."""

from numbers import Integral

from jax import Array
from jaxtyping import Float

from linreg_fn._data.precision import as_float, float_dtype
from linreg_fn._data.reading import check_flag, read_table
from linreg_fn._data.table import ArrayLike
from linreg_fn._runtime.dispatch import at_once
from linreg_fn._runtime.namespace import stop_gradient, xp
from linreg_fn._runtime.placement import check_room

# At this power, float64 holds only the numbers between 0.93 and 1.07 in size.
MAX_DEGREE = 10_000


def design_matrix(x: ArrayLike, *, intercept: bool = True, degree: int = 1) -> Array:
    """The columns [1, x₁..xₚ, x₁²..xₚ², ...] up to `degree`, with no interactions.

    Args:
        x: Features, `(n,)` or `(n, p)`. NaN passes through.
        intercept: Whether the first column is all ones.
        degree: The highest power, at most 10,000. Degree 0 leaves the ones alone: the model of
            the mean.

    Returns:
        X, of shape `(n, intercept + p·degree)`.

    Examples:
        >>> from linreg_fn import design_matrix
        >>> design_matrix([2, 3], degree=2).tolist()
        [[1.0, 2.0, 4.0], [1.0, 3.0, 9.0]]
    """
    intercept = check_flag(intercept, "intercept")
    if isinstance(degree, bool) or not isinstance(degree, Integral):
        raise TypeError(f"degree must be an int, static under jit, not {type(degree).__name__}.")
    if degree < (least := 0 if intercept else 1):
        raise ValueError(f"degree must be at least {least} with {intercept=}, not {degree}.")
    if degree > MAX_DEGREE:
        raise ValueError(f"degree must be at most {MAX_DEGREE}, not {degree}.")
    table = read_table(x, "x")
    table.check_fixed()
    if table.values.ndim not in (1, 2):
        raise ValueError(f"x must have shape (n,) or (n, p), not {table.values.shape}.")
    features = as_float(table, float_dtype(table.values), keep="spread")
    return _design(features, intercept=intercept, degree=int(degree))


@at_once
def _design(x: Float[Array, "n *p"], *, intercept: bool, degree: int) -> Float[Array, "n columns"]:
    x = x[:, None] if x.ndim == 1 else x
    check_room(((len(x), int(intercept) + degree * x.shape[1]), x.dtype))
    if degree > 1:
        # A loss that masks a row sends it a cotangent of 0, and 0·NaN would spoil the derivative.
        finite = xp.isfinite(x)
        powers = _powers(xp.where(finite, x, 0), degree)
        x = xp.where(xp.tile(finite, (1, degree)), powers, _powers(stop_gradient(x), degree))
    ones = xp.ones_like(x, shape=(len(x), int(intercept)))
    return xp.concatenate([ones, x if degree else x[:, :0]], axis=1)


def _powers(x: Float[Array, "n p"], degree: int) -> Float[Array, "n columns"]:
    """[x, x², ...]. The first m powers times xᵐ are the next m, so it takes log₂(degree) steps."""
    powers = x[:, None]
    while (m := powers.shape[1]) < degree:
        powers = xp.concatenate([powers, powers[:, : degree - m] * powers[:, -1:]], axis=1)
    return powers.reshape(len(x), degree * x.shape[1])
