"""Logistic regression by iteratively reweighted least squares.

A Newton step on the log-likelihood is a weighted fit: with probabilities μ = sigmoid(η), regress
η + (y − μ) / (μ(1 − μ)) on x, with weights μ(1 − μ). A ridge λ adds the penalty λ‖coef‖²/2.
"""

import jax
import jax.numpy as jnp

from linreg_fn import fit, predict

ROWS, STEPS, RIDGE = 2000, 8, 1.0
TRUE_COEF = jnp.array([1.5, -2.0, 0.0, 0.5])

x_key, label_key = jax.random.split(jax.random.key(0))
x = jax.random.normal(x_key, (ROWS, len(TRUE_COEF)))
y = jax.random.bernoulli(label_key, jax.nn.sigmoid(0.5 + x @ TRUE_COEF))


@jax.jit
def logistic_regression(x, y, ridge):
    def newton_step(logit, _):
        positive, negative = jax.nn.sigmoid(logit), jax.nn.sigmoid(-logit)
        # Where a probability underflows, the target is inf but the weight is 0: the row drops out.
        target = logit + jnp.where(y, 1 / positive, -1 / negative)
        model = fit(x, target, weights=positive * negative, ridge=ridge)
        return predict(model, x), model

    _, models = jax.lax.scan(newton_step, jnp.zeros(len(x)), length=STEPS)
    return models[-1]


model = logistic_regression(x, y, RIDGE)
print(f"intercept {model.intercept:.3f} (true: 0.5)")
for j, (found, true) in enumerate(zip(model.coef, TRUE_COEF, strict=True)):
    print(f"x{j}: {found:6.3f} (true: {true})")
