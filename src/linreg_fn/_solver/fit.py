"""`Fit`, the result of every fitting function.

Inside the package, a fit has the axis k of its outputs even if there is one, and may hold NumPy
arrays. `conclude` gives it the form that the caller gets, with no such axis for a 1-D y.

The annotations of `Fit` and `Geometry` are the one declaration of their arrays. The layout of a
file follows from them, so a change to them makes a new version of files and of pickles.
"""

from collections.abc import Iterator, Mapping
from dataclasses import MISSING, dataclass, field, fields, replace
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple, Self, get_type_hints

import jax
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int, Int32
from numpy.typing import NDArray

from linreg_fn._data.display import show_labels, show_numbers, show_status
from linreg_fn._data.members import Index, take_labels, take_members
from linreg_fn._data.penalty import Penalty
from linreg_fn._data.status import Status, is_fault
from linreg_fn._runtime.dispatch import intermediate
from linreg_fn._runtime.namespace import invalidate, xp
from linreg_fn._runtime.placement import Deferring
from linreg_fn._runtime.records import register_record
from linreg_fn._solver.estimator import LEAST_SQUARES, Estimator

# Only type checkers can subscript it. Left bare, it would make each label `Any` to them.
if TYPE_CHECKING:
    _Label = np.generic[object]
else:
    _Label = np.generic


@register_record
@dataclass(frozen=True, kw_only=True, eq=False)
class Minimum:
    """What a fit keeps of a loss other than the square. None stands for what its loss lacks.

    Attributes:
        deviance: The least value, without the ridge.
        log_likelihood: That of a family.
        scale: Huber's σ.
        threshold: Huber's c.
        has_offset: Whether the linear predictor had one. Static.
        has_given_scale: Whether σ was given. Static.
    """

    deviance: Float[Array, "*batch"]
    log_likelihood: Float[Array, "*batch"] | None = None
    scale: Float[Array, "*batch"] | None = None
    threshold: Float[Array, "*batch"] | None = None
    has_offset: bool = field(default=False, metadata={"static": True})
    has_given_scale: bool = field(default=False, metadata={"static": True})


@register_record
@dataclass(frozen=True, kw_only=True, eq=False)
class Geometry(Deferring):
    """What classical inference needs of the data, without the data.

    Write X̃ for the live rows of `x − x_mean`, each scaled by √weight. Without an intercept
    nothing is centred, and both means are zero. Norms stand in for sums of squares, which
    overflow in float32 at units that the norms survive.

    Under decay factors d, the weights here are those of the fit times Σd/Σd². So they are those of
    `effective_rows` rows, and stay in range however old the rows are.

    Under another loss, each weight here is multiplied by the row's curvature at the minimum, and y
    is the working response. Only the counts and `log_weight_sum` are of the caller's weights.

    Attributes:
        x_mean: Weighted means of the features.
        y_mean: Weighted means of the outputs.
        x_norm: Column norms of X̃.
        y_norm: √(total sum of squares) of each output.
        explained_norm: ‖X̃·coef‖ of each output, which keeps its digits when it is small.
        residual_norm: √rss of each output.
        weight_sum: Σ weight.
        log_weight_sum: Σ log(weight) over the live rows, without their decay.
        effective_rows: (Σd)²/Σd², which is `n_obs` without decay.
        mean_decay: Σd²/Σd, which is 1 without decay. It may underflow.
        whitener: F, such that X̃Fᵀ has orthonormal columns and FᵀF is a generalised inverse of
            X̃ᵀX̃. It has at most min(n, p) rows; those past the rank are zero. It is defined up to
            a rotation from the left. With a penalty S, FᵀF inverts X̃ᵀX̃ + S. But no n rows can do
            so for a wide fit, which then has here a root R, with RᵀR + diag(ridge) = X̃ᵀX̃ + S.
        null_vector: A generic vector v with X̃v = 0, zero on the estimable features. The data
            determine c·coef exactly when c·v = 0.
        weighted: Whether a live row has a precision weight other than 1. Counts and decay are none.
        penalised: Whether any ridge is positive, or a `penalty` is not zero.
        ridge: That of each feature, in the fit's own weights. None until `conclude`.
        penalty: What `penalty=` gave, if anything. The norms here then include its rows, and
            are those of the fit's own weights.
        minimum: What a loss other than the square adds, if that is what was minimised.
        columns: False for the features that a mask left out. Their means, norms and columns of
            the whitener are zero.
        absorbed: The degrees of freedom that fixed effects took.
        has_intercept: Whether an intercept was fitted. Static.
        estimator: What was fitted, which decides what inference holds. Static.
    """

    x_mean: Float[Array, "*batch p"]
    y_mean: Float[Array, "*batch k"]
    x_norm: Float[Array, "*batch p"]
    y_norm: Float[Array, "*batch k"]
    explained_norm: Float[Array, "*batch k"]
    residual_norm: Float[Array, "*batch k"]
    weight_sum: Float[Array, "*batch"]
    log_weight_sum: Float[Array, "*batch"]
    effective_rows: Float[Array, "*batch"]
    mean_decay: Float[Array, "*batch"]
    whitener: Float[Array, "*batch m p"]
    null_vector: Float[Array, "*batch p"]
    weighted: Bool[Array, "*batch"]
    penalised: Bool[Array, "*batch"]
    columns: Bool[Array, "*batch p"]
    absorbed: Int32[Array, "*batch"]
    ridge: Float[Array, "*batch p"] | None
    penalty: Penalty | None = None
    minimum: Minimum | None = None
    has_intercept: bool = field(metadata={"static": True})
    estimator: Estimator = field(default=LEAST_SQUARES, metadata={"static": True})


