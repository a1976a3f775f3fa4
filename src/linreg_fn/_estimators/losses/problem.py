"""The data of a regression under any loss, and the least-squares fits that lead to its minimum."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

import jax
from jax import Array
from jaxtyping import Bool, Float

from linreg_fn._data.rows import Rows, clean
from linreg_fn._estimators.panel.dummies import Ways, row_sums
from linreg_fn._estimators.panel.identification import regress
from linreg_fn._estimators.panel.within import absorb, labelled
from linreg_fn._runtime.kernel import Kernel
from linreg_fn._runtime.linalg import matmul, reciprocal, tree_sum
from linreg_fn._runtime.namespace import stop_gradient, xp, zero_unless
from linreg_fn._runtime.placement import fetched, is_numpy, unsplit
from linreg_fn._runtime.records import register_record
from linreg_fn._solver.fit import Fit, geometry
from linreg_fn._solver.least_squares import least_squares

T = TypeVar("T")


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
        rows: With one output. If any row may be dead, they are clean.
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
        if self.ways:
            within, effects = absorb(rows, self.ways)
            model, values = self._kept((regress(within, self.scaled_ridge(scale)), effects.values))
            of_x, of_y = values[:, : len(model.coef)], values[:, len(model.coef) :]
            levels = row_sums(self.ways, of_y - matmul(of_x, model.coef))
            return model, self.tamed(self.about_means(model) + levels)
        model = self.fit(rows, scale)
        fitted, kept = self.about_means(model), geometry(model)
        if self.intercept:
            # Far from zero the rounding of x̄ shifts all rows visibly, but their mean is known.
            total = tree_sum(rows.row_weights[:, None] * fitted)
            fitted += (kept.y_mean - stop_gradient(total * reciprocal(kept.weight_sum)))[None]
        return model, fitted

    def about_means(self, model: Fit) -> Float[Array, "n k"]:
        """(x − x̄)·coef, for the means of a fit."""
        coef = model.coef if model.coef.ndim == 2 else model.coef[:, None]
        return self.tamed(self._kept(_CENTRED_PRODUCT(self.rows.x, geometry(model).x_mean, coef)))

    def tamed(self, values: Array) -> Array:
        """A dead row may lie so far out that its value overflows. It is then 0."""
        return values if self.rows.weights is None else zero_unless(values, xp.isfinite(values))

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
    if offset is not None:
        valid = valid & xp.isfinite(offset)
        offset = zero_unless(offset, valid)
    if not (is_numpy(valid) and valid.all()):
        rows = replace(rows, y=xp.where(valid[:, None], rows.y, float("nan")))
    if ways:
        rows, ways, _, _ = labelled(rows, ways)
    elif rows.weights is not None or rows.columns is not None:
        rows = clean(rows)
    return Problem(rows, offset, ridge, ways, intercept and not ways)


def _centred_product(
    x: Float[Array, "n p"], origin: Float[Array, " p"], coef: Float[Array, "p k"]
) -> Float[Array, "n k"]:
    return matmul(x - origin[None], coef)


_CENTRED_PRODUCT = Kernel.of_formula(
    "centred_product", _centred_product, lambda arrays, *_: arrays["transposed"].T
)
