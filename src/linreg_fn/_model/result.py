"""`Fit`, the result of every fitting function."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from jax import Array
from jax.tree_util import register_dataclass

from linreg_fn._model.members import Index, take_members
from linreg_fn._model.printing import show_names, show_numbers, show_status
from linreg_fn._solver import Geometry, Solution

# How to get a Fit from what is easily taken for one. These classes lie higher in the layout.
_TO_A_FIT = {
    "Inference": "Pass the model that you gave to infer.",
    "Summary": "solve(summary) gives one.",
    "RidgePath": "fit(x, y, ridge=...) gives the one at a penalty.",
    "LassoPath": "fit_lasso(x, y, lasso) gives the one at a penalty.",
    "LinearModel": "A formula's model has its Fit in .fit, and its own predict method.",
}


@register_dataclass
@dataclass(frozen=True, kw_only=True, eq=False)
class Fit:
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
    """

    coef: Array
    intercept: Array
    rss: Array
    n_obs: Array
    rank: Array
    estimable: Array
    intercept_estimable: Array
    condition: Array
    error_bound: Array
    status: Array
    feature_names: tuple[str, ...] | None = field(metadata={"static": True})
    _geometry: Geometry

    @property
    def absorbed(self) -> Array:
        """The degrees of freedom that fixed effects took; 0 without them."""
        return self._geometry.absorbed

    def __len__(self) -> int:
        return self._batch()[0]

    def __getitem__(self, index: Index) -> Self:
        return take_members(self, self._batch(), index)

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
        shown["status"] = show_status(self.status)
        if self.feature_names is not None:
            shown["feature_names"] = show_names(self.feature_names)
        return f"Fit({', '.join(f'{name}={text}' for name, text in shown.items())})"

    def _batch(self) -> tuple[int, ...]:
        if not (batch := np.shape(self.status)):
            raise TypeError("This Fit is one model, not a batch. Its coefficients are in .coef.")
        return batch


def as_fit(solution: Solution, feature_names: tuple[str, ...] | None) -> Fit:
    """Give a solution its public form."""
    fields = dict(vars(solution))
    return Fit(_geometry=fields.pop("geometry"), feature_names=feature_names, **fields)


def geometry(model: Fit) -> Geometry:
    """What `model` keeps for inference."""
    return model._geometry


def check_single(model: object, function: str) -> None:
    """Refuse anything but one unbatched `Fit` as the model of the public `function`."""
    if not isinstance(model, Fit):
        raise _not_a_fit(model, function)
    if batch := np.shape(model.status):
        raise ValueError(
            f"{function} takes one Fit, but the model is a batch of shape {batch}. Take member i "
            f"with model[i], or map over it with jax.vmap(lambda one: {function}(one, ...))(model)."
        )


def check_coefficients(model: object, x: object) -> None:
    """Refuse a first argument of `predict` that is no `Fit`, and cannot be coefficients either."""
    if isinstance(x, Fit):
        raise TypeError("predict takes the Fit first, then the rows: predict(model, x).")
    if not (
        isinstance(model, list | tuple | range)
        or hasattr(model, "shape")
        or hasattr(model, "__array__")
    ):
        raise _not_a_fit(model, "predict")


def _not_a_fit(model: object, function: str) -> TypeError:
    kind = type(model).__name__
    remedy = _TO_A_FIT.get(kind, "")
    return TypeError(
        f"{function} takes a Fit first, as `fit` returns, not {kind}. {remedy}".strip()
    )
