"""A model's columns, and the regressions on them. Effects are taken out of each column once."""

from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from linreg_fn._data.faults import Source, check_status
from linreg_fn._data.rows import Rows
from linreg_fn._estimators.gls import GLS, Whitened, by_autoregression, fit_whitened
from linreg_fn._estimators.panel.connection import Sets
from linreg_fn._estimators.panel.dummies import Way, Ways
from linreg_fn._estimators.panel.effects import EFFECTS
from linreg_fn._estimators.panel.identification import regress
from linreg_fn._estimators.panel.instruments import INSTRUMENTS, TwoStages, two_stages
from linreg_fn._estimators.panel.noise import NoisyColumns, NoisyRows, as_given
from linreg_fn._estimators.panel.within import absorb
from linreg_fn._runtime.namespace import as_operand
from linreg_fn._solver.conclusion import in_callers_form
from linreg_fn._solver.estimator import LEAST_SQUARES
from linreg_fn._solver.fit import Fit
from linreg_fn._solver.least_squares import least_squares
from linreg_fn.formula._frames import Floats, Mask
from linreg_fn.formula._groups import Codes
from linreg_fn.formula._time import Integers

T = TypeVar("T")


class Outcomes(NamedTuple):
    """A family's name, the response and the weights as given, and the fitted linear predictor."""

    family: str
    y: Floats
    weights: Floats | None
    eta: Floats = np.empty(0)


class ModelMatrix(NamedTuple):
    """The columns that a formula gives.

    Attributes:
        x: The regressors, the endogenous ones first, without a constant.
        y: The response.
        instruments: Those that are not among the regressors, or None without endogenous ones.
        weights: The positive weight of each row with all its copies, or None.
        groups: `(n, q)` codes of the fixed effects, each of which occurs, or None.
        intercept: Whether to fit one. It is false beside effects.
        endogenous: How many columns of `x` are.
        counts: How many identical rows each stands for, or None.
        units: The code of each row's unit, or None.
        periods: Each row's period, or None.
        offset: What was taken from the response to give `y`, or None.
        ar: The coefficients of the errors' autoregression, or None.
        outcomes: Those of a family, or None. With them, `y` and `weights` are its working ones.
    """

    x: Floats
    y: Floats
    instruments: Floats | None
    weights: Floats | None
    groups: Codes | None
    intercept: bool
    endogenous: int
    counts: Floats | None = None
    units: Codes | None = None
    periods: Integers | None = None
    offset: Floats | None = None
    ar: Floats | None = None
    outcomes: Outcomes | None = None

    @property
    def in_time(self) -> Integers | slice:
        """The order of the rows of one series."""
        is_sorted = self.periods is None or (np.diff(self.periods) > 0).all()
        return slice(None) if self.periods is None or is_sorted else np.argsort(self.periods)

    @property
    def ways(self) -> Ways:
        """The fixed effects, as `absorb` takes them."""
        columns: Any = () if self.groups is None else np.ascontiguousarray(self.groups.T)
        return tuple(Way(codes, int(codes.max()) + 1) for codes in columns)

    @property
    def exogenous(self) -> Floats:
        """The instruments, and then the regressors that need none."""
        others = self.x[:, self.endogenous :]
        return others if self.instruments is None else np.column_stack([self.instruments, others])

    @property
    def response(self) -> Floats:
        """`y`, with the offset put back."""
        return self.y if self.offset is None else self.y + self.offset

    @property
    def as_given(self) -> "ModelMatrix":
        """With a family's own response and weights. No offset was taken from that response."""
        given = self.outcomes
        if given is None:
            return self
        return self._replace(y=given.y, weights=given.weights, offset=None, outcomes=None)

    def scaled(self, values: Floats) -> Floats:
        """√weight·values, of shape `(n,)`."""
        return values if self.weights is None else np.sqrt(self.weights) * values


