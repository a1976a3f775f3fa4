"""Bootstrap a regression as a `vmap` over weights.

Drawing rows with replacement is the same as weighting each row by how often it was drawn, so all
the resamples share one copy of the data.
"""

import jax
import jax.numpy as jnp

from linreg_fn import fit

ROWS, RESAMPLES = 300, 2000

x_key, noise_key, draw_key = jax.random.split(jax.random.key(0), 3)
x = jax.random.normal(x_key, (ROWS, 2))
# The noise grows with the first feature, which the classical standard error does not allow for.
y = 1 + 2 * x[:, 0] - x[:, 1] + x[:, 0] * jax.random.normal(noise_key, ROWS)


def resampled_coef(key):
    counts = jnp.bincount(jax.random.randint(key, ROWS, 0, ROWS), length=ROWS)
    return fit(x, y, weights=counts).coef


coefs = jax.jit(jax.vmap(resampled_coef))(jax.random.split(draw_key, RESAMPLES))
stderr = coefs.std(axis=0)
lower, upper = jnp.percentile(coefs, jnp.array([2.5, 97.5]), axis=0)

for j, true in enumerate([2, -1]):
    interval = f"95% interval {lower[j]:.3f} to {upper[j]:.3f}"
    print(f"x{j}: standard error {stderr[j]:.3f}, {interval} (true: {true})")
