"""Instrumental variables: `fit_iv`."""

from dataclasses import replace
from typing import NamedTuple

from jax import Array
from jaxtyping import Float

from linreg_fn._data.arguments import Weights
from linreg_fn._data.labels import Labels
from linreg_fn._data.precision import as_float
from linreg_fn._data.reading import check_flag, read_table
from linreg_fn._data.rows import Rows, read_rows
from linreg_fn._data.table import ArrayLike, Table
from linreg_fn._estimators.panel.dummies import Ways
from linreg_fn._estimators.panel.identification import fit_independent, fitted_noise, regress
from linreg_fn._estimators.panel.noise import (
    NoisyColumns,
    NoisyRows,
    as_given,
    fit_on_nothing,
    side_by_side,
)
from linreg_fn._estimators.panel.within import NumGroups, absorb, read_ways
from linreg_fn._runtime.autodiff import with_derivatives_of
from linreg_fn._runtime.dispatch import intermediate
from linreg_fn._runtime.linalg import epsilon, matmul, tree_sum
from linreg_fn._runtime.namespace import stop_gradient, xp
from linreg_fn._runtime.placement import with_last_axis
from linreg_fn._solver.conclusion import conclude, linear_in_y
from linreg_fn._solver.estimator import Estimator
from linreg_fn._solver.fit import Fit, failed, geometry, updated

INSTRUMENTS = Estimator(
    name="instruments",
    no_leverages="a fit with instruments has none: its residuals are not a projection of y",
    instrumented=True,
    same_rows=(
        "Pass the same x, y and weights as to `fit_iv`, and its z as instruments. If it had "
        "groups, pass them as effects=groups. Without effects=, all three must then be demeaned, "
        "as by demean(x, groups, weights=weights), and leave out any instrument that the effects "
        "and the other instruments determine."
    ),
)


class TwoStages(NamedTuple):
    """Two-stage least squares.

    Attributes:
        fit: The fit of y on x̂, with the residuals of y − x·coef.
        first: The fit of x on the instruments, where those that add nothing are masked.
        instruments: Those that `first` has. Of more than there are rows, they are only n.
        predicted: The rows, with x̂ in place of x.
    """

    fit: Fit
    first: Fit
    instruments: NoisyColumns
    predicted: NoisyRows


def fit_iv(
    x: ArrayLike,
    y: ArrayLike,
    z: ArrayLike,
    *,
    groups: Labels | None = None,
    weights: Weights = None,
    num_groups: NumGroups = None,
    intercept: bool = True,
) -> Fit:
    """Two-stage least squares: the fit of `y` on x̂, the projection of `x` on the instruments.

    Residuals are y − intercept − x·coef, and `infer` gives the classical errors of 2SLS. The other
    covariances need `instruments=z`. The result is differentiable in `x`, `y`, `z` and `weights`.

    A regressor is not estimable if the other columns of x̂ leave no more of its own than rounding
    could: about 256·eps of the norm that it had before the projection. A redundant instrument is
    harmless.

    Args:
        x: All the regressors, `(n,)` or `(n, p)`.
        y: Targets, `(n,)` or `(n, k)`.
        z: All the instruments, the exogenous regressors among them: `(n,)` or `(n, m)`, m ≥ p.
        groups: Fixed effects, as in `demean`. They take the place of the intercept, so `predict`
            takes `x` demeaned, and the covariances need `effects=groups`.
        weights: As in `fit`.
        num_groups: As in `demean`.
        intercept: Whether both stages have one. Static under `jit`.

    Raises:
        ValueError: If there are fewer instruments than regressors, and as `fit` and `demean` do.

    Warns:
        RankWarning: If concrete instruments do not identify every regressor.

    Examples:
        >>> from linreg_fn import fit_iv
        >>> fit_iv([1, 3, 4, 8], [4, 2, 9, 13], [0, 0, 1, 1])
        Fit(coef=[2], intercept=-1, n_obs=4, rank=2, error_bound=..., status=OK)
    """
    intercept = check_flag(intercept, "intercept") and groups is None
    table = read_table(z, "z")
    rows = read_rows(x, y, weights, like=table.values, z=z, groups=groups)
    table = as_instruments(table, rows)
    if (m := table.values.shape[1] if table.values.ndim == 2 else 1) < (p := rows.x.shape[1]):
        raise ValueError(
            f"There are fewer instruments than regressors: z has {m} column{'s' * (m != 1)}, and "
            f"x has {p}. z holds all the instruments, the exogenous regressors among them."
        )
    if groups is None and num_groups is not None:
        raise ValueError("num_groups was given without groups.")
    ways = () if groups is None else read_ways(groups, num_groups, rows)

    def estimate(rows: Rows) -> Fit:
        return two_stages(*with_instruments(rows, table, ways, intercept=intercept)).fit

    return conclude(linear_in_y(estimate, rows), rows.source, INSTRUMENTS)


