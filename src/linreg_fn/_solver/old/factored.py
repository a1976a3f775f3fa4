"""From rows to G⁺: the quick way, the stable way, and the way for a wide design."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from linreg_fn._numerics.control import count_in_batch, when
from linreg_fn._numerics.linalg import cholesky, epsilon, matmul, reciprocal
from linreg_fn._solver.old.batching import in_slabs
from linreg_fn._solver.old.factor import stable_factor
from linreg_fn._solver.old.frame import Frame, survey, weigh
from linreg_fn._solver.old.gram import Gram, gram
from linreg_fn._solver.old.inverse import (
    Columns,
    Conditioning,
    Inverse,
    conditioning,
    describe,
    full_rank,
    power_conditioning,
)
from linreg_fn._solver.old.rank import reveal
from linreg_fn._solver.old.rows import Rows, entries, take
from linreg_fn._solver.old.wide import wide_plain, wide_ridge

# Up to this many entries, those of a whole batch counted together, refinement takes about a
# millisecond, so it is always done.
SMALL = 2**17
# A sample serves if every column's norm is within this factor of 1, so that eps² times its square
# is a normal float32, and if shifting leaves at most this multiple of its centred sum of squares.
USABLE_RANGE, USABLE_SHIFT = 2.0**24, 16.0


class Factored(NamedTuple):
    """A problem that is ready to be solved.

    Attributes:
        cross: The centred XᵀWy.
        contraction: The relative error of `inverse`.
        small: Whether the problem is so small that every digit is worth its cost.
        misled: Whether a frame that was chosen from a sample has to be chosen again.
        unstable: Whether the Cholesky factor was not good enough.
        coef: A first solution, if there is a better one than `inverse(cross)`.
    """

    frame: Frame
    sums: Gram | None
    columns: Columns
    cross: Float[Array, "p k"]
    inverse: Inverse
    conditioning: Conditioning
    contraction: Float[Array, ""]
    valid: Bool[Array, ""]
    small: Bool[Array, ""]
    misled: Bool[Array, ""]
    unstable: Bool[Array, ""]
    coef: Float[Array, "p k"] | None = None


def tolerated_loss(small: Array, eps: float) -> Array:
    """The factor by which a result outside the contract may be less accurate than eps.

    Standard errors and derivatives inherit the κ²·eps of a Cholesky factor, and an rss may be a
    difference. They keep two thirds of their digits, and in a small problem all but two.
    """
    return jnp.where(small, 200.0, max(200.0, eps ** (-1 / 3)))


@partial(jax.jit, static_argnames=("centre", "sample"))
def by_cholesky(rows: Rows, ridge: Array | None, *, centre: bool, sample: bool) -> Factored:
    """Choose a frame, from a sample of the rows or from all, and factor their Gram matrix."""

    def read(rows: Rows, ridge: Array | None) -> tuple[Frame, Gram]:
        frame = _choose_frame(rows, ridge, centre, sample)
        return frame, gram(rows, frame)

    frame, sums = in_slabs(read, rows, ridge)
    p, eps, total = len(frame.ridge), epsilon(frame.ridge), frame.weighing.total * float(centre)
    ones_row, shifted = sums.products[0, 1:], sums.squares[1:]
    offset = ones_row * reciprocal(sums.squares[0]) * float(centre)
    columns = describe(
        frame.shift, offset, shifted - offset * ones_row, frame.ridge, jnp.sqrt(total)
    )
    centred = sums.products[1:, 1:] - jnp.outer(ones_row[:p], offset)
    normal = centred[:, :p] + jnp.diag(frame.ridge)
    inverse, independent = full_rank(cholesky(normal), columns)
    estimate = conditioning(normal, inverse, columns)
    looseness = jnp.maximum(shifted * reciprocal(columns.squares), 1)
    magnification = estimate.centred**2 * jnp.max(looseness[:p], initial=1)

    valid = frame.weighing.valid & jnp.all(jnp.isfinite(sums.squares))
    norms = jnp.concatenate([columns.norms, columns.y_norm])
    in_range = jnp.all((norms > 1 / USABLE_RANGE) & (norms < USABLE_RANGE))
    usable = in_range & jnp.all(shifted <= USABLE_SHIFT * columns.squares)
    posed = frame.weighing.valid & (frame.weighing.n_obs > 0)
    small = _is_small(rows, valid)
    state = Factored(
        frame=frame,
        sums=sums,
        columns=columns,
        cross=centred[:, p:],
        inverse=inverse,
        conditioning=estimate,
        contraction=eps * sums.noise * magnification * (1 + p) ** 0.5,
        valid=valid,
        small=small,
        misled=posed & ~usable,
        unstable=posed & valid & ~(independent & (magnification < tolerated_loss(small, eps))),
    )
    return _without_nan(state, posed & valid)


@partial(jax.jit, static_argnames=("centre", "dependent"))
def stabilised(state: Factored, rows: Rows, *, centre: bool, dependent: bool) -> Factored:
    """Replace the Cholesky factor by one as good as Householder's, and find its rank."""
    frame, columns, sums = state.frame, state.columns, state.sums
    limit = tolerated_loss(state.small, epsilon(state.cross))
    if sums is None or len(frame.ridge) == 0:
        return state
    factor = in_slabs(partial(stable_factor, centre=centre), rows, frame, sums, 1 / limit)[1:, 1:]
    inverse, independent = full_rank(factor, columns)
    if dependent:
        scale = frame.scale[: len(factor)]
        inverse = when(~independent, lambda _, *a: reveal(*a)[0], inverse, factor, columns, scale)
    else:
        inverse = inverse._replace(rank=jnp.where(independent, inverse.rank, 0))
    estimate = conditioning(matmul(factor.T, factor), inverse, columns)
    contraction = epsilon(factor) * sums.noise * jnp.minimum(limit, estimate.centred**2)
    return state._replace(inverse=inverse, conditioning=estimate, contraction=contraction)


