"""Learn features end to end under a ridge head that is solved, not trained.

Each step fits the head on one batch and scores it on another. The gradient flows through the fit
to the features and to the penalty.
"""

import jax
import jax.numpy as jnp
import optax

from linreg_fn import fit, mse, predict

WIDTH, BATCH, STEPS, NOISE = 16, 128, 500, 0.05


def sample(key):
    """y depends on two of the eight inputs, and not linearly."""
    x_key, noise_key = jax.random.split(key)
    x = jax.random.normal(x_key, (BATCH, 8))
    return x, jnp.sin(2 * x[:, 0]) + jnp.abs(x[:, 1]) + NOISE * jax.random.normal(noise_key, BATCH)


def features(params, x):
    return jnp.tanh(x @ params["weights"] + params["bias"])


def loss(params, key):
    (x, y), (x_new, y_new) = map(sample, jax.random.split(key))
    head = fit(features(params, x), y, ridge=jnp.exp(params["log_ridge"]))
    return mse(y_new, predict(head, features(params, x_new)))


def step(state, key):
    params, optimiser_state = state
    value, gradient = jax.value_and_grad(loss)(params, key)
    updates, optimiser_state = optimiser.update(gradient, optimiser_state)
    return (optax.apply_updates(params, updates), optimiser_state), value


weights_key, bias_key, data_key = jax.random.split(jax.random.key(0), 3)
params = {
    "weights": jax.random.normal(weights_key, (8, WIDTH)) / 3,
    "bias": jax.random.normal(bias_key, WIDTH),
    "log_ridge": jnp.zeros(()),
}
optimiser = optax.adam(0.02)
(params, _), losses = jax.lax.scan(
    step, (params, optimiser.init(params)), jax.random.split(data_key, STEPS)
)

print(f"Held-out MSE: {losses[:10].mean():.3f} at first, {losses[-50:].mean():.3f} at the end")
print(f"The noise alone gives {NOISE**2:.4f}. Learned ridge: {jnp.exp(params['log_ridge']):.3g}")
