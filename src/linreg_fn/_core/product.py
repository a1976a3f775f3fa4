"""The product Xw of a prediction, in which X may hold NaN and may have masked columns.

Members of a batch may share X and mask it differently. Zeros in X would then copy it for each, so
they go into w. That is the same, unless X is not finite in a column that only some members mask.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jaxtyping import Bool, Float

from linreg_fn._runtime.autodiff import masked, variation, with_tangents
from linreg_fn._runtime.linalg import matmul
from linreg_fn._runtime.linear import linear
from linreg_fn._runtime.namespace import stop_gradient, xp, zero_unless
from linreg_fn._runtime.placement import check_room, is_numpy

_Factors = tuple[Array, Array, Array | None]


def product(
    w: Float[Array, "p *k"], X: Float[Array, "*n p"], columns: Bool[Array, " p"] | None = None
) -> Float[Array, "..."]:
    """Xw over the `columns`, in NumPy or JAX. All derivatives take a NaN or inf of X for 0.

    A loss that masks a row sends it a cotangent of 0, and 0·NaN would spoil all of Xᵀ·cotangent.
    """
    check_room((X.shape[:-1] + w.shape[1:], X.dtype))
    if columns is None:
        return linear(_product, w, X)
    w = zero_unless(w, _along(columns, w, 0))
    if is_numpy(w, X, columns):
        return matmul(zero_unless(X, _along(columns, X, -1)), w)
    return linear(partial(_masked_product, columns=columns), w, X)


def _product(w: Array, X: Array) -> Array:
    return with_tangents(_tangent, matmul(*stop_gradient((X, w))), (w, X, None))


def _masked_product(w: Array, X: Array, columns: Array) -> Array:
    used, clash = _used_by_any(columns, stop_gradient(X), np.False_)
    X = masked(_along(used, X, -1), X)
    counted = partial(_by_counting, columns=columns)
    value: Array = lax.cond(clash, counted, matmul, *stop_gradient((X, w)))
    return with_tangents(_tangent, value, (w, X, columns))


def _tangent(_: Array, factors: _Factors, tangent: _Factors) -> Array:
    (w, X, columns), (dw, dX) = factors, tangent[:2]
    dX = dX if columns is None else masked(_along(columns, X, -1), dX)
    with jax.default_matmul_precision("highest"):
        return dX @ w + jnp.where(jnp.isfinite(X), X, variation(X)) @ dw


def _by_counting(X: Array, w: Array, columns: Array) -> Array:
    """Xw, where a row's terms that are not finite give NaN, unless all are inf of one sign."""
    finite = jnp.isfinite(X)
    used = jnp.broadcast_to(_along(columns, w, 0), w.shape)
    count = matmul((~finite).astype(X.dtype), used.astype(X.dtype))
    signs = matmul(masked(jnp.isinf(X), jnp.sign(X)), jnp.sign(w))
    beyond = jnp.where(jnp.abs(signs) == count, signs * np.inf, np.nan)
    return matmul(masked(finite, X), w) + masked(count > 0, beyond)


@custom_vmap
def _used_by_any(columns: Array, X: Array, clash: Array) -> tuple[Array, Bool[Array, ""]]:
    """The columns that any member with this X uses, and whether X is bad in one that some mask."""
    return columns, clash


@_used_by_any.def_vmap
def _used_by_any_rule(
    _: int, batched: list[bool], columns: Array, X: Array, clash: Array
) -> tuple[tuple[Array, Array], tuple[bool, bool]]:
    if batched[1] or not batched[0]:
        return _used_by_any(columns, X, clash.any()), (batched[0], False)
    used, finite = columns.any(axis=0), jnp.isfinite(X).all(axis=range(X.ndim - 1))
    disputed = used & ~columns.all(axis=0) & ~_along(finite, used, -1)
    return _used_by_any(used, X, clash.any() | disputed.any()), (False, False)


def _along(columns: Array, a: Array, axis: int) -> Array:
    """`columns` on this axis of `a`."""
    return xp.expand_dims(columns, [i for i in range(a.ndim) if i != axis % a.ndim])
