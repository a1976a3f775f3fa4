"""LAPACK's factorisations, of a NumPy or a JAX matrix. None has a derivative.

On a CPU, jaxlib hands the members of a batch to the thread pool that it runs in, and waits. Two
such calls at once deadlock two cores. So under `vmap` these factor one member after another.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jaxtyping import Float

from linreg_fn._runtime.jacobi import jacobi_svd
from linreg_fn._runtime.placement import is_numpy, on_each_shard
from linreg_fn._runtime.target import platform

T = TypeVar("T")


def qr(a: Float[Array, "*batch m n"]) -> tuple[Array, Array]:
    """Q and R of the Householder factorisation, with min(m, n) columns and rows."""
    q, triangle = _factor(np.linalg.qr, lambda a: jnp.linalg.qr(a, mode="reduced"), a)
    return q, triangle


def qr_triangle(a: Float[Array, "*batch m n"]) -> Float[Array, "*batch r n"]:
    """R of the Householder factorisation a = QR, with min(m, n) rows."""
    return _factor(partial(np.linalg.qr, mode="r"), lambda a: jnp.linalg.qr(a, mode="r"), a)


def cholesky_lower(a: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """L with LLᵀ = a, or NaN if `a` is not positive definite."""
    lower: Array = _factor(np.linalg.cholesky, jnp.linalg.cholesky, a)
    return lower


def invert_lower(lower: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """The inverse of a lower triangle. It is not finite if that is singular."""
    identity = np.eye(len(lower), dtype=lower.dtype)
    return _factor(
        partial(scipy.linalg.solve_triangular, b=identity, lower=True, check_finite=False),
        partial(jax.scipy.linalg.solve_triangular, b=identity, lower=True),
        lower,
    )


def solve_positive(a: Float[Array, "n n"], b: Float[Array, "n k"]) -> tuple[Array, Array]:
    """L⁻¹ and a⁻¹b, of JAX arrays, where LLᵀ = a. They are NaN unless it is positive definite."""

    def solve(a: Array, b: Array) -> tuple[Array, Array]:
        lower = lax.linalg.cholesky(a, symmetrize_input=False)
        divide = partial(lax.linalg.triangular_solve, lower, left_side=True, lower=True)
        both = divide(jnp.hstack([jnp.eye(len(a), dtype=a.dtype), b]))
        return both[:, : len(a)], divide(both[:, len(a) :], transpose_a=True)

    return _one_by_one(solve)(*lax.stop_gradient((a, b)))


def solve_factored(upper: Float[Array, "n n"], b: Float[Array, " n"]) -> Float[Array, " n"]:
    """(RᵀR)⁻¹b for an upper triangle R, of JAX arrays."""
    solve = _one_by_one(lambda upper, b: jax.scipy.linalg.cho_solve((upper, False), b))
    return solve(*lax.stop_gradient((upper, b)))


def svd(a: Float[Array, "m n"]) -> tuple[Array, Array, Array]:
    """U, s and Vᵀ of a finite matrix with m ≥ n. A graded one keeps its small values."""
    by_qr = partial(lax.linalg.svd, full_matrices=False, algorithm=lax.linalg.SvdAlgorithm.QR)

    def of_jax(a: Array) -> tuple[Array, Array, Array]:
        branches: Any = dict.fromkeys(["cpu", "cuda", "rocm"], lambda a: tuple(by_qr(a)))
        u, values, vt = lax.platform_dependent(a, default=jacobi_svd, **branches)
        return u, values, vt

    options: Any = {"full_matrices": False, "lapack_driver": "gesvd", "check_finite": False}
    return _factor(partial(scipy.linalg.svd, **options), of_jax, a)


def solve_near_identity(multiply: Callable[[Array], Array], b: Array) -> Array:
    """M⁻¹b for a symmetric M that is the identity in value, but not in its derivatives.

    In the basis that a factor gives, this puts back the derivatives that the factor lacks.
    """
    if is_numpy(b):
        return b
    solution: Array = lax.custom_linear_solve(multiply, b, lambda _, v: v, symmetric=True)
    return solution


def _factor(of_numpy: Callable[..., object], of_jax: Callable[[Array], T], a: Array) -> T:
    if not is_numpy(a):
        factor = _one_by_one(of_jax)
        for _ in a.shape[:-2]:
            factor = jax.vmap(factor)
        return factor(lax.stop_gradient(a))
    try:
        return cast(T, of_numpy(a))
    except np.linalg.LinAlgError:  # Where JAX gives NaN.
        return cast(T, np.full_like(a, np.nan))


def _one_by_one(function: Callable[..., T]) -> Callable[..., T]:
    """`function` of arrays, of which `vmap` makes a loop on a CPU. A shared one is not copied."""
    if platform() != "cpu":
        return function
    single = custom_vmap(function)

    @single.def_vmap
    def in_turn(_: int, batched: list[bool], *arrays: Array) -> tuple[T, object]:
        places = [at for at, flag in enumerate(batched) if flag]

        def of_member(own: tuple[Array, ...]) -> Any:
            given = dict(zip(places, own, strict=True))
            return single(*(given.get(at, a) for at, a in enumerate(arrays)))

        batches = [arrays[at] for at in places]
        results: T = on_each_shard(lambda *own: lax.map(of_member, own), *batches)
        return results, jax.tree.map(lambda _: True, results)

    return single
