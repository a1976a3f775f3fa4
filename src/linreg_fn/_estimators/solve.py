"""`solve`: from a summary to its fit, by least squares, the lasso or within bounds."""

from math import inf

from linreg_fn._data.arguments import read_mask
from linreg_fn._data.faults import check_status
from linreg_fn._data.penalty import PenaltyLike, read_penalty_rows
from linreg_fn._data.reading import check_flag
from linreg_fn._data.table import ArrayLike
from linreg_fn._estimators.constrained.finish import fit_within
from linreg_fn._estimators.constrained.fits import BOUNDS, LASSO
from linreg_fn._estimators.constrained.limits import read_limits
from linreg_fn._runtime.dispatch import at_once, intermediate
from linreg_fn._runtime.placement import fetched
from linreg_fn._runtime.scaling import ldexp
from linreg_fn._scale.summary import Summary, check_summary, plain_fit, source_of, sums_of
from linreg_fn._solver.fit import Fit, geometry, updated
from linreg_fn._solver.penalised import add_penalty, of_data_alone
from linreg_fn._solver.sums import renewed


def solve(
    summary: Summary,
    *,
    ridge: ArrayLike = 0.0,
    penalty: PenaltyLike = None,
    intercept: bool = True,
    columns: ArrayLike | None = None,
    lasso: ArrayLike | None = None,
    positive: bool = False,
    lower: ArrayLike = -inf,
    upper: ArrayLike = inf,
    equal: tuple[ArrayLike, ArrayLike] | None = None,
) -> Fit:
    """The `Fit` of the rows of a summary, at a cost that does not depend on their number.

    `ridge`, `penalty`, `intercept` and `columns` are those of `fit`, so one summary serves any
    number of penalties and of subsets of its features. The rows are gone, and cannot refine the
    answer.

    With `lasso` or `positive` it is the fit of `fit_lasso`, and with `lower`, `upper` or `equal`
    that of `fit_bounded`. Both need one output.

    Raises:
        ValueError: A concrete summary has no live row or took in a bad one, or a ridge is negative;
            options of both `fit_lasso` and `fit_bounded` are given; or as those two do.

    Warns:
        RankWarning: As those functions do.

    Examples:
        >>> from linreg_fn import solve, summarize
        >>> summary = summarize([1.0, 2.0, 3.0], [3.0, 5.0, 7.0])
        >>> solve(summary)
        Fit(coef=[2], intercept=1, n_obs=3, ...)
        >>> solve(summary, lasso=2.0).coef.tolist(), solve(summary, upper=1.0).coef.tolist()
        ([1.5], [1.0])
    """
    check_summary(summary, "solve")
    intercept, positive = check_flag(intercept, "intercept"), check_flag(positive, "positive")
    of_lasso = lasso is not None or positive
    of_bounds = equal is not None or _is_given(lower, -inf) or _is_given(upper, inf)
    if of_lasso and of_bounds:
        raise ValueError(
            "solve takes the options of fit_lasso (lasso, positive) or those of fit_bounded "
            "(lower, upper, equal), not both. For a lasso with lower=0, pass positive=True."
        )
    sums, source = sums_of(summary), source_of(summary)
    mask = read_mask(columns, sums.p, source.feature_names)
    more = read_penalty_rows(penalty, sums.p, sums.anchor.dtype, source, mask)
    if not (of_lasso or of_bounds):
        return plain_fit(summary, ridge, mask, more, intercept=intercept)
    limits = read_limits(
        sums,
        source,
        mask,
        ridge=ridge,
        lasso=0.0 if lasso is None else lasso,
        lower=0.0 if positive else lower,
        upper=upper,
        equal=equal,
    )
    estimator = LASSO if of_lasso else BOUNDS
    if more is not None:
        sums, counted = add_penalty(sums, more, intercept=intercept)
        model = fit_within(sums, source, limits, estimator, intercept=intercept)
        model = at_once(of_data_alone)(model, *counted)
        check_status(model.status, source, model)
        return model
    # A search works in the caller's units, out of which decay may have taken the sums.
    younger, *penalties = intermediate(renewed)(sums, limits.ridge, limits.lasso)
    limits = limits._replace(ridge=penalties[0], lasso=penalties[1])
    model = fit_within(younger, source, limits, estimator, intercept=intercept)
    scaled = model.rss, geometry(model).mean_decay
    rss, mean_decay = (at_once(ldexp)(a, 2 * fetched(sums.census.decay_exponent)) for a in scaled)
    return updated(model, rss=rss, mean_decay=mean_decay)


def _is_given(bound: object, default: float) -> bool:
    return not (isinstance(bound, float) and bound == default)
