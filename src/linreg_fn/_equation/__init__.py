"""The normal equation and its companions: arrays in, arrays out."""

from linreg_fn._equation.design import design_matrix
from linreg_fn._equation.metrics import mae, mse, r2, rmse
from linreg_fn._equation.objective import gradient, hessian, product, read_product, squared_error
from linreg_fn._equation.solution import normal_equation, simple_regression
from linreg_fn._equation.split import train_test_split

__all__ = [
    "design_matrix",
    "gradient",
    "hessian",
    "mae",
    "mse",
    "normal_equation",
    "product",
    "r2",
    "read_product",
    "rmse",
    "simple_regression",
    "squared_error",
    "train_test_split",
]
