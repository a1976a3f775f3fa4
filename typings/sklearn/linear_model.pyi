from typing import ClassVar

from sklearn.utils import Tags

class LinearRegression:
    _parameter_constraints: ClassVar[dict[str, object]]
    def __init__(
        self,
        *,
        fit_intercept: bool = ...,
        copy_X: bool = ...,
        n_jobs: int | None = ...,
        positive: bool = ...,
    ) -> None: ...
    def _validate_params(self) -> None: ...
    def __sklearn_tags__(self) -> Tags: ...
