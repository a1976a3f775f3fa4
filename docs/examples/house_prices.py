"""Fit Boston house prices with the normal equation, and score the fit on rows it has not seen."""

import jax
from mlxtend.data import boston_housing_data
from sklearn.model_selection import train_test_split

from linreg_fn import design_matrix, mae, mse, normal_equation, predict, r2, rmse

jax.config.update("jax_enable_x64", True)

NAMES = "CRIM ZN INDUS CHAS NOX RM AGE DIS RAD TAX PTRATIO B LSTAT"

x, y = boston_housing_data()
x[445, 0] = 0.6718  # The one cell in which this copy differs from the one behind published scores.
# scikit-learn's split picks the rows of those scores; linreg_fn.train_test_split takes a JAX key.
x_train, x_test, y_train, y_test = train_test_split(x, y, random_state=0)

w = normal_equation(design_matrix(x_train), y_train)
y_pred = predict(w, design_matrix(x_test))

print("This data set is kept for comparison only: its B column is a known ethical problem.")
print("\nCoefficients (price in $1000s)")
for name, value in zip(["intercept", *NAMES.split()], w.tolist(), strict=True):
    print(f"  {name:<10}{value:>11.6f}")
print(f"\nScores on {len(y_test)} test rows")
for name, metric in {"R2": r2, "MSE": mse, "RMSE": rmse, "MAE": mae}.items():
    print(f"  {name:<10}{float(metric(y_test, y_pred)):>18.13f}")
