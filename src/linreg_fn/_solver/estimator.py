"""`Estimator`: the record of what was fitted, from which the later stages know what holds."""

from collections.abc import Callable
from dataclasses import dataclass

from jax import Array

# Each by its name, which is all that a file or a pickle keeps of it.
ESTIMATORS: dict[str, "Estimator"] = {}


@dataclass(frozen=True, kw_only=True)
class Estimator:
    """What kind of fit a `Fit` is. The module of an estimator makes its record, once.

    Attributes:
        name: What files call it. A released one never changes.
        loss: The name of what it minimises, if that is not the square. Its fits have a `Minimum`.
        inverse_link: What takes the linear predictor to the mean of y, if anything does. The mean
            then fixes the variance, so σ is 1 and tests are normal.
        no_prediction: Why it predicts nothing, if so: "… is not defined for this fit, as …".
        no_inference: Why it has no standard errors, if so: "infer is not defined for …".
        no_leverages: Why its hat matrix is not known, if so: "HC3 needs leverages, and …".
        no_scores: Why its rows cannot be taken one by one, if so: "… is not defined, as …".
        has_posterior: Whether it minimises a quadratic, of which its `Geometry` says all.
        has_all_rows: Whether every live row has a share in its `Geometry`, so that this tells why
            a term is open.
        instrumented: Whether its design is the features as instruments predict them, while its
            residuals are those of the features themselves.
        same_rows: How to pass its rows again, to a function that needs them.
        ambiguity: The warning that the data leave some `{terms}` open.
    """

    name: str
    loss: str | None = None
    inverse_link: Callable[[Array], Array] | None = None
    no_prediction: str | None = None
    no_inference: str | None = None
    no_leverages: str | None = None
    no_scores: str | None = None
    has_posterior: bool = False
    has_all_rows: bool = True
    instrumented: bool = False
    same_rows: str = "Pass the same x, y and weights as to the fit, in the same order."
    ambiguity: str = (
        "The design is rank deficient: the data do not determine the terms of {terms}. This is "
        "the solution of minimum norm."
    )

    def __post_init__(self) -> None:
        if ESTIMATORS.setdefault(self.name, self) != self:
            raise ValueError(f"Another estimator is called {self.name!r}, and files keep no more.")

    @staticmethod
    def named(name: str) -> "Estimator":
        """The record that a file or a pickle names."""
        if name not in ESTIMATORS:
            raise ValueError(f"the fit is by an unknown method, {name!r}; upgrade linreg_fn")
        return ESTIMATORS[name]

    def __deepcopy__(self, memo: object) -> "Estimator":
        return self

    def __repr__(self) -> str:
        return f"Estimator({self.name!r})"


LEAST_SQUARES = Estimator(
    name="least squares",
    has_posterior=True,
    same_rows="Pass the same x, y and weights as to `fit`, in the same order.",
)
