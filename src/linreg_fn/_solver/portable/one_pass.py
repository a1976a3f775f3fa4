"""The solver of `solve.py`, for sums whose rows are gone and whose weights may have decayed."""

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from linreg_fn._runtime.control import opaque
from linreg_fn._runtime.scaling import ldexp
from linreg_fn._solver.fit import Fit
from linreg_fn._solver.portable import bounds, decay
from linreg_fn._solver.portable.columns import describe_sums, present_terms
from linreg_fn._solver.portable.report import report
from linreg_fn._solver.portable.solve import solve_normal_equation
from linreg_fn._solver.sums import LEAST_DECAY_EXPONENT, Sums


def solve_sums(
    sums: Sums,
    ridge: Float[Array, " #p"] | None,
    columns: Bool[Array, " p"] | None,
    *,
    intercept: bool,
) -> Fit:
    """Steps 2 and 4. Without rows there is no refinement."""
    sums, ridge = opaque((sums, ridge))
    described = describe_sums(sums, ridge, present_terms(sums.p, columns, intercept))
    found, _ = solve_normal_equation(sums, described, ridged=ridge is not None)
    # A relative change δ in the weights moves a term by at most δ·‖r‖ times its sensitivity.
    census, (w, error, rss) = sums.census, found.estimate
    error += decay.weight_error(census) * jnp.outer(found.sensitivity, jnp.sqrt(rss))
    found = found._replace(estimate=bounds.Estimate(w, error, rss))
    # Decay may have taken the weights out of range, so they are reported without its exponent.
    exponent = described.exponent - census.decay_exponent
    total = ldexp(sums.words[0, 0, 0], 2 * exponent[0])
    gone = census.decay_exponent < LEAST_DECAY_EXPONENT
    solved = report(
        found,
        described._replace(exponent=exponent, weight_sum=total),
        census._replace(count=jnp.where(gone, 0, census.count)),
        intercept=intercept,
        cutoff=sums.cutoff,
        fading=decay.is_fading(sums),
    )
    return decay.of_effective_rows(solved.fit, census)