@register_record
@dataclass(frozen=True, kw_only=True, eq=False)
class Fit(Deferring):
    """A fitted linear model, and how far to trust it. It is a pytree, and never holds the data.

    A batch of fits, as from `fit_groups` or `jax.vmap`, is one `Fit` whose arrays begin with the
    batch's axes. `len(models)`, `models[i]` and a loop go over the first of them; `i` is an int, a
    slice, or an array of positions or booleans, and may be traced.

    Attributes:
        coef: `(p,)`, or `(p, k)` for several outputs.
        intercept: `()` or `(k,)`. It is 0 when none was fitted.
        rss: The weighted residual sum of squares, `()` or `(k,)`.
        n_obs: The number of rows of positive weight, as a float.
        rank: The rank of the design, its intercept and ridge rows included.
        estimable: `(p,)` booleans, false where the data do not determine the coefficient.
        intercept_estimable: The same for the intercept.
        condition: An estimate of the condition number of the centred, unit-scaled features.
            Without an intercept they are not centred, a ridge counts as rows, and a deficient
            design gives inf.
        error_bound: A bound on ‖D(w − w*)‖∞ / max(‖Dw*‖∞, ‖y‖₂) over the estimable terms, where
            w* is the exact solution and D holds the design's column norms.
        status: A `Status` code.
        feature_names: The column names of a data frame, or `None`. Static.
        labels: The label of each member of `fit_groups`, as a NumPy array, and otherwise `None`.
            It is no part of the pytree, so a transformation drops it.
    """

    coef: Float[Array, "*batch p k"]
    intercept: Float[Array, "*batch k"]
    rss: Float[Array, "*batch k"]
    n_obs: Float[Array, "*batch"]
    rank: Int32[Array, "*batch"]
    estimable: Bool[Array, "*batch p"]
    intercept_estimable: Bool[Array, "*batch"]
    condition: Float[Array, "*batch"]
    error_bound: Float[Array, "*batch"]
    status: Int32[Array, "*batch"]
    feature_names: tuple[str, ...] | None = field(default=None, metadata={"static": True})
    labels: NDArray[_Label] | None = field(default=None, metadata={"dropped": True})
    _geometry: Geometry

    @property
    def absorbed(self) -> Array:
        """The degrees of freedom that fixed effects took; 0 without them."""
        return self._geometry.absorbed

    @property
    def deviance(self) -> Array:
        """That of `fit_glm`, or the objective of `fit_huber` without its ridge. Otherwise `rss`."""
        minimum = self._geometry.minimum
        return self.rss if minimum is None else minimum.deviance

    @property
    def scale(self) -> Array:
        """The σ of `fit_huber`. It is NaN for any other fit, whose σ, if any, `infer` estimates."""
        minimum = self._geometry.minimum
        if minimum is None or minimum.scale is None:
            return xp.full_like(self.deviance, np.nan)
        return minimum.scale

    def __len__(self) -> int:
        return self._batch()[0]

    def __getitem__(self, index: Index) -> Self:
        members = take_members(self, self._batch(), index)
        return replace(members, labels=take_labels(self.labels, index))

    def __iter__(self) -> Iterator[Self]:
        return (self[at] for at in range(len(self)))

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        batch = getattr(self.status, "shape", ())
        shown = {"batch": str(batch)} if batch else {}
        shown |= {"coef": show_numbers(self.coef), "intercept": show_numbers(self.intercept)}
        shown["n_obs"] = show_numbers(self.n_obs, digits=16)
        if not batch:
            shown["rank"] = show_numbers(self.rank)
            shown["error_bound"] = show_numbers(self.error_bound, digits=2)
        if self._geometry.minimum is not None:
            shown["loss"] = repr(self._geometry.estimator.loss)
        shown["status"] = show_status(self.status)
        if self.feature_names is not None:
            shown["feature_names"] = show_labels(self.feature_names)
        if self.labels is not None:
            shown["labels"] = show_labels(self.labels)
        return f"Fit({', '.join(f'{name}={text}' for name, text in shown.items())})"

    def _batch(self) -> tuple[int, ...]:
        if not (batch := np.shape(self.status)):
            raise TypeError("This Fit is one model, not a batch. Its coefficients are in .coef.")
        return batch


