"""Derive the gradient of a weighted ridge objective by hand, and check the derivation.

E(w)  = Σ cᵢ(yᵢ − xᵢ·w)² + λ‖w‖² = (y − Xw)ᵀC(y − Xw) + λwᵀw
∇E(w) = −2XᵀC(y − Xw) + 2λw
∇²E   = 2XᵀCX + 2λI
"""

import numpy as np

from linreg_fn import check_derivative, fit

random = np.random.default_rng(0)
X = random.normal(size=(50, 3)) * [1, 1e3, 1e-3]
y = X @ [1, 2e-3, 3e3] + random.normal(size=50)
c = random.uniform(0.5, 2, size=50)
ridge = 5.0


def objective(w):
    return (c * (y - X @ w) ** 2).sum() + ridge * (w**2).sum()


def gradient(w):
    return -2 * X.T @ (c * (y - X @ w)) + 2 * ridge * w


def hessian(w):
    return 2 * X.T @ (c[:, None] * X) + 2 * ridge * np.eye(3)


def without_the_two(w):
    return -X.T @ (c * (y - X @ w)) + ridge * w


def without_the_weights(w):
    return -2 * X.T @ (y - X @ w) + 2 * ridge * w


# The optimum is the hardest place to check: there, every multiple of the gradient is zero.
best = fit(X, y, weights=c, ridge=ridge, intercept=False).coef
checks = {
    "gradient": check_derivative(objective, gradient, best),
    "hessian": check_derivative(objective, hessian, best, order=2),
    "without the two": check_derivative(objective, without_the_two, best),
    "without the weights": check_derivative(objective, without_the_weights, best),
}
for name, check in checks.items():
    print(f"{name}: {check}")
