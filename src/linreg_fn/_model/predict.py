"""`predict`, for a model or for plain coefficients."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from linreg_fn._equation.objective import product, read_product
from linreg_fn._inputs import ArrayLike, read_features
from linreg_fn._model.result import Fit, check_single


def predict(model: Fit | ArrayLike, x: ArrayLike, /) -> Array:
    """Predictions: intercept + x·coef for a `Fit`, and Xw for coefficients w.

    NaN passes through, row by row. Such a row does not spoil the gradient of a loss that masks it.

    Args:
        model: A `Fit`, or coefficients `w` of shape `(p,)` or `(p, k)`.
        x: For a `Fit`, raw features, `(n,)` or `(n, p)`. If it was fitted on a data frame, a
            frame's columns are found by name, in any order, and the others are ignored. For
            coefficients, a design matrix `(n, p)`. With several columns, a 1-D `x` is one row.

    Returns:
        `(n,)` or `(n, k)`, without the `n` for one row.

    Raises:
        ValueError: If shapes disagree, a column is missing, or `model` is a batch of fits, which
            goes through `jax.vmap`.

    Examples:
        >>> from linreg_fn import design_matrix, fit, predict
        >>> predict(fit([0, 1, 2], [1, 3, 5]), [10, 20]).tolist()
        [21.0, 41.0]
        >>> predict([1, 2], design_matrix([10, 20])).tolist()
        [21.0, 41.0]
    """
    prediction: Array
    if isinstance(model, Fit):
        check_single(model, "predict")
        rows = read_features(x, model.coef, model.feature_names)
        prediction = _affine(model.coef, model.intercept, rows)
    else:
        prediction = product(*read_product(model, x))
    return prediction


@jax.jit
def _affine(
    coef: Float[Array, "p *k"], intercept: Float[Array, "*k"], x: Float[Array, "*n p"]
) -> Float[Array, "..."]:
    linear: Array = product(coef.astype(x.dtype), x)
    return linear + jnp.broadcast_to(intercept.astype(x.dtype), linear.shape)