class Solved(NamedTuple):
    """What an engine returns: the fit, and what derivatives need beside it.

    A wide problem with a ridge has a Gram matrix of rank above n, which no whitener of n rows
    inverts. Its whitener is that of the features without a ridge, alone, and it has a
    `pseudoinverse` and a `residual`. They are `None` in every other problem.

    Attributes:
        fit: The solution.
        pseudoinverse: Pᵀ, where coef = P·(√weight·y). Dead rows are zero.
        residual: √weight·(y − ŷ), to its own digits however small the ridge makes it.
        bounds: The error bound of each output.
        status: INVALID_INPUT in a member of a batch whose y was not finite, and was fitted as
            zeros. See `folding.py`.
    """

    fit: Fit
    pseudoinverse: Float[Array, "*batch n p"] | None = None
    residual: Float[Array, "*batch n k"] | None = None
    bounds: Float[Array, "*batch k"] | None = None
    status: Int32[Array, "*batch"] | None = None


# The `status` of a `Solved` that is no member of a batch.
UNSPOILT: Any = np.int32(Status.OK.value)

_OF_GEOMETRY = tuple(each.name for each in fields(Geometry))
_NAMES = (*(each.name for each in fields(Fit) if each.name != "_geometry"), *_OF_GEOMETRY)
_read_fields = attrgetter(*(f"_geometry.{n}" if n in _OF_GEOMETRY else n for n in _NAMES))
_DEFAULTS = {f.name: f.default for f in fields(Fit) + fields(Geometry) if f.default is not MISSING}
_DEFAULTS["ridge"] = None  # As a default of the class, it would hide a deferred one.
# The type of each array that the engines give, and its axes after those of the batch:
# ("float", "pk") for `coef`.
ARRAYS: dict[str, tuple[str, str]] = {
    name: (
        "float" if "float32" in hint.dtypes else hint.dtypes[0],
        "".join(hint.dim_str.split()[1:]),
    )
    for name, hint in (get_type_hints(Fit) | get_type_hints(Geometry)).items()
    if hasattr(hint, "dim_str")
}
PER_OUTPUT = tuple(name for name, (_, axes) in ARRAYS.items() if axes.endswith("k"))


def geometry(model: Fit) -> Geometry:
    """What `model` keeps for inference."""
    return model._geometry