def as_instruments(z: Table, rows: Rows) -> Table:
    """`z` in the dtype of `rows`, if it has a row for each of them."""
    n, shape = len(rows), z.values.shape
    if len(shape) not in (1, 2) or shape[0] != n:
        raise ValueError(
            f"{z.argument} must have shape ({n},) or ({n}, m) to match x of shape {rows.x.shape}, "
            f"not {shape}."
        )
    return z._replace(values=as_float(z, rows.x.dtype, keep="spread", weights=rows.weights))


def with_instruments(
    rows: Rows, z: Table, ways: Ways, *, intercept: bool
) -> tuple[NoisyRows, NoisyColumns]:
    """The rows and their instruments, less any effects. A row that is bad in one is so in both."""
    source = rows.source._replace(tables=(*rows.source.tables, z))
    columns = z.values if z.values.ndim == 2 else with_last_axis(z.values)
    both = replace(rows, y=side_by_side(rows.y, columns), source=source)
    both = absorb(both, ways)[0] if ways else as_given(both, intercept=intercept)
    within, instruments = _set_apart(both, k=rows.y.shape[1])
    return replace(within, source=source), instruments


def two_stages(rows: NoisyRows, z: NoisyColumns) -> TwoStages:
    """Fit y on x as `z` predicts it."""
    predicted, first, instruments = first_stage(rows, z)
    second = regress(predicted)
    left = fit_on_nothing(residuals(second, rows).values, rows.weights, intercept=rows.intercept)
    left = failed(left, rows.status)
    model = updated(second, rss=left.rss, residual_norm=geometry(left).residual_norm)
    return TwoStages(model, first, instruments, predicted)


def first_stage(rows: NoisyRows, z: NoisyColumns) -> tuple[NoisyRows, Fit, NoisyColumns]:
    """The rows with x̂ in place of x, the fit of x that predicts it, and that fit's part of `z`."""
    first, stage = fit_independent(rows.posing(z, rows.features))
    first = updated(first, absorbed=rows.absorbed)
    return rows.posing(_predicted(first, stage), rows.targets), first, stage.features


@intermediate
def residuals(model: Fit, rows: NoisyRows) -> NoisyColumns:
    """y − intercept − x·coef, from the means so that an offset costs no digits."""
    x, y, sizes = rows.features, rows.targets, xp.abs(stop_gradient(model.coef))
    values = (y.values - y.mean[None]) - matmul(x.values - x.mean[None], model.coef)
    spread, noise = y.spread + matmul(x.spread, sizes), y.noise + matmul(x.noise, sizes)
    return NoisyColumns(values, xp.zeros_like(y.mean), spread, noise)


@intermediate
def centred(rows: NoisyRows) -> Float[Array, "n p"]:
    """x, less its means if there is an intercept."""
    if not rows.intercept:
        return rows.x
    total = tree_sum(rows.row_weights)
    share = rows.row_weights / xp.where(total > 0, total, 1)
    x = rows.x - matmul(share, rows.x)[None]
    # Far from zero the rounding of a mean is a visible part of a centred row.
    x -= stop_gradient(matmul(share, x))[None]
    return x


@intermediate
def _set_apart(rows: NoisyRows, *, k: int) -> tuple[NoisyRows, NoisyColumns]:
    """The rows with their first k outputs, and the other outputs."""
    y, others = rows.targets.split(k)
    return rows.posing(rows.features, y), others


@intermediate
def _predicted(first: Fit, stage: NoisyRows) -> NoisyColumns:
    """x̂, measured from its mean so that an offset costs no digits.

    An exogenous regressor is its own projection, and keeps its own bits. Its derivatives are still
    those of the projection, since x may move while z does not.
    """
    z, x = stage.features, stage.targets
    fitted = matmul(z.values - z.mean[None], first.coef)
    fixed, first, stage, given = stop_gradient((fitted, first, stage, x))
    exogenous = geometry(first).residual_norm <= epsilon(fixed) * given.spread
    values = xp.where(exogenous[None], given.values, fixed)
    return x._replace(
        values=with_derivatives_of(lambda fitted: fitted, values, fitted),
        noise=xp.where(exogenous, given.noise, fitted_noise(first, stage)),
    )
