"""From a data frame to a coefficient table, robust standard errors and diagnostics.

The data are the 442 diabetes patients of Efron, Hastie, Johnstone and Tibshirani (2004), as
scikit-learn ships them. The output is the progression of the disease after one year.
"""

import jax
import numpy as np
import pandas as pd
from sklearn.datasets import load_diabetes

from linreg_fn import fit, infer, influence, predict_interval, robust_covariance, vif, wald_test

jax.config.update("jax_enable_x64", True)

x, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
model = fit(x, y)
print(infer(model))

print("\nWith HC3 standard errors, which hold when the noise is uneven")
covariance = robust_covariance(model, x, y)
print(infer(model, covariance=covariance))

print("\nVariance inflation: the blood serum measurements s1 to s5 nearly determine each other")
print(pd.Series(vif(model), index=x.columns).round(1).to_string())

# One row of the identity for each term to test. The intercept comes first.
terms = np.array(["(Intercept)", *x.columns])
contrast = np.eye(len(terms))[np.isin(terms, ["s1", "s2", "s3", "s4", "s5"])]
test = wald_test(model, contrast, covariance=covariance)
print(f"Together they matter: F = {test.f:.2f} on {test.df:.0f} restrictions, p = {test.p:.1e}")

print("\nThe five patients who move the fit most")
rows = pd.DataFrame(vars(influence(model, x, y)), index=x.index)
print(rows.nlargest(5, "cooks_distance").round(3).to_string())

lower, upper = predict_interval(model, x.median())
print(f"\n95% prediction interval for a median patient: {lower:.0f} to {upper:.0f}")
