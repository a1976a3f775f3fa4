from collections.abc import Mapping
from typing import overload

import numpy as np
from numpy.typing import NDArray

def check_is_fitted(estimator: object) -> None: ...
@overload
def validate_data(
    estimator: object, /, X: object, *, reset: bool, ensure_all_finite: bool, accept_sparse: bool
) -> NDArray[np.generic]: ...
@overload
def validate_data(
    estimator: object,
    /,
    X: object,
    y: object,
    *,
    validate_separately: tuple[Mapping[str, object], Mapping[str, object]],
) -> tuple[NDArray[np.generic], NDArray[np.generic]]: ...
