"""Learn the lasso's penalties by gradient descent on a validation error.

Sixty features come in six groups, and only the first group matters. Each group has a penalty of its
own. A grid over six penalties would take a million fits; the gradient takes a hundred.
"""

import jax
import jax.numpy as jnp
import numpy as np

from linreg_fn import fit_lasso, mse, predict

GROUPS, SIZE, ROWS, STEPS, RATE = 6, 10, 80, 100, 2.0

rng = np.random.default_rng(0)
truth = np.pad(rng.normal(size=SIZE), (0, (GROUPS - 1) * SIZE))
x = rng.normal(size=(3, ROWS, GROUPS * SIZE))
train, validation, test = zip(x, x @ truth + rng.normal(size=(3, ROWS)), strict=True)


def error(log_lassos, rows):
    model = fit_lasso(*train, jnp.repeat(jnp.exp(log_lassos), SIZE))
    return mse(rows[1], predict(model, rows[0]))


@jax.jit
def step(log_lassos):
    return log_lassos - RATE * jax.grad(error)(log_lassos, validation)


first = last = jnp.zeros(GROUPS)
for _ in range(STEPS):
    last = step(last)

before, after = error(first, test), error(last, test)
print("Penalties:", np.exp(last).round(1))
print(f"Test MSE: {before:.2f} at first, {after:.2f} at the end. The noise alone gives 1.")
