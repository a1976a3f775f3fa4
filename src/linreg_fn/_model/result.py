"""`Fit`, the result of every fitting function."""

import reprlib
from dataclasses import dataclass, field

import numpy as np
from jax import Array
from jax.tree_util import register_dataclass

from linreg_fn._inputs import Status, is_readable
from linreg_fn._solver.results import Geometry, Solution

# A repr of this many coefficients still fits in about two lines.
_MAX_SHOWN = 6


@register_dataclass
@dataclass(frozen=True, kw_only=True, eq=False)
class Fit:
    """A fitted linear model, and how far to trust it. It is a pytree, and never holds the data.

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

    def __repr__(self) -> str:
        # JAX also builds instances whose leaves are tracers, shapes or axis numbers.
        batch = getattr(self.status, "shape", ())
        shown = {"batch": str(batch)} if batch else {}
        for name in ("coef", "intercept") + (() if batch else ("n_obs", "rank", "error_bound")):
            shown[name] = _show_leaf(getattr(self, name), digits=2 if name == "error_bound" else 6)
        shown["status"] = _show_status(self.status)
        if self.feature_names is not None:
            names = [reprlib.repr(name) for name in self.feature_names]
            shown["feature_names"] = f"[{_elide(names)}]"
        return f"Fit({', '.join(f'{name}={text}' for name, text in shown.items())})"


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
        raise TypeError(f"{function} takes a Fit, as `fit` returns, not {type(model).__name__}.")
    if batch := np.shape(model.status):
        raise ValueError(
            f"{function} takes one Fit, but the model is a batch of shape {batch}. Map over it "
            f"with jax.vmap(lambda one: {function}(one, ...))(model), or take member i with "
            "jax.tree.map(lambda leaf: leaf[i], model)."
        )


def _has_numbers(leaf: object) -> bool:
    if isinstance(leaf, Array):
        return is_readable(leaf) and not leaf.is_deleted()
    return isinstance(leaf, np.ndarray | np.generic) and leaf.dtype.kind in "fiub"


def _show_leaf(leaf: object, digits: int) -> str:
    """The numbers of a scalar or vector, and the type of any other array."""
    if not (hasattr(leaf, "shape") and hasattr(leaf, "dtype")):
        return reprlib.repr(leaf)
    if not _has_numbers(leaf) or len(leaf.shape) > 1:
        return f"{leaf.dtype}[{','.join(map(str, leaf.shape))}]"
    text = _elide([f"{value:.{digits}g}" for value in np.asarray(leaf).ravel().tolist()])
    return f"[{text}]" if leaf.shape else text


def _show_status(status: object) -> str:
    if not (_has_numbers(status) and np.isin(codes := np.asarray(status), list(Status)).all()):
        return _show_leaf(status, digits=6)
    if codes.ndim == 0:
        return Status(codes.item()).name
    counts = {code.name: np.count_nonzero(codes == code) for code in Status}
    return f"{{{', '.join(f'{name}: {count}' for name, count in counts.items() if count)}}}"


def _elide(items: list[str]) -> str:
    if len(items) > _MAX_SHOWN:
        items = [*items[: _MAX_SHOWN // 2], "...", *items[-_MAX_SHOWN // 2 :]]
    return ", ".join(items)
