"""From the solver's frame back to the caller's units, with a status."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from linreg_fn._inputs.status import Status
from linreg_fn._numerics.linalg import epsilon, reciprocal, root
from linreg_fn._solver.old.frame import Frame
from linreg_fn._solver.old.inverse import Columns, Conditioning, Inverse
from linreg_fn._solver.results import Geometry, Solution

# The constant in the contract's bound for a backward stable method, 100·eps·(κ + κ²‖r‖/‖y‖).
STABLE_CONSTANT = 100.0


class Estimates(NamedTuple):
    """The results that have derivatives, in the solver's units. `w` has the intercept first."""

    w: Float[Array, "q k"]
    rss: Float[Array, " k"]
    explained: Float[Array, " k"]
    mean: Float[Array, " c"]
    squares: Float[Array, " c"]
    whitener: Float[Array, "m p"]
    weight_sum: Float[Array, ""]
    log_weight_sum: Float[Array, ""]


class Solved(NamedTuple):
    """All that the solver found, in its own frame. `error` is relative, as in the contract."""

    w: Float[Array, "q k"]
    w_low: Float[Array, "q k"]
    rss: Float[Array, " k"]
    explained: Float[Array, " k"]
    error: Float[Array, " k"]
    frame: Frame
    columns: Columns
    inverse: Inverse
    conditioning: Conditioning
    valid: Bool[Array, ""]

    @property
    def estimates(self) -> Estimates:
        """The part that has derivatives."""
        columns, weighing = self.columns, self.frame.weighing
        fitted = (
            self.w,
            self.rss,
            self.explained,
            columns.mean,
            columns.squares,
            self.inverse.whitener,
        )
        return Estimates(*fitted, weighing.total, weighing.log_sum)


def stable_error(rss: Array, columns: Columns, conditioning: Conditioning) -> Float[Array, " k"]:
    """The relative error that a perturbation of every column by some eps can cause."""
    kappa, misfit = conditioning.whole, jnp.sqrt(rss) * reciprocal(columns.y_norm)
    return STABLE_CONSTANT * epsilon(rss) * kappa * (1 + kappa * misfit)


def report(solved: Solved, estimates: Estimates, *, intercept: bool, single: bool) -> Solution:
    """The solution in the caller's units; with `single`, without the outputs' axis."""
    frame, inverse, p = solved.frame, solved.inverse, len(solved.frame.ridge)
    unit, x_scale, y_scale = frame.weighing.unit, frame.scale[:p], frame.scale[p:]
    empty, deficient = frame.weighing.n_obs == 0, inverse.rank < p
    usable = solved.valid & ~empty

    def output(a: Array) -> Array:
        return a[..., 0] if single else a

    # One scale may overflow where the ratio of the two does not, and the other way round.
    ratio = y_scale[None] / x_scale[:, None]
    in_range = jnp.isfinite(ratio) & (ratio > 0)
    coef = estimates.w[1:] * jnp.where(in_range, ratio, y_scale[None])
    coef *= jnp.where(in_range, 1, 1 / x_scale[:, None])
    error = jnp.max(solved.error, initial=0)
    error = jnp.where(jnp.all(jnp.isfinite(coef)) & (error < 0.5), error / (1 - error), jnp.inf)
    condition = jnp.maximum(solved.conditioning.largest * solved.conditioning.centred, 1)
    mean, norms = estimates.mean * frame.scale, root(estimates.squares) * unit * frame.scale
    status = jnp.select(
        [~solved.valid, empty, deficient],
        [Status.INVALID_INPUT.value, Status.EMPTY.value, Status.RANK_DEFICIENT.value],
        Status.OK.value,
    )
    solution = Solution(
        coef=output(coef),
        intercept=output(estimates.w[0] * y_scale),
        rss=output(estimates.rss * (unit * y_scale) * (unit * y_scale)),
        n_obs=frame.weighing.n_obs,
        rank=jnp.where(usable, inverse.rank + int(intercept), 0),
        estimable=inverse.estimable & usable,
        intercept_estimable=inverse.intercept_estimable & usable,
        condition=jnp.where(deficient, jnp.inf, condition),
        error_bound=error,
        status=status.astype(jnp.int32),
        geometry=Geometry(
            x_mean=mean[:p],
            y_mean=output(mean[p:]),
            x_norm=norms[:p],
            y_norm=output(norms[p:]),
            explained_norm=output(root(estimates.explained) * unit * y_scale),
            residual_norm=output(root(estimates.rss) * unit * y_scale),
            weight_sum=estimates.weight_sum * unit * unit,
            log_weight_sum=estimates.log_weight_sum,
            whitener=estimates.whitener * (1 / (unit * x_scale))[None],
            null_vector=inverse.null_vector / x_scale,
            penalised=jnp.any(frame.ridge > 0),
            columns=jnp.ones(p, bool),
            absorbed=jnp.zeros((), jnp.int32),
            has_intercept=intercept,
        ),
    )
    # A product, unlike a `where`, makes the derivatives of an invalid fit NaN as well.
    poison = jnp.where(solved.valid, 1, jnp.full_like(error, jnp.nan))

    def flag(a: Array) -> Array:
        if a is solution.n_obs or a.dtype != poison.dtype:
            return a
        return jnp.where(empty & solved.valid, 0, a) * poison

    flagged: Solution = jax.tree.map(flag, solution)
    return flagged
