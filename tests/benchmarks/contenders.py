"""Contenders that several topics share, each set up on its own input before the clock starts."""

import numpy as np
from measuring import Contender
from scipy.linalg import cho_factor, cho_solve
from sklearn.linear_model import LinearRegression

import linreg_fn as lr


def terms(model):
    """The intercept and coefficients of a `Fit`, batched or not."""
    return np.concatenate([np.asarray(model.intercept)[..., None], model.coef], axis=-1)


def ours(x, y):
    return Contender(lambda: lr.fit(x, y), terms)


def numpy_cholesky(X, y):
    """The textbook formula, on a design that is already built."""

    def run():
        try:
            return cho_solve(cho_factor(X.T @ X, check_finite=False), X.T @ y, check_finite=False)
        except np.linalg.LinAlgError:
            return np.full(X.shape[1], np.nan)

    return Contender(run)


def scikit_learn(x, y):
    return Contender(
        lambda: LinearRegression().fit(x, y), lambda model: np.r_[model.intercept_, model.coef_]
    )