@partial(jax.jit, static_argnames="centre")
def as_wide(rows: Rows, ridge: Array | None, *, centre: bool) -> Factored:
    """For n < p the centred rows are their own factor."""
    (n, p), frame = rows.x.shape, _choose_frame(rows, ridge, centre, sample=False)
    x, y, weights = frame.scaled(take(rows, jnp.arange(n)))
    roots = (jnp.ones(n, x.dtype) if weights is None else jnp.sqrt(weights))[:, None]
    total = frame.weighing.total * float(centre)
    z = roots * (jnp.concatenate([x, y], axis=1) - frame.shift[None])
    offset = jnp.sum(roots * z, axis=0) * reciprocal(total)
    z -= roots * offset[None]
    columns = describe(frame.shift, offset, jnp.sum(z * z, axis=0), frame.ridge, jnp.sqrt(total))
    x, y, scale = z[:, :p], z[:, p:], frame.scale[:p]
    if ridge is None:
        inverse, coef = wide_plain(x, y, columns, scale)
    else:
        inverse, coef = wide_ridge(x, y, frame.ridge, columns, scale)

    def times(v: Array) -> Array:
        return matmul(x.T, matmul(x, v)) + frame.ridge[:, None] * v

    estimate = power_conditioning(times, inverse, columns)
    held = inverse.penalised is not None and inverse.penalised.damping > 0
    lost = jnp.max(jnp.where(held, 0, frame.ridge * reciprocal(columns.norms) ** 2))
    valid = frame.weighing.valid & jnp.all(jnp.isfinite(z))
    return Factored(
        frame=frame,
        sums=None,
        columns=columns,
        cross=matmul(x.T, y),
        inverse=inverse,
        conditioning=estimate,
        contraction=lost * estimate.whole**2,
        valid=valid,
        small=_is_small(rows, valid),
        misled=jnp.array(False),
        unstable=jnp.array(True),
        coef=coef,
    )


def _choose_frame(rows: Rows, ridge: Array | None, centre: bool, sample: bool) -> Frame:
    p, dtype = rows.x.shape[1], rows.y.dtype
    ridge = jnp.zeros((), dtype) if ridge is None else ridge
    weighing = weigh(rows)
    weighing = weighing._replace(valid=weighing.valid & jnp.all((ridge >= 0) & jnp.isfinite(ridge)))
    return survey(rows, jnp.broadcast_to(ridge, p), weighing, centre=centre, sample=sample)


def _is_small(rows: Rows, valid: Array) -> Array:
    if entries(rows) > SMALL:
        return jnp.array(False)
    return count_in_batch(valid | True) * entries(rows) <= SMALL


def _without_nan(state: Factored, posed: Array) -> Factored:
    """An empty problem has no Cholesky factor, and its derivatives must still be finite."""
    whitener = jnp.where(posed, state.inverse.whitener, 0)
    return state._replace(inverse=state.inverse._replace(whitener=whitener))
