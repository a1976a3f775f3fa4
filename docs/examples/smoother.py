"""A smooth curve with its band, whose stiffness is learned from the evidence.

The curve is a sum of 61 tents, and the penalty is on the second differences of their heights. No
row lies between 5.5 and 6.5, so there the prior alone bridges the gap.
"""

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib import pyplot

from linreg_fn import fit, posterior

KNOTS, NOISE, STEPS, RATE = np.linspace(0, 10, 61), 0.3, 50, 0.1


def tents(t):
    return np.maximum(0, 1 - np.abs(t[:, None] - KNOTS) / KNOTS[1])


def truth(t):
    return np.sin(t) * np.exp(t / 8)


rng = np.random.default_rng(0)
t = rng.uniform(0, 9, 150)
t += t > 5.5
y = truth(t) + NOISE * rng.normal(size=len(t))
bends = np.diff(np.eye(len(KNOTS)), 2, axis=0)


def belief_at(log_strength):
    return posterior(fit(tents(t), y, penalty=jnp.exp(log_strength / 2) * bends, intercept=False))


slope = jax.jit(jax.grad(lambda log_strength: belief_at(log_strength).log_evidence))
log_strength = jnp.zeros(())
for _ in range(STEPS):
    log_strength += RATE * slope(log_strength)

belief, grid = belief_at(log_strength), np.linspace(0, 10, 301)
mean, stderr = belief.predict(tents(grid))
print(f"Strength {np.exp(log_strength):.1f}, df {belief.effective_df:.1f}, σ {belief.sigma:.2f}")

figure, ax = pyplot.subplots(figsize=(7, 3.2), layout="constrained")
ax.plot(t, y, ".", color="grey", label="rows")
ax.plot(grid, mean, label="posterior mean")
ax.fill_between(grid, mean - 1.96 * stderr, mean + 1.96 * stderr, alpha=0.25, label="95% band")
ax.legend()

if __name__ == "__main__":
    pyplot.show()
