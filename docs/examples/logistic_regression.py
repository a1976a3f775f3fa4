"""Logistic regression, with its ridge learned from the gradient of the loss on other rows.

`fit_glm` is differentiable in its ridge, so a search is a few steps of gradient descent.
"""

import jax
import jax.numpy as jnp

from linreg_fn import fit_glm, predict

ROWS, FEATURES, STEPS, RATE = 200, 30, 25, 20.0

coef_key, x_key, label_key = jax.random.split(jax.random.key(0), 3)
true_coef = 0.4 * jax.random.normal(coef_key, (FEATURES,))
xs = jax.random.normal(x_key, (2, ROWS, FEATURES))
(x, other_x), (y, other_y) = xs, jax.random.bernoulli(label_key, jax.nn.sigmoid(xs @ true_coef))


@jax.jit
@jax.value_and_grad
def other_loss(log_ridge):
    model = fit_glm(x, y, "logistic", ridge=jnp.exp(log_ridge))
    odds = predict(model, other_x, link=True)
    return jax.nn.softplus(jnp.where(other_y, -odds, odds)).mean()


log_ridge, losses = jnp.float32(-1), []
for _ in range(STEPS):
    loss, slope = other_loss(log_ridge)
    log_ridge, losses = log_ridge - RATE * slope, [*losses, loss]

ridge = float(jnp.exp(log_ridge))
model = fit_glm(x, y, "logistic", ridge=ridge)
print(f"ridge {ridge:.2f}: the loss on other rows fell from {losses[0]:.3f} to {losses[-1]:.3f}")
print(f"deviance {model.deviance:.1f}, largest coefficient {jnp.abs(model.coef).max():.2f}")