def has_decayed(model: Fit) -> Bool[Array, "*batch"]:
    """Whether some live row has a decay factor below 1."""
    kept = geometry(model)
    return ((kept.mean_decay < 1) & (kept.effective_rows > 0)) | (kept.effective_rows < model.n_obs)


def fields_of(model: Fit) -> dict[str, Any]:
    """The fields of `model` and of its geometry, by name."""
    return dict(zip(_NAMES, _read_fields(model), strict=True))


def fit_of(named: Mapping[str, Any]) -> Fit:
    """The fit that has these `fields_of`."""
    # The constructor of a frozen class sets its fields one by one, which a small fit would feel.
    model, shape = object.__new__(Fit), object.__new__(Geometry)
    own = vars(model)
    own.update(_DEFAULTS | dict(named), _geometry=shape)
    vars(shape).update(zip(_OF_GEOMETRY, map(own.pop, _OF_GEOMETRY), strict=True))
    return model


def deferred_fit(named: Mapping[str, Any]) -> Fit:
    """The same in JAX arrays, which are made as they are read. See `can_defer`."""
    model, shape = object.__new__(Fit), object.__new__(Geometry)
    vars(shape).update(_deferred=named, estimator=named["estimator"], penalty=None)
    names, labels = named["feature_names"], named["labels"]
    vars(model).update(_deferred=named, feature_names=names, labels=labels, _geometry=shape)
    return model


def updated(model: Fit, **changes: Any) -> Fit:
    """`dataclasses.replace`, for the fields of `model` and of its geometry alike."""
    return fit_of(fields_of(model) | changes)


@intermediate
def failed(model: Fit, status: Int[Array, "*batch"]) -> Fit:
    """The members whose `status` is a fault get it, no rank, and NaN in all that they measured.

    Their derivatives are NaN too. An invalid member stays invalid.
    """
    where = is_fault(status) & (model.status != Status.INVALID_INPUT.value)

    def along(a: Array) -> Array:
        return where[(..., *[None] * (a.ndim - where.ndim))]

    blank = jax.tree.map(lambda a: invalidate(a, along(a)) if a.dtype.kind == "f" else a, model)
    return updated(
        blank,
        # In XLA even a product with 1 loses a subnormal term, which `error_bound` vouches for.
        coef=xp.where(along(model.coef), blank.coef, model.coef),
        intercept=xp.where(along(model.intercept), blank.intercept, model.intercept),
        n_obs=model.n_obs,
        rank=xp.where(where, 0, model.rank),
        estimable=model.estimable & ~along(model.estimable),
        intercept_estimable=model.intercept_estimable & ~where,
        status=xp.where(where, status, model.status).astype(np.int32),
    )


# How to get a Fit from what is easily taken for one. These classes lie higher in the layout.
_TO_A_FIT = {
    "Inference": "Pass the model that you gave to infer.",
    "Summary": "solve(summary) gives one.",
    "RidgePath": "fit(x, y, ridge=...) gives the one at a penalty.",
    "LassoPath": "fit_lasso(x, y, lasso) gives the one at a penalty.",
    "LinearModel": "A formula's model has its Fit in .fit, and its own predict method.",
}


def check_single(model: object, function: str) -> None:
    """Refuse anything but one unbatched `Fit` as the model of the public `function`."""
    if not isinstance(model, Fit):
        raise not_a_fit(model, function)
    if batch := np.shape(model.status):
        raise ValueError(
            f"{function} takes one Fit, but the model is a batch of shape {batch}. Take member i "
            f"with model[i], or map over it with jax.vmap(lambda one: {function}(one, ...))(model)."
        )


def not_a_fit(model: object, function: str) -> TypeError:
    """The error for a first argument of the public `function` that is no `Fit`."""
    kind = type(model).__name__
    remedy = _TO_A_FIT.get(kind, "")
    return TypeError(
        f"{function} takes a Fit first, as `fit` returns, not {kind}. {remedy}".strip()
    )


def take_outputs(model: Fit, which: slice) -> Fit:
    """The fit of some of the outputs."""
    named = fields_of(model)
    return updated(model, **{name: named[name][..., which] for name in PER_OUTPUT})
