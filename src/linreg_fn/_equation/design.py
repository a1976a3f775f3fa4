"""The design matrix."""

from functools import partial
from numbers import Integral

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from linreg_fn._inputs import ArrayLike, as_float, check_flag, float_dtype, read_table


def design_matrix(x: ArrayLike, *, intercept: bool = True, degree: int = 1) -> Array:
    """The columns [1, x₁..xₚ, x₁²..xₚ², ...] up to `degree`, with no interactions.

    Args:
        x: Features, `(n,)` or `(n, p)`. NaN passes through.
        intercept: Whether the first column is all ones.
        degree: The highest power. Degree 0 leaves the ones alone: the model of the mean.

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
    table = read_table(x, "x")
    if table.values.ndim not in (1, 2):
        raise ValueError(f"x must have shape (n,) or (n, p), not {table.values.shape}.")
    features = as_float(table, float_dtype(table.values), keep="spread")
    X: Array = _powers(features, intercept=intercept, degree=int(degree))
    return X


@partial(jax.jit, static_argnames=("intercept", "degree"))
def _powers(x: Float[Array, "n *p"], *, intercept: bool, degree: int) -> Float[Array, "n columns"]:
    ones = [jnp.ones(len(x), x.dtype)] if intercept else []
    return jnp.column_stack(ones + [x**power for power in range(1, degree + 1)])
