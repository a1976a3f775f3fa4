"""Fit y = a₁·exp(−k₁t) + a₂·exp(−k₂t) by variable projection.

The amplitudes enter linearly, so they are solved inside the loss. Gauss-Newton then searches over
the two rates alone, with the Jacobian taken through the solve.
"""

import jax
import jax.numpy as jnp

from linreg_fn import normal_equation, predict

t = jnp.linspace(0, 6, 200)
noise = 0.005 * jax.random.normal(jax.random.key(0), t.shape)
y = 2 * jnp.exp(-0.5 * t) + 5 * jnp.exp(-3 * t) + noise


def residuals(log_rates):
    decays = jnp.exp(-jnp.outer(t, jnp.exp(log_rates)))
    amplitudes = normal_equation(decays, y)
    r = y - predict(amplitudes, decays)
    return r, (r, amplitudes)


@jax.jit
def gauss_newton(log_rates):
    jacobian, (r, amplitudes) = jax.jacfwd(residuals, has_aux=True)(log_rates)
    # Far from the answer a full step overshoots, so no rate may change by more than about half.
    return log_rates - jnp.clip(normal_equation(jacobian, r), -0.4, 0.4), amplitudes


log_rates = jnp.log(jnp.array([0.2, 1.5]))
for _ in range(10):
    log_rates, amplitudes = gauss_newton(log_rates)
rates = jnp.exp(log_rates)

print(f"rates      {rates[0]:.3f} {rates[1]:.3f}   (true: 0.5 and 3)")
print(f"amplitudes {amplitudes[0]:.3f} {amplitudes[1]:.3f}   (true: 2 and 5)")