class Within(NamedTuple):
    """A model's rows as the solver takes them, in NumPy arrays.

    Attributes:
        rows: x and y, less any effects. With effects or instruments they are `NoisyRows`.
        intercept: Whether their fits have one.
        z: All the instruments likewise, the exogenous regressors last, or None.
        effects: For each way, what was taken out of x, of y, and then of the other columns.
        sets: The connected sets of their levels.
        whitened: With an autoregression, the rows that its fits are of.
    """

    rows: Rows
    intercept: bool
    z: NoisyColumns | None
    effects: list[Floats]
    sets: Sets
    whitened: Whitened | None = None

    def regress(self, columns: Mask | None = None) -> Fit:
        """Least squares of y on some of the regressors, by default all."""
        mask = None if columns is None else as_operand(columns)
        if self.whitened is not None:
            whitened = self.whitened._replace(rows=replace(self.whitened.rows, columns=mask))
            return as_numpy(fit_whitened(whitened, None, intercept=self.intercept))
        rows = replace(self.rows, columns=mask)
        if isinstance(rows, NoisyRows):
            return as_numpy(regress(rows))
        return as_numpy(least_squares(rows, intercept=self.intercept))


class Estimation(NamedTuple):
    """A model's own fit, and with instruments the stages that led to it."""

    fit: Fit
    stages: TwoStages | None


def take_out_effects(matrix: ModelMatrix, *others: Floats) -> Within:
    """The rows of `matrix` less their effects. Of the `others`, only the effects are wanted."""
    instruments = [] if matrix.instruments is None else [matrix.instruments]
    outputs = matrix.y[:, None]
    if instruments or others:
        outputs = np.vstack([matrix.y, *(z.T for z in instruments), *others]).T
    arrays: Any = matrix.x, outputs, matrix.weights, matrix.counts
    rows, ways = Rows(*arrays), matrix.ways
    if matrix.ar is not None:
        series = rows.map(lambda a: a[matrix.in_time])
        whitened = by_autoregression(series, matrix.ar, intercept=matrix.intercept)
        return Within(rows, matrix.intercept, None, [], {}, jax.device_get(whitened))
    if not (ways or instruments):
        return Within(rows, matrix.intercept, None, [], {})
    effects: Any = []
    sets: Sets = {}
    if ways:
        noisy, taken = jax.device_get(absorb(rows, ways))
        effects, sets = taken.by_way(), taken.sets
    else:
        noisy = jax.device_get(as_given(rows, intercept=matrix.intercept))
    x, (y, rest), z = noisy.features, noisy.targets.split(1), None
    if matrix.instruments is not None:
        z = rest.take(slice(matrix.instruments.shape[1])).beside(x.split(matrix.endogenous)[1])
    # The solver is quicker without weights than with the ones that cleaning gives.
    noisy = replace(noisy, weights=rows.weights)
    return Within(noisy.posing(x, y), matrix.intercept, z, effects, sets)


def is_absorbed(ways: Ways, column: Floats) -> bool:
    """Whether the effects leave nothing of a column but its rounding."""
    arrays: Any = np.empty((len(column), 0)), column[:, None]
    with jax.enable_x64(True):
        return not np.asarray(absorb(Rows(*arrays), ways)[0].y).any()


def solve_model(within: Within, names: tuple[str, ...]) -> Estimation:
    """Fit the model, whose regressors have these `names`."""
    stages, estimator = None, EFFECTS if within.effects else LEAST_SQUARES
    estimator = estimator if within.whitened is None else GLS
    if within.z is not None:
        assert isinstance(within.rows, NoisyRows)
        stages, estimator = jax.device_get(two_stages(within.rows, within.z)), INSTRUMENTS
    model, source = within.regress() if stages is None else stages.fit, Source(names)
    check_status(model.status, source, model)
    return Estimation(as_numpy(in_callers_form(model, source, estimator)), stages)


def residual_df(model: Fit) -> int:
    """Rows, less the rank and whatever the effects took."""
    return int(model.n_obs) - int(model.rank) - int(model.absorbed)


def as_numpy(result: T) -> T:
    """A result of the core in read-only NumPy arrays, which stay float64 where x64 is off."""
    converted: T = jax.tree.map(read_only, result)
    return converted


def read_only(values: T) -> T:
    """A view that cannot be written to."""
    view = np.asarray(values).view()
    view.flags.writeable = False
    return view  # type: ignore[return-value]
