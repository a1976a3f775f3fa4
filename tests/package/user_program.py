"""A user's program, which is type-checked and never run. Exactly the marked lines are wrong."""

from typing import assert_type

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from matplotlib.axes import Axes
from numpy.typing import NDArray

import linreg_fn as lr
from linreg_fn import plot
from linreg_fn.sklearn import LinearRegression

x, y = np.arange(5.0), [1, 3, 2, 3, 5]

X = assert_type(lr.design_matrix(x, degree=2), Array)
w = assert_type(lr.normal_equation(X, y), Array)
assert_type(lr.r2(y, lr.predict(w, X)), Array)
assert_type(lr.simple_regression(x, y), tuple[Array, Array])
x_train, x_test, y_train, y_test = lr.train_test_split(jax.random.key(0), X, y)
lr.fit(x_train, y_train)

model = assert_type(lr.fit([[1, 2.5], [3, 4]], (1, 2), weights=[True, False], ridge=1), lr.Fit)
assert_type(model.coef, Array)
assert_type(model.feature_names, tuple[str, ...] | None)
assert_type(lr.predict(model, x), Array)
assert_type(lr.ridge_path(x, y, [0.1, 1]).loo_mse, Array)
assert_type(lr.infer(model, covariance=lr.robust_covariance(model, x, y)).stderr, Array)
V = assert_type(lr.cluster_covariance(model, x, y, list("aabbc")), lr.Covariance)
assert_type(jnp.sqrt(jnp.diag(V)) @ V[0] + 2 * V.T * V.df, Array)
assert_type(V.kind, str)
np.sqrt(np.diag(V))
assert_type(lr.predict_interval(model, x), tuple[Array, Array])
assert_type(lr.solve(lr.merge(lr.summarize(x, y), lr.summarize(x, y))), lr.Fit)
assert_type(lr.fit_stream([(x, y), (x, y)]), lr.Fit)
assert_type(plot.fitted_line(model, x, y, bands="both"), Axes)

estimator = assert_type(LinearRegression(ridge=0.5).fit(X, y, sample_weight=2), LinearRegression)
assert_type(estimator.set_params(ridge=1), LinearRegression)
assert_type(estimator.predict(X), NDArray[np.float64])
assert_type(estimator.score(X, y), float)
assert_type(estimator.coef_, NDArray[np.float64])
assert_type(estimator.rank_, int)

lr.fit(x, y, [1, 1, 1, 1, 0])  # wrong
lr.fit(x, y, alpha=1.0)  # wrong
lr.fit(x, None)  # wrong
lr.fit("prices.csv", y)  # wrong
lr.infer(w)  # wrong
lr.robust_covariance(model, x, y, kind="HC9")  # wrong
print(model.coef_)  # wrong
model.coef = w  # wrong
plot.residuals(model, x, y, kind="histogram")  # wrong
LinearRegression(fit_intercept="no")  # wrong
