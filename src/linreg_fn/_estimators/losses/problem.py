"""The data of a regression under any loss, and the least-squares fits that lead to its minimum."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap
from jaxtyping import Bool, Float

from linreg_fn._data.rows import Rows, clean, padded
from linreg_fn._data.status import Status
from linreg_fn._estimators.panel.dummies import Ways, row_sums
from linreg_fn._estimators.panel.identification import regress
from linreg_fn._estimators.panel.within import absorb, labelled
from linreg_fn._runtime.control import when
from linreg_fn._runtime.kernel import Kernel
from linreg_fn._runtime.linalg import matmul, reciprocal, tree_sum
from linreg_fn._runtime.namespace import in_row_order, only, xp, zero_unless
from linreg_fn._runtime.placement import fetched, is_numpy, unsplit
from linreg_fn._runtime.records import register_record
from linreg_fn._solver.fit import Fit, geometry
from linreg_fn._solver.least_squares import least_squares

T = TypeVar("T")

# A column is far from zero if its mean is this many times its deviation.
_FAR = 16


class Point(NamedTuple):
    """A candidate for the minimum, or the difference of two.

    Attributes:
        eta: The linear predictor η of each row: offset + intercept + x·coef + effects.
        coef: The slopes, which the ridge needs.
        scale: The unit of η. That is Huber's σ, and 1 for a family.
    """

    eta: Float[Array, " n"]
    coef: Float[Array, " p"]
    scale: Float[Array, ""]

    def towards(self, other: "Point", share: Array) -> "Point":
        """The point that lies this share of the way to the other."""
        return Point(*((1 - share) * a + share * b for a, b in zip(self, other, strict=True)))

    def less(self, other: "Point") -> "Point":
        """The step from the other point to this one."""
        return Point(*(a - b for a, b in zip(self, other, strict=True)))


@register_record
@dataclass(frozen=True, eq=False)
class Problem:
    """What is fitted, apart from the loss. It is a pytree. `problem_of` makes it.

    Attributes:
        rows: With one output, and `clean`. But x is as the caller's, so that a batch can share it.
        offset: The part of η that is known, or None.
        ridge: `()` or `(p,)`, or None.
        ways: The fixed effects.
        intercept: Whether there is one. It is false beside effects. Static.
    """

    rows: Rows
    offset: Float[Array, " n"] | None
    ridge: Float[Array, "..."] | None
    ways: Ways
    intercept: bool = field(metadata={"static": True})

    @property
    def y(self) -> Float[Array, " n"]:
        return self.rows.y[:, 0]

    @property
    def live(self) -> Bool[Array, " n"]:
        return self.rows.row_weights > 0

    @property
    def total_weight(self) -> Float[Array, ""]:
        weights = self.rows.weights
        return xp.full_like(self.y, len(self.y), shape=()) if weights is None else tree_sum(weights)

    def weigh(self, values: Float[Array, " n"]) -> Float[Array, " n"]:
        """weight·value for each row."""
        return values if self.rows.weights is None else self.rows.weights * values

    def total(self, values: Float[Array, " n"]) -> Float[Array, ""]:
        """Σ weight·value."""
        return tree_sum(self.weigh(values))

    def if_live(self, values: Float[Array, " n"]) -> Float[Array, " n"]:
        """Zero in the dead rows."""
        return values if self.rows.weights is None else zero_unless(values, self.live)

    def plus_offset(self, fitted: Float[Array, " n"]) -> Float[Array, " n"]:
        return fitted if self.offset is None else fitted + self.offset

    def less_offset(self, eta: Float[Array, " n"]) -> Float[Array, " n"]:
        return eta if self.offset is None else eta - self.offset

    def posing(self, weights: Float[Array, " n"] | None, *targets: Float[Array, " n"]) -> Rows:
        """The same features, with other weights and outputs."""
        y = targets[0][:, None] if len(targets) == 1 else xp.stack(targets).T
        return Rows(self.rows.x, y, weights, self.rows.counts, self.rows.columns, self.rows.status)

    def penalty(self, a: Float[Array, " p"], b: Float[Array, " p"]) -> Float[Array, ""] | float:
        """Σ ridge·a·b."""
        return 0.0 if self.ridge is None else xp.sum(self.ridge * a * b)

    def scaled_ridge(self, scale: Array | float) -> Array | None:
        """The ridge beside working weights, which leave out the 1/σ of the Hessian."""
        return None if self.ridge is None else self.ridge * scale

    def fit(self, rows: Rows, scale: Array | float = 1.0) -> Fit:
        """The least-squares fit of some `posing`."""
        ridge = self.scaled_ridge(scale)
        if self.ways:
            return self._kept(regress(absorb(rows, self.ways)[0], ridge))
        return self._kept(least_squares(rows, ridge, intercept=self.intercept))

    def solve(self, rows: Rows, scale: Array | float = 1.0) -> tuple[Fit, Float[Array, "n k"]]:
        """That `fit`, and its value in every row."""
        if not self.ways:
            model = self.fit(rows, scale)
            return model, self.fitted(model)
        within, effects = absorb(rows, self.ways)
        model = regress(within, self.scaled_ridge(scale))
        model, x, values = self._kept((model, within.x, effects.values))
        of_x, of_y = values[:, : len(model.coef)], values[:, len(model.coef) :]
        fitted = self.about_means(model, x) + row_sums(self.ways, of_y)

        def with_dead(fitted: Array) -> Array:
            """A row that these weights leave out may lack a demeaned x, which has more digits."""
            given = self.about_means(model) + row_sums(self.ways, of_y - matmul(of_x, model.coef))
            return xp.where(live, fitted, given)

        live = rows.row_weights[:, None] > 0
        return model, when(xp.any(~live & self.live[:, None]), with_dead, fitted)

    def fitted(self, model: Fit) -> Float[Array, "n k"]:
        """ȳ + (x − x̄)·coef."""
        return self.about_means(model) + geometry(model).y_mean.reshape(1, -1)

    def mean(self, eta: Float[Array, " n"], weights: Float[Array, " n"]) -> Float[Array, ""]:
        """η at the means of x under these weights. Without an intercept, both are 0."""
        return tree_sum(weights * eta) * reciprocal(tree_sum(weights)) * int(self.intercept)

    def about_means(self, model: Fit, x: Array | None = None) -> Float[Array, "n k"]:
        """(x − x̄)·coef. A dead row may lie so far out that it overflows, and is then 0."""
        x, coef = self.rows.x if x is None else x, model.coef
        coef = coef if coef.ndim == 2 else coef[:, None]
        values = self._kept(_CENTRED_PRODUCT(x, geometry(model).x_mean, coef))
        return values if self.rows.weights is None else zero_unless(values, xp.isfinite(values))

    def origin(self, first: Fit) -> Float[Array, " p"]:
        """The mean of each column that is far from zero and independent in a `first` fit, or 0.

        The solver judges a column against its whole norm. Under uneven working weights, such a one
        would soon seem dependent. Measured from here, it has the same fits.
        """
        kept = geometry(first)
        far = xp.abs(kept.x_mean) * xp.sqrt(kept.weight_sum) > _FAR * kept.x_norm
        origin = zero_unless(kept.x_mean, far & first.estimable)
        if is_numpy(origin):
            return origin
        shared = _for_all_with(self.rows.x, only(origin, first.status < Status.EMPTY.value))
        return zero_unless(shared, xp.isfinite(shared))

    def measured_from(self, origin: Float[Array, " p"]) -> "Problem":
        """The same problem, but for its intercept."""
        if not self.intercept or (is_numpy(origin) and not origin.any()):
            return self
        return replace(self, rows=replace(self.rows, x=self.rows.x - origin[None]))

    def every(self, stride: int) -> "Problem":
        """A sample of the rows, with its share of the ridge."""
        rows = self.rows.map(lambda a: in_row_order(a[::stride]))
        offset = None if self.offset is None else self.offset[::stride]
        return replace(self, rows=rows, offset=offset, ridge=self.scaled_ridge(1 / stride))

    def _kept(self, results: T) -> T:
        """NumPy data keep their results in NumPy on either engine, so that no loop is compiled."""
        return fetched(results) if is_numpy(self.rows.x) else results


def problem_of(
    rows: Rows,
    offset: Array | None,
    ridge: Array | None,
    ways: Ways,
    valid: Bool[Array, " n"],
    *,
    intercept: bool,
) -> Problem:
    """A formula in `xp`. A live row is a fault unless it is finite, and its y is `valid`."""
    rows, offset, valid = jax.tree.map(unsplit, (rows, offset, valid))
    if not len(rows):  # A dead row gives every step something to read.
        rows = padded(rows)
        offset, valid, ways = jax.tree.map(lambda a: xp.pad(a, (0, 1)), (offset, valid, ways))
    if offset is not None:
        valid = valid & xp.isfinite(offset)
        offset = zero_unless(offset, valid)
    if not (is_numpy(valid) and valid.all()):
        rows = replace(rows, y=only(rows.y, valid[:, None]))
    if ways:
        rows, ways, _, _ = labelled(rows, ways)
    elif rows.weights is not None:  # The first fit finds what is wrong with x.
        cleaned = clean(replace(rows, x=rows.x[:, :0], columns=None))
        rows = replace(cleaned, x=rows.x, columns=rows.columns)
    return Problem(rows, offset, ridge, ways, intercept and not ways)


@custom_vmap
def _for_all_with(x: Array, origin: Array) -> Array:
    """An origin for all the members that share x, so that none copies it. NaN suits any."""
    return origin


@_for_all_with.def_vmap
def _for_all_with_rule(_: int, batched: list[bool], x: Array, origin: Array) -> tuple[Array, bool]:
    if batched[0] or not batched[1]:
        return _for_all_with(x, origin), batched[1]
    low, high = jnp.nanmin(origin, axis=0), jnp.nanmax(origin, axis=0)
    return _for_all_with(x, jnp.where(_FAR * (high - low) > jnp.abs(low), 0, low)), False


def _centred_product(
    x: Float[Array, "n p"], origin: Float[Array, " p"], coef: Float[Array, "p k"]
) -> Float[Array, "n k"]:
    """What is not finite is in a dead row or a masked column, and counts as the origin."""
    return matmul(zero_unless(x - origin[None], xp.isfinite(x - origin[None])), coef)


_CENTRED_PRODUCT = Kernel.of_formula(
    "centred_product", _centred_product, lambda arrays, *_: arrays["transposed"].T
)
